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
    "async scheduling": "async scheduling stays on, as on a GPU",
    "no prefix caching": "vLLM turns prefix caching and chunked prefill off for this model on CPU, unlike on a GPU",
    "hybrid kernel": "{} is the GPU's version, run in Triton's interpreter",
    "offloading": "OffloadingConnector takes the cache in RAM for a GPU's",
    # For scripts alone. A scenario's own arguments come from settings.py.
    "variable": "{}={} is replaced by {!r}",
    "eager": "enforce_eager=True: no torch.compile and no CUDA graphs",
    "custom ops": "custom_ops=['none']: vLLM's own PyTorch versions of its layers",
    "block size": "block_size={}, as on a GPU",
    "block multiples": "the CPU attention backend accepts blocks in multiples of {}",
    "backend": "attention_backend={} is replaced by the CPU's",
    "cache size": "a KV cache of {} MiB, in place of gpu_memory_utilization",
    "block count": "gpu_memory_utilization is ignored; num_gpu_blocks_override sizes the cache",
}

# What is not as on a GPU, whether or not a run asked for it.
DIFFERENCES = [
    "compiled kernels are replaced, so a defect in one cannot show",
    "there are no CUDA graphs and no torch.compile",
    "the worker and the attention backend are the CPU's",
    "copies and streams end at once, so nothing overlaps on the device",
    "max_num_seqs and max_num_batched_tokens have the CPU's defaults",
    "an engine in its own process has a separate worker process",
    "gated-delta layers, as in Qwen3.5, take the CPU's path, without checkpoints",
    "dual-batch overlap is off",
]


@functools.lru_cache(maxsize=None, typed=True)
def disclose(event: tuple[Any, ...]) -> None:
    """Report it once from each process."""
    emit(event)


def overridden(name: str, *values: object) -> None:
    disclose(Overridden(OVERRIDES[name].format(*values)))
