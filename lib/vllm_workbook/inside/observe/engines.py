"""Reports each engine's start, and what CPU mode takes away from its arguments."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..compat import ENGINE_CONFIG, ENGINE_START
from ..events import EngineStart, TakenAway, emit
from ..hooks import attach, wrap
from .order import order

_CONFIGS = ("model_config", "cache_config", "scheduler_config", "parallel_config")


def install() -> None:
    attach(ENGINE_START, _report_starts)
    if order.device == "cpu":
        attach(ENGINE_CONFIG, _report_losses)


def _report_starts(module: ModuleType) -> None:
    @wrap(module.EngineCore, "__init__")
    def _(start: Callable[..., None], core: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        parallel = vllm_config.parallel_config
        device = str(vllm_config.device_config.device_type)
        event = EngineStart(device, parallel.tensor_parallel_size, parallel.pipeline_parallel_size, finished=False)
        emit(event)
        start(core, vllm_config, *args, **kwargs)
        emit(event._replace(finished=True))


def _report_losses(module: ModuleType) -> None:
    @wrap(module.EngineArgs, "create_engine_config")
    def _(create: Callable[..., Any], arguments: Any, *args: Any, **kwargs: Any) -> Any:
        asked = dict(vars(arguments))
        config = create(arguments, *args, **kwargs)
        given = {name: value for part in _CONFIGS for name, value in vars(getattr(config, part)).items()}
        for name, value in asked.items():
            if value is True and given.get(name) is False and getattr(type(arguments), name, None) is not True:
                emit(TakenAway(f"{name}=True"))
        if asked.get("kv_cache_dtype", "auto") not in ("auto", given.get("cache_dtype")):
            emit(TakenAway(f"kv_cache_dtype={asked['kv_cache_dtype']}"))
        backend = asked.get("attention_backend")
        if backend and "CPU" not in (name := str(getattr(backend, "name", backend))).upper() and name != "auto":
            emit(TakenAway(f"attention_backend={name}"))
        return config
