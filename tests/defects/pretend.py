"""Runs in a build. Makes vLLM choose its CUDA platform with no GPU, to configure and plan but never compute."""

import json
import os
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

CARD = SimpleNamespace(capability=(8, 6), count=2)
SERVER_FLAGS = ("enable_auto_tool_choice", "tool_call_parser")  # they never reach the engine


def pretend():
    import torch

    from vllm_workbook.inside.hooks import when_imported

    def answer_for_the_driver(nvml):
        nvml.nvmlInit = nvml.nvmlShutdown = lambda: None
        nvml.nvmlDeviceGetCount = lambda: CARD.count
        nvml.nvmlDeviceGetHandleByIndex = int
        nvml.nvmlDeviceGetName = lambda _: "Pretend GPU"
        nvml.nvmlDeviceGetCudaComputeCapability = lambda _: CARD.capability
        nvml.nvmlDeviceGetMemoryInfo = lambda _: SimpleNamespace(total=16 * 2**30)

    when_imported("vllm.third_party.pynvml", answer_for_the_driver)
    torch.cuda._device_count_nvml = lambda: CARD.count
    torch.cuda.get_device_capability = lambda *_: CARD.capability

    sys.setdlopenflags(os.RTLD_LAZY)  # the driver's functions are looked up only if they are called

    import vllm.v1.engine.core
    import vllm.v1.worker.gpu_worker  # noqa: F401
    from vllm.model_executor.models import registry

    # vLLM inspects a model class in a new interpreter, where there would be no pretend GPU.
    registry._LazyRegisteredModel.inspect_model_cls = lambda m: registry._ModelInfo.from_model_cls(m.load_model_cls())


def layers_of(config, stage):
    """Build a stage's model with no weights, which is when each layer picks its attention backend."""
    import torch
    from vllm.config import set_current_vllm_config
    from vllm.distributed import parallel_state
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.platforms import current_platform

    def group(size, rank):
        ends = {"is_first_rank": rank == 0, "is_last_rank": rank == size - 1}
        return SimpleNamespace(world_size=size, rank=rank, rank_in_group=rank, device_group=None, **ends)

    for name in ("_TP", "_DP", "_DCP", "_PCP", "_WORLD"):
        setattr(parallel_state, name, group(1, 0))
    parallel_state._PP = group(config.parallel_config.pipeline_parallel_size, stage)
    layers = config.compilation_config.static_forward_context
    layers.clear()
    config.device_config.device = torch.device("meta")  # where 0.35.0 puts a Llama's parameters
    torch.set_default_dtype(config.model_config.dtype)
    with set_current_vllm_config(config), torch.device("meta"):
        initialize_model(config)
        if hasattr(type(current_platform), "update_block_size_for_backend"):
            current_platform.update_block_size_for_backend(config)
        backends = {layer.get_attn_backend().get_name() for layer in layers.values()}
        return backends, {name: cache_spec(layer, config) for name, layer in layers.items()}


def cache_spec(layer, config):
    if hasattr(layer, "get_kv_cache_config"):
        from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs

        layers = config.compilation_config.static_forward_context
        return next(found for name, found in get_kv_cache_layer_configs(config).items() if layers[name] is layer)
    if hasattr(layer, "get_kv_cache_spec"):
        return layer.get_kv_cache_spec(config)
    from vllm.v1.kv_cache_interface import FullAttentionSpec  # 0.11.0 does this in its model runner

    shape = {"num_kv_heads": layer.num_kv_heads, "head_size": layer.head_size}
    return FullAttentionSpec(block_size=config.cache_config.block_size, dtype=config.model_config.dtype, **shape)


def configure_and_plan(engine_args):
    import torch
    from vllm import EngineArgs
    from vllm.platforms import current_platform
    from vllm.usage.usage_lib import UsageContext
    from vllm.v1.core import single_type_kv_cache_manager

    from vllm_workbook.inside.engine.cache_groups import group_sizes
    from vllm_workbook.inside.engine.planning import call_planner
    from vllm_workbook.inside.engine.pool import smallest_accepted

    config = EngineArgs(**engine_args).create_engine_config(UsageContext.ENGINE_CONTEXT)
    current_platform.check_if_supports_dtype(config.model_config.dtype)
    backends, specs = zip(
        *(layers_of(config, s) for s in range(config.parallel_config.pipeline_parallel_size)), strict=True
    )
    if hasattr(single_type_kv_cache_manager, "register_all_kvcache_specs"):
        single_type_kv_cache_manager.register_all_kvcache_specs(config)
    layout = resolve_layout(config, specs)

    def plan(blocks):
        config.cache_config.num_gpu_blocks_override = blocks
        return call_planner(config, list(specs), [engine_args["kv_cache_memory_bytes"]] * len(specs))

    plans = plan(engine_args.get("num_gpu_blocks_override"))
    facts = {
        "platform": current_platform.device_type,
        "backends": sorted(set().union(*backends)),
        "dtype": str(config.model_config.dtype),
        "async": config.scheduler_config.async_scheduling,
        "asked_for_no_async": engine_args.get("async_scheduling") is False,
        "block_size": config.cache_config.block_size,
        "blocks": plans[0].num_blocks,
        "groups": group_sizes(plans),
    }
    if config.model_config.is_hybrid:
        facts["smallest_pool"] = smallest_accepted(plan, 1)
    if len(plans) > 1:
        from vllm.v1.worker.utils import allocate_kv_cache

        try:
            facts["allocated"] = [len(allocate_kv_cache(each, torch.device("cpu"), layout)) for each in plans]
        except StopIteration:
            facts["allocated"] = "StopIteration"
    return facts


def resolve_layout(config, specs):
    from vllm.config import set_current_vllm_config
    from vllm.v1.attention.backends import utils

    if not hasattr(utils, "resolve_kv_cache_layout"):
        return None
    with set_current_vllm_config(config):
        backends = [layer.get_attn_backend() for layer in config.compilation_config.static_forward_context.values()]
        names = [layout.name for layout in utils.get_supported_kv_cache_layouts(backends)]
        return utils.resolve_kv_cache_layout(config, [names], [spec for stage in specs for spec in stage.values()])


def plan_component(engine_args, split, short_conv_at):
    from vllm_workbook.inside import hybrid_layers, plan_cache
    from vllm_workbook.inside.engine.cache_groups import group_sizes

    return {"groups": group_sizes(plan_cache(engine_args, hybrid_layers(split, short_conv_at), "BLNHC"))}


def try_arm(arm):
    from vllm.platforms import current_platform

    CARD.capability, CARD.count = tuple(arm["capability"]), arm["gpus"]
    os.environ.update(arm["env"])
    type(current_platform).get_device_capability.cache_clear()
    if arm["function"] == "plan_and_allocate":
        return plan_component(*arm["arguments"])
    return configure_and_plan({name: value for name, value in arm["arguments"][0].items() if name not in SERVER_FLAGS})


def try_arms(arms):
    """Each in a process of its own, because vLLM remembers what it has chosen."""
    pretend()
    facts, reply = [], Path("facts.json")
    for arm in arms:
        if (child := os.fork()) == 0:
            try:
                reply.write_text(json.dumps(try_arm(arm)))
            except BaseException:
                reply.write_text(json.dumps({"error": traceback.format_exc()}))
            sys.stdout.flush()
            os._exit(0)
        os.waitpid(child, 0)
        facts.append(json.loads(reply.read_text()))
        reply.unlink()
    return facts
