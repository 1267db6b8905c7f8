"""Fits vLLM's message queues into a small /dev/shm."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..compat import MESSAGE_QUEUE
from ..events import Overridden, emit
from ..hooks import attach, wrap
from ..process.limits import ROOMY_SHARED_MEMORY, shared_memory

_CHUNK_BYTES = 2**18


def install() -> None:
    attach(MESSAGE_QUEUE, _shrink_chunks)


def _shrink_chunks(module: ModuleType) -> None:
    """vLLM sends a message that is larger than a chunk through a socket, so only the speed changes."""
    if shared_memory() >= ROOMY_SHARED_MEMORY:
        return
    signature = inspect.signature(module.MessageQueue.__init__)

    @wrap(module.MessageQueue, "__init__")
    def _(start: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        if call.arguments["max_chunk_bytes"] > _CHUNK_BYTES:
            emit(Overridden("vLLM's message queues have chunks of 256 KiB, because /dev/shm is under 1 GiB"))
            call.arguments["max_chunk_bytes"] = _CHUNK_BYTES
        start(*call.args, **call.kwargs)
