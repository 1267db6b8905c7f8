"""Fits vLLM's message queues into a small /dev/shm."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from ..events import Overridden, emit
from ..process.limits import ROOMY_SHARED_MEMORY, shared_memory
from ..replacing import replace
from ..seams import MESSAGE_QUEUE

_CHUNK_BYTES = 2**18


def install() -> None:
    if shared_memory() < ROOMY_SHARED_MEMORY:
        replace(MESSAGE_QUEUE, _shrink_chunks)


def _shrink_chunks(start: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """vLLM sends a message that is larger than a chunk through a socket, so only the speed changes."""
    call = inspect.signature(sys.modules[MESSAGE_QUEUE.modules[0]].MessageQueue.__init__).bind(*args, **kwargs)
    call.apply_defaults()
    if call.arguments["max_chunk_bytes"] > _CHUNK_BYTES:
        emit(Overridden("vLLM's message queues have chunks of 256 KiB, because /dev/shm is under 1 GiB"))
        call.arguments["max_chunk_bytes"] = _CHUNK_BYTES
    start(*call.args, **call.kwargs)
