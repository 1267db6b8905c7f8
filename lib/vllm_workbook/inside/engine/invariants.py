"""What must hold in any trace. Plain Python, so that it runs in the kernel and inside a build alike."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..words import counted
from .progress import Progress

Row = dict[str, Any]  # one request in one step
IDLE_STEPS, FUTILE_PREEMPTIONS = 50, 3
_READY = ("waiting", "preempted", "running")  # the other states wait for something outside the scheduler


@dataclass(frozen=True)
class Violation:
    step: int
    invariant: str
    detail: str


def rows_of(entries: Iterable[dict[str, Any]]) -> list[Row]:
    """The tracer's entries as rows, with each request's blocks whole and each batch's adapters at its step."""
    rows: list[Row] = []
    numbers = itertools.count()
    engines: dict[str, int] = {}
    blocks: dict[tuple[int, int], tuple[int, ...]] = {}
    unanswered: deque[list[Row]] = deque(maxlen=8)  # with async scheduling a worker lags by a step or two
    for entry in entries:
        if "requests" not in entry:
            batch = next((step for step in unanswered if _adapters(step) == entry["used"]), None)
            while batch and unanswered.popleft() is not batch:
                pass
            for row in batch or []:
                row["active_adapters"] = tuple(entry["active"])
            continue
        engine = engines.setdefault(entry["engine"], len(engines))
        shared: Row = {"step": next(numbers)} | entry | {"engine": engine, "active_adapters": None}
        step = [shared | request for request in shared.pop("requests")]
        for row in step:
            key, gained, lost = (engine, row["arrival"]), row.pop("gained"), set(row.pop("lost"))
            if gained or lost:
                blocks[key] = (*(block for block in blocks.get(key, ()) if block not in lost), *gained)
            row["blocks"], row["writes"] = blocks.get(key, ()), tuple(row["writes"])
        rows += step
        if any(row["scheduled"] for row in step):
            unanswered.append(step)
    return rows


def _adapters(step: list[Row]) -> list[int]:
    return sorted({row["adapter"] for row in step if row["scheduled"] and row["adapter"]})


def by_step(rows: Iterable[Row]) -> list[list[Row]]:
    return [list(step) for _, step in itertools.groupby(rows, lambda row: row["step"])]


def find_violations(rows: Iterable[Row]) -> list[Violation]:
    steps = by_step(rows)
    found = [Violation(step[0]["step"], name, detail) for step in steps for name, detail in _within(step)]
    for engine in {step[0]["engine"] for step in steps}:
        found += _stalls([step for step in steps if step[0]["engine"] == engine])
    return sorted(found, key=lambda violation: violation.step)


def _within(step: list[Row]) -> Iterator[tuple[str, str]]:
    writers = defaultdict(list)
    for row in step:
        if row["state"] == "preempted" and row["scheduled"]:
            detail = f"{row['request']!r} is preempted, and scheduled for {counted(row['scheduled'], 'token')}"
            yield "a preempted request is not also scheduled", detail
        for block in set(row["writes"]):
            writers[block].append(repr(row["request"]))
    for block, names in sorted(writers.items()):
        if len(names) > 1:
            yield "a block has one writer", f"{' and '.join(names)} write to block {block}"
    if (tokens := sum(row["scheduled"] for row in step)) > (budget := step[0]["token_budget"]):
        yield "the token budget holds", f"{tokens} tokens are scheduled, and the budget is {budget}"
    if (active := step[0]["active_adapters"]) is not None:
        for adapter in sorted(set(_adapters(step)) - set(active)):
            yield "every adapter in the batch is active", f"adapter {adapter} is in the batch, and has no slot"


def _stalls(steps: list[list[Row]]) -> Iterator[Violation]:
    """A stretch in which nobody gets further than before is a stall if the engine idles or goes round in circles.

    Its length alone is no sign: recomputing a long request after a preemption takes many steps.
    """
    for stretch in _without_progress(steps):
        idle = [step for step in stretch if not any(row["scheduled"] for row in step)]
        idle = [step for step in idle if any(row["state"] in _READY for row in step)]
        preemptions = sum(row["preempted"] for step in stretch for row in step)
        if len(idle) >= IDLE_STEPS or preemptions >= FUTILE_PREEMPTIONS * max(map(len, stretch)):
            last = stretch[-1]
            names = " and ".join(repr(row["request"]) for row in last[:3])
            if len(last) > 3:
                names += " and more"
            detail = (
                f"no progress for {counted(len(stretch), 'step')} by {names}, with {counted(preemptions, 'preemption')}"
            )
            yield Violation(stretch[0][0]["step"], "waiting work makes progress", detail)


def _without_progress(steps: list[list[Row]]) -> Iterator[list[list[Row]]]:
    progress = Progress()
    stretch: list[list[Row]] = []
    for before, step in itertools.pairwise([[], *steps]):
        further = progress.advance({row["arrival"]: row["computed"] for row in step})
        someone_left = {row["arrival"] for row in before} - {row["arrival"] for row in step}
        if stretch and (further or someone_left):
            yield stretch
            stretch = []
        if not further:
            stretch.append(step)
    if stretch:
        yield stretch
