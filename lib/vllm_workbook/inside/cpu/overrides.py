"""Every change that CPU mode makes to vLLM's settings, in the words that results use."""

import functools
from typing import Any

from ..events import Overridden, emit

OVERRIDES = {
    "instruction sets": "vLLM is told that the processor has no AVX-512 or AMX",
    "fork": "vLLM's worker processes are forked, not spawned",
    "humming": "humming's device object is kept from loading the GPU's driver",
    "dummy batch": "each pipeline stage runs one dummy batch after start-up",
    "layout": "the CPU attention backend accepts the {} cache layout",
    # For scripts alone. A scenario's own arguments come from settings.py.
    "variable": "{}={} is replaced by {!r}",
    "async scheduling": "vLLM's CPU platform turns async_scheduling off",
    "eager": "enforce_eager=True: no torch.compile and no CUDA graphs",
    "custom ops": "custom_ops=['none']: vLLM's own PyTorch versions of its layers",
    "block size": "block_size={}, as on a GPU",
    "block multiples": "the CPU attention backend accepts blocks in multiples of {}",
    "backend": "attention_backend={} is replaced by the CPU's",
    "cache size": "a KV cache of {} MiB, in place of gpu_memory_utilization",
    "block count": "gpu_memory_utilization is ignored; num_gpu_blocks_override sizes the cache",
}


@functools.lru_cache(maxsize=None, typed=True)
def disclose(event: tuple[Any, ...]) -> None:
    """Report it once from each process."""
    emit(event)


def overridden(name: str, *values: object) -> None:
    disclose(Overridden(OVERRIDES[name].format(*values)))
