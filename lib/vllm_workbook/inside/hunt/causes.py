"""What a workload needs in order to fail. The same fault with the same needs is taken for one cause."""

from .models import MODELS
from .workloads import ROOMY, Workload

# The other settings are numbers that only decide where the chunks fall.
_SETTINGS = {
    "async_scheduling": "async scheduling",
    "drafts": "draft tokens",
    "scheduling_policy": "priority scheduling",
    "prefix_match_unit": "partial prefix hits",
    "enable_chunked_prefill": "no chunked prefill",
    "enable_prefix_caching": "no prefix caching",
    "max_num_scheduled_tokens": "max_num_scheduled_tokens set",
    "watermark": "a watermark",
    "max_loras": "LoRA",
}
_REQUESTS = {
    "further_turns": "a streaming-input session",
    "stops_at": "a stop token",
    "aborted_after": "an abort",
    "skips_cache": "a request that skips the prefix cache",
    "salt": "a cache salt",
}


def needs_of(workload: Workload) -> list[str]:
    """Each is a phrase that can follow "with"."""
    layers = MODELS[workload.model].layers
    needs = [words for kind, words in [("state", "a hybrid model"), ("window", "a sliding window")] if kind in layers]
    needs += [words for name, words in _SETTINGS.items() if name in workload.settings]
    needs += [words for name, words in _REQUESTS.items() if any(getattr(each, name) for each in workload.requests)]
    if workload.one_adapter_name:
        needs.append("two adapters of one name")
    if workload.resets:
        needs.append("a reset of the prefix cache")
    if any(reset.preempts for reset in workload.resets):
        needs.append("a forced preemption")
    if workload.spare_blocks < ROOMY:
        needs.append("a small pool")
    return needs
