"""The three jobs that the host gives a build: search, try cases, and shrink them. All take and give JSON."""

import dataclasses
import gc
import itertools
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from random import Random
from typing import Any

from ..targets import targets
from .coverage import Coverage
from .faults import OUR_FAULT
from .shrinking import example_of
from .steering import Steering
from .target import Example, Gaps, Round, Target

_MOST_FAULTS = 300


def _prepared(name: str, coverage: Coverage | None = None) -> Target[Any]:
    logging.disable()  # vLLM would log each start, and dump its state at each crash
    gc.set_threshold(50_000)  # each case leaves cycles, and it is cheaper to collect many at once
    target = targets()[name]
    target.prepare(coverage.clear if coverage else lambda: None)  # lines that only start something are no goal
    return target


def search(fields: dict[str, Any]) -> dict[str, Any]:
    plan, coverage = Round(**fields), Coverage()
    target, rng = _prepared(plan.target, coverage), Random(plan.seed)
    coverage.watch(target.watched, [file for file in plan.focus if file.startswith(target.code)])
    steering = Steering(target, coverage, plan.focus, plan.state)
    gaps = Gaps() if plan.state else target.gaps(plan.only)
    for known in plan.known:
        target.avoid(target.read(known))
    faults: list[tuple[str, Any]] = []
    examples = []
    tried, passed = Counter[str](), defaultdict[str, Counter[str]](Counter)
    played = steps = 0
    started, cpu_started = time.monotonic(), time.process_time()
    for case in itertools.islice(_cases(target, plan, rng, steering), plan.cases):
        if ((played or gaps.failures) and time.monotonic() - started > plan.seconds) or len(faults) == _MOST_FAULTS:
            break
        played_before, steps_before = target.played, target.steps
        fault = target.play(case)
        if fault and fault.kind == OUR_FAULT:
            part, _, why = fault.detail.partition(": ")
            gaps.failures.setdefault(part, f"the search cannot follow this build ({why})")
            continue
        if target.played > played_before:
            played, steps = played + 1, steps + target.steps - steps_before
            steering.learn(rng, case, is_healthy=fault is None)
            tried.update(target.tried_by(case))
            if fault is None and (cells := target.cells(case)):
                passed[cells[0]].update(cells[1])
        if fault and not target.shrinks_at_once:
            faults.append((fault.kind, case))
        elif fault and (example := example_of(target, fault.kind, case)):
            target.avoid(example.case)
            examples.append(dataclasses.asdict(example))
    return {
        "faults": faults,
        "examples": examples,
        "cases": played,
        "steps": steps,
        "seconds": time.monotonic() - started,
        "cpu_seconds": time.process_time() - cpu_started,
        "tried": tried,
        "passed": passed,
        "gaps": dataclasses.asdict(gaps),
        "lines": [[*each, ran] for each, ran in zip(coverage.stretches, coverage.ever_ran(), strict=True)],
        "state": steering.save(),
    }


def _cases(target: Target[Any], plan: Round, rng: Random, steering: Steering) -> Iterator[Any]:
    """Some new ones, then some neighbours of a rare one, and so on."""
    for burst in target.draw(rng, plan):
        yield from burst
        if rare := steering.choose(rng):
            yield from target.vary(rng, rare)


def attempt(name: str, cases: list[tuple[str, Any, dict[str, Any]]]) -> list[str | None]:
    """The kind of fault, if any, that this build has on each of another build's (kind, case, facts)."""
    target = _prepared(name)
    return [target.retry(kind, target.read(case), facts) for kind, case, facts in cases]


def shrink_some(name: str, faults: list[tuple[str, Any]], known: list[tuple[str, Any]], seconds: float) -> list[Any]:
    """Shrink the faults that no (kind, case) in `known` explains, and then a few others."""
    target, shrunk = _prepared(name), list[Example]()
    causes = [(kind, target.read(case)) for kind, case in known]
    waiting = sorted(((kind, target.read(case)) for kind, case in faults), key=lambda each: target.size(each[1]))

    def is_new(kind: str, case: Any) -> bool:
        features, size = set(target.features(case)), target.size(case)
        alike = [each for other, each in causes if other == kind and features >= set(target.features(each))]
        return not any(size[1] >= target.size(each)[1] for each in alike)

    started = time.monotonic()
    while waiting and (spent := time.monotonic() - started) < seconds:
        chosen = next((each for each in waiting if is_new(*each)), None)
        if chosen is None and spent > seconds / 4:
            break
        # Of those that seem explained, the rarest kind is likeliest to hide another cause.
        counts = Counter(kind for kind, _ in waiting) + Counter({each.kind: 1000 for each in shrunk})
        chosen = chosen or min(waiting, key=lambda each: counts[each[0]])
        waiting.remove(chosen)
        if found := example_of(target, *chosen):
            shrunk.append(found)
            causes.append((found.kind, found.case))
    return [dataclasses.asdict(example) for example in shrunk]
