"""Groups examples by cause: by the catalogued fix that cures them, or else by their fault and what they need."""

from collections.abc import Iterator

from ..builds.apply import applies
from ..builds.build import Build
from ..builds.patches import Patch, read_patch
from ..catalogue.entries import defects
from .examples import Example

# What the ledger runs. A fix elsewhere cannot cure what it finds.
SEARCHED = ("vllm/v1/core/", "vllm/v1/engine/core.py", "vllm/v1/request.py", "vllm/config/")
# These only nudge a workload into a state that others reach without them.
_INCIDENTAL = {
    "a sliding window",
    "a stop token",
    "an abort",
    "a cache salt",
    "a request that skips the prefix cache",
    "a watermark",
    "no prefix caching",
    "priority scheduling",
    "LoRA",
    "a small pool",
}
_SHIFT_STALLS = {"async scheduling", "draft tokens"}  # they change when blocks are held


def fixes_for(build: Build) -> Iterator[tuple[str, Patch]]:
    """The catalogued fixes that apply to the build, and change what the search runs."""
    for defect in defects().values():
        patch = read_patch(defect.patch("fix", build.version))
        is_searched = any(diff.name.startswith(SEARCHED) for diff in patch.files)
        if is_searched and not defect.missing_from(build) and applies(build, patch):
            yield defect.id, patch


def by_cause(examples: list[Example]) -> list[list[Example]]:
    """Each group has its smallest example first. The groups that stock lacks come first, and the known ones last."""
    groups: list[list[Example]] = []
    for example in sorted(examples, key=lambda each: (not each.on_stock, each.size)):
        group = next((group for group in groups if _has_the_cause_of(example, group[0])), None)
        if group is None:
            groups.append([example])
        elif all(example.workload != other.workload for other in group):
            group.append(example)
    return sorted(groups, key=lambda group: (group[0].on_stock, group[0].cured_by is not None))


def _has_the_cause_of(example: Example, first: Example) -> bool:
    # Stock ran this very workload. A failure that only resembles one of stock's may still be the patch's.
    if example.on_stock != first.on_stock:
        return False
    if example.cured_by or first.cured_by:
        return example.cured_by == first.cured_by
    if example.kind != first.kind:
        return False
    if example.is_a_crash or not example.on_stock:
        return True
    incidental = _INCIDENTAL | _SHIFT_STALLS if example.kind in ("stall", "livelock") else _INCIDENTAL
    return set(first.needs) <= set(example.needs) <= incidental.union(first.needs)
