"""Checkouts as builds, in a small repository made from a release's sources."""

import shutil

import pytest

from tests.judging.cases import ENGINE
from tests.repositories import commit, git, start_repository, state
from tests.support import CALLS_VLLM, COMMAND, result_in, workbook
from vllm_workbook.builds.sources import find, obtain
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.errors import InputError

pytestmark = pytest.mark.build
SCRIPT = CALLS_VLLM + 'assert not hasattr(version_module, "BUG")\n'
OWN_TESTS = f"""\
{CALLS_VLLM}
def test_cured(): assert not hasattr(version_module, "BUG")
def test_kept(): assert version_module.COMMIT_5
"""


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    """Five commits with no tag, version file or extension. The fourth brings the bug."""
    folder = start_repository(tmp_path_factory.mktemp("my fork@home"), "0.30.0")
    for number in range(1, 6):
        with (folder / "vllm/version.py").open("a") as file:
            file.write("BUG = True\n" if number == 4 else f"COMMIT_{number} = True\n")
        commit(folder, f"commit {number}")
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


@pytest.mark.full
def test_a_fork_that_carries_the_fix_does_not_have_the_defect(fork, tmp_path):
    shutil.copytree(fork, work := tmp_path / "work")
    git(work, "apply", defects()["lora-same-name"].patch("fix", "0.30.0"))
    done = workbook("run", "lora-same-name", "--vllm", work, "--no-fix", cwd=tmp_path)
    assert (done.returncode, result_in(tmp_path / "out/lora-same-name")["verdict"]) == (0, "not-reproduced")
    assert "0.30.0-based checkout" in done.stdout
    assert "<td>0.30.0</td>" not in (tmp_path / "out/lora-same-name/report.html").read_text()


def test_upstream_tests_are_the_checkouts_own(fork, script, tmp_path):
    shutil.copytree(fork, work := tmp_path / "work")
    (work / "tests").mkdir()
    (work / "tests/test_own.py").write_text(OWN_TESTS)
    git(work, "checkout", "main~4", "--", "vllm/version.py")
    builds = ["--vllm", f"{work}@HEAD", "--fixed", work]
    workbook("check", script, *builds, "--upstream-tests", work / "tests/test_own.py", cwd=tmp_path)
    result = result_in(tmp_path / "out")
    [found] = result["upstream_tests"]
    assert (result["verdict"], found["origin"].startswith("the checkout work")) == ("fix-failed", True)
    assert (found["broken"], found["mended"]) == (["tests/test_own.py::test_kept"], ["tests/test_own.py::test_cured"])


@pytest.mark.full
def test_a_hook_whose_target_has_moved_is_not_a_defect(fork, tmp_path):
    shutil.copytree(fork, work := tmp_path / "work")
    for name in ("resolve_current_platform_cls_qualname", "create_engine_config"):
        for file in git(work, "grep", "--files-with-matches", name).split():
            (work / file).write_text((work / file).read_text().replace(name, f"{name}_renamed"))
    (tmp_path / "s.py").write_text("from vllm import EngineArgs\nassert EngineArgs(seed=3).seed == 3")
    done = workbook("check", "s.py", "--vllm", work, "--device", "cpu", cwd=tmp_path)
    assert (result_in(tmp_path / "out")["verdict"], "EngineArgs.create_engine_config is gone" in done.stderr) == (
        "not-reproduced",
        True,
    )


@pytest.mark.full
def test_a_build_in_which_no_engine_starts_does_not_reproduce_a_report(fork, tmp_path):
    shutil.copytree(fork, work := tmp_path / "work")
    with (work / "vllm/v1/executor/uniproc_executor.py").open("a") as file:
        file.write("\nUniProcExecutor._init_executor = lambda self: os.listdir(None)[10**9]\n")
    (tmp_path / "s.py").write_text(ENGINE % "")
    workbook("check", "s.py", "--vllm", work, "--device", "cpu", cwd=tmp_path)
    result = result_in(tmp_path / "out")
    assert (result["cause"], [run["purpose"] for run in result["rechecks"]]) == ("no-engine-starts", ["canary"])
