"""Groups examples by cause: by the catalogued fix that cures them, or else as their target sees it."""

from collections.abc import Iterator
from typing import Any

from ..builds.apply import applies
from ..builds.build import Build
from ..builds.patches import Patch, read_patch
from ..catalogue.entries import defects
from ..inside.hunt.target import Example, Target
from ..inside.targets import targets


def touches(patch: Patch, target: Target[Any]) -> bool:
    return any(target.is_touched_by(diff.name, "".join(diff.hunks)) for diff in patch.files)


def fixes_for(build: Build, target: Target[Any]) -> Iterator[tuple[str, Patch]]:
    """The catalogued fixes that apply to the build, and change what the target runs."""
    for defect in defects().values():
        patch = read_patch(defect.patch("fix", build.version))
        if touches(patch, target) and not defect.missing_from(build) and applies(build, patch):
            yield defect.id, patch


def by_cause(examples: list[Example]) -> list[list[Example]]:
    """Each group has its best example first. The known causes come last."""
    groups: list[list[Example]] = []
    for example in sorted(examples, key=_rank):
        group = next((group for group in groups if _has_the_cause_of(example, group[0])), None)
        if group is None:
            groups.append([example])
        elif all(example.case != other.case for other in group):
            group.append(example)
    return sorted(groups, key=lambda group: group[0].cured_by is not None)


def _rank(example: Example) -> tuple[Any, ...]:
    target = targets()[example.target]
    lacks_a_control = example.on_stock and example.control is None and target.needs_a_control(example)
    return example.target, lacks_a_control, target.size(target.read(example.case))


def _has_the_cause_of(example: Example, first: Example) -> bool:
    if (example.target, example.on_stock) != (first.target, first.on_stock):
        return False
    if not example.on_stock:  # a patch seldom has two faults, and each replay takes time
        return example.kind == first.kind
    if example.cured_by or first.cured_by:
        return example.cured_by == first.cured_by
    return targets()[example.target].has_the_cause_of(example, first)
