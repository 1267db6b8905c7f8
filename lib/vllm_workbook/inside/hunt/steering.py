"""Remembers the cases that reached rare lines and rare states, so that the search can try their neighbours."""

from collections import Counter
from random import Random
from typing import Any

from .coverage import Coverage
from .target import State, Target

_RARE = 0.03  # of the cases
_KEPT = 4  # for each goal
_FAVOUR = 10  # how much more a state, or a line of the user's patch, counts than another line


class Steering:
    """A goal is the number of a stretch of lines, or a state. `saved` is from the last part of this search, if any."""

    def __init__(self, target: Target[Any], coverage: Coverage, focus: dict[str, list[int]], saved: Any) -> None:
        import numpy

        self._target, self._hits = target, coverage.hits
        stretches = dict(enumerate(coverage.stretches))
        self._patched = {at for at, each in stretches.items() if set(each.lines) & set(focus.get(each.file, ()))}
        # A patch may change only a constant, so any line of a file that is watched for its sake is a goal.
        watched = tuple(package.replace(".", "/") for package in target.watched)
        self._sought = self._patched | {at for at, each in stretches.items() if not each.file.startswith(watched)}
        self._seen = 0
        self._line_counts = numpy.zeros(len(stretches), int)
        self._state_counts = Counter[State]()
        self._kept: dict[int | State, list[Any]] = {}
        if saved:
            self._seen = saved["seen"]
            self._line_counts += numpy.array(saved["lines"], int)
            self._state_counts.update({tuple(state): count for state, count in saved["states"]})
            cases = [target.read(each) for each in saved["cases"]]
            for goal, places in saved["kept"]:
                self._kept[goal if isinstance(goal, int) else tuple(goal)] = [cases[at] for at in places]

    def learn(self, rng: Random, case: Any, is_healthy: bool) -> None:
        """Only healthy cases are kept, or the search would find the same fault again and again."""
        import numpy

        hits, states = self._hits, self._target.states
        reached = numpy.frombuffer(bytes(hits), numpy.uint8)
        self._seen += 1
        self._line_counts += reached
        self._state_counts.update(states)
        if not is_healthy:
            return
        few = max(1, _RARE * self._seen)
        counts = numpy.where(reached, self._line_counts, self._seen + 1)
        lines = {each for each in self._sought if hits[each]}
        if (
            len(counts) and counts.min() <= few
        ):  # only the rarest, or a feature with many lines would take all the attention
            lines.add(int(counts.argmin()))
        goals: list[int | State] = [*lines, *(state for state in states if self._state_counts[state] <= few)]
        for goal in goals:
            kept = self._kept.setdefault(goal, [])
            if len(kept) == _KEPT:
                del kept[rng.randrange(_KEPT)]
            kept.append(case)

    def choose(self, rng: Random) -> Any | None:
        """The rarer its goal, the likelier a case is."""
        if not self._kept:
            return None
        [goal] = rng.choices(list(self._kept), [*map(self._weight, self._kept)])
        return rng.choice(self._kept[goal])

    def save(self) -> dict[str, Any]:
        cases = {id(each): each for kept in self._kept.values() for each in kept}
        places = {key: place for place, key in enumerate(cases)}
        return {
            "seen": self._seen,
            "lines": self._line_counts.tolist(),
            "states": list(self._state_counts.items()),
            "cases": list(cases.values()),
            "kept": [[goal, [places[id(each)] for each in kept]] for goal, kept in self._kept.items()],
        }

    def _weight(self, goal: int | State) -> float:
        if isinstance(goal, int):
            return float((_FAVOUR if goal in self._patched else 1) / (self._line_counts[goal] + 20))
        return _FAVOUR / (self._state_counts[goal] + 20)
