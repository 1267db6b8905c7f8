"""What `doctor --vllm` tries. The slowest come first, so that the cores end together."""

from typing import NamedTuple

from ..inside import seams
from ..inside.seams import Seam
from ..inside.targets import targets

HUNTS = {f"the hunt's target {name}": name for name in targets()}


class Trial(NamedTuple):
    name: str  # in inside/checkup/features.py, but for the hunt's
    reaches: tuple[Seam, ...] = ()  # vLLM must call these, in the releases that have them


TRIALS = [
    *map(Trial, HUNTS),
    Trial("a served miniature with a dictated reply", (seams.MODEL_CONFIG, seams.TAKE_OUTPUT)),
    Trial("LFM2 with drafts, in bfloat16", (seams.CONVOLVE_CHUNK, seams.CONVOLVE_STEP, seams.PATCH_LANGUAGE)),
    Trial("pipeline parallelism", (seams.CPU_WARM_UP, seams.FORCE_SPAWN)),
    Trial(
        "Granite (Mamba-2)",
        (seams.MAMBA_SCAN, seams.MAMBA_STEP, seams.MAMBA_PREFILL, seams.MAMBA_DECODE, seams.CONVOLVE_TOKEN),
    ),
    Trial("Qwen3.5 with prefix caching", (seams.DELTA_GATES, seams.DELTA_PREFILL, seams.DELTA_DECODE)),
    Trial(
        "async scheduling",
        (seams.ENGINE_START, seams.ENGINE_CONFIG, seams.CPU_CONFIG, seams.IS_CPU, seams.STORE, seams.ATTEND),
    ),
    Trial("a trace of LoRA", (seams.SCHEDULE, seams.ALLOCATE, seams.ACTIVATE_ADAPTERS, seams.CACHE_PLANS)),
    Trial("random sampling", (seams.TRITON_TOP_K, seams.CPU_TOP_K)),
    Trial("gpt-oss (attention sinks)", (seams.MIX_EXPERTS, seams.PACK_EXPERTS, seams.CPU_BLOCK_SIZES)),
    Trial("DeepSeek V3 (MLA)", (seams.ATTEND_TO_LATENTS,)),
    Trial("OffloadingConnector", (seams.SWAP_BLOCKS, seams.OFFLOADING_WORKER)),
    Trial("SimpleCPUOffloadConnector", (seams.BATCH_COPY,)),
    Trial("another cache layout, and the planner", (seams.CPU_LAYOUTS,)),
]
