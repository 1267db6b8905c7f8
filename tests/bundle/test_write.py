import ast
import base64
import hashlib
import random
import re
import subprocess
import sys
import zipfile

import pytest

from tests.builds.test_patches import GIT
from vllm_workbook import inside
from vllm_workbook.bundle import write as bundle
from vllm_workbook.bundle.comment import GITHUB_LIMIT
from vllm_workbook.bundle.flatten import helpers
from vllm_workbook.errors import InputError
from vllm_workbook.results.result import ArmRecord, PatchRecord, Result, ScriptRecord


def stored(folder, script="print(1)\n", log="", patch=GIT, arms=1, **fields):
    for name, text in {"script/s.py": script, "logs/arm.log": log, "patches/fix.diff": patch}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    arm = ArmRecord(role="stock", label="s.py", outcome="symptom", detail="a | b `c`" + log[:300], log="logs/arm.log")
    fix = PatchRecord(name="fix.diff", sha256=hashlib.sha256(patch.encode()).hexdigest(), path="patches/fix.diff")
    script = ScriptRecord(name="s.py", **fields)
    Result(defect="check", verdict="reproduced", arms=[arm] * arms, patches=[fix], script=script).save(folder)
    return folder


def test_the_comment_keeps_its_headings_within_the_limit_however_much_there_is(tmp_path):
    bundle.write_bundle(stored(tmp_path, log=("é" * 900 + "\n") * 40, patch="x" * 10**5 + f"\n{GIT}", arms=150))
    text = (tmp_path / "pr-comment.md").read_text()
    assert len(text.encode()) <= GITHUB_LIMIT
    assert re.findall("^## (.*)", text, re.MULTILINE) == ["Motivation", "Modifications", "Result", "Details"]
    assert text.rstrip().endswith("</details>") and r"| `` a \| b `c`" in text


def test_the_archive_stays_within_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "ATTACHMENT_LIMIT", 200_000)
    noise = base64.encodebytes(random.Random(0).randbytes(600_000)).decode()
    bundle.write_bundle(stored(tmp_path, log=f"first\n{noise}last"))
    assert (tmp_path / "evidence.zip").stat().st_size <= 200_000
    log = zipfile.ZipFile(tmp_path / "evidence.zip").read("logs/arm.log")
    assert log.startswith(b"first") and log.endswith(b"last")


@pytest.mark.parametrize(("symptom", "status"), [("a.b", 1), ("absent", 0)])
def test_repro_exits_non_zero_on_a_symptom_that_is_only_printed(tmp_path, symptom, status):
    bundle.write_bundle(stored(tmp_path, script='print("""a\\tb""")  # "', symptom=symptom))
    assert subprocess.run([sys.executable, tmp_path / "repro.py"]).returncode == status


def test_the_users_own_repro_is_not_replaced(tmp_path):
    bundle.write_bundle(stored(tmp_path))
    bundle.write_bundle(tmp_path)
    (tmp_path / "repro.py").write_text("mine")
    with pytest.raises(InputError, match="not from an earlier bundle"):
        bundle.write_bundle(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 1', '"format": 2', "newer vllm-workbook"),
        ("{", "", "Cannot read"),
        ("logs/arm", "../arm", "outside"),
    ],
)
def test_a_result_that_cannot_be_trusted_is_refused(tmp_path, old, new, words):
    path = stored(tmp_path) / "result.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=words):
        bundle.write_bundle(tmp_path)


@pytest.mark.parametrize("name", inside.__all__)
def test_every_helper_can_be_copied_into_a_script_with_all_that_it_uses(name):
    imports, bodies = helpers([("vllm_workbook.inside", name)], provided=set(), taken=set())
    source = "\n".join(imports + bodies)
    assert not [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom) and node.level]
    undefined = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", "-"]
    assert subprocess.run(undefined, input=f"{source}\n{name}\n", text=True).returncode == 0


def test_a_helper_that_is_gone_is_refused_by_name():
    with pytest.raises(InputError, match="watch_adapters"):
        helpers([("vllm_workbook.inside", "watch_adapters")], provided=set(), taken=set())


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("patches/fix.diff", GIT + "\n", "fix.diff has changed"),
        ("logs/arm.log", None, "arm.log is missing"),
        ("notebook.ipynb", "", "notebook.ipynb is empty or damaged"),
    ],
)
def test_a_folder_that_is_not_as_it_was_tested_is_refused(tmp_path, name, content, words):
    path = stored(tmp_path) / name
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(InputError, match=words):
        bundle.write_bundle(tmp_path)
    assert not (tmp_path / "evidence.zip").exists()


def shared_text(folder):
    with zipfile.ZipFile(folder / "evidence.zip") as archive:
        return "\n".join(archive.read(name).decode() for name in archive.namelist())


@pytest.mark.parametrize(
    "arguments", [["--api-key", "swordfish"], ["--api_key=swordfish"], ["--hf-token", "swordfish"]]
)
def test_a_secret_argument_is_in_no_shared_file(tmp_path, arguments):
    bundle.write_bundle(stored(tmp_path, log="logged in with swordfish", arguments=arguments))
    assert "swordfish" not in shared_text(tmp_path) and "logged in with REDACTED-1" in shared_text(tmp_path)


def test_a_script_that_uses_its_keys_twice_still_runs(tmp_path):
    script = """\
import shlex
server = shlex.split("vllm serve model --api-key token-abc123")
client = {"Authorization": "Bearer " + "token-abc123"}
stranger = dict(api_key="wrong0123456789")
assert client["Authorization"].split()[1] == server[-1] != stranger["api_key"]
"""
    made = bundle.write_bundle(stored(tmp_path, script=script))
    assert not re.search("abc123|0123456789", shared_text(tmp_path))
    assert subprocess.run([sys.executable, tmp_path / "repro.py"]).returncode == 0
    assert "REDACTED-1, REDACTED-2" in made.notes[0]
