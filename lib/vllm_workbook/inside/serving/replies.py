"""Dictates what the model says. Its sampled tokens are replaced as the scheduler takes them, and nothing else is."""

import functools
import json
import os
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from ..compat import find_moved
from ..events import ReplyGiven, emit
from ..replacing import replace
from ..seams import TAKE_OUTPUT

REPLIES = "WORKBOOK_REPLIES"  # a JSON list


def install() -> None:
    if REPLIES in os.environ:
        replace(TAKE_OUTPUT, _dictate)


class _Prompter:
    """Gives each request the next reply. The last one serves for all that follow."""

    def __init__(self, model_config: Any) -> None:
        self.tokenizer = find_moved("cached_tokenizer_from_config")(model_config)
        self.replies: list[str] = json.loads(os.environ[REPLIES])
        self.given: WeakKeyDictionary[Any, list[int]] = WeakKeyDictionary()

    def next_tokens(self, request: Any, count: int) -> list[int]:
        if request not in self.given:
            text = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
            self.given[request] = self.tokenizer.encode(text, add_special_tokens=False)
            emit(ReplyGiven("begun"))
        left = self.given[request][request.num_output_tokens :]
        end = getattr(request.sampling_params, "eos_token_id", None)
        return [*left, *[self.tokenizer.eos_token_id if end is None else end] * count][:count]

    def see_out(self, request: Any) -> None:
        if request.status.name == "FINISHED_ERROR" and request.use_structured_output:
            emit(ReplyGiven("refused"))
        elif request.is_finished() and request.num_output_tokens < len(self.given[request]):
            emit(ReplyGiven("cut short"))


@functools.cache
def _prompter_of(scheduler: Any) -> _Prompter:
    return _Prompter(scheduler.vllm_config.model_config)


def _dictate(take: Callable[..., Any], scheduler: Any, scheduled: Any, output: Any) -> Any:
    speaking = []
    for row, (name, tokens) in enumerate(zip(output.req_ids, output.sampled_token_ids or (), strict=False)):
        request = scheduler.requests.get(name)
        if len(tokens) and request is not None and not request.is_finished():
            tokens[:] = _prompter_of(scheduler).next_tokens(request, len(tokens))
            _rename_logprobs(output.logprobs, row, tokens)
            speaking.append(request)
    answers = take(scheduler, scheduled, output)
    for request in speaking:
        _prompter_of(scheduler).see_out(request)
    return answers


def _rename_logprobs(logprobs: Any, row: int, tokens: list[int]) -> None:
    """The first column is the sampled token's, and the frontend looks that token up in it."""
    if logprobs is None:
        return
    starts = getattr(logprobs, "cu_num_generated_tokens", None)
    for offset, token in enumerate(tokens):
        logprobs.logprob_token_ids[(starts[row] if starts else row) + offset][0] = token
