"""Runs the official CUDA wheel on a CPU. vLLM loads this as a plugin in each of its processes."""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import compat
from ..events import StandInUsed
from ..hooks import attach, when_imported, wrap
from . import gpu_paths
from .overrides import disclose, overridden


def choose_platform() -> str | None:
    from vllm.version import __version__

    if not compat.at_least(__version__, compat.CALLS_TODAYS_CPU_ATTENTION):
        return f"{__name__}.legacy_platform.Platform"
    if not compat.at_least(__version__, compat.PICKS_CPU_BY_VARIABLE):
        return "vllm.platforms.cpu.CpuPlatform"
    return None


def install_early() -> None:
    """Called from sitecustomize. vLLM loads its plugins only after it has imported what these hooks change."""
    gpu_paths.install()
    when_imported("triton.runtime.interpreter", _tune_interpreter)


def _tune_interpreter(module: ModuleType) -> None:
    if os.environ.get("TRITON_INTERPRET") == "1":
        from .interpreter import tune

        tune(module)


def install() -> None:
    import torch

    from . import experts, kernels, offloading, recurrent

    for name, kernel in (kernels.STAND_INS | recurrent.STAND_INS | experts.STAND_INS).items():
        setattr(torch.ops._C, name, _disclosing(name, kernel))
    _hide_instruction_sets(torch.cpu)
    offloading.install()
    attach(compat.CPU_WARM_UP, _prepare_pipeline_stages)
    attach(compat.OLD_FORCE_SPAWN, _fork_workers)
    attach(compat.FORCE_SPAWN, _fork_workers)
    attach(compat.CPU_MAMBA_SCAN, recurrent.refuse_ignored_options)
    attach(compat.TOP_K, _sort_for_top_k)
    if os.environ.get("TRITON_INTERPRET") == "1":
        when_imported("triton.language.extra.libdevice", _supply_mathematics)
    when_imported("humming.device", _leave_the_driver_alone)
    attach(compat.CPU_LAYOUTS, _accept_layout)


def _disclosing(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        disclose(StandInUsed(f"torch.ops._C.{name}"))
        return kernel(*args, **kwargs)

    return stand_in


def _hide_instruction_sets(module: ModuleType) -> None:
    """vLLM picks other kernels for these, and a verdict must not hang on the processor."""

    def deny(supported: Callable[[], bool]) -> bool:
        if supported():
            overridden("instruction sets")
        return False

    for name in dir(module):
        if name.startswith(("_is_avx512", "_is_amx")):
            wrap(module, name)(deny)


def _fork_workers(module: ModuleType) -> None:
    """The CPU platform spawns in order to bind threads, which we do not. A spawn imports everything again."""

    def choose_fork() -> None:
        overridden("fork")
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

    module._maybe_force_spawn = choose_fork  # type: ignore[attr-defined]


def _sort_for_top_k(module: ModuleType) -> None:
    """Triton's interpreter cannot run this kernel. vLLM has a PyTorch version for machines without Triton."""

    def stand_in(logits: Any, k: Any, p: Any, **_: Any) -> Any:
        disclose(StandInUsed("apply_top_k_top_p_triton, by vLLM's own apply_top_k_top_p_pytorch"))
        return module.apply_top_k_top_p_pytorch(logits, k, p)

    module.apply_top_k_top_p_triton = stand_in  # type: ignore[attr-defined]


def _leave_the_driver_alone(module: ModuleType) -> None:
    """0.31.0 asks every module's objects for `__dict__`, and this one loads the GPU's driver to answer."""
    if not hasattr(getattr(module, "DeviceInfo", None), "__getattr__"):
        return

    @wrap(module.DeviceInfo, "__getattr__")
    def _(ask: Callable[..., Any], device: Any, name: str) -> Any:
        if name == "__dict__":
            overridden("humming")
            raise AttributeError(name)
        return ask(device, name)


def _supply_mathematics(libdevice: ModuleType) -> None:
    """Random sampling and some activations call these functions of CUDA's, which Triton's interpreter lacks."""
    import numpy

    def stand_in(name: str) -> Callable[[Any], Any]:
        def function(x: Any) -> Any:
            disclose(StandInUsed(f"libdevice.{name}"))
            result = x + 0
            result.handle.data = getattr(numpy, name)(x.handle.data)
            return result

        return function

    for name in ("log1p", "exp", "tanh"):
        setattr(libdevice, name, stand_in(name))


def _prepare_pipeline_stages(module: ModuleType) -> None:
    @wrap(module.CPUWorker, "compile_or_warm_up_model")
    def _(warm_up: Callable[..., Any], worker: Any) -> Any:
        result = warm_up(worker)
        if worker.parallel_config.pipeline_parallel_size > 1:
            # The eager CPU runner skips the dummy run that makes a later stage's receive buffers.
            overridden("dummy batch")
            worker.execute_dummy_batch()
        return result


def _accept_layout(module: ModuleType) -> None:
    if not (name := os.environ.get("VLLM_KV_CACHE_LAYOUT")):
        return
    backend = module.CPUAttentionBackend
    layouts, wanted = backend.supported_kv_cache_layouts(), module.KVCacheLayout[name]
    if wanted not in layouts:
        # The stand-ins follow tensor strides, so unlike the compiled kernel they read any layout.
        overridden("layout", name)
        backend.supported_kv_cache_layouts = classmethod(lambda _: (*layouts, wanted))
