"""Result folders that commit ed692b5 wrote. Only their machine's paths were replaced, as a bundle replaces them."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, result_in, workbook
from vllm_workbook.campaigns.auditing.findings import Audit
from vllm_workbook.results.hunt import Hunt
from vllm_workbook.results.result import Result

STORED = ROOT / "tests/data/format-1"


@pytest.fixture(params=["run", "check"])
def folder(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "stored")


def test_it_opens_whole(folder):
    assert Result.load(folder).model_dump(exclude_unset=True) == json.loads((folder / "result.json").read_text())


def test_it_bundles_into_a_script_with_no_undefined_name(folder):
    done = workbook("bundle", folder, cwd=folder)
    assert done.stdout.startswith("fix-confirmed"), done.stderr
    undefined = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821", folder / "repro.py"]
    assert subprocess.run(undefined).returncode == 0


@pytest.mark.build
def test_its_script_fails_on_stock_and_passes_with_its_patch(folder, tmp_path):
    assert workbook("bundle", folder, cwd=folder).returncode == 0
    workbook("check", folder / "repro.py", "--vllm", "0.30.0", "--patch", folder / "patches/fix.patch", cwd=tmp_path)
    result = result_in(tmp_path / "out")
    assert result["verdict"] == "fix-confirmed"
    [was] = [arm for arm in result_in(folder)["arms"] if arm["role"] == "stock"]
    assert result["arms"][0]["detail"] == was["detail"]


def test_a_misfit_that_it_stored_only_in_words_gets_its_code(folder):
    stored = json.loads((folder / "result.json").read_text())
    assert Result.load(folder).cause == ""
    stored |= {
        "verdict": "inconclusive",
        "reason": "The stock arm could not run: it does not fit this release's interface",
    }
    (folder / "result.json").write_text(json.dumps(stored))
    assert Result.load(folder).cause == "interface"


@pytest.mark.parametrize(("name", "model"), [("hunt.json", Hunt), ("audit.json", Audit)])
def test_a_hunt_and_an_audit_from_ec6cecc_open_whole(name, model):
    stored = (STORED / name).read_text()
    assert model.model_validate_json(stored).model_dump(exclude_unset=True) == json.loads(stored)
