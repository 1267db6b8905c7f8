"""issue.md and the comment, from real runs that start an engine or a server."""

import re

import pytest

from tests.support import CALLS_VLLM, build_of, edit, workbook
from vllm_workbook.bundle.comment import GITHUB_LIMIT
from vllm_workbook.bundle.telling import in_short
from vllm_workbook.drafting.reading import read_report
from vllm_workbook.results.result import ArmRecord

pytestmark = pytest.mark.build

NOISE = re.compile(r"pid=|INFO |WARNING |Failed to import|Loading |it/s|No CUDA runtime")
ENGINE = """\
\"\"\"A request gets 16 tokens by default, which is one too few.\"\"\"
from vllm import LLM, SamplingParams

[output] = LLM("distilbert/distilgpt2", max_model_len=64).generate("Go", SamplingParams(ignore_eos=True))
print("tokens:", count := len(output.outputs[0].token_ids))
assert count == 17, "too few tokens"
"""
SERVED = """\
curl -s localhost:8000/v1/completions -H 'Content-Type: application/json' -d '{"prompt": "Go", "ignore_eos": true}' |
  grep -o '"completion_tokens":17'
"""


def sides_of(comment):
    return re.findall(r"(?s)(?:Before|After)\b[^\n]*\n+```text\n(.*?)```", comment)


@pytest.mark.parametrize("is_served", [False, pytest.param(True, marks=pytest.mark.full)])
def test_before_and_after_have_none_of_vllms_start_up(tmp_path, is_served):
    package = build_of("0.36.0").package
    if is_served:
        file, old = package / "entrypoints/openai/completion/protocol.py", "    max_tokens: int | None = 16\n"
        words = ["s.sh", "--serve", "vllm serve distilbert/distilgpt2 --max-model-len 64"]
    else:
        file, old, words = package / "sampling_params.py", "    max_tokens: int | None = 16\n", ["s.py"]
    (tmp_path / words[0]).write_text(SERVED if is_served else ENGINE)
    (tmp_path / "fix.diff").write_text(edit(file, old, old.replace("16", "17")))
    done = workbook("check", *words, "--vllm", "0.36.0", "--patch", "fix.diff", cwd=tmp_path)
    assert (done.returncode, workbook("bundle", "out", cwd=tmp_path).returncode) == (0, 0), done.stdout
    before, after, *folded = sides_of((tmp_path / "out/pr-comment.md").read_text())
    assert not NOISE.search("".join([before, after, *folded])), [before, after, *folded]
    assert (
        ("answered 200" in after) if is_served else ("tokens: 16" in before and after == "tokens: 17\nexit status 0\n")
    )
    assert not (tmp_path / "out/issue.md").exists()


def test_a_report_follows_the_form_and_an_old_release_is_checked_against_the_newest(tmp_path):
    script = CALLS_VLLM + "print('@someone ```')\n"
    script += "assert '0.35.0' not in (package / '_version.py').read_text(), 'it is <b>old</b>'\n"
    (tmp_path / "s.py").write_text(script)
    done = workbook("check", "s.py", "--vllm", "0.35.0", cwd=tmp_path)
    assert "0.36.0 is newer" in done.stdout + done.stderr, done.stdout
    assert "--newest" in workbook("bundle", "out", cwd=tmp_path).stdout
    report = (tmp_path / "out/issue.md").read_text()
    marks = ["# [Bug]: ", "### Your current environment", "Describe the bug", "**Expected:**", script, "on CPU"]
    assert sorted(marks, key=report.index) == marks and len(report) < GITHUB_LIMIT
    assert read_report(report).version == "0.35.0" and "PyTorch version" in report and str(tmp_path) not in report

    done = workbook("bundle", "out", "--newest", cwd=tmp_path)
    assert (done.returncode, "is gone" in done.stdout) == (1, True), done.stdout + done.stderr
    assert not (tmp_path / "out/issue.md").exists()


@pytest.mark.full
@pytest.mark.parametrize("defect", ["phi4-array-argument", "lora-modules-list"])
def test_a_defect_that_the_newest_release_still_has_is_reported_with_both(tmp_path, defect):
    workbook("run", defect, "--vllm", "0.35.0", "--no-fix", cwd=tmp_path)
    done = workbook("bundle", f"out/{defect}", "--newest", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "It also happens on 0.36.0" in (tmp_path / "out" / defect / "issue.md").read_text()


def test_before_and_after_show_the_lines_that_differ():
    arm = ArmRecord(role="fixed", label="", outcome="healthy", detail="", printed=["model: mine", "a", "b"])
    assert in_short(arm, "", elsewhere={"a", "b"}) == ["model: mine", "exit status 0"]
