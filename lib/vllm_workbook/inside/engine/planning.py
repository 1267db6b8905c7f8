"""vLLM's real KV cache planner and allocator, fed with layer descriptions in place of a model."""

from typing import Any

from ..compat import call_planner, describe_layer
from ..events import record
from .cache_groups import group_sizes


def hybrid_layers(partition: list[int], short_conv_at: int | None) -> list[dict[str, Any]]:
    """The caches of the model in vllm-project/vllm#54711, as one of two tensor-parallel ranks.

    Every fourth layer is sparse attention with three caches, and the others are linear attention. The last
    stage also holds the draft layer, which is sparse.

    Args:
        partition: The number of layers on each stage.
        short_conv_at: The layer that also has a short convolution, or None.

    Returns:
        For each stage, its layers' cache needs by name.
    """
    import torch
    from vllm.v1.attention.backends.registry import MambaAttentionBackendEnum as Backend
    from vllm.v1.kv_cache_interface import get_kv_quant_mode

    block, half = 3200, torch.bfloat16

    def attention(kind: str, size: int, head: int, dtype: Any = half, **more: Any) -> Any:
        return describe_layer(kind, block_size=size, num_kv_heads=1, head_size=head, dtype=dtype, **more)

    def state(**fields: Any) -> Any:
        padded = block * 512  # the page of one fp8 attention layer
        return describe_layer("Mamba", block_size=block, page_size_padded=padded, num_speculative_blocks=3, **fields)

    sparse = {
        "attention": attention("FullAttention", block, 256, torch.uint8, kv_quant_mode=get_kv_quant_mode("fp8_e4m3")),
        "recent": attention("CircularBuffer", 8, 140, head_size_v=0),
        "indexer": attention("MLAAttention", block, 128, tokens_per_state=4),
    }
    linear = {
        "linear": state(shapes=((6, 5120), (24, 128, 128)), dtypes=(half, torch.float32), mamba_type=Backend.GDN_ATTN)
    }
    short_conv = state(shapes=((12, 10240),), dtypes=(half,), mamba_type=Backend.SHORT_CONV, tp_replicated=True)

    stage_of = [stage for stage, size in enumerate(partition) for _ in range(size)] + [len(partition) - 1]
    stages: list[dict[str, Any]] = [{} for _ in partition]
    for layer, stage in enumerate(stage_of):
        caches = sparse if layer % 4 == 3 or layer == sum(partition) else linear
        stages[stage] |= {f"layers.{layer}.{name}": cache for name, cache in caches.items()}
    if short_conv_at is not None:
        stages[stage_of[short_conv_at]][f"layers.{short_conv_at}.short_conv"] = short_conv
    return stages


def plan_cache(engine_args: dict[str, Any], stages: list[dict[str, Any]], layout: str) -> list[Any]:
    """Run vLLM's cache planner. It needs one device, however many stages there are.

    Args:
        engine_args: The arguments that the scenario got for an `Engine`.
        stages: From `hybrid_layers`.
        layout: The name of a cache layout, such as "BLNHC".

    Returns:
        A `KVCacheConfig` for each stage.
    """
    from vllm import EngineArgs

    config = EngineArgs(**engine_args).create_engine_config()
    config.parallel_config.pipeline_parallel_size = len(stages)  # set late: CUDA would count its GPUs
    config.cache_config.kv_cache_layout = layout
    memory = [config.cache_config.kv_cache_memory_bytes] * len(stages)
    plans = call_planner(config, stages, memory)
    for sizes in group_sizes(plans):
        record("groups", sizes)
    return list(plans)


def allocate_cache(plan: Any, layout: str, device: str | None = None) -> set[str]:
    """Run vLLM's cache allocator, and name the layers that got a cache.

    Args:
        plan: One stage's plan, from `plan_cache`.
        layout: The layout that it was planned for.
        device: A torch device. By default, the arm's.
    """
    import torch
    from vllm.platforms import current_platform
    from vllm.v1.kv_cache_interface import KVCacheLayout
    from vllm.v1.worker.utils import allocate_kv_cache

    return set(allocate_kv_cache(plan, torch.device(device or current_platform.device_type), KVCacheLayout[layout]))
