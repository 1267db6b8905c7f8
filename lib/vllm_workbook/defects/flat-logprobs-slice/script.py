"""FlatLogprobs takes a slice's offsets from its first and last positions, and an empty slice has neither."""

import sys

from vllm.logprobs import FlatLogprobs, Logprob


def scenario(part: slice) -> None:
    plain = [{token: Logprob(logprob=-token / 4, rank=1, decoded_token=str(token))} for token in (1, 2, 3)]
    flat = FlatLogprobs()
    flat.extend(plain)
    got = list(flat[part])
    assert got == plain[part], f"a list gives {plain[part]}, but FlatLogprobs gives {got}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(slice(1, None))
    else:
        scenario(slice(3, None))
