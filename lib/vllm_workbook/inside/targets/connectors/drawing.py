"""Draws workloads in which some prompts come again once only the tier can have them."""

from collections.abc import Collection
from random import Random
from typing import Any

from ..scheduler import drawing
from ..scheduler.workloads import Reset, Workload

SIMPLE, CHUNKED = "SimpleCPUOffloadConnector", "OffloadingConnector"
# Each setting's chance, its values, and what a fault that needs it is said to need. All but ours are the connector's.
Settings = dict[str, tuple[float, list[Any], str]]
_OF_BOTH: Settings = {
    "lag": (0.5, [1, 3], "late copies"),
    "cpu_bytes_to_use": (0.6, [2**16, 2**17, 2**18], "a small tier"),
}
SETTINGS: dict[str, Settings] = {
    SIMPLE: _OF_BOTH | {"lazy_offload": (0.4, [True], "lazy offloading")},
    CHUNKED: _OF_BOTH
    | {
        "failing_stores": (0.15, [1, 2, 3], "failed stores"),
        "failing_loads": (0.25, [1, 1, 2], "failed loads"),
        "blocks_per_chunk": (0.3, [2, 3], "several blocks to a chunk"),
        "offload_prompt_only": (0.6, [False], "offloaded answers"),
        "eviction_policy": (0.3, ["arc"], "ARC eviction"),
        "store_threshold": (0.1, [2], "a store threshold"),
        "sync_load_budget_bytes": (0.3, [2**15, 2**21], "synchronous loads"),
    },
}
OURS = ("lag", "failing_stores", "failing_loads")
_STALL_BY_THEMSELVES = {"max_num_scheduled_tokens", "enable_chunked_prefill"}


def draw_engine(rng: Random, models: list[str], known_settings: Collection[str]) -> Workload:
    engine = drawing.draw_engine(rng, models, set(known_settings) - _STALL_BY_THEMSELVES)
    connector = rng.choice([CHUNKED, CHUNKED, SIMPLE])
    settings = engine.settings | {"connector": connector}
    if connector == SIMPLE or "hybrid" in engine.model:
        settings.pop("enable_prefix_caching", None)
    for name, (chance, values, _) in SETTINGS[connector].items():
        if rng.random() < chance:
            settings[name] = rng.choice(values)
    return engine._replace(
        model="mixed" if (connector, engine.model) == (SIMPLE, "window") else engine.model, settings=settings
    )


def draw_requests(rng: Random, engine: Workload) -> Workload:
    workload, later = drawing.draw_requests(rng, engine), rng.choice([rng.randint(2, 30), 120])
    requests = list(workload.requests[:4])
    spread = rng.choice([1, 4])  # loads that come together compete for blocks
    for earlier in rng.choices(requests, k=rng.randint(2, 6)):
        again = drawing.sequel(rng, engine, earlier)._replace(
            step=later + rng.randint(1, spread),
            adapter=earlier.adapter,
            salt=earlier.salt,
            priority=rng.randint(0, 3) if "scheduling_policy" in engine.settings else 0,
            aborted_after=rng.randint(1, 3) if rng.random() < 0.15 else 0,
        )
        requests.append(again)
    resets = (Reset(later),) if rng.random() < 0.7 else ()  # with a connector, vLLM refuses one that preempts
    return _without_sessions(workload._replace(requests=tuple(requests), resets=resets, one_adapter_name=0))


def vary(rng: Random, workload: Workload) -> Workload:
    return _without_sessions(drawing.vary(rng, workload))


def _without_sessions(workload: Workload) -> Workload:
    """They have faults of their own, which a connector's other schedule would make look new."""
    return workload._replace(requests=tuple(each._replace(further_turns=0) for each in workload.requests))
