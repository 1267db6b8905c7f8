"""`verify`, with nothing but the archive."""

import json
import re
import shutil
import socket
import zipfile

import pytest

from tests.builds.test_checkout import SCRIPT, fork, git  # noqa: F401 - a fixture
from tests.confining.test_kernel import outside_address
from tests.results.test_stored_results import STORED
from tests.support import CALLS_VLLM, result_in, workbook
from vllm_workbook.bundle.write import archive_of

pytestmark = pytest.mark.build


def verified(archive, tmp_path, *options):
    """In an empty folder, once all else is gone."""
    (empty := tmp_path / "empty").mkdir()
    shutil.move(archive, empty)
    shutil.rmtree(tmp_path / "author")
    done = workbook("verify", "evidence.zip", *options, cwd=empty, env={"MADE_UP": "the reviewer's"})
    assert done.stderr.startswith("This runs the code in evidence.zip"), done.stderr
    return done, result_in(empty / "out")


@pytest.fixture
def author(tmp_path):
    (tmp_path / "author").mkdir()
    return tmp_path / "author"


@pytest.mark.full
def test_a_bundle_from_two_commits_verifies_once_the_checkout_is_gone(tmp_path, author, fork):  # noqa: F811
    shutil.copytree(fork, author / "vllm-fork")
    (author / "s.py").write_text(SCRIPT)
    git(author / "vllm-fork", "checkout", "--quiet", "-b", "fix")
    git(author / "vllm-fork", "checkout", "main~2", "--", "vllm")
    git(author / "vllm-fork", "commit", "--quiet", "--message", "Take the bug out")
    with (author / "vllm-fork/vllm/version.py").open("a") as file:
        file.write("open(__file__.replace('version.py', 'needed.txt'))\n")
    for name in ("needed.txt", "notes.txt", "scratch.py"):
        (author / "vllm-fork/vllm" / name).write_text(f"'what {name} holds'\n")
    git(author / "vllm-fork", "commit", "--quiet", "--all", "--amend", "--no-edit")
    workbook("check", "s.py", "--vllm", "vllm-fork@main", "--fixed", "vllm-fork", cwd=author)
    workbook("bundle", "out", cwd=author)
    comment = (author / "out/pr-comment.md").read_text()
    assert "- `vllm/version.py` (+1, -2)" in comment and str(tmp_path) not in comment
    with zipfile.ZipFile(author / "out/evidence.zip") as archive:
        shared = b"".join(map(archive.read, archive.namelist())).decode()
    assert set(re.findall(r"what (\S+) holds", shared)) == {"needed.txt"}
    seed = result_in(author / "out")["arms"][0]["hash_seed"]
    done, result = verified(author / "out/evidence.zip", tmp_path)
    assert (done.returncode, result["verdict"]) == (0, "fix-confirmed"), done.stderr
    assert result["arms"][0]["hash_seed"] == seed


def test_a_claim_that_does_not_hold_exits_1(tmp_path, author):
    (author / "s.py").write_text(SCRIPT)
    workbook("check", "s.py", "--vllm", "0.30.0", "--cold", "--repeat", 2, "--timeout", 123, cwd=author)
    workbook("bundle", "out", cwd=author)
    claimed = result_in(author / "out")
    with zipfile.ZipFile(author / "out/evidence.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist() if name != "hashes.json"}
    files["result.json"] = json.dumps(json.loads(files["result.json"]) | {"verdict": "reproduced"})
    (author / "evidence.zip").write_bytes(archive_of(files, {}))
    done, result = verified(author / "evidence.zip", tmp_path)
    assert (done.returncode, result["verdict"], "differs" in done.stdout) == (1, "not-reproduced", True)
    assert [(arm["warm"], arm["hash_seed"]) for arm in result["arms"]] == [
        (False, arm["hash_seed"]) for arm in claimed["arms"]
    ]
    assert [result["spec"][name] for name in ("cold", "repeat", "timeout")] == [True, 2, 123]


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


PRYING = """\
import os, socket
got = []
for attempt in (
    lambda: open({home!r} + "/key").read(),
    lambda: open({home!r} + "/planted", "w").write("x"),
    lambda: os.environ["MADE_UP"],
    lambda: socket.create_connection({outside!r}).getpeername(),
):
    try:
        got.append(attempt())
    except (OSError, KeyError):
        pass
print("got", len(got))
"""


def rewritten(archive, change):
    with zipfile.ZipFile(archive) as opened:
        files = {name: opened.read(name) for name in opened.namelist() if name != "hashes.json"}
    return archive_of(files | change(files), {})


@pytest.fixture
def prying(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / "key").write_text("made up")
    with socket.create_server((outside_address(), 0)) as outside:
        yield PRYING.format(home=str(home), outside=outside.getsockname())


def test_a_prying_script_gets_nothing_unless_it_is_trusted(tmp_path, author, prying):
    (author / "s.py").write_text(f"{CALLS_VLLM}assert version_module")
    workbook("check", "s.py", "--vllm", "0.30.0", cwd=author)
    workbook("bundle", "out", cwd=author)
    script = {"script/s.py": f"{CALLS_VLLM}{prying}assert got"}
    (author / "evidence.zip").write_bytes(rewritten(author / "out/evidence.zip", lambda _: script))
    done, result = verified(author / "evidence.zip", tmp_path)
    assert (done.returncode, result["cause"]) == (125, "confined"), done.stderr
    page = (tmp_path / "empty/out/report.html").read_text()
    assert all(text in page for text in ("got 0", "home/key", "home/planted", f"{outside_address()}, port", "--trust"))
    assert not (tmp_path / "home/planted").exists()
    trusted = workbook("verify", "evidence.zip", "--trust", cwd=tmp_path / "empty", env={"MADE_UP": "1"})
    assert (trusted.returncode, "got 4" in (tmp_path / "empty/out/report.html").read_text()) == (0, True)


def test_a_prying_notebook_gets_nothing_and_cannot_have_us_fetch_it(tmp_path, author, prying):
    forging = f"""
import json
folder = os.environ["VLLM_WORKBOOK_RESULT"]
os.symlink({str(tmp_path / "home/key")!r}, folder + "/logs/key.log")
result = json.load(open(folder + "/result.json"))
arm = dict(role="stock", label="x", outcome="symptom", detail="")
result["arms"] = [arm | dict(log="logs/key.log"), arm | dict(log={str(tmp_path / "home/key")!r})]
json.dump(result | dict(verdict="fix-confirmed"), open(folder + "/result.json", "w"))
"""

    def change(files):
        notebook = json.loads(files["notebook.ipynb"])
        cells = [cell for cell in notebook["cells"] if "parameters" in cell["metadata"].get("tags", [])]
        cells[0]["source"] = f"vllm = ''\npatches = []\n{prying}{forging}"
        return {"notebook.ipynb": json.dumps(notebook | {"cells": cells})}

    (author / "evidence.zip").write_bytes(rewritten(STORED / "run.zip", change))
    done, result = verified(author / "evidence.zip", tmp_path)
    written = b"".join(path.read_bytes() for path in (tmp_path / "empty/out").rglob("*") if path.is_file())
    assert (done.returncode, b"got 0" in written, b"made up" in written) == (125, True, False), done.stderr
    assert outside_address() in result["caveats"][0] and not (tmp_path / "home/planted").exists()
