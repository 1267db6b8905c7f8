"""Makes a case as small as it can be while it still shows its fault."""

import time
from collections.abc import Callable, Iterator

from .faults import OUR_FAULT
from .target import Case, Example, Target

_SECONDS_FOR_A_CASE, _SECONDS_FOR_A_CONTROL = 20, 10


def shrink(case: Case, still_fails: Callable[[Case], bool], smaller: Callable[[Case], Iterator[Case]]) -> Case:
    """Go through the edits, until none leaves a case that still fails."""
    while True:
        before, position, candidates = case, 0, list(smaller(case))
        while position < len(candidates):
            if still_fails(candidates[position]):  # go on from here, since the edits before it have just failed
                case = candidates[position]
                candidates = list(smaller(case))
            else:
                position += 1
        if case == before:
            return case


def example_of(target: Target[Case], kind: str, case: Case) -> Example | None:
    """None if the fault does not come again."""
    deadline = time.monotonic() + _SECONDS_FOR_A_CASE

    def still_fails(candidate: Case) -> bool:
        fault = target.play(candidate, kind) if time.monotonic() < deadline else None
        return fault is not None and fault.kind != OUR_FAULT and target.is_like(kind, fault.kind)

    def is_healthy(candidate: Case) -> bool:
        played = target.played
        is_in_time = time.monotonic() < deadline + _SECONDS_FOR_A_CONTROL
        return is_in_time and target.play(candidate, kind) is None and target.played > played

    case = shrink(case, still_fails, target.smaller)
    fault = target.play(case, kind)
    if fault is None or fault.kind == OUR_FAULT:
        return None
    control = next(filter(is_healthy, target.controls(case)), None)
    return Example(target.name, fault.kind, target.features(case), case, control, target.facts(case, control))
