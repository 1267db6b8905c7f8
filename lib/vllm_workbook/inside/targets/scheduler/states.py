"""Notes the states in which requests lose their blocks. Common lines have rare states, where defects hide."""

from collections.abc import Callable
from typing import Any

from ...hunt.target import State
from ...replacing import replace
from ...seams import FREE


def watch_releases(scheduler: Any, states: set[State]) -> None:
    """Adds to `states` whenever a request's blocks are freed before it has ended by itself."""
    manager = scheduler.kv_cache_manager

    def note(free: Callable[..., None], request: Any, *args: Any, **kwargs: Any) -> None:
        if request.status.name in ("RUNNING", "FINISHED_ABORTED"):
            size, computed = scheduler.block_size, request.num_computed_tokens
            blocks = min(map(len, manager.get_block_ids(request.request_id)))
            unused_blocks = blocks - -(-computed // size)
            states.add(
                (
                    request.status.value,
                    min(3, max(0, unused_blocks)),
                    manager.block_pool.get_num_free_blocks() > 0,
                    computed < request.num_prompt_tokens,
                    request.num_output_placeholders > 0,
                    len(manager.coordinator.single_type_managers) > 1,
                )
            )
        free(request, *args, **kwargs)

    replace(FREE, note, on=manager)
