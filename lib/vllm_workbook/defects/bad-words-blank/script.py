"""A bad word of only whitespace is stripped and encodes to no tokens, and update_from_tokenizer then indexes the
empty list.
"""

import sys

from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams
from vllm.tokenizers import get_tokenizer


def scenario(word: str) -> None:
    tokenizer = get_tokenizer("distilbert/distilgpt2")
    try:
        params = SamplingParams(bad_words=[word])
        params.update_from_tokenizer(tokenizer)
    except VLLMValidationError:
        assert not word.strip(), f"the ordinary word {word!r} was refused"
        return
    banned = [tokenizer.decode(ids) for ids in params.bad_words_token_ids or []]
    assert word in banned, f"{word!r} was accepted, but only {banned} are banned"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario("cat")
    else:
        scenario(" ")
