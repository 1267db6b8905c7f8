"""A finding's repro.py. It has only what that finding needs, and tells its requests as a story."""

import difflib
import math
import re
import string
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...compat import HAS_ONLY_THE_V2_RUNNER, at_least
from ...hunt.scripts import filled, in_a_docstring, keywords
from ...hunt.target import Example
from .causes import SYMPTOMS
from .models import MODELS
from .workloads import VOCABULARY, Request, Workload, turn_lengths

_SMALL = {"enforce_eager": True, "gpu_memory_utilization": 0.05, "kv_cache_memory_bytes": 2**24}
_MOST_LINES = 70  # a longer one does without blank lines
_NUMBER = re.compile(r"(?<!salt-)\d+")
_LIMITS_OF_A_CHUNK = ("max_num_batched_tokens", "max_num_scheduled_tokens", "long_prefill_token_threshold")


def script_for(
    example: Example,
    sentence: str,
    arguments: dict[str, Any],
    label: str,
    version: str,
    imports: Sequence[str] = (),
    more_arguments: str = "",
    after_start: str = "",
) -> str:
    """The last three are code, for another target that uses these workloads."""
    trigger = Workload.from_json(example.case)
    control = Workload.from_json(example.control) if example.control and example.on_stock else None
    workloads = [trigger, control] if control else [trigger]
    requests = [request for workload in workloads for request in workload.requests]
    uses = {name: any(getattr(each, name) for each in requests) for name in Request._fields}
    uses["adapter"] = "max_loras" in trigger.settings
    model, check = MODELS[trigger.model], SYMPTOMS.get(example.kind, ("", ""))[1]
    blocks = [(example.facts["smallest_pool"] or 0) + workload.spare_blocks for workload in workloads]
    compares = check == "wrong answer"
    script = filled(
        Path(__file__).with_name("repro.py.jinja"),
        heading=in_a_docstring(f"{sentence} Found on vLLM {label}."),
        kind=example.kind,
        check=check,
        compares=compares,
        needs_weights=compares or uses["stops_at"] or uses["follows"] or uses["adapter"] or trigger.acceptance,
        workload=trigger,
        has_control=control is not None,
        uses=uses,
        picks_runner=not at_least(version, HAS_ONLY_THE_V2_RUNNER),
        model=model,
        config=keywords(model.config),
        arguments=keywords(arguments | _SMALL | {"skip_tokenizer_init": True}),
        blocks=f"{blocks[1]} if CONTROL else {blocks[0]}" if len(set(blocks)) > 1 else blocks[0],
        may_need_more=trigger.spare_blocks == 0 and bool(example.cured_by or not example.on_stock),
        most_blocks=blocks[0] + 8,
        story=_merged(_story(trigger, compares), _story(control or trigger, compares)),
        last_steps=max(map(_steps_to_end, workloads)),
        vocabulary=VOCABULARY,
        imports=imports,
        more_arguments=more_arguments,
        after_start=after_start,
    )
    return script if script.count("\n") < _MOST_LINES else script.replace("\n\n", "\n")


def _story(workload: Workload, compares: bool) -> list[str]:
    agenda: dict[int, list[str]] = defaultdict(list)
    for name, request in zip(string.ascii_lowercase, workload.requests, strict=False):
        abort = request.step + request.aborted_after if request.aborted_after else math.inf
        for step, line in _inputs(name, request, workload):
            if step < abort:
                agenda[step].append(line)
        if request.aborted_after:
            agenda[int(abort)].append(f'engine.abort_request(["{name}"])')
            agenda[int(abort)] += [f'del right["{name}"][len(got["{name}"]) :]'] if compares else []
    for reset in workload.resets:
        agenda[reset.step].append(
            f"engine.reset_prefix_cache({'reset_running_requests=True' if reset.preempts else ''})"
        )
    lines, now = [], 0
    for step in sorted(agenda):
        lines += [f"run(steps={step - now})"] if step > now else []
        lines += agenda[step]
        now = step
    return lines


def _merged(trigger: list[str], control: list[str]) -> list[str]:
    lines = []
    for change, start, end, other_start, other_end in difflib.SequenceMatcher(None, trigger, control).get_opcodes():
        ours, theirs = trigger[start:end], control[other_start:other_end]
        if change == "equal":
            lines += ours
            continue
        if [_NUMBER.sub("", line) for line in ours] == [_NUMBER.sub("", line) for line in theirs]:
            lines += map(_with_either_number, ours, theirs)
            continue
        if ours:
            lines += ["if not CONTROL:", *(f"    {line}" for line in ours)]
        if theirs:
            lines += ["else:" if ours else "if CONTROL:", *(f"    {line}" for line in theirs)]
    return lines


def _with_either_number(trigger: str, control: str) -> str:
    others = iter(_NUMBER.findall(control))

    def either(found: re.Match[str]) -> str:
        other = next(others)
        return other if other == found[0] else f"({other} if CONTROL else {found[0]})"

    return _NUMBER.sub(either, trigger)


def _inputs(name: str, request: Request, workload: Workload) -> list[tuple[int, str]]:
    prompt, adapter = _prompt(request), f", {request.adapter}" if request.adapter else ""
    options = {
        "max_tokens": request.max_tokens,
        "priority": request.priority,
        "adapter": request.adapter,
        "salt": request.salt and f'"salt-{request.salt}"',
        "stop_token_ids": request.stops_at and f"[greedy({prompt}, {request.stops_at}{adapter})[-1][0]]",
        "skip_reading_prefix_cache": bool(request.skips_cache),
    }
    rest = "".join(f", {option}={value}" for option, value in options.items() if value)
    if not request.further_turns:
        return [(request.step, f'send("{name}", {prompt}{rest})')]
    turns = [prompt, *(f"text(100, {length})" for length in turn_lengths(request, workload.setting("max_model_len")))]
    lines = [f'send("{name}", {turn}{rest}, resumable=True)' for turn in turns]
    lines.append(f'send("{name}", [0]{rest})  # this closes the session')
    return [(request.step + number * request.turn_gap, line) for number, line in enumerate(lines)]


def _prompt(request: Request) -> str:
    own = min(request.follows or request.length, request.length)
    prompt = f"text({request.text}, {own})"
    if own < request.length:
        prompt = f"answered({prompt}, {request.length - own}{f', {request.adapter}' if request.adapter else ''})"
    if 0 < request.differs_at <= request.length:
        prompt = f"[*{prompt}[:{request.differs_at - 1}], 0, *{prompt}[{request.differs_at}:]]"
    return prompt


def _steps_to_end(workload: Workload) -> int:
    """Several times what a healthy engine takes, if it computes one request after another."""
    chunk = min(filter(None, map(workload.setting, _LIMITS_OF_A_CHUNK)))
    steps = 0
    for request in workload.requests:
        steps += math.ceil(request.length / chunk) + request.max_tokens
        steps += request.further_turns * (math.ceil((request.turn_length + 1) / chunk) + request.max_tokens)
    return 100 + 3 * steps
