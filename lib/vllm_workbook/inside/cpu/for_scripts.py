"""What a script written for a GPU needs changed to run on CPU. Each change is disclosed."""

import os
import sys
from collections.abc import Callable
from typing import Any

from .. import seams
from ..events import CacheCapped, TakenAway, disclose
from ..process.limits import available_memory
from ..replacing import instead, replace
from ..settings import cpu_variables, smallest_block
from .overrides import overridden

_GPU_BLOCK = 16
_LEAST_CACHE = 2**28


def enter_cpu_mode(version: str) -> None:
    """Called as vLLM is first imported, so after the script has set its own variables."""
    needed = cpu_variables(version, interpret_triton=True)
    for name in ("VLLM_TARGET_DEVICE", "CUDA_VISIBLE_DEVICES"):
        if os.environ.get(name) != needed[name]:
            overridden("variable", name, os.environ.get(name), needed[name])
            os.environ[name] = needed[name]
    replace(seams.ENGINE_CONFIG, _adapt_engine)
    if smallest_block("cpu", version) > _GPU_BLOCK:
        replace(seams.CPU_BLOCK_SIZES, instead(_accept_gpu_blocks))


def _adapt_engine(create: Callable[..., Any], arguments: Any, *args: Any, **kwargs: Any) -> Any:
    """LLM, AsyncLLM and `vllm serve` all pass through here."""
    _adapt_arguments(arguments)
    config = create(arguments, *args, **kwargs)
    if config.cache_config.kv_cache_memory_bytes is None:
        _size_cache(config)
    return config


def _adapt_arguments(arguments: Any) -> None:
    if not arguments.enforce_eager:
        overridden("eager")
        arguments.enforce_eager = True
    compilation = arguments.compilation_config
    settings = compilation if isinstance(compilation, dict) else vars(compilation)
    for name in ("mode", "level", "cudagraph_mode", "cudagraph_capture_sizes"):
        if (asked := settings.get(name)) and getattr(asked, "name", asked) != "NONE":
            disclose(TakenAway(f"compilation_config's {name}"))
    if backend := os.environ.get("VLLM_ATTENTION_BACKEND"):
        disclose(TakenAway(f"VLLM_ATTENTION_BACKEND={backend}"))
    if settings.get("custom_ops") != ["none"]:
        if settings.get("custom_ops"):
            disclose(TakenAway("compilation_config's custom_ops"))
        overridden("custom ops")
        settings["custom_ops"] = ["none"]
    if arguments.block_size is None:
        # At the CPU's own 128, a short prompt would never hit the prefix cache, and hide what a GPU shows.
        overridden("block size", _GPU_BLOCK)
        arguments.block_size = _GPU_BLOCK
    if backend := getattr(arguments, "attention_backend", None):
        overridden("backend", getattr(backend, "name", backend))


def _size_cache(config: Any) -> None:
    """CPU would read gpu_memory_utilization as a share of RAM. Make room for two full-length requests."""
    model, parallel = config.model_config, config.parallel_config
    heads = model.get_num_layers(parallel) * model.get_num_kv_heads(parallel) * model.get_head_size()
    one_request = 2 * heads * model.dtype.itemsize * model.max_model_len
    affordable = available_memory() // (2 * parallel.world_size)
    size = min(max(_LEAST_CACHE, 2 * one_request), max(2**31, one_request * 9 // 8), affordable)
    config.cache_config.kv_cache_memory_bytes = size
    if config.cache_config.num_gpu_blocks_override is None:
        overridden("cache size", size >> 20)
        if size == affordable:
            disclose(CacheCapped())
    else:
        overridden("block count")


def _accept_gpu_blocks(kv_cache_spec: Any = None) -> list[Any]:
    """From 0.29.0 the compiled kernel needs multiples of 32. Its stand-in does not, whatever the layer."""
    return [sys.modules[seams.CPU_BLOCK_SIZES.modules[0]].MultipleOf(_GPU_BLOCK)]
