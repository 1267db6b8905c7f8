"""Ways in which a later vLLM might move a seam. Each leaves a vLLM that works by itself."""

import re
from typing import NamedTuple

from vllm_workbook.builds.diffs import diff_of


class Breakage(NamedTuple):
    seam: str  # what the workbook must name
    needed_by: str  # a feature that rests on it
    pattern: str
    replacement: str
    moves: tuple[str, str] | None = None  # a file, and where to

    def patch_for(self, build):
        old = {name: build.read(name) for name in build.sources()}
        new = {name: re.sub(self.pattern.encode(), self.replacement.encode(), text) for name, text in old.items()}
        if self.moves:
            new[self.moves[1]], new[self.moves[0]] = new[self.moves[0]], None
        changed = [name for name in new if new[name] != old.get(name)]
        assert changed
        return diff_of({name: old.get(name) for name in changed}, {name: new[name] for name in changed})


def renamed(name, needed_by):
    return Breakage(name, needed_by, rf"\b{name}\b", f"{name}_anew")


_MAMBA, _TIER = "vllm/model_executor/layers/mamba", "vllm/v1/kv_offload/cpu/platforms"
BREAKAGES = [
    renamed("create_engine_config", "Llama"),
    renamed("check_and_update_config", "async scheduling"),
    renamed("compile_or_warm_up_model", "pipeline parallelism"),
    renamed("allocate_slots", "a trace of LoRA"),
    renamed("cpu_topk_topp_exact", "random sampling"),
    Breakage(
        "short_conv.ShortConv.forward_cuda",
        "LFM2",
        r"layers\.mamba\.short_conv\b",
        "layers.mamba.convolution",
        (f"{_MAMBA}/short_conv.py", f"{_MAMBA}/convolution.py"),
    ),
    Breakage(
        "DeviceRuntimeFactory.get_runtime",
        "OffloadingConnector",
        r"cpu\.platforms\.factory\b",
        "cpu.platforms.registry",
        (f"{_TIER}/factory.py", f"{_TIER}/registry.py"),
    ),
    Breakage(
        "Scheduler.update_from_output",
        "a served miniature with a dictated reply",
        r"(def update_from_output\(\s+self,\s+scheduler_output: \w+,\s+model_runner_output: \w+,)",
        r"\1 is_late=False,",
    ),
    Breakage("causal_conv1d_update", "LFM2", r"(def causal_conv1d_update\([^#]*?)(\n\):)", r"\1 window=None,\2"),
    Breakage(
        "chunk_gated_delta_rule_cpu",
        "Qwen3.5 (gated delta)",
        r"(torch\.ops\._C\.chunk_gated_delta_rule_cpu\([^)]*)\)",
        r"\1 None)",
    ),
    Breakage(
        "cpu_attention_with_kv_cache",
        "Llama",
        r"(torch\.ops\._C\.cpu_attention_with_kv_cache\(\s+query,)\s+key_cache,\s+value_cache,",
        r"\1 value_cache, key_cache,",
    ),
]
