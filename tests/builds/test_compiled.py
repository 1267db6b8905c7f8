"""Compiled code in a checkout that is not built."""

import pytest

from tests.repositories import commit, git, start_repository
from tests.support import CALLS_VLLM, result_in, workbook
from vllm_workbook.builds.sources import find


def tagged(folder, release=None):
    start_repository(folder, release)
    for name in ("vllm/__init__.py", "csrc/a b.cu", "csrc/same.cu"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    commit(folder, "first")
    git(folder, "tag", f"v{release or '0.9.2'}")
    (folder / "csrc/a b.cu").write_text("changed")
    return folder


def test_what_differs_from_the_lender_is_named(tmp_path):
    folder = tagged(tmp_path)
    assert (find(str(folder)).not_built(), find(f"{folder}@HEAD").not_built()) == ("csrc/a b.cu", "")


def test_files_that_git_does_not_track_are_named(tmp_path):
    (tagged(tmp_path) / "vllm/my notes.txt").touch()
    assert (find(str(tmp_path)).untracked(), find(f"{tmp_path}@HEAD").untracked()) == (["vllm/my notes.txt"], [])


@pytest.mark.build
@pytest.mark.full
def test_a_fix_with_a_part_that_did_not_run_gets_no_verdict(tmp_path):
    folder = tagged(tmp_path / "fork", "0.36.0")
    with (folder / "vllm/version.py").open("a") as file:
        file.write("MENDED = True\n")
    (tmp_path / "s.py").write_text(CALLS_VLLM + "assert hasattr(version_module, 'MENDED')\n")
    workbook("check", "s.py", "--vllm", f"{folder}@HEAD", "--fixed", folder, cwd=tmp_path)
    result, page = result_in(tmp_path / "out"), (tmp_path / "out/report.html").read_text()
    assert (result["verdict"], result["cause"]) == ("inconclusive", "not-built")
    assert "Compiled code of the fixed build that did not run" in page and str(folder) not in page
