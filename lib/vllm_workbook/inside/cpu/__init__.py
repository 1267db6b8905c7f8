"""Runs the official CUDA wheel on a CPU. vLLM loads this as a plugin in each of its processes."""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import compat, seams
from ..hooks import passed_on, when_imported
from ..order import order
from ..replacing import instead, replace
from . import gpu_paths
from .overrides import overridden


def choose_platform() -> str | None:
    if not compat.at_least(order.version, compat.CALLS_TODAYS_CPU_ATTENTION):
        return f"{__name__}.legacy_platform.Platform"
    if not compat.at_least(order.version, compat.PICKS_CPU_BY_VARIABLE):
        return "vllm.platforms.cpu.CpuPlatform"
    return None


def install_early() -> None:
    """Called from sitecustomize. vLLM loads its plugins only after it has imported what these hooks change."""
    gpu_paths.install()
    replace(seams.TRITON_TOP_K, _sort_for_top_k)
    when_imported("triton.runtime.interpreter", _tune_interpreter)


def _tune_interpreter(module: ModuleType) -> None:
    if gpu_paths.has_interpreter():
        from .interpreter import tune

        tune(module)


def install() -> None:
    from . import experts, kernels, offloading, recurrent

    for seam, kernel in (kernels.STAND_INS | recurrent.STAND_INS | experts.STAND_INS).items():
        replace(seam, instead(kernel))
    for seam in seams.INSTRUCTION_SETS:
        replace(seam, _deny_instruction_set)
    offloading.install()
    replace(seams.CPU_WARM_UP, _prepare_pipeline_stage)
    replace(seams.FORCE_SPAWN, instead(_fork_workers))
    replace(seams.HUMMING_DEVICE, _leave_the_driver_alone)
    replace(seams.CPU_MAMBA_SCAN, recurrent.refuse_ignored_options)
    if os.environ.get("VLLM_KV_CACHE_LAYOUT"):
        replace(seams.CPU_LAYOUTS, _accept_layout)


def _deny_instruction_set(is_supported: Callable[[], bool]) -> bool:
    """vLLM picks other kernels for these, and a verdict must not hang on the processor."""
    if is_supported():
        overridden("instruction sets")
    return False


def _fork_workers() -> None:
    """The CPU platform spawns in order to bind threads, which we do not. A spawn imports everything again."""
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"


def _sort_for_top_k(_kernel: Any, logits: Any, k: Any, p: Any, has_topp_only_rows: bool = False) -> Any:
    """Triton's interpreter cannot run this kernel. The last argument only tunes it."""
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

    return apply_top_k_top_p_pytorch(logits, k, p)


def _leave_the_driver_alone(ask: Callable[..., Any], device: Any, name: str) -> Any:
    """0.31.0 asks every module's objects for `__dict__`, and this one loads the GPU's driver to answer."""
    if name == "__dict__":
        overridden("humming")
        return passed_on(object.__getattribute__, device, name)  # raises the usual AttributeError
    return ask(device, name)


def _prepare_pipeline_stage(warm_up: Callable[..., Any], worker: Any) -> Any:
    result = warm_up(worker)
    if worker.parallel_config.pipeline_parallel_size > 1:
        # The eager CPU runner skips the dummy run that makes a later stage's receive buffers.
        overridden("dummy batch")
        worker.execute_dummy_batch()
    return result


def _accept_layout(supported: Callable[..., Any], backend: Any) -> Any:
    """The stand-ins follow tensor strides, so unlike the compiled kernel they read any layout."""
    layouts, name = supported(backend), os.environ["VLLM_KV_CACHE_LAYOUT"]
    wanted = sys.modules[seams.CPU_LAYOUTS.modules[0]].KVCacheLayout[name]
    if wanted in layouts:
        return layouts
    overridden("layout", name)
    return (*layouts, wanted)
