"""`make test-full`: the table of what CPU mode covers in docs/scripts.md, row by row."""

import re

import pytest

from tests.support import ROOT, result_in, workbook

pytestmark = [pytest.mark.build, pytest.mark.full]
MLA = """\
import tempfile, transformers, vllm
transformers.DeepseekV3Config(architectures=["DeepseekV3ForCausalLM"]).save_pretrained(model := tempfile.mkdtemp())
assert vllm.EngineArgs(model, skip_tokenizer_init=True, max_model_len=128).create_engine_config()
"""


def documented():
    section = (ROOT / "docs/scripts.md").read_text().partition("## What CPU mode covers")[2].partition("\n## ")[0]
    (header, _), _, *rows = [line.strip("| ").split("|") for line in re.findall(r"^\|.*", section, re.M)]
    return {
        release: {
            name: "fails" if release in where else "works"
            for where, names in rows
            for name in names.strip().split("; ")
        }
        for release in re.findall(r"\d[\d.]+\d", header)
    }


@pytest.mark.parametrize("release", documented())
def test_the_table_is_true(tmp_path, release):
    script = ROOT / "tests/inside/scripts/features.py"
    workbook("check", script, "--vllm", release, "--device", "cpu", "--timeout", 1500, cwd=tmp_path)
    log = (tmp_path / "out" / result_in(tmp_path / "out")["arms"][0]["log"]).read_text()
    assert dict(re.findall(r"^FEATURE (.*?): (works|fails)", log, re.M)) == documented()[release]


def test_a_healthy_run_that_lost_its_prefix_caching_proves_nothing(tmp_path):
    (tmp_path / "s.py").write_text(MLA)
    workbook("check", "s.py", "--vllm", "0.36.0", "--device", "cpu", cwd=tmp_path)
    result = result_in(tmp_path / "out")
    assert (result["cause"], "prefix caching" in result["reason"]) == ("left-out", True)
