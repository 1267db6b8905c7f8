"""What the search tries. A workload names no sampled token, so it means the same to the ledger and to a real model."""

import functools
import random
from collections.abc import Callable
from typing import Any, NamedTuple

VOCABULARY = 512
ROOMY = 60  # spare blocks that no workload can fill
DEFAULTS: dict[str, Any] = {
    "max_model_len": 96,
    "block_size": 16,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 256,
    "enable_prefix_caching": True,
    "async_scheduling": False,
}


class Request(NamedTuple):
    """For each field with a default, 0 means that the request does without it."""

    step: int  # before which it arrives
    text: int  # requests with one text share their prefix
    length: int
    max_tokens: int
    priority: int = 0
    differs_at: int = 0  # this token of the prompt, counted from 1, is not the text's
    follows: int = 0  # after this many tokens of the text, the prompt goes on with the model's answer to them
    stops_at: int = 0  # this token of the answer, counted from 1, is a stop token
    aborted_after: int = 0  # steps
    skips_cache: int = 0
    adapter: int = 0
    salt: int = 0
    further_turns: int = 0  # of a streaming-input session
    turn_length: int = 0  # beyond one token
    turn_gap: int = 0  # steps between a session's inputs


class Reset(NamedTuple):
    """A reset of the prefix cache."""

    step: int
    preempts: int = 0  # whether it also resets the running requests


class Workload(NamedTuple):
    model: str
    settings: dict[str, Any]  # engine arguments, and the number of `drafts`
    spare_blocks: int  # above the smallest pool that vLLM accepts
    requests: tuple[Request, ...] = ()
    resets: tuple[Reset, ...] = ()
    acceptance: int = 0  # the percentage of draft tokens that are right
    one_adapter_name: int = 0  # as when an adapter is replaced

    def setting(self, name: str) -> Any:
        return self.settings.get(name, DEFAULTS.get(name))

    @classmethod
    def from_json(cls, fields: Any) -> "Workload":
        read = cls(*fields)
        requests = tuple(Request(*each) for each in read.requests)
        return read._replace(requests=requests, resets=tuple(Reset(*each) for each in read.resets))


class Turn(NamedTuple):
    step: int
    sent: list[int]
    context: list[int]
    right: list[int]


Answer = Callable[[list[int], int, int], list[int]]  # from a prompt, a number of tokens and an adapter


@functools.cache
def text(number: int) -> list[int]:
    return random.Random(number).choices(range(1, VOCABULARY), k=512)


def turn_lengths(request: Request, limit: int) -> list[int]:
    """Of a session's further inputs. Those that might not fit the model's length are left out."""
    lengths, used = [], request.length + request.max_tokens
    for _ in range(request.further_turns):
        used += request.turn_length + request.max_tokens
        if used < limit:
            lengths.append(request.turn_length + 1)
    return lengths


def turns_of(request: Request, limit: int, answer: Answer) -> tuple[list[Turn], list[int]]:
    """What is sent and what must come back, and the stop tokens. Only a session has several turns."""
    prompt = text(request.text)[: min(request.follows or request.length, request.length)]
    prompt += answer(prompt, request.length - len(prompt), request.adapter)
    if 0 < request.differs_at <= len(prompt):
        prompt[request.differs_at - 1] = 0
    stops = answer(prompt, request.stops_at, request.adapter)[-1:]
    turns: list[Turn] = []
    context: list[int] = []
    for number, sent in enumerate([prompt, *(text(100)[:length] for length in turn_lengths(request, limit))]):
        context = context + sent
        right = answer(context, min(request.max_tokens, limit - len(context)), request.adapter)
        if stops and stops[0] in right:
            right = right[: right.index(stops[0]) + 1]
        turns.append(Turn(request.step + number * request.turn_gap, sent, context, right))
        context = context + right[:-1]  # vLLM drops a turn's last token
    return turns, stops


def is_accepted(position: int, acceptance: int) -> bool:
    """Whether the draft for this position is right."""
    return position * 37 % 100 < acceptance
