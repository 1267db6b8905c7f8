"""Keeps CPU mode on the paths that a GPU takes: async scheduling, and hybrids with checkpoints and draft tokens."""

import functools
import importlib
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import seams
from ..compat import RUNS_TRITON_ON_CPU, at_least
from ..events import TakenAway, disclose
from ..hooks import when_imported
from ..order import order
from ..replacing import calling_module, replace, require
from ..seams import Part, Seam
from .overrides import overridden

_TOLD_OF_A_GPU = {seam.modules[0] for seam in seams.ON_THE_GPU_PATH}
_CACHED, _DRAFTS = "block_idx_last_scheduled_token", "num_accepted_tokens"
# Each GPU kernel, its CPU version, and the options which that ignores or refuses.
_KERNELS = [
    (seams.CONVOLVE_CHUNK, seams.CPU_CONVOLVE_CHUNK, (_CACHED,)),
    (seams.CONVOLVE_STEP, seams.CPU_CONVOLVE_STEP, (_CACHED, _DRAFTS)),
    (seams.MAMBA_SCAN, seams.CPU_MAMBA_SCAN, ("return_intermediate_states",)),
    (seams.MAMBA_STEP, seams.CPU_MAMBA_STEP, (_DRAFTS,)),
]


def install() -> None:
    replace(seams.CPU_CONFIG, _keep_async_scheduling)
    replace(seams.IS_CPU, _answer_as_a_gpu)
    replace(seams.IS_CUDA_ALIKE, _let_the_tier_start)
    for kernel in _KERNELS:
        when_imported(kernel[0].modules[0], functools.partial(_prefer_cpu_version, *kernel))


def has_interpreter() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1" and at_least(order.version, RUNS_TRITON_ON_CPU)


def _keep_async_scheduling(check: Callable[..., None], platform: Any, config: Any) -> None:
    """vLLM has decided as it would for a GPU by now. Its CPU platform would then turn it off."""
    wanted, caches = config.scheduler_config.async_scheduling, config.cache_config.enable_prefix_caching
    check(platform, config)
    if caches and not config.cache_config.enable_prefix_caching:
        overridden("no prefix caching")
        disclose(TakenAway("prefix caching (turn it off yourself if the defect does not need it)"))
    if wanted and not config.scheduler_config.async_scheduling:
        overridden("async scheduling")
        config.scheduler_config.async_scheduling = True


def _answer_as_a_gpu(is_cpu: Callable[..., bool], platform: Any) -> bool:
    """Only to the modules that would otherwise leave out a GPU's logic. Their own code then runs, patches included."""
    return not (calling_module() in _TOLD_OF_A_GPU and has_interpreter()) and bool(is_cpu(platform))


def _let_the_tier_start(is_cuda_alike: Callable[..., bool], platform: Any) -> bool:
    return calling_module() in seams.OFFLOADING_WORKER.modules or bool(is_cuda_alike(platform))


def _prefer_cpu_version(kernel: Seam, cpu_version: Seam, unless_given: tuple[str, ...], _: ModuleType) -> None:
    """The CPU's version is far quicker than the interpreter."""

    def choose(gpu_version: Callable[..., Any], *args: Any, **options: Any) -> Any:
        require(Part.HYBRIDS)
        if all(options.get(option) is None or options[option] is False for option in unless_given):
            return getattr(importlib.import_module(cpu_version.modules[0]), cpu_version.name)(*args, **options)
        overridden("hybrid kernel", kernel.name)
        return gpu_version(*args, **options)

    if has_interpreter():
        replace(kernel, choose)
