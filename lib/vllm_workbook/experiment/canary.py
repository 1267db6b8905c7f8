"""A tiny engine that is known to be good. If it cannot start either, the fault is the machine's."""

from pathlib import Path

from ..runner.script import ScriptRunner
from ..runner.source import Script
from .subjects import ScriptSubject

_TEXT = """\
import sys
import tempfile

from transformers import LlamaConfig
from vllm import LLM

if __name__ == "__main__":
    tensor, pipeline = map(int, sys.argv[1:])
    width = 128 * tensor
    LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=256,
        hidden_size=width,
        intermediate_size=width,
        num_attention_heads=2 * tensor,
        num_hidden_layers=pipeline,
    ).save_pretrained(model := tempfile.mkdtemp())
    LLM(
        model,
        load_format="dummy",
        skip_tokenizer_init=True,
        dtype="float16",
        max_model_len=64,
        enforce_eager=True,
        kv_cache_memory_bytes=2**24,
        gpu_memory_utilization=0.05,
        tensor_parallel_size=tensor,
        pipeline_parallel_size=pipeline,
    )
"""


def canary(sizes: tuple[int, ...], folder: Path) -> ScriptSubject:
    """`sizes` are the tensor and pipeline parallel sizes."""
    (path := folder / "canary.py").write_text(_TEXT)
    return ScriptSubject(ScriptRunner(Script(path, _TEXT, tuple(map(str, sizes)), folder), warm=False))
