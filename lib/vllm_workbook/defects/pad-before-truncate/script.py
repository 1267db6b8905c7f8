"""TokenizeParams pads a prompt before it truncates it, so truncation from the left keeps the padding and drops the
text.
"""

import sys

from vllm.renderers.params import TokenizeParams
from vllm.tokenizers import get_tokenizer


def scenario(pad_to: int | None, keep: int | None) -> None:
    tokenizer = get_tokenizer("distilbert/distilgpt2", pad_token="<|endoftext|>")
    params = TokenizeParams(
        max_total_tokens=32, pad_prompt_tokens=pad_to, truncate_prompt_tokens=keep, truncation_side="left"
    )
    prompt = [101, 102, 103, 104, 105, 106]
    got = params.apply_post_tokenization(tokenizer, {"prompt_token_ids": list(prompt)})["prompt_token_ids"]
    expected = prompt[-keep:] if keep else prompt
    if pad_to:
        expected = expected + [tokenizer.pad_token_id] * (pad_to - len(expected))
    assert got == expected, f"expected the tokens {expected}, got {got}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(pad_to=12, keep=None)
        scenario(pad_to=None, keep=4)
    else:
        scenario(pad_to=12, keep=4)
