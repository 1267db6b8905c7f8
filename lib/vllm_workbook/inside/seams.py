"""Every place where the workbook changes vLLM, torch or Triton, with the parameters that it is known to have.

The host reads this too, so it imports none of them. docs/development.md says what to do when a release changes one.
"""

import enum
import re
from dataclasses import dataclass
from typing import Any

from .compat import CALLS_TODAYS_CPU_ATTENTION, NEEDS_CPU_BLOCKS_OF_32, at_least


class Part(enum.Enum):
    """What stops working when one of its seams does. A run that needs a broken part is refused."""

    ENGINES = "watching an engine start"
    SERVERS = "watching a server"
    REPLIES = "dictated replies"
    MINIATURES = "miniatures for transformers"
    TRACE = "the trace"
    CACHE_GROUPS = "the view of cache groups"
    SMALL_QUEUES = "message queues for a small /dev/shm"
    HUNT = "the hunt"
    HUNT_CHECKPOINTS = "the hunt's hybrid models"
    HUNT_FRONT_END = "the hunt's front end"
    HUNT_CONNECTORS = "the hunt's connectors"
    CPU_ENGINES = "engines on CPU"
    INTERPRETER = "Triton's interpreter"
    ATTENTION = "attention on CPU"
    EXPERTS = "experts on CPU"
    SAMPLING = "sampling on CPU"
    HYBRIDS = "hybrid models on CPU"
    GATED_DELTA = "gated-delta layers on CPU"
    LAYOUTS = "cache layouts on CPU"
    PIPELINES = "pipeline parallelism on CPU"
    OFFLOADING = "KV offloading on CPU"


@dataclass(frozen=True, eq=False)
class Seam:
    part: Part
    modules: tuple[str, ...]  # where it has lived, the newest first; for an op, where vLLM calls it
    name: str
    # Their names in order. [a] is one that only some releases have, a|b was renamed, and ... is any others.
    parameters: str | None  # None where there are none to check
    since: str | None = "0.11.0"  # the first release that must have it; None if no build must
    before: str | None = None
    successor: "Seam | None" = None  # takes its place, so a commit between two releases may have either
    is_added: bool = False  # only its owner exists, and we supply the name
    stand_in: str = ""  # how the report lists it, once it has been called
    override: str = ""

    @property
    def is_op(self) -> bool:
        return self.name.startswith("torch.ops.")

    def is_expected_in(self, version: str) -> bool:
        if self.since is None:
            return False
        return at_least(version, self.since) and not (self.before and at_least(version, self.before))

    def misfit(self, found: list[str]) -> str | None:
        """How these parameters differ from the known ones, if they do."""
        if self.parameters is None:
            return None
        pattern = "".join(map(_pattern_of, self.parameters.split()))
        if re.fullmatch(pattern, "".join(f"{name} " for name in found)):
            return None
        return f"{self} takes ({', '.join(found)}), and we know ({', '.join(self.parameters.split())})"

    def __str__(self) -> str:
        return self.name if self.is_op else f"{self.modules[0]}.{self.name}"


def _pattern_of(word: str) -> str:
    if word == "...":
        return ".*"
    names = "|".join(map(re.escape, word.strip("[]").split("|")))
    return f"(?:(?:{names}) ){'?' if word.startswith('[') else ''}"


SEAMS: list[Seam] = []


def _seam(part: Part, modules: str, name: str, parameters: str | None, **more: Any) -> Seam:
    SEAMS.append(Seam(part, tuple(modules.split()), name, parameters, **more))
    return SEAMS[-1]


def _op(part: Part, name: str, arguments: str | None, since: str | None = "0.28.0", **more: Any) -> Seam:
    """A compiled op that the wheel lacks. Its parameters are the arguments with which vLLM calls it."""
    name = f"torch.ops.{name}" if "." in name else f"torch.ops._C.{name}"
    return _seam(part, "vllm._cpu_ops vllm._custom_ops", name, arguments, since=since, stand_in=name, **more)


# Watching a run, on either device

_SCHEDULER, _CACHE_MANAGER = "vllm.v1.core.sched.scheduler", "vllm.v1.core.kv_cache_manager"

ENGINE_START = _seam(
    Part.ENGINES,
    "vllm.v1.engine.core",
    "EngineCore.__init__",
    "self vllm_config executor_class log_stats|collect_stats executor_fail_callback [include_finished_set]",
)
ENGINE_CONFIG = _seam(
    Part.ENGINES, "vllm.engine.arg_utils", "EngineArgs.create_engine_config", "self usage_context headless"
)
MODEL_CONFIG = _seam(Part.ENGINES, "vllm.engine.arg_utils", "EngineArgs.create_model_config", "self")
LOAD_WEIGHTS = _seam(
    Part.MINIATURES,
    "transformers.modeling_utils",
    "PreTrainedModel.from_pretrained",
    "cls pretrained_model_name_or_path ...",
)
PLACEHOLDER = _seam(Part.SERVERS, "vllm.utils.import_utils vllm.utils", "PlaceholderModule.__getattr__", "self key")
TAKE_OUTPUT = _seam(
    Part.REPLIES, _SCHEDULER, "Scheduler.update_from_output", "self scheduler_output model_runner_output"
)
SCHEDULE = _seam(Part.TRACE, _SCHEDULER, "Scheduler.schedule", "self [throttle_prefills]")
# Contributors' patches often add parameters to this one and to the hunt's two. We pass those on unread.
ALLOCATE = _seam(Part.TRACE, _CACHE_MANAGER, "KVCacheManager.allocate_slots", "self request ...")
ACTIVATE_ADAPTERS = _seam(
    Part.TRACE, "vllm.lora.worker_manager", "WorkerLoRAManager.set_active_adapters", "self requests mapping"
)
CACHE_PLANS = _seam(
    Part.CACHE_GROUPS, "vllm.v1.executor.abstract", "Executor.initialize_from_config", "self kv_cache_configs"
)
MESSAGE_QUEUE = _seam(
    Part.SMALL_QUEUES,
    "vllm.distributed.device_communicators.shm_broadcast",
    "MessageQueue.__init__",
    "self n_reader n_local_reader local_reader_ranks max_chunk_bytes max_chunks connect_ip ...",
)

# The hunt

_MAMBA = "vllm.model_executor.layers.mamba"

SCHEDULER_START = _seam(Part.HUNT, _SCHEDULER, "Scheduler.__init__", "self ...", since="0.28.0")
FREE = _seam(Part.HUNT, _CACHE_MANAGER, "KVCacheManager.free", "self request ...", since="0.28.0")
FREEZE_HEAP = _seam(Part.HUNT, "vllm.utils.gc_utils", "freeze_gc_heap", "", since="0.28.0")
# Only looked for. Without it, the search would quietly leave out the models with checkpoints.
_seam(Part.HUNT_CHECKPOINTS, f"{_MAMBA}.short_conv", "ShortConv.get_cache_checkpoint_alignment", "self", since="0.35.0")
CORE_CLIENT = _seam(
    Part.HUNT_FRONT_END,
    "vllm.v1.engine.core_client",
    "EngineCoreClient.make_async_mp_client",
    "vllm_config ...",
    since="0.28.0",
)
BLOCK_ADDRESSES = _seam(
    Part.HUNT_CONNECTORS,
    "vllm.v1.kv_offload.pointer_utils",
    "resolve_device_pointers",
    "device_spec kv_caches",
    since="0.35.0",
)

# Any engine on CPU

_CPU_ATTENTION = "vllm.v1.attention.backends.cpu_attn"

CPU_CONFIG = _seam(Part.CPU_ENGINES, "vllm.platforms.cpu", "CpuPlatform.check_and_update_config", "cls vllm_config")
IS_CPU = _seam(Part.CPU_ENGINES, "vllm.platforms.interface", "Platform.is_cpu", "self")
FORCE_SPAWN = _seam(
    Part.CPU_ENGINES,
    "vllm.utils.system_utils vllm.utils",
    "_maybe_force_spawn",
    "",
    override="vLLM's worker processes are forked, not spawned",
)
CPU_BLOCK_SIZES = _seam(
    Part.CPU_ENGINES,
    _CPU_ATTENTION,
    "CPUAttentionBackend.get_supported_kernel_block_sizes",
    "[kv_cache_spec]",
    since=NEEDS_CPU_BLOCKS_OF_32,
    override="the CPU attention backend accepts blocks in multiples of 16",
)
INSTRUCTION_SETS = [
    _seam(Part.CPU_ENGINES, "torch.cpu", f"_is_{name}_supported", "")
    for name in ("avx512", "avx512_bf16", "amx_tile", "amx_fp16")
]
HUMMING_DEVICE = _seam(Part.CPU_ENGINES, "humming.device", "DeviceInfo.__getattr__", "self name", since=None)
CPU_LAYOUTS = _seam(
    Part.LAYOUTS, _CPU_ATTENTION, "CPUAttentionBackend.supported_kv_cache_layouts", "cls", since="0.29.0"
)
CPU_WARM_UP = _seam(Part.PIPELINES, "vllm.v1.worker.cpu_worker", "CPUWorker.compile_or_warm_up_model", "self")

# Attention, experts and sampling on CPU

STORE = _op(
    Part.ATTENTION,
    "cpu_attn_reshape_and_cache",
    "key value key_cache value_cache slot_mapping isa [k_scale] [v_scale] [kv_cache_dtype]",
    since=CALLS_TODAYS_CPU_ATTENTION,
)
ATTEND = _op(
    Part.ATTENTION,
    "cpu_attention_with_kv_cache",
    "query key_cache value_cache output query_start_loc seq_lens scale causal alibi_slopes sliding_window block_table "
    "softcap scheduler_metadata s_aux [dynamic_causal] [k_scale] [v_scale] [kv_cache_dtype]",
    since=CALLS_TODAYS_CPU_ATTENTION,
)
ATTEND_TO_LATENTS = _op(Part.ATTENTION, "mla_decode_kvcache", "out query kv_cache scale block_tables seq_lens")
SHARE_WORK = _op(
    Part.ATTENTION,
    "get_scheduler_metadata",
    "num_reqs num_heads num_kv_heads head_dim seq_lens dtype query_start_loc causal sliding_window_size isa "
    "enable_kv_split dynamic_causal kv_cache_dtype",
)
MIX_EXPERTS = _op(
    Part.EXPERTS,
    "cpu_fused_moe",
    "out|output input w13 w2 w13_bias w2_bias topk_weights topk_ids skip_weighted act isa",
)
PACK_EXPERTS = _op(Part.EXPERTS, "prepack_moe_weight", "weight output isa")
CPU_TOP_K = _op(Part.SAMPLING, "cpu_topk_topp_exact", "logits k p", since="0.36.0")
TRITON_TOP_K = _seam(
    Part.SAMPLING,
    "vllm.v1.sample.ops.topk_topp_triton",
    "apply_top_k_top_p_triton",
    "logits k p [mask_value] [has_topp_only_rows]",
    since="0.28.0",
    before="0.36.0",
    stand_in="apply_top_k_top_p_triton, by vLLM's own apply_top_k_top_p_pytorch",
)
# vLLM calls these from many places, or through a variable. Their stand-ins refuse any further argument.
MAP_SLOTS = _op(Part.ATTENTION, "compute_slot_mapping_kernel_impl", None, since=None)
BIND_MEMORY = _op(Part.CPU_ENGINES, "init_cpu_memory_env", None, since=None)
ARGMAX = _op(Part.SAMPLING, "greedy_argmax", None, since=None)
SAMPLE = _op(Part.SAMPLING, "fused_gumbel_argmax", None, since=None)
ACTIVATIONS = {
    name: _op(Part.CPU_ENGINES, name, None, since=None)
    for name in ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul", "gelu_new", "gelu_fast", "gelu_quick")
}

# Hybrid models on CPU

_SCAN = (
    "x dt A B C chunk_size out D z dt_bias initial_states return_intermediate_states seq_idx cu_seqlens "
    "cu_chunk_seqlens last_chunk_indices dt_softplus dt_limit state_dtype"
)
_STEP_OPTIONS = (
    "dt_softplus state_batch_indices dst_state_batch_indices null_block_id out num_accepted_tokens cu_seqlens"
)
_GPU_TUNING = "is_blackwell enable_stochastic_rounding cache_philox_rounds"


def _hybrid(module: str, name: str, parameters: str) -> Seam:
    return _seam(Part.HYBRIDS, f"{_MAMBA}.{module}", name, parameters, since="0.28.0")


CONVOLVE_CHUNK = _hybrid(
    "ops.causal_conv1d",
    "causal_conv1d_fn",
    "x weight bias conv_states query_start_loc cache_indices has_initial_state activation pad_slot_id null_block_id "
    "[block_idx_first_scheduled_token] [block_idx_last_scheduled_token] [initial_state_idx] [num_computed_tokens] "
    "[block_size_to_align] metadata validate_data",
)
CONVOLVE_STEP = _hybrid(
    "ops.causal_conv1d",
    "causal_conv1d_update",
    "x conv_state weight bias activation conv_state_indices num_accepted_tokens query_start_loc max_query_len "
    "null_block_id [block_idx_last_scheduled_token] [initial_state_idx] validate_data out [enable_pdl]",
)
MAMBA_SCAN = _hybrid(
    "ops.ssd_combined", "_mamba_chunk_scan_combined_fwd", f"{_SCAN} [final_states_out] [final_state_indices]"
)
MAMBA_STEP = _hybrid(
    "ops.mamba_ssm", "selective_state_update", f"state x dt A B C D dt_bias z {_STEP_OPTIONS} {_GPU_TUNING}"
)
# vLLM's CPU versions of those four, which take their calls where they can.
CPU_CONVOLVE_CHUNK = _hybrid(
    "ops.cpu.causal_conv1d",
    "causal_conv1d_fn_cpu",
    "x weight bias conv_states query_start_loc cache_indices has_initial_state activation pad_slot_id **kwargs",
)
CPU_CONVOLVE_STEP = _hybrid(
    "ops.cpu.causal_conv1d",
    "causal_conv1d_update_cpu",
    "x conv_state weight bias activation conv_state_indices query_start_loc pad_slot_id **kwargs",
)
CPU_MAMBA_SCAN = _hybrid("ops.cpu.mamba_ssm", "_mamba_chunk_scan_combined_fwd_cpu", f"{_SCAN} **kwargs")
CPU_MAMBA_STEP = _hybrid(
    "ops.cpu.mamba_ssm", "selective_state_update", f"state x dt A B C D z dt_bias {_STEP_OPTIONS} {_GPU_TUNING}"
)
# The modules of these are told that the platform is a GPU. The last two are only looked for.
ON_THE_GPU_PATH = [
    CONVOLVE_STEP,
    MAMBA_SCAN,
    MAMBA_STEP,
    _hybrid("ops.ssu_dispatch", "initialize_mamba_ssu_backend", "..."),
    _hybrid("short_conv", "ShortConv.forward_cuda", "..."),
]
CONVOLVE_TOKEN = _op(
    Part.HYBRIDS,
    "causal_conv1d_update_cpu_vec",
    "x conv_state weight bias activation conv_state_indices query_start_loc pad_slot_id",
)
MAMBA_PREFILL = _op(
    Part.HYBRIDS,
    "mamba_chunk_scan_fwd_cpu",
    "out final_states x dt A B C D z cu_seqlens [chunk_states] [cu_chunk_seqlens]",
)
MAMBA_DECODE = _op(Part.HYBRIDS, "selective_state_update_cpu", f"state x dt A B C D z dt_bias {_STEP_OPTIONS}")
MAMBA_1_PREFILL = _op(
    Part.HYBRIDS,
    "selective_scan_fwd",
    "u delta A B C D_ z_ delta_bias_ delta_softplus query_start_loc cache_indices has_initial_state ssm_states "
    "null_block_id block_size block_idx_first_scheduled_token block_idx_last_scheduled_token initial_state_idx "
    "cu_chunk_seqlen last_chunk_indices",
    before="0.35.0",
)
DELTA_GATES = _op(Part.GATED_DELTA, "fused_gdn_gating_cpu", "A_log a b dt_bias")
DELTA_PREFILL = _op(
    Part.GATED_DELTA,
    "chunk_gated_delta_rule_cpu",
    "query key value g beta initial_state output_final_state cu_seqlens head_first use_qk_l2norm_in_kernel "
    "initial_state_indices eps [checkpoint_offsets] [checkpoint_slots]",
)
DELTA_DECODE = _op(
    Part.GATED_DELTA,
    "fused_sigmoid_gating_delta_rule_update_cpu",
    "A_log dt_bias q k v a b initial_state_source initial_state_indices cu_seqlens use_qk_l2norm_in_kernel "
    "softplus_beta softplus_threshold",
)
DELTA_VERIFY = _op(
    Part.GATED_DELTA,
    "fused_sigmoid_gating_delta_rule_update_spec_cpu",
    "A_log dt_bias q k v a b initial_state_source spec_state_indices num_accepted_tokens cu_seqlens "
    "use_qk_l2norm_in_kernel softplus_beta softplus_threshold",
)

# KV offloading on CPU

_TIER, _AS_A_GPU = "vllm.v1.kv_offload.cpu", "OffloadingConnector takes the cache in RAM for a GPU's"


def _for_placeholders(name: str) -> Seam:
    return _seam(Part.OFFLOADING, "vllm.v1.worker.cpu.shm", name, None, since="0.28.0", is_added=True)


STREAM_PRIORITIES = _for_placeholders("_StreamPlaceholder.priority_range")
STREAM_HANDLE = _for_placeholders("_StreamPlaceholder.cuda_stream")
EVENT_HAS_ENDED = _for_placeholders("_EventPlaceholder.query")
EVENT_DURATION = _for_placeholders("_EventPlaceholder.elapsed_time")
SWAP_BLOCKS = _op(
    Part.OFFLOADING, "_C_cache_ops.swap_blocks_batch", "src_ptrs dst_ptrs sizes [is_src_access_order_any]"
)
BATCH_COPY = _seam(
    Part.OFFLOADING,
    "vllm.v1.simple_kv_offload.cuda_mem_ops",
    "_resolve_batch_memcpy",
    "",
    since="0.28.0",
    stand_in="cuMemcpyBatchAsync",
)
OFFLOADING_RUNTIME = _seam(
    Part.OFFLOADING,
    f"{_TIER}.platforms.factory",
    "DeviceRuntimeFactory.get_runtime",
    "cls platform",
    since="0.36.0",
    override=_AS_A_GPU,
)
OFFLOADING_HANDLER = _seam(
    Part.OFFLOADING,
    f"{_TIER}.gpu_worker",
    "SingleDirectionOffloadingHandler.__init__",
    "self [gpu_tensors] cpu_tensors blocks_per_chunk layer_refs_per_group gpu_to_cpu canonical_layout "
    "[host_memory_is_pinned]",
    since="0.28.0",
    before="0.36.0",
    successor=OFFLOADING_RUNTIME,
    override=_AS_A_GPU,
)
OFFLOADING_WORKER = _seam(
    Part.OFFLOADING, f"{_TIER}.spec", "CPUOffloadingSpec.create_worker", "self kv_caches", since="0.28.0"
)
IS_CUDA_ALIKE = _seam(Part.OFFLOADING, "vllm.platforms.interface", "Platform.is_cuda_alike", "self", since="0.28.0")
TENSOR_IS_CUDA = _seam(Part.OFFLOADING, "torch", "Tensor.is_cuda", None)
DEVICE_NUMBER = _seam(Part.OFFLOADING, "torch.accelerator", "current_device_index", "")

# Triton's interpreter

_INTERPRETER, _LANGUAGE = "triton.runtime.interpreter", "triton.language.core"
_TUNED = "Triton's interpreter is sped up, does not check for overflow, and computes with a bfloat16's value"
_INTERPRETED = "*args member **kwargs"  # what the interpreter puts in the place of each function of the language


def _triton(module: str, name: str, parameters: str | None, **more: Any) -> Seam:
    return _seam(Part.INTERPRETER, module, name, parameters, **more)


PATCH_LANGUAGE = _triton(_INTERPRETER, "_patch_lang", "fn", override=_TUNED)
COPY_IN = _triton(_INTERPRETER, "GridExecutor._init_args_hst", "self args_dev kwargs")
COPY_BACK = _triton(_INTERPRETER, "GridExecutor._restore_args_dev", "self args_dev args_hst kwargs kwargs_hst")
NUMPY_TYPE = _triton(_INTERPRETER, "_get_np_dtype", "tt_dtype")
NEW_TENSOR = _triton(_LANGUAGE, "tensor.__init__", "self handle type")
NEW_BLOCK_TYPE = _triton(_LANGUAGE, "block_type.__init__", "self element_ty shape")
CHECK_OVERFLOW = _triton(
    "triton.language.semantic", "TritonSemantic.binary_op_sanitize_overflow_impl", "self lhs rhs binary_op"
)
TIME_KERNEL = _triton(
    "triton.runtime.autotuner",
    "Autotuner._bench",
    "self *args config **meta",
    override="Triton's autotuner takes each kernel's first configuration",
)
LOAD = _triton("triton.language", "load", _INTERPRETED)
OPERATORS = {
    name: _triton(_LANGUAGE, f"tensor.__{name}__", _INTERPRETED)
    for name in ("add", "radd", "sub", "mul", "rmul", "lt", "le", "gt", "ge", "eq", "ne")
}
ARITHMETIC = [
    _triton(_INTERPRETER, f"InterpreterBuilder.{name}", parameters)
    for name, parameters in [
        ("unary_op", "self arg op"),
        ("binary_op", "self lhs rhs op"),
        ("create_fma", "self x y z"),
        ("create_erf", "self arg"),
        ("create_rsqrt", "self arg"),
    ]
]
DOT = _triton(_INTERPRETER, "InterpreterBuilder.create_dot", "self a b d input_precision max_num_imprecise_acc")
CAST = _triton(_INTERPRETER, "InterpreterBuilder.cast_impl", "self src dst_type")
CAST_AND_ROUND = _triton(_INTERPRETER, "InterpreterBuilder.create_fp_to_fp", "self src dst_type rounding_mode")
BFLOAT16_CONSTANT = _triton(_INTERPRETER, "InterpreterBuilder.get_bf16", None, is_added=True)
MATHEMATICS = {
    name: _triton("triton.language.extra.libdevice", name, "arg0", stand_in=f"libdevice.{name}")
    for name in ("log1p", "exp", "tanh")
}
