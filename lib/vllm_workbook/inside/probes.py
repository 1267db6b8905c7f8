"""Read-only views into a running engine. Each returns a growing list, and records its entries too."""

from collections.abc import Callable
from typing import Any

from .events import record
from .hooks import wrap
from .stepping import name_of, scheduler_of


class _Recorded(list[Any]):
    def __init__(self, name: str) -> None:
        self.name = name

    def append(self, entry: Any) -> None:
        super().append(entry)
        record(self.name, entry)


def watch_adapters() -> list[dict[str, list[int]]]:
    """For each batch from now on: the adapter ids that its tokens use, and those that hold a LoRA slot."""
    from vllm.lora.worker_manager import WorkerLoRAManager

    batches = _Recorded("adapters")

    @wrap(WorkerLoRAManager, "set_active_adapters")
    def _(activate: Callable[..., None], manager: Any, requests: Any, mapping: Any) -> None:
        try:
            activate(manager, requests, mapping)
        finally:
            used = sorted({int(adapter) for adapter in mapping.index_mapping if adapter > 0})
            active = sorted(filter(None, manager._adapter_manager.lora_index_to_id))
            batches.append({"used": used, "active": active})

    return batches


def watch_scheduler(engine: Any, recorded: bool = True) -> list[dict[str, Any]]:
    """For each scheduler step: `free` blocks, `tokens_left` in its budget, and each request's state.

    `granted` means that the request got its slots in this step, and `preempted` that it was evicted in it.
    """
    scheduler = scheduler_of(engine)
    cache = scheduler.kv_cache_manager
    steps = _Recorded("steps") if recorded else []
    granted: set[str] = set()

    @wrap(cache, "allocate_slots")
    def _(allocate: Callable[..., Any], request: Any, *args: Any, **kwargs: Any) -> Any:
        blocks = allocate(request, *args, **kwargs)
        if blocks is not None:
            granted.add(request.request_id)
        return blocks

    @wrap(scheduler, "schedule")
    def _(schedule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        granted.clear()
        was_running = {request.request_id for request in scheduler.running}
        output = schedule(*args, **kwargs)
        requests = {
            name_of(request): {
                "scheduled": output.num_scheduled_tokens.get(key, 0),
                "computed": request.num_computed_tokens,
                "blocks": [block for group in cache.get_block_ids(key) for block in group if block],
                "granted": key in granted,
                "preempted": key in was_running and request.status.name == "PREEMPTED",
            }
            for key, request in scheduler.requests.items()
        }
        tokens_left = scheduler.max_num_scheduled_tokens - output.total_num_scheduled_tokens
        steps.append({"free": cache.block_pool.get_num_free_blocks(), "tokens_left": tokens_left, "requests": requests})
        return output

    return steps


def group_sizes(plans: list[Any]) -> list[list[int]]:
    return [[len(group.layer_names) for group in plan.kv_cache_groups] for plan in plans]


def watch_cache_groups() -> list[list[int]]:
    """For each worker of the next engine to start: how many of its layers are in each KV cache group."""
    from vllm.v1.executor.abstract import Executor

    stages = _Recorded("groups")

    @wrap(Executor, "initialize_from_config")
    def _(initialize: Callable[..., None], executor: Any, plans: list[Any]) -> None:
        for sizes in group_sizes(plans):
            stages.append(sizes)
        initialize(executor, plans)

    return stages
