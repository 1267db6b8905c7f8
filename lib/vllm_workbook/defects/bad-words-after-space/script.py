"""update_from_tokenizer bans a word's form with a leading space only if it has as many tokens as the bare form.
Many words have fewer, and stay allowed in the middle of a sentence.
"""

import sys

from vllm.sampling_params import SamplingParams
from vllm.tokenizers import get_tokenizer


def scenario(word: str) -> None:
    tokenizer = get_tokenizer("distilbert/distilgpt2")
    params = SamplingParams(bad_words=[word])
    params.update_from_tokenizer(tokenizer)
    banned = params.bad_words_token_ids or []
    for form in (word, " " + word):
        ids = tokenizer.encode(form, add_special_tokens=False)
        assert ids in banned, f"{form!r} is {ids}, but only {banned} are banned"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario("cat")
    else:
        scenario("exaggerated")
