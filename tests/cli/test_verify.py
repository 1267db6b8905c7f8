"""`verify`, with nothing but the archive."""

import json
import shutil
import zipfile

import pytest

from tests.builds.test_checkout import SCRIPT, fork, git  # noqa: F401 - a fixture
from tests.released.test_stored_results import STORED
from tests.support import result_in, workbook
from vllm_workbook.bundle.write import archive_of

pytestmark = pytest.mark.build


def verified(archive, tmp_path):
    """In an empty folder, once all else is gone."""
    (empty := tmp_path / "empty").mkdir()
    shutil.move(archive, empty)
    shutil.rmtree(tmp_path / "author")
    done = workbook("verify", "evidence.zip", cwd=empty)
    assert done.stderr.startswith("This runs the code in evidence.zip"), done.stderr
    return done, result_in(empty / "out")


@pytest.fixture
def author(tmp_path):
    (tmp_path / "author").mkdir()
    return tmp_path / "author"


def test_a_bundle_from_two_commits_verifies_once_the_checkout_is_gone(tmp_path, author, fork):  # noqa: F811
    shutil.copytree(fork, author / "vllm-fork")
    (author / "s.py").write_text(SCRIPT)
    git(author / "vllm-fork", "checkout", "--quiet", "-b", "fix")
    git(author / "vllm-fork", "checkout", "main~2", "--", "vllm")
    git(author / "vllm-fork", "commit", "--quiet", "--message", "Take the bug out")
    workbook("check", "s.py", "--vllm", "vllm-fork@main", "--fixed", "vllm-fork", cwd=author)
    workbook("bundle", "out", cwd=author)
    comment = (author / "out/pr-comment.md").read_text()
    assert "Take the bug out.\n- `vllm/version.py` (+0, -2)" in comment and str(tmp_path) not in comment
    done, result = verified(author / "out/evidence.zip", tmp_path)
    assert (done.returncode, result["verdict"]) == (0, "fix-confirmed"), done.stderr


def test_a_claim_that_does_not_hold_exits_1(tmp_path, author):
    (author / "s.py").write_text(SCRIPT)
    workbook("check", "s.py", "--vllm", "0.30.0", cwd=author)
    workbook("bundle", "out", cwd=author)
    with zipfile.ZipFile(author / "out/evidence.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist() if name != "hashes.json"}
    files["result.json"] = json.dumps(json.loads(files["result.json"]) | {"verdict": "reproduced"})
    (author / "evidence.zip").write_bytes(archive_of(files, {}))
    done, result = verified(author / "evidence.zip", tmp_path)
    assert (done.returncode, result["verdict"], "differs" in done.stdout) == (1, "not-reproduced", True)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["run", "check"])
def test_a_bundle_of_the_first_release_verifies(tmp_path, author, kind):
    done, result = verified(shutil.copy(STORED / f"{kind}.zip", author / "evidence.zip"), tmp_path)
    assert (done.returncode, result["verdict"]) == (0, "fix-confirmed"), done.stderr


@pytest.mark.full
@pytest.mark.parametrize("defect", ["lora-modules-list", "hermes-end-tag"])
def test_a_catalogued_defect_verifies(tmp_path, author, defect):
    workbook("run", defect, cwd=author)
    workbook("bundle", f"out/{defect}", cwd=author)
    done, result = verified(author / "out" / defect / "evidence.zip", tmp_path)
    assert (done.returncode, result["verdict"]) == (0, "fix-confirmed"), done.stderr
    assert "control" in [arm["role"] for arm in result["arms"]]
