"""Reports each engine's start and what CPU mode takes from its arguments. Refuses one that needs a broken part."""

import os
from collections.abc import Callable
from typing import Any

from ..events import EngineStart, TakenAway, emit
from ..order import order
from ..process.limits import ROOMY_SHARED_MEMORY, shared_memory
from ..replacing import replace, require, require_call
from ..seams import CPU_CONFIG, ENGINE_CONFIG, ENGINE_START, Part
from ..serving.replies import REPLIES

_CONFIGS = ("model_config", "cache_config", "scheduler_config", "parallel_config")


def install() -> None:
    replace(ENGINE_START, _report_start)
    replace(ENGINE_CONFIG, _check_config)


def require_a_witness() -> None:
    """With both seams gone, nothing would tell that a run starts an engine."""
    if {str(ENGINE_START), str(ENGINE_CONFIG)} <= order.misfits.keys():
        require(Part.ENGINES)


def _parts_for(config: Any) -> list[Part]:
    needed = {
        Part.ENGINES: True,
        Part.REPLIES: REPLIES in os.environ,
        Part.SMALL_QUEUES: shared_memory() < ROOMY_SHARED_MEMORY,
    }
    if config.device_config.device_type == "cpu":
        model = config.model_config
        needed |= {
            Part.CPU_ENGINES: True,
            Part.INTERPRETER: True,
            Part.HYBRIDS: model.is_hybrid or model.is_attention_free,
            Part.LAYOUTS: bool(os.environ.get("VLLM_KV_CACHE_LAYOUT")),
            Part.PIPELINES: config.parallel_config.pipeline_parallel_size > 1,
            Part.OFFLOADING: config.kv_transfer_config is not None,
        }
    return [part for part, is_needed in needed.items() if is_needed]


def _report_start(start: Callable[..., None], core: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
    require(*_parts_for(vllm_config))
    parallel = vllm_config.parallel_config
    device = str(vllm_config.device_config.device_type)
    event = EngineStart(device, parallel.tensor_parallel_size, parallel.pipeline_parallel_size, finished=False)
    event = event._replace(blocks=vllm_config.cache_config.num_gpu_blocks_override or 0)
    emit(event)
    start(core, vllm_config, *args, **kwargs)
    emit(event._replace(finished=True))


def _check_config(create: Callable[..., Any], arguments: Any, *args: Any, **kwargs: Any) -> Any:
    require(Part.ENGINES, *([Part.CPU_ENGINES] if order.device == "cpu" else []))
    asked = dict(vars(arguments))
    config = create(arguments, *args, **kwargs)
    require(*_parts_for(config))
    if config.device_config.device_type == "cpu":
        require_call(CPU_CONFIG)
        _report_losses(type(arguments), asked, config)
    return config


def _report_losses(defaults: type, asked: dict[str, Any], config: Any) -> None:
    given = {name: value for part in _CONFIGS for name, value in vars(getattr(config, part)).items()}
    for name, value in asked.items():
        if value is True and given.get(name) is False and getattr(defaults, name, None) is not True:
            emit(TakenAway(f"{name}=True"))
    if asked.get("kv_cache_dtype", "auto") not in ("auto", given.get("cache_dtype")):
        emit(TakenAway(f"kv_cache_dtype={asked['kv_cache_dtype']}"))
    backend = asked.get("attention_backend")
    if backend and "CPU" not in (name := str(getattr(backend, "name", backend))).upper() and name != "auto":
        emit(TakenAway(f"attention_backend={name}"))
