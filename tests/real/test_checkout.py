"""Checkouts as builds, in a small repository made from a release's sources."""

import shutil
import subprocess

import pytest

from tests.support import COMMAND, build_of, result_in, workbook
from vllm_workbook.builds.sources import find, obtain
from vllm_workbook.catalogue import defects
from vllm_workbook.errors import InputError

pytestmark = pytest.mark.build
SCRIPT = """\
import importlib.util, pathlib
package = pathlib.Path(importlib.util.find_spec("vllm").origin).parent
assert "BUG" not in (package / "scripts.py").read_text()
"""
OWN_TESTS = """\
import importlib.util, pathlib
text = pathlib.Path(importlib.util.find_spec("vllm").origin).with_name("scripts.py").read_text()
def test_cured(): assert "BUG" not in text
def test_kept(): assert "# 5" in text
"""


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def state(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    """Five commits with no tag, version file or extension. The fourth brings the bug."""
    folder = tmp_path_factory.mktemp("my fork@home")
    built = shutil.ignore_patterns("__pycache__", "*.so", "_version.py", "vllm_flash_attn", "vllm-rs", "*.json")
    shutil.copytree(build_of("0.30.0").package, folder / "vllm", ignore=built)
    git(folder, "init", "--quiet", "--initial-branch=main")
    for number in range(1, 6):
        with (folder / "vllm/scripts.py").open("a") as file:
            file.write("# BUG\n" if number == 4 else f"# {number}\n")
        git(folder, "add", ".")
        git(folder, "commit", "--quiet", "--message", f"commit {number}")
    return folder


@pytest.fixture
def script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    return tmp_path / "script.py"


def test_two_commits_are_compared_and_the_checkout_is_not_written_to(fork, script, tmp_path):
    before = state(fork)
    done = workbook("check", script, "--vllm", fork, "--fixed", f"{fork}@main~2", cwd=tmp_path)
    result = result_in(tmp_path / "out")
    assert (done.returncode, result["verdict"]) == (0, "fix-confirmed")
    assert "compiled extensions of release 0.30.0" in result["environment"]["vLLM"]
    assert git(fork, "rev-parse", "--short=12", "main~2") in result["environment"]["Fixed build"]
    assert state(fork) == before
    with pytest.raises(InputError, match="no branch, tag or commit 'mian'"):
        find(f"{fork}@mian")


def test_uncommitted_changes_count(fork, tmp_path):
    shutil.copytree(fork, work := tmp_path / "work")
    (work / "vllm/scripts.py").unlink()
    (work / "vllm/added.py").write_text("new")
    build = obtain(find(str(work)))
    assert (build.read("vllm/scripts.py"), build.read("vllm/added.py")) == (None, b"new")
    assert build.read("vllm/_version.py") and "with uncommitted changes" in build.origin
    assert obtain(find(f"{work}@HEAD")).read("vllm/added.py") is None


def test_git_bisect_finds_the_commit(fork, script, tmp_path):
    shutil.copytree(fork, work := tmp_path / "work")
    git(work, "bisect", "start", "main", "main~4")
    git(work, "bisect", "run", *COMMAND, "check", script, "--vllm", ".")
    assert git(work, "show", "--no-patch", "--format=%s", "refs/bisect/bad") == "commit 4"


def test_a_fork_that_carries_the_fix_does_not_have_the_defect(fork, tmp_path):
    shutil.copytree(fork, work := tmp_path / "work")
    git(work, "apply", defects()["lora-same-name"].patch("fix", "0.30.0"))
    done = workbook("run", "lora-same-name", "--vllm", work, "--no-fix", cwd=tmp_path)
    assert (done.returncode, result_in(tmp_path / "out/lora-same-name")["verdict"]) == (0, "not-reproduced")


def test_upstream_tests_are_the_checkouts_own(fork, script, tmp_path):
    shutil.copytree(fork, work := tmp_path / "work")
    (work / "tests").mkdir()
    (work / "tests/test_own.py").write_text(OWN_TESTS)
    (work / "vllm/scripts.py").write_text("")
    builds = ["--vllm", f"{work}@HEAD", "--fixed", work]
    workbook("check", script, *builds, "--upstream-tests", work / "tests/test_own.py", cwd=tmp_path)
    result = result_in(tmp_path / "out")
    [found] = result["upstream_tests"]
    assert (result["verdict"], found["origin"].startswith("the checkout work")) == ("fix-failed", True)
    assert (found["broken"], found["mended"]) == (["tests/test_own.py::test_kept"], ["tests/test_own.py::test_cured"])
