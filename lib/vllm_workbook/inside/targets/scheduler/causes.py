"""What a workload needs in order to fail. The same fault with the same needs is taken for one cause."""

from collections.abc import Iterable

from ...hunt.faults import ENDLESS
from ...hunt.target import Example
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
# These only nudge a workload into a state that others reach without them.
_INCIDENTAL = {
    "a sliding window",
    "a stop token",
    "an abort",
    "a cache salt",
    "a request that skips the prefix cache",
    "a watermark",
    "no prefix caching",
    "priority scheduling",
    "LoRA",
    "a small pool",
}
_SHIFT_STALLS = {"async scheduling", "draft tokens"}  # they change when blocks are held
# How each kind of fault is told, and how the script's check of it begins. Any other kind is a crash.
SYMPTOMS = {
    "wrong slot": ("attention reads keys and values that are not those of its own tokens", "wrong answer"),
    "wrong state": ("a request goes on from a recurrent state that is not its own", "wrong answer"),
    "wrong tokens": ("a request gets wrong tokens", "wrong answer"),
    "wrong length": ("a request gets too many or too few tokens", "wrong answer"),
    "stall": ("a request waits for ever", "stall"),
    "livelock": ("a request is computed again and again, and never ends", "stall"),
    ENDLESS: ("a step of the engine never ends", "stall"),
    "never idle": ("the engine stays busy when every request has ended", "never idle"),
    "leak": ("blocks are still held when every request has ended", "leak"),
    "foreign hit": ("a request hits blocks that were cached under another salt", "foreign hit"),
    "bad order": ("the scheduler orders a step that the model runner cannot carry out", "wrong answer"),
    "broken invariant": ("a step breaks an invariant of the trace", "wrong answer"),
}


def has_the_cause_of(example: Example, first: Example, incidental: Iterable[str] = ()) -> bool:
    if example.kind != first.kind:
        return False
    if example.kind not in SYMPTOMS or example.kind == "never idle":  # these are telling enough
        return True
    shifting = _SHIFT_STALLS if SYMPTOMS[example.kind][1] == "stall" else ()
    return set(first.needs) <= set(example.needs) <= _INCIDENTAL.union(first.needs, incidental, shifting)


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
