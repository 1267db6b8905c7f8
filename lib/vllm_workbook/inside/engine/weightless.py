"""vLLM's real engine, scheduler and cache planner over an executor that computes nothing."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ..compat import describe_layer

TOKEN = 7  # what every request is answered with


class NoWorkers:
    """What an engine asks of its executor at start-up. A subclass describes its `layers`, and executes the steps."""

    supported_tasks = ("generate",)
    layers: dict[str, Any]

    def get_kv_cache_specs(self) -> list[dict[str, Any]]:
        return [dict(self.layers)]

    get_kv_cache_layer_configs = get_kv_cache_specs

    def get_supported_kv_cache_layouts(self) -> list[list[str]]:
        return [["LBHNC"]]

    def determine_available_memory(self) -> list[int]:
        return [2**30]

    def initialize_from_config(self, plans: list[Any]) -> None:
        pass

    def _ignore(self, *_: Any, **__: Any) -> list[Any]:
        return []

    compile_or_warm_up_model = collective_rpc = shutdown = _ignore
    reset_mm_cache = set_kv_cache_layout = set_mamba_block_size = _ignore


def runner_output(ids: list[str], sampled: list[list[int]]) -> Any:
    make, has_places = _plain_output()
    if has_places:
        return make(req_ids=ids, sampled_token_ids=sampled, req_id_to_index={key: at for at, key in enumerate(ids)})
    return make(req_ids=ids, sampled_token_ids=sampled)


@functools.cache
def _plain_output() -> tuple[Callable[..., Any], bool]:
    """Older releases have no defaults for these fields, and also want each request's place."""
    from vllm.v1.outputs import ModelRunnerOutput

    known = ModelRunnerOutput.__dataclass_fields__
    fields: dict[str, Any] = {"logprobs": None, "prompt_logprobs_dict": {}, "pooler_output": []}
    given = {name: value for name, value in fields.items() if name in known}
    return functools.partial(ModelRunnerOutput, **given), "req_id_to_index" in known


class _NoModel(NoWorkers):
    max_concurrent_batches = 1

    def __init__(self, hybrid_speculative_blocks: int | None, config: Any) -> None:
        import torch

        block, dtype = config.cache_config.block_size, torch.float32
        self.requests: dict[str, Any] = {}
        attention = describe_layer("FullAttention", block_size=block, num_kv_heads=1, head_size=32, dtype=dtype)
        self.layers = {"model.layers.0.attention": attention}
        if hybrid_speculative_blocks is not None:
            self.layers["model.layers.1.state"] = describe_layer(
                "Mamba",
                block_size=block,
                shapes=((block, 2 * 32),),  # the same page as the attention layer's keys and values
                dtypes=(dtype,),
                mamba_cache_mode="align",
                enable_prefix_caching=True,
                num_speculative_blocks=hybrid_speculative_blocks,
            )

    def execute_model(self, step: Any, non_block: bool = False) -> Any:
        ids = list(step.num_scheduled_tokens)
        requests = [self.requests[key] for key in ids]
        output = runner_output(ids, [[TOKEN] if r.num_computed_tokens >= r.num_tokens else [] for r in requests])
        if not non_block:
            return output
        future: Future[Any] = Future()
        future.set_result(output)
        return future


def start_weightless(engine_args: dict[str, Any], hybrid_speculative_blocks: int | None = None) -> Any:
    """Start a real `LLMEngine` that has one attention layer and no model. It answers 7 to everything.

    It has no async scheduling.

    Args:
        engine_args: The arguments that the scenario got for an `Engine`.
        hybrid_speculative_blocks: If given, it also has a Mamba layer, with this many speculative blocks.
    """
    from vllm import EngineArgs, LLMEngine
    from vllm.usage.usage_lib import UsageContext

    config = EngineArgs(**engine_args | {"async_scheduling": False}).create_engine_config(UsageContext.ENGINE_CONTEXT)
    engine = LLMEngine(config, functools.partial(_NoModel, hybrid_speculative_blocks), log_stats=False)
    core = engine.engine_core.engine_core
    core.model_executor.requests = core.scheduler.requests
    return engine
