"""A user's own notebook, and a fix made of edits."""

import json
import re
import shutil
import zipfile

import pytest

from tests.support import build_of, edit, result_in, workbook
from vllm_workbook import Case, WrongAnswer
from vllm_workbook.errors import InputError
from vllm_workbook.system.locations import NOTEBOOKS

pytestmark = pytest.mark.build


@pytest.mark.full
def test_a_new_notebook_runs_beside_another_and_bundles(tmp_path):
    for name in ("ideas/one", "two"):
        assert workbook("new", name, "--vllm", "0.30.0", cwd=tmp_path).returncode == 0
    broken = (tmp_path / "two.ipynb").read_text().replace("right = lm.answers(together)", "right = 1 / 0")
    (tmp_path / "two.ipynb").write_text(broken)
    done = workbook("run", "ideas/one.ipynb", "two.ipynb", "--jobs", "2", "--device", "cpu", cwd=tmp_path)
    verdicts = [result_in(tmp_path / "out" / name)["verdict"] for name in ("one", "two")]
    assert (done.returncode, verdicts) == (125, ["not-reproduced", "inconclusive"]), done.stderr
    assert "The block pool at step" in (tmp_path / "out/one/report.html").read_text()
    assert workbook("bundle", "out/one", cwd=tmp_path).returncode == 0

    summary = json.loads((tmp_path / "out/summary.json").read_text())
    rows = [[entry[key] for key in ("defect", "vllm", "device", "verdict")] for entry in summary]
    assert rows == [["one", "0.30.0", "cpu", "not-reproduced"], ["two", "0.30.0", "none", "inconclusive"]]
    assert workbook("bundle", "out", cwd=tmp_path).returncode == 0
    with zipfile.ZipFile(tmp_path / "out/evidence.zip") as archive:
        links = re.findall('href="(.*?)"', archive.read("index.html").decode())
        assert len(links) == 2 and {*links, "summary.json", "one/repro.py"} <= set(archive.namelist())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_notebook_runs_as_windows_saves_it_and_with_its_metadata_stripped(tmp_path, encoding):
    cell = {"cell_type": "code", "execution_count": None, "outputs": [], "metadata": {"tags": ["parameters"]}}
    cell["source"] = 'vllm = "0.30.0"\nprint("caf" + "é")'
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell]}
    (tmp_path / "own.ipynb").write_text(json.dumps(notebook, ensure_ascii=False), encoding)
    done = workbook("run", "own.ipynb", "--vllm", "0.30.0", cwd=tmp_path)
    assert "café" in (tmp_path / "out/own/report.html").read_text(), done.stderr


def given_length():
    from vllm import SamplingParams

    return SamplingParams(max_tokens=5).max_tokens


def default_length():
    from vllm import SamplingParams

    return SamplingParams().max_tokens


def test_a_verdict_speaks_only_for_the_edits_as_they_are_now(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = Case("own", title="A short default", symptom=WrongAnswer(), vllm="0.30.0")
    case.control(given_length, expect=5)
    case.stock(default_length, expect=32)
    file = case.edit("sampling_params.py")
    stock = file.read_text()

    def verdict():
        return case.verdict().text.partition(":")[0]

    assert (case.fixed(default_length, expect=32).outcome, verdict()) == ("skipped", "reproduced")
    with pytest.raises(InputError, match="no edit to save"):
        case.save_patch("fix.patch")
    file.write_text(stock.replace("max_tokens: int | None = 16\n", "max_tokens: int | None = 31\n"))
    assert (case.fixed(default_length, expect=32).value, verdict()) == (31, "fix-failed")
    file.write_text(stock.replace("max_tokens: int | None = 16\n", "max_tokens: int | None = 32\n"))
    assert (case.fixed(default_length, expect=32).value, verdict()) == (32, "fix-confirmed")
    file.write_text(file.read_text() + "# never run\n")
    assert verdict() == "inconclusive"


@pytest.mark.full
def test_a_corrected_expectation_replaces_the_mistyped_one_and_its_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    idle = edit(build_of("0.30.0").package / "sampling_params.py", "\nimport msgspec\n", "\nimport msgspec  # idle\n")
    (tmp_path / "idle.patch").write_text(idle)
    case = Case("own", title="A typing mistake", symptom=WrongAnswer(), vllm="0.30.0", patches=["idle.patch"])
    case.control(default_length, expect=16, env={"VLLM_CONTROL": "1"})
    mistyped = case.stock(default_length, expect=61)
    case.fixed(default_length, expect=16)
    assert "expected to give different things" in case.verdict().text
    corrected = case.stock(default_length, expect=16)
    assert case.verdict().text.startswith("not-reproduced")
    case.bundle("bundle")
    names = zipfile.ZipFile("bundle/evidence.zip").namelist()
    assert [f"logs/{arm.log.name}" in names for arm in (mistyped, corrected)] == [False, True]
    assert "EXPECTED = 16" in (tmp_path / "bundle/repro.py").read_text()


def test_the_tutorial_tries_the_readers_own_edit(tmp_path):
    shutil.copy(NOTEBOOKS / "tutorial.ipynb", tmp_path)
    copy = tmp_path / "edits/self-preemption-0.30.0/vllm/v1/core/sched/scheduler.py"
    copy.parent.mkdir(parents=True)
    last = "            if new_blocks is None:\n                # Cannot schedule this request.\n"
    own = "            if new_blocks is None and request.status == RequestStatus.PREEMPTED:\n                pass\n\n"
    copy.write_text((build_of("0.30.0").package / "v1/core/sched/scheduler.py").read_text().replace(last, own + last))
    workbook("run", "tutorial.ipynb", cwd=tmp_path)
    assert result_in(tmp_path / "out/tutorial")["verdict"] == "fix-failed"
    patch = (tmp_path / "edits/self-preemption.patch").read_text()
    assert [line[1:] for line in patch.splitlines() if line.startswith("+ ")] == own.splitlines()[:2]
