"""Failures that CPU mode causes, with the frames and messages that real runs gave."""

import pytest

from vllm_workbook.runner.run import Run
from vllm_workbook.script_judge import judge_script

GDN = "vllm/model_executor/layers/mamba/ops/cpu/gdn_attention.py"
PROPOSER = "vllm/v1/spec_decode/llm_base_proposer.py"


def outcome(kind, message, files, device="cpu", patched=()):
    frames = [{"file": file, "line": 1, "function": "f"} for file in files]
    error = {"type": kind, "message": message, "frames": frames, "fatal": True, "main": True}
    return judge_script(
        Run("returned", value=1, events={"error": [error]}), "", None, device, frozenset(patched)
    ).outcome


@pytest.mark.parametrize(
    ("kind", "message", "files"),
    [
        ("ValueError", "numpy data itemsize (32 bits) exceeds", [PROPOSER, "triton/runtime/interpreter.py"]),
        ("AssertionError", "CPU GDN attention requires BF16", [GDN]),
        ("IndexError", "index 9 is out of bounds", [PROPOSER, "vllm_workbook/inside/cpu/kernels.py"]),
        ("NotImplementedError", "Sparse Attention is not supported on CPU.", [PROPOSER]),
        ("RuntimeError", "Engine core initialization failed. Failed core proc(s): {'EngineCore': -9}", [PROPOSER]),
    ],
)
def test_they_are_never_the_symptom(kind, message, files):
    assert outcome(kind, message, files) == "could-not-run"


def test_vllms_own_failures_are():
    assert outcome("IndexError", "index 9 is out of bounds", [PROPOSER]) == "symptom"
    assert outcome("AssertionError", "", [GDN], patched=[GDN]) == "symptom"
