"""Draws workloads, and varies them. Both lean towards edges: block boundaries, a full pool and shared prefixes."""

import math
from collections.abc import Collection
from random import Random
from typing import Any

from .models import MODELS
from .workloads import Request, Reset, Workload

# Each setting's chance of being drawn, and its values.
SETTINGS: dict[str, tuple[float, list[Any]]] = {
    "max_model_len": (0.8, [48, 64, 65, 79, 112, 128, 160, 192, 256]),
    "block_size": (0.1, [32]),
    "max_num_seqs": (0.3, [1, 2, 3, 4]),
    "max_num_batched_tokens": (0.7, [8, 16, 17, 24, 32, 32, 40, 48, 50, 64, 96, 128]),
    "enable_prefix_caching": (0.07, [False]),
    "async_scheduling": (0.5, [True]),
    "async_scheduling_depth": (0.1, [3, 4]),
    "scheduling_policy": (0.5, ["priority"]),
    "drafts": (0.3, [1, 1, 2, 3, 5]),
    "long_prefill_token_threshold": (0.5, [2, 4, 16, 20, 32, 32, 40, 48]),
    "long_prefill_token_threshold_adaptive": (0.07, [True]),
    "enable_chunked_prefill": (0.05, [False]),
    "scheduler_reserve_full_isl": (0.5, [False]),
    "max_num_scheduled_tokens": (0.1, [2, 4, 16, 20, 32]),
    "max_num_active_seqs": (0.05, [1, 2]),
    "watermark": (0.07, [0.1, 0.3, 0.6]),
    "prefill_schedule_interval": (0.07, [2, 3]),
    "cache_aware_admission_window": (0.1, [2, 8]),
    "prefix_cache_retention_interval": (0.25, [None, 32, 64]),
    "disable_hybrid_kv_cache_manager": (0.1, [True]),
    "prefix_match_unit": (0.5, [2, 4, 8]),
    "enable_mamba_shared_prefix_checkpoint": (0.2, [True]),
    "max_loras": (0.3, [1, 2]),
}
_ONLY_WITH_LAYERS = {
    "disable_hybrid_kv_cache_manager": {"window", "full"},
    "prefix_match_unit": {"state", "full"},
    "enable_mamba_shared_prefix_checkpoint": {"state", "full"},
    "max_loras": {"full"},
}
_SPARE_BLOCKS = [0, 0, 0, 0, 1, 1, 2, 3, 5, 8, 20]
_MOST_REQUESTS = 12


def suits(name: str, model: str) -> bool:
    layers = set(MODELS[model].layers)
    return _ONLY_WITH_LAYERS.get(name, layers) == layers


def draw_engine(rng: Random, models: list[str], known_settings: Collection[str]) -> Workload:
    """A workload with no requests yet."""
    model = rng.choice([*models, models[0]])
    settings = {
        name: rng.choice(values)
        for name, (chance, values) in SETTINGS.items()
        if rng.random() < chance and name in known_settings and suits(name, model)
    }
    # vLLM would refuse the first pair, and in the second the threshold would never matter.
    is_shadowed = settings.get("long_prefill_token_threshold", 0) >= settings.get("max_num_batched_tokens", math.inf)
    if "enable_chunked_prefill" in settings or is_shadowed:
        settings.pop("max_num_batched_tokens", None)
    if "async_scheduling" not in settings:
        settings.pop("async_scheduling_depth", None)
    return Workload(model, settings, 0)


def draw_requests(rng: Random, engine: Workload) -> Workload:
    """Each workload leaves some features out altogether, so that a common fault does not hide the others."""
    optional = ["stops_at", "aborted_after", "skips_cache", "salt", "further_turns", "resets"]
    features = {name for name in optional if rng.random() < 0.25}
    span, texts = rng.choice([1, 3, 6, 15]), rng.choice([1, 3, 8, 8])
    requests: list[Request] = []
    for _ in range(rng.randint(1, rng.choice([3, 6, 9]))):
        if requests and rng.random() < 0.35:
            request = sequel(rng, engine, rng.choice(requests))
        else:
            request = Request(rng.randint(0, span), rng.randrange(texts), _length(rng, engine), _max_tokens(rng))
        requests.append(_with_features(rng, engine, request, features))
    if engine.setting("scheduling_policy") == "priority" and rng.random() < 0.6:
        # The order of arrival is then the opposite of the order of preemption, which is where the policies part.
        requests = [each._replace(priority=sum(other.step > each.step for other in requests)) for each in requests]
    resets = [Reset(rng.randint(1, span + 8), int(rng.random() < 0.7)) for _ in range(rng.randint(1, 2))]
    return engine._replace(
        spare_blocks=rng.choice(_SPARE_BLOCKS),
        requests=tuple(requests),
        resets=tuple(resets) if "resets" in features else (),
        acceptance=rng.choice([0, 60, 100]) if "drafts" in engine.settings else 0,
        one_adapter_name=int("max_loras" in engine.settings and rng.random() < 0.1),
    )


def vary(rng: Random, workload: Workload) -> Workload:
    """A near neighbour, on an engine with the same settings."""
    requests = list(workload.requests)
    for _ in range(rng.choice([1, 1, 2, 3])):
        index = rng.randrange(len(requests))
        request = requests[index]
        change = rng.choice(["length", "length", "step", "tokens", "priority", "sequel", "drop", "features", "pool"])
        if change == "length":
            nearby = request.length + rng.choice([-1, 1]) * rng.choice([1, 2, 8, 16, 32])
            requests[index] = request._replace(length=_fitted(workload, rng.choice([nearby, _length(rng, workload)])))
        elif change == "step":
            requests[index] = request._replace(step=max(0, request.step + rng.choice([-2, -1, 1, 2])))
        elif change == "tokens":
            requests[index] = request._replace(max_tokens=_max_tokens(rng))
        elif change == "priority":
            requests[index] = _with_features(rng, workload, request, set())
        elif change == "sequel" and len(requests) < _MOST_REQUESTS:
            requests.append(_with_features(rng, workload, sequel(rng, workload, request), set()))
        elif change == "drop" and len(requests) > 1:
            del requests[index]
        elif change == "features":
            feature = rng.choice(["stops_at", "aborted_after", "skips_cache", "further_turns"])
            requests[index] = _with_features(rng, workload, request, {feature})
        elif change == "pool":
            workload = workload._replace(spare_blocks=max(0, workload.spare_blocks + rng.choice([-2, -1, 1])))
    return workload._replace(requests=tuple(requests))


def _fitted(engine: Workload, length: int) -> int:
    return max(1, min(length, int(engine.setting("max_model_len")) - 1))


def _length(rng: Random, engine: Workload) -> int:
    limit, block = engine.setting("max_model_len"), engine.setting("block_size")
    near_a_boundary = block * rng.randint(0, rng.choice([2, limit // block])) + rng.randint(-3, 2)
    nearly_all = limit - rng.randint(1, block)
    return _fitted(engine, rng.choice([near_a_boundary, near_a_boundary, nearly_all, rng.randint(1, limit)]))


def _max_tokens(rng: Random) -> int:
    return rng.randint(1, rng.choice([2, 4, 8, 24]))


def sequel(rng: Random, engine: Workload, earlier: Request) -> Request:
    """The same prompt again, one that shares its start, or the next turn of its conversation."""
    step = earlier.step + rng.choice([0, 1, rng.randint(0, 20)])
    again = Request(step, earlier.text, earlier.length, _max_tokens(rng))
    kind = rng.choice(["same", "other length", "differs", "next turn"])
    if kind == "other length":
        return again._replace(length=_length(rng, engine))
    if kind == "differs":
        return again._replace(differs_at=rng.randint(1, earlier.length))
    if kind == "next turn":
        length = _fitted(engine, earlier.length + rng.randint(1, earlier.max_tokens + 20))
        return again._replace(follows=earlier.length, length=length)
    return again


def _with_features(rng: Random, engine: Workload, request: Request, features: set[str]) -> Request:
    if engine.setting("scheduling_policy") == "priority":
        request = request._replace(priority=rng.randint(0, 3))
    if "max_loras" in engine.settings:
        request = request._replace(adapter=rng.randint(0, 3))
    values = {
        "stops_at": rng.randint(1, request.max_tokens),
        "aborted_after": rng.randint(1, 8),
        "skips_cache": 1,
        "salt": rng.randint(1, 2),
        "further_turns": rng.randint(1, 3),
    }
    request = request._replace(**{name: values[name] for name in values if name in features and rng.random() < 0.5})
    if request.further_turns and "further_turns" in features:
        request = request._replace(turn_length=rng.choice([0, 1, rng.randint(0, 40)]), turn_gap=rng.randint(0, 8))
    return request
