"""Starts vLLM's real engine core over a ledger, quickly enough to give each workload a new scheduler."""

import bisect
import copy
import dataclasses
import functools
import importlib
import json
import tempfile
from collections.abc import Callable
from typing import Any

from ...compat import has_prefill_checkpoints
from ...replacing import instead, replace, require
from ...seams import FREEZE_HEAP, SCHEDULER_START, Part
from .ledger import Ledger
from .models import MODELS
from .workloads import DEFAULTS, Workload

_MOST_BLOCKS = 128


def models_of_this_build() -> list[str]:
    """Before layers could save checkpoints, no hybrid did."""
    return [name for name, model in MODELS.items() if has_prefill_checkpoints() or not model.checkpoints]


def settings_of_this_build() -> set[str]:
    from vllm import EngineArgs

    return {"drafts"} | {field.name for field in dataclasses.fields(EngineArgs)}


@functools.cache
def prepare() -> None:
    """Call this before any other function here."""
    require(Part.HUNT, Part.TRACE, Part.ENGINES, Part.CPU_ENGINES)
    importlib.import_module("vllm.v1.core.sched.async_scheduler")  # for the coverage; vLLM waits until an engine starts
    # It collects the whole heap at each start. The engine core has imported it by name.
    replace(FREEZE_HEAP, instead(lambda: None), on=importlib.import_module("vllm.v1.engine.core"))
    replace(SCHEDULER_START, _remember_arguments)


def _remember_arguments(initialise: Callable[..., None], scheduler: Any, *args: Any, **kwargs: Any) -> None:
    initialise(scheduler, *args, **kwargs)
    scheduler.make_another = functools.partial(scheduler.__class__, *args, **kwargs)


@functools.cache
def _folder(model: str) -> str:
    import transformers
    from vllm import ModelRegistry

    family, folder = MODELS[model].family, tempfile.mkdtemp()
    architecture = f"{family}ForCausalLM"
    getattr(transformers, f"{family}Config")(**MODELS[model].config, architectures=[architecture]).save_pretrained(
        folder
    )
    # vLLM would otherwise start an interpreter to look at the class.
    module = importlib.import_module(f"vllm.model_executor.models.{family.lower()}")
    ModelRegistry.register_model(architecture, getattr(module, architecture))
    return folder


class Engines:
    """A subclass may add settings of its own, and a ledger that knows of them."""

    ledger = Ledger
    idle_steps = 12  # after so many steps with nothing to compute, it has stalled
    refusals: tuple[type[Exception], ...] = (ValueError, NotImplementedError)

    def __init__(self) -> None:
        self._config = functools.lru_cache(maxsize=1024)(self._new_config)
        self._unused_core = functools.lru_cache(maxsize=1024)(self._new_core)
        self._smallest_pool = functools.cache(self._find_smallest_pool)

    def arguments(self, workload: Workload) -> dict[str, Any]:
        """What the ledger's engine and the real one share."""
        arguments = DEFAULTS | workload.settings
        if drafts := arguments.pop("drafts", 0):
            lookup = {"prompt_lookup_min": 1, "prompt_lookup_max": 2}
            arguments["speculative_config"] = {"method": "ngram", "num_speculative_tokens": drafts, **lookup}
        if "max_loras" in arguments:
            arguments["enable_lora"] = True
        return arguments

    def smallest_pool(self, workload: Workload) -> int | None:
        """None if vLLM refuses the settings."""
        return self._smallest_pool(workload.model, json.dumps(workload.settings, sort_keys=True))

    def start(self, workload: Workload) -> Any:
        """An engine core that has seen no request, or None if vLLM refuses the settings."""
        if (smallest := self.smallest_pool(workload)) is None:
            return None
        settings = json.dumps(workload.settings, sort_keys=True)
        unused = self._unused_core(workload.model, settings, smallest + workload.spare_blocks)
        # All that a workload changes is in the scheduler, the queue of steps and the ledger.
        core = copy.copy(unused)
        core.scheduler = unused.scheduler.make_another()
        core.batch_queue = copy.copy(unused.batch_queue)
        core.step_fn = getattr(core, unused.step_fn.__name__)
        core.model_executor.begin(workload)
        return core

    def _engine_args(self, arguments: dict[str, Any]) -> Any:
        from vllm import EngineArgs

        return EngineArgs(**arguments)

    def _new_config(self, model: str, settings: str) -> Any:
        arguments = self.arguments(Workload(model, json.loads(settings), 0))
        fixed = {"dtype": "float32", "skip_tokenizer_init": True, "enforce_eager": True, "generation_config": "vllm"}
        try:
            return self._engine_args({"model": _folder(model), **fixed, **arguments}).create_engine_config()
        except self.refusals:
            return None

    def _new_core(self, model: str, settings: str, blocks: int) -> Any:
        from vllm.v1.engine.core import EngineCore

        config = copy.copy(self._config(model, settings))
        config.cache_config = copy.copy(config.cache_config)
        config.cache_config.num_gpu_blocks_override = blocks
        return EngineCore(config, functools.partial(self.ledger, MODELS[model]), False)

    def _find_smallest_pool(self, model: str, settings: str) -> int | None:
        def is_accepted(blocks: int) -> bool:
            try:
                self._unused_core(model, settings, blocks)
            except self.refusals:
                return False
            return True

        if self._config(model, settings) is None:
            return None
        # The answer is seldom far above the blocks of one full-length request, and each try costs a start.
        arguments = DEFAULTS | json.loads(settings)
        guess = min(_MOST_BLOCKS, arguments["max_model_len"] // arguments["block_size"] + 8)
        low, high = (2, guess) if is_accepted(guess) else (guess + 1, _MOST_BLOCKS)
        smallest = bisect.bisect_left(range(_MOST_BLOCKS), True, lo=low, hi=high, key=is_accepted)
        return smallest if smallest < _MOST_BLOCKS else None
