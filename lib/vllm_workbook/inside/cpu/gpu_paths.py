"""Keeps CPU mode on the paths that a GPU takes: async scheduling, and hybrids with checkpoints and draft tokens."""

import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import compat
from ..hooks import attach, wrap
from .overrides import overridden

_CPU_OPS = "vllm.model_executor.layers.mamba.ops.cpu"


def install() -> None:
    attach(compat.CPU_CONFIG, _keep_async_scheduling)
    attach(compat.IS_CPU, _answer_as_a_gpu)
    attach(compat.CONVOLUTION, _choose_convolutions)
    attach(compat.MAMBA_SCAN, _choose_scan)
    attach(compat.MAMBA_STEP, _choose_step)


def _has_interpreter() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def _keep_async_scheduling(module: ModuleType) -> None:
    """vLLM has decided as it would for a GPU by now. Its CPU platform would then turn it off."""
    check = module.CpuPlatform.check_and_update_config.__func__

    def check_and_keep(platform: Any, config: Any) -> None:
        wanted, caches = config.scheduler_config.async_scheduling, config.cache_config.enable_prefix_caching
        check(platform, config)
        if caches and not config.cache_config.enable_prefix_caching:
            overridden("no prefix caching")
        if wanted and not config.scheduler_config.async_scheduling:
            overridden("async scheduling")
            config.scheduler_config.async_scheduling = True

    module.CpuPlatform.check_and_update_config = classmethod(check_and_keep)


def _answer_as_a_gpu(module: ModuleType) -> None:
    """Only to the modules that would otherwise leave out a GPU's logic. Their own code then runs, patches included."""
    is_cpu, is_cuda_alike = module.Platform.is_cpu, module.Platform.is_cuda_alike

    def asks_about_cpu(platform: Any) -> bool:
        caller = sys._getframe(1).f_globals.get("__name__")
        return not (caller in compat.HYBRID_MODULES and _has_interpreter()) and bool(is_cpu(platform))

    def asks_about_cuda(platform: Any) -> bool:
        if sys._getframe(1).f_globals.get("__name__") == compat.OFFLOADING_SPEC:
            overridden("offloading")
            return True
        return bool(is_cuda_alike(platform))

    module.Platform.is_cpu, module.Platform.is_cuda_alike = asks_about_cpu, asks_about_cuda


def _prefer_cpu_version(module: ModuleType, name: str, cpu_version: str, unless_given: tuple[str, ...]) -> None:
    """The CPU's version is far quicker than the interpreter, but ignores or refuses the options in `unless_given`."""
    if not _has_interpreter():
        return
    home, _, function = f"{_CPU_OPS}.{cpu_version}".rpartition(".")

    @wrap(module, name)
    def choose(gpu_version: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if all(options.get(option) is None or options[option] is False for option in unless_given):
            return getattr(importlib.import_module(home), function)(*args, **options)
        overridden("hybrid kernel", name)
        return gpu_version(*args, **options)


def _choose_convolutions(module: ModuleType) -> None:
    cached, drafts = "block_idx_last_scheduled_token", "num_accepted_tokens"
    _prefer_cpu_version(module, "causal_conv1d_fn", "causal_conv1d.causal_conv1d_fn_cpu", (cached,))
    _prefer_cpu_version(module, "causal_conv1d_update", "causal_conv1d.causal_conv1d_update_cpu", (cached, drafts))


def _choose_scan(module: ModuleType) -> None:
    name = "_mamba_chunk_scan_combined_fwd"
    _prefer_cpu_version(module, name, f"mamba_ssm.{name}_cpu", ("return_intermediate_states",))


def _choose_step(module: ModuleType) -> None:
    name = "selective_state_update"
    _prefer_cpu_version(module, name, f"mamba_ssm.{name}", ("num_accepted_tokens",))
