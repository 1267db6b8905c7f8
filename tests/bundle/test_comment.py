"""The comment and the commit, as a reviewer gets them."""

import re
import shutil
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from tests.builds.test_checkout import git
from tests.bundle.test_write import stored
from tests.results.test_stored_results import STORED
from tests.support import build_of
from vllm_workbook.builds.patches import read_patch
from vllm_workbook.bundle.commit import as_a_commit
from vllm_workbook.bundle.write import write_bundle
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.results.result import PatchRecord, Result


def comment_of(folder):
    write_bundle(folder)
    return (folder / "pr-comment.md").read_text()


def unfolded(comment):
    return re.sub(r"(?s)<details>.*?</details>\n", "", comment).rstrip().splitlines()


@pytest.mark.parametrize("kind", ["run", "check"])
def test_it_is_short_and_has_a_command_for_a_stranger(tmp_path, kind):
    lines = unfolded(comment_of(shutil.copytree(STORED / kind, tmp_path / kind)))
    assert len(lines) <= 40
    assert "vllm-workbook verify evidence.zip" in lines
    assert any(line.startswith("- `vllm/lora/request.py` (+") for line in lines)


def test_the_motivation_is_the_docstring_and_stays_text(tmp_path):
    said = "It drops <img src=x> for @someone, and [this](https://example.org) *too*."
    stored(tmp_path, script=f'"""{said}"""\n', log="noise\n" * 500, arms=30)
    result = Result.load(tmp_path)
    result.title, result.issue = "# A <b>title</b>", 123
    result.save(tmp_path)
    lines = unfolded(comment_of(tmp_path))
    shown = MarkdownIt().render(lines[1])
    assert re.findall(r"<(\w+)", shown) == ["p", "strong", "code", "code", "a"]
    assert "It drops &lt;img src=x&gt; for <code>@someone</code>" in shown
    assert 'href="https://github.com/vllm-project/vllm/issues/123"' in shown
    assert len(lines) <= 40


def test_a_traceback_does_not_say_where_the_script_lay(tmp_path):
    comment = comment_of(stored(tmp_path, log='  File "/srv/our team/s.py", line 1, in <module>\n'))
    assert 'File "s.py", line 1' in comment and "our team" not in comment


def test_a_failed_test_is_named_and_pytest_s_own_frames_are_left_out(tmp_path):
    log = '  File "/a/pluggy/_caller.py", line 1, in call\n    go()\n  File "s.py", line 2, in test_b\n    assert b\n'
    result = Result.load(stored(tmp_path, log=log))
    result.arms[0].detail, result.arms[0].tests = "AssertionError", [("test_a", "passed"), ("test_b", "failed")]
    result.save(tmp_path)
    comment = comment_of(tmp_path)
    assert "  in test_b" in unfolded(comment)
    assert "assert b" in comment and "pluggy" not in comment and "go()" not in comment
    assert "only vLLM and pytest." in comment and "kernels listed above" not in comment


@pytest.mark.build
@pytest.mark.parametrize("name", ["lora-modules-list", "hermes-end-tag"])
def test_a_catalogued_fix_is_a_commit_with_its_test(tmp_path, name):
    entry = defects()[name]
    patch = entry.patch("fix", entry.release)
    for file in (diff.name for diff in read_patch(patch).files):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_bytes(build_of(entry.release).read(file))
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "--quiet", "--message", "stock")
    result = Result(defect=name, patches=[PatchRecord(name=patch.name, path=patch.name, sha256="")])
    (tmp_path / "fix.mbox").write_text(as_a_commit(patch.parent, result, entry))
    git(tmp_path, "am", "fix.mbox")
    shown = git(tmp_path, "show", "--name-only", "--format=%B")
    assert "A model wrote this change." in shown
    [test] = re.findall(r"(?m)^tests/.*\.py$", shown)
    assert (
        subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", "--select=F", tmp_path / test]).returncode
        == 0
    )


@pytest.mark.parametrize("name", ["hermes-end-tag", "lora-stale-kv", "session-state-overrun"])
def test_a_fix_of_part_of_a_report_does_not_close_it(name):
    patch = defects()[name].patch("fix", defects()[name].release)
    result = Result(defect=name, patches=[PatchRecord(name=patch.name, path=patch.name, sha256="")])
    assert not re.search(r"(?i)\b(fix|close|resolve)\w* \S*#\d", as_a_commit(patch.parent, result, defects()[name]))
