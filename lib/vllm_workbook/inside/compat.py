"""All that depends on vLLM's release: the tested range, the gates, and what has moved.

docs/development.md says how to add a release. vLLM is imported only inside functions, because the host reads this too.
"""

import importlib
import re
from pathlib import Path
from typing import Any

TESTED = [("0.11.0", "0.11.2"), ("0.28.0", "0.36.0")]  # both ends count

# The first release of which each statement is true.
UNBINDS_THREADS_WITH_NOBIND = "0.11.1"
CALLS_TODAYS_CPU_ATTENTION = "0.12.0"
TAKES_BACKEND_AS_ARGUMENT = "0.13.0"
NEEDS_GLIBC_2_31 = "0.28.0"  # for llguidance
PICKS_CPU_BY_VARIABLE = "0.28.0"
RUNS_TRITON_ON_CPU = "0.28.0"
SIZES_CPU_CACHE_IN_BYTES = "0.28.0"
NEEDS_CPU_BLOCKS_OF_32 = "0.29.0"
NEEDS_TRITON_ON_CPU = "0.32.0"
HAS_ONLY_THE_V2_RUNNER = "0.34.0"
CAN_BE_SEARCHED = "0.28.0"


def release_of(version: str) -> tuple[int, ...]:
    numbers = [int(number) for number in re.findall(r"\d+", version)]
    return (*numbers, 0, 0, 0)[:3]


def is_tagless(version: str) -> bool:
    return release_of(version) < (0, 2)


def at_least(version: str, first: str) -> bool:
    """A build from a clone with no tags calls itself 0.1.devN, and is more likely new than old."""
    return is_tagless(version) or release_of(version) >= release_of(first)


def is_tested(version: str) -> bool:
    return any(release_of(first) <= release_of(version) <= release_of(last) for first, last in TESTED)


def as_batch_copy(module: Any, function: Any) -> Any:
    """What `_resolve_batch_memcpy` gives. Later releases add the number of attributes that the driver takes."""
    return function if hasattr(module, "_batch_memcpy_fn") else (function, 1)


def suffixes_request_ids() -> bool:
    from vllm.v1.engine import EngineCoreRequest

    return "external_req_id" in EngineCoreRequest.__struct_fields__


_MANAGERS_FIELDS = (
    "num_speculative_blocks",
    "enable_prefix_caching",
    "sliding_window",
    "num_prefill_checkpoint_blocks",
    "prefill_checkpoint_alignment",
)


def describe_layer(kind: str, **fields: Any) -> Any:
    """A layer's cache needs in this release's terms. `kind` is a spec's class name without "Spec"."""
    from vllm.v1 import kv_cache_interface as specs
    from vllm.v1.core import single_type_kv_cache_manager as managers

    if not hasattr(specs, "KVCacheLayerConfig"):
        fields.pop("enable_prefix_caching", None)
        return getattr(specs, f"{kind}Spec")(**fields)
    # From 0.35.0 a spec holds the shape alone, and its manager the policy.
    fields.pop("mamba_cache_mode", None)
    policy = {key: fields.pop(key) for key in _MANAGERS_FIELDS if key in fields}
    spec = getattr(specs, f"{kind}Spec" if kind in ("Mamba", "MLAAttention") else "AttentionSpec")
    manager = getattr(managers, "FullAttentionManager" if kind == "MLAAttention" else f"{kind}Manager")
    return manager.layer_config(spec(**fields), **policy)


def has_prefill_checkpoints() -> bool:
    """Whether, on a GPU, a short convolution saves a state from inside a chunk."""
    from vllm.model_executor.layers.mamba.short_conv import ShortConv

    return "get_cache_checkpoint_alignment" in vars(ShortConv)


def prefill_checkpoint(
    step: Any, name: str, span: range, group: int, table: list[int], plan: Any, block_size: int
) -> tuple[int, int]:
    """Where in a request's chunk the worker saves a state, or 0, and in which block."""
    if hasattr(step, "mamba_prefill_checkpoints"):  # from 0.36.0 the scheduler decides
        offset, block = (step.mamba_prefill_checkpoints or {}).get(group, {}).get(name, (0, 0))
        return offset, block
    from vllm.model_executor.layers.mamba.checkpoint import compute_mamba_prefill_checkpoints

    [offset], [column] = compute_mamba_prefill_checkpoints(
        [span.stop], [len(span)], plan.hash_block_size, block_size, 1, plan.cache_hit_alignment_tokens, 0
    )
    return offset, table[column] if offset else 0


def flushes_before_zeroing() -> bool:
    """Whether the model runner waits for a block's store before it zeroes the block for its next owner."""
    from vllm.v1.worker.gpu.kv_connector import KVConnector

    return hasattr(KVConnector, "handle_preemptions")


def call_planner(config: Any, stages: list[dict[str, Any]], memory: list[int]) -> Any:
    """As this release's engine core calls it, wherever it lives."""
    from vllm.v1.core import single_type_kv_cache_manager as managers
    from vllm.v1.engine import core

    if hasattr(managers, "register_all_kvcache_specs"):
        managers.register_all_kvcache_specs(config)
    if not hasattr(core, "get_global_kv_cache_groups"):
        return core.get_kv_cache_configs(config, stages, memory)
    groups = core.get_global_kv_cache_groups(config, stages)
    if hasattr(core, "get_kv_cache_configs"):
        return core.get_kv_cache_configs(config, stages, memory, groups)
    _schedulers_plan, workers_plans = core.plan_kv_cache(config, stages, memory, groups)
    return workers_plans


_HOMES = {
    "FlexibleArgumentParser": ["vllm.utils.argparse_utils", "vllm.utils"],
    "make_arg_parser": [f"vllm.entrypoints.{folder}.cli_args" for folder in ("common", "launchers", "openai")],
    "cached_tokenizer_from_config": ["vllm.tokenizers.registry", "vllm.transformers_utils.tokenizer"],
    "build_app": ["vllm.entrypoints.launchers.app", "vllm.entrypoints.openai.api_server"],
    "init_app_state": ["vllm.entrypoints.launchers.api_server.app_state", "vllm.entrypoints.openai.api_server"],
    "ServeSubcommand": ["vllm.entrypoints.cli.serve"],
}


def find_moved(name: str) -> Any:
    """One of vLLM's names, from whichever module has it in this release."""
    import vllm

    modules = _HOMES[name]
    for module in modules:
        path = vllm.__path__[0] + module.removeprefix("vllm").replace(".", "/")
        if Path(f"{path}.py").exists() or Path(path).is_dir():
            found = getattr(importlib.import_module(module), name, None)
            if found is not None:
                return found
    raise ImportError(f"this vLLM has no {name} in {', '.join(modules)}")
