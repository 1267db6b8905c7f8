"""A read-only view of how an engine groups its layers' caches, which happens before any step that a trace has."""

from collections.abc import Callable
from typing import Any

from ..events import record
from ..replacing import replace, require
from ..seams import CACHE_PLANS, Part


def group_sizes(plans: list[Any]) -> list[list[int]]:
    return [[len(group.layer_names) for group in plan.kv_cache_groups] for plan in plans]


def watch_cache_groups() -> list[list[int]]:
    """For each worker of the next engine to start: how many of its layers are in each KV cache group."""
    stages: list[list[int]] = []

    def watched(initialize: Callable[..., None], executor: Any, plans: list[Any]) -> None:
        for sizes in group_sizes(plans):
            stages.append(sizes)
            record("groups", sizes)
        initialize(executor, plans)

    require(Part.CACHE_GROUPS)
    replace(CACHE_PLANS, watched)
    return stages
