"""The three jobs that the host gives a build: search, try workloads, and shrink them. All take and give JSON."""

import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from ..replacing import why_broken
from ..seams import Part
from .causes import needs_of
from .coverage import Coverage
from .drawing import draw_engine, draw_requests, vary
from .engines import engine_arguments, models_of_this_build, prepare, settings_of_this_build, smallest_pool
from .models import MODELS
from .playing import Player
from .shrinking import fewer_parts, lower_numbers, plainer_engine, shrink
from .steering import Steering
from .workloads import OUR_FAULT, ROOMY, Request, Workload

_WORKLOADS_OF_A_BURST, _STEPS_OF_A_BURST = 30, 500
_TRACE_EVERY = 16  # a trace nearly doubles a workload's time
_MOST_FAULTS = 300
_TRACED_KIND = "broken invariant"


def _begin() -> None:
    logging.disable()  # vLLM would log each engine's start, and dump its state at each crash
    prepare()


def search(seed: str, most_workloads: int, seconds: float, state: Any, focus: dict[str, list[int]]) -> dict[str, Any]:
    """One part of a search. `state` is what the last part gave, and `focus` has the lines that a patch changes."""
    _begin()
    coverage, rng = Coverage(), Random(seed)
    player = Player(after_start=coverage.clear)  # lines that only start an engine are no goal
    changed = {at for at, each in enumerate(coverage.stretches) if set(each.lines) & set(focus.get(each.file, ()))}
    steering = Steering(len(coverage.stretches), changed, state)
    faults: list[tuple[str, Workload]] = []
    tried, failures = Counter[str](), {} if state else _models_that_cannot_be_searched()
    started, cpu_started = time.monotonic(), time.process_time()
    for number, workload in enumerate(itertools.islice(_workloads(rng, steering, player), most_workloads)):
        if ((player.workloads or failures) and time.monotonic() - started > seconds) or len(faults) == _MOST_FAULTS:
            break
        played = player.workloads
        fault = player.fault(workload, traced=number % _TRACE_EVERY == 0)
        if fault and fault.kind == OUR_FAULT:
            failures.setdefault(MODELS[workload.model].words, f"the ledger cannot follow this build ({fault.detail})")
            player.workloads = played
        elif fault:
            faults.append((fault.kind, workload))
        if player.workloads > played:
            steering.learn(rng, workload, coverage.hits, player.states, is_healthy=fault is None)
            tried.update([MODELS[workload.model].words, *workload.settings, *needs_of(workload)])
    return {
        "faults": faults,
        "workloads": player.workloads,
        "steps": player.steps,
        "seconds": time.monotonic() - started,
        "cpu_seconds": time.process_time() - cpu_started,
        "tried": tried,
        "failures": failures,
        "lacking": [model.words for name, model in MODELS.items() if name not in models_of_this_build()],
        "lines": [[*each, ran] for each, ran in zip(coverage.stretches, coverage.ever_ran(), strict=True)],
        "state": steering.save(),
    }


def _models_that_cannot_be_searched() -> dict[str, str]:
    """Each with the reason. vLLM refuses many of the drawn settings, which must not hide that it refuses a model."""
    failures, models = {}, models_of_this_build()
    for name, model in MODELS.items():
        player = Player()
        if model.checkpoints and (why := why_broken(Part.HUNT_CHECKPOINTS)):
            failures[model.words] = why
        elif name in models:
            fault = player.fault(Workload(name, {}, ROOMY, (Request(step=0, text=0, length=40, max_tokens=2),)))
            if fault and fault.kind == OUR_FAULT:
                failures[model.words] = f"the ledger cannot follow this build ({fault.detail})"
            elif not (fault or player.workloads):
                failures[model.words] = "vLLM refuses to start it"
    return failures


def _workloads(rng: Random, steering: Steering, player: Player) -> Iterator[Workload]:
    """Some for a new engine, then some neighbours of a rare workload, and so on."""

    def burst(make: Callable[[Random, Workload], Workload], start: Workload) -> Iterator[Workload]:
        last_step = player.steps + _STEPS_OF_A_BURST  # or engines with tiny chunks would take most of the time
        for _ in range(_WORKLOADS_OF_A_BURST):
            if player.steps < last_step:
                yield make(rng, start)

    models, settings = models_of_this_build(), settings_of_this_build()
    while True:
        yield from burst(draw_requests, draw_engine(rng, models, settings))
        if rare := steering.choose(rng):
            yield from burst(vary, rare)


def attempt(cases: list[tuple[str, Any, int | None]]) -> list[str | None]:
    """The kind of fault, if any, that this build has on each of another build's (kind, workload, smallest pool)."""
    _begin()
    player = Player()
    kinds: list[str | None] = []
    for kind, fields, their_smallest in cases:
        workload = Workload.from_json(fields)
        if their_smallest is not None and (smallest := _smallest(workload)) is not None:
            # One more block cures many faults by luck. It is a cure only for a request that did not fit by itself.
            spare = their_smallest + workload.spare_blocks - smallest
            if spare < 0 and len(workload.requests) > 1:
                kinds.append(kind)
                continue
            workload = workload._replace(spare_blocks=max(0, spare))
        fault = player.fault(workload, traced=kind == _TRACED_KIND)
        kinds.append(fault.kind if fault else None)
    return kinds


def shrink_some(faults: list[tuple[str, Any]], causes: list[tuple[str, list[str], int]], seconds: float) -> list[Any]:
    """Shrink the faults that no (kind, needs, number of requests) in `causes` explains, and then a few others."""
    _begin()
    player = Player()
    shrunk: list[dict[str, Any]] = []
    waiting = sorted(((kind, Workload.from_json(fields)) for kind, fields in faults), key=lambda each: _size(each[1]))

    def is_new(kind: str, workload: Workload) -> bool:
        features, count = set(needs_of(workload)), len(workload.requests)
        return not any(kind == other and features >= set(needs) and count >= fewest for other, needs, fewest in causes)

    started = time.monotonic()
    while waiting and (spent := time.monotonic() - started) < seconds:
        chosen = next((each for each in waiting if is_new(*each)), None)
        if chosen is None and spent > seconds / 4:
            break
        # Of those that seem explained, the rarest kind is likeliest to hide another cause.
        counts = Counter(kind for kind, _ in waiting) + Counter({each["kind"]: 1000 for each in shrunk})
        chosen = chosen or min(waiting, key=lambda each: counts[each[0]])
        waiting.remove(chosen)
        if found := _shrunk(player, *chosen):
            shrunk.append(found)
            causes.append((found["kind"], found["needs"], len(found["workload"].requests)))
    return shrunk


def _shrunk(player: Player, kind: str, workload: Workload) -> dict[str, Any] | None:
    traced, deadline = kind == _TRACED_KIND, time.monotonic() + 20

    def still_fails(candidate: Workload) -> bool:
        fault = time.monotonic() < deadline and player.fault(candidate, traced)
        return bool(fault and fault.kind == kind)

    workload = shrink(workload, still_fails, fewer_parts, plainer_engine, lower_numbers)
    if (fault := player.fault(workload, traced)) is None:
        return None
    controls = (each for each in _neighbours(workload) if time.monotonic() < deadline + 10)
    return {
        "kind": fault.kind,
        "detail": fault.detail,
        "needs": needs_of(workload),
        "workload": workload,
        "control": next((each for each in controls if player.fault(each, traced) is None), None),
        "engine_arguments": engine_arguments(workload),
        "smallest_pool": _smallest(workload),
    }


def _neighbours(workload: Workload) -> Iterator[Workload]:
    """On the same engine, and the closest first, so that a control uses all that the trigger uses."""
    if workload.spare_blocks < ROOMY:
        yield workload._replace(spare_blocks=ROOMY)
    yield from sorted([*lower_numbers(workload), *fewer_parts(workload)], key=_size, reverse=True)


def _smallest(workload: Workload) -> int | None:
    try:
        return smallest_pool(workload)
    except Exception:  # the fault is in the engine's start
        return None


def _size(workload: Workload) -> tuple[int, int]:
    return len(workload.requests) + len(needs_of(workload)), sum(map(sum, workload.requests))
