"""Runs the official CUDA wheel on a CPU. vLLM loads this as a plugin in each of its processes."""

import functools
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..events import emit
from ..hooks import when_imported, wrap
from ..settings import needs_legacy_platform, release_of


@functools.cache
def disclose(kind: str, what: str) -> None:
    emit(kind, what)


def choose_platform() -> str | None:
    from vllm.version import __version__

    if needs_legacy_platform(__version__):
        return f"{__name__}.legacy_platform.Platform"
    # From 0.28.0, VLLM_TARGET_DEVICE is enough.
    return "vllm.platforms.cpu.CpuPlatform" if release_of(__version__) < (0, 28) else None


def install() -> None:
    import torch
    import vllm.utils

    from . import experts, kernels, recurrent

    for name, kernel in (kernels.STAND_INS | recurrent.STAND_INS | experts.STAND_INS).items():
        setattr(torch.ops._C, name, _disclosing(name, kernel))
    _hide_instruction_sets(torch.cpu)
    when_imported("vllm.v1.worker.cpu_worker", _prepare_pipeline_stages)
    home = "vllm.utils" if hasattr(vllm.utils, "_maybe_force_spawn") else "vllm.utils.system_utils"
    when_imported(home, _fork_workers)
    when_imported("vllm.model_executor.layers.mamba.ops.cpu.mamba_ssm", recurrent.refuse_ignored_options)
    when_imported("vllm.v1.sample.ops.topk_topp_sampler", _sort_for_top_k)
    when_imported("humming.device", _leave_the_driver_alone)
    if os.environ.get("TRITON_INTERPRET") == "1":
        when_imported("triton.language.extra.libdevice", _supply_log1p)
    if layout := os.environ.get("VLLM_KV_CACHE_LAYOUT"):
        when_imported("vllm.v1.attention.backends.cpu_attn", functools.partial(_accept_layout, layout))


def _disclosing(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        disclose("stand-in", f"torch.ops._C.{name}")
        return kernel(*args, **kwargs)

    return stand_in


def _hide_instruction_sets(module: ModuleType) -> None:
    """vLLM picks other kernels for these, and a verdict must not hang on the processor."""

    def deny(supported: Callable[[], bool]) -> bool:
        if supported():
            disclose("override", "vLLM is told that the processor has no AVX-512 or AMX")
        return False

    for name in dir(module):
        if name.startswith(("_is_avx512", "_is_amx")):
            wrap(module, name)(deny)


def _fork_workers(module: ModuleType) -> None:
    """The CPU platform spawns in order to bind threads, which we do not. A spawn imports everything again."""

    def choose_fork() -> None:
        disclose("override", "vLLM's worker processes are forked, not spawned")
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

    module._maybe_force_spawn = choose_fork  # type: ignore[attr-defined]


def _sort_for_top_k(module: ModuleType) -> None:
    """Triton's interpreter cannot run this kernel. vLLM has a PyTorch version for machines without Triton."""

    def stand_in(logits: Any, k: Any, p: Any, **_: Any) -> Any:
        disclose("stand-in", "apply_top_k_top_p_triton, by vLLM's own apply_top_k_top_p_pytorch")
        return module.apply_top_k_top_p_pytorch(logits, k, p)

    module.apply_top_k_top_p_triton = stand_in  # type: ignore[attr-defined]


def _leave_the_driver_alone(module: ModuleType) -> None:
    """0.31.0 asks every module's objects for `__dict__`, and this one loads the GPU's driver to answer."""
    if not hasattr(getattr(module, "DeviceInfo", None), "__getattr__"):
        return

    @wrap(module.DeviceInfo, "__getattr__")
    def _(ask: Callable[..., Any], device: Any, name: str) -> Any:
        if name == "__dict__":
            disclose("override", "humming's device object is kept from loading the GPU's driver")
            raise AttributeError(name)
        return ask(device, name)


def _supply_log1p(libdevice: ModuleType) -> None:
    """Random sampling calls this function of CUDA's, which Triton's interpreter lacks."""
    import numpy

    def log1p(x: Any) -> Any:
        disclose("stand-in", "libdevice.log1p")
        result = x + 0
        result.handle.data = numpy.log1p(x.handle.data)
        return result

    libdevice.log1p = log1p  # type: ignore[attr-defined]


def _prepare_pipeline_stages(module: ModuleType) -> None:
    @wrap(module.CPUWorker, "compile_or_warm_up_model")
    def _(warm_up: Callable[..., Any], worker: Any) -> Any:
        result = warm_up(worker)
        if worker.parallel_config.pipeline_parallel_size > 1:
            # The eager CPU runner skips the dummy run that makes a later stage's receive buffers.
            disclose("override", "each pipeline stage runs one dummy batch after start-up")
            worker.execute_dummy_batch()
        return result


def _accept_layout(name: str, module: ModuleType) -> None:
    backend = module.CPUAttentionBackend
    if not hasattr(backend, "supported_kv_cache_layouts"):
        return
    layouts, wanted = backend.supported_kv_cache_layouts(), module.KVCacheLayout[name]
    if wanted not in layouts:
        # The stand-ins follow tensor strides, so unlike the compiled kernel they read any layout.
        disclose("override", f"the CPU attention backend accepts the {name} cache layout")
        backend.supported_kv_cache_layouts = classmethod(lambda _: (*layouts, wanted))
