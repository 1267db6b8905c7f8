"""The changes that CPU mode makes only to some runs, in the words that results use. `seams.py` has the others."""

from ..events import Overridden, disclose

OVERRIDES = {
    "instruction sets": "vLLM is told that the processor has no AVX-512 or AMX",
    "humming": "humming's device object is kept from loading the GPU's driver",
    "dummy batch": "each pipeline stage runs one dummy batch after start-up",
    "layout": "the CPU attention backend accepts the {} cache layout",
    "async scheduling": "async scheduling stays on, as on a GPU",
    "no prefix caching": "vLLM turns prefix caching and chunked prefill off for this model on CPU, unlike on a GPU",
    "hybrid kernel": "{} is the GPU's version, run in Triton's interpreter",
    "interpreter": "Triton's interpreter is sped up: it skips overflow checks, takes each kernel's first tuning, works "
    "on tensors in place, and has NumPy's index arithmetic, mathematical functions and bfloat16",
    # For scripts alone. A scenario's own arguments come from settings.py.
    "variable": "{}={} is replaced by {!r}",
    "eager": "enforce_eager=True: no torch.compile and no CUDA graphs",
    "custom ops": "custom_ops=['none']: vLLM's own PyTorch versions of its layers",
    "block size": "block_size={}, as on a GPU",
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
    "gated-delta layers, as in Qwen3.5, take the CPU's path",
    "dual-batch overlap is off",
]


def overridden(name: str, *values: object) -> None:
    disclose(Overridden(OVERRIDES[name].format(*values)))
