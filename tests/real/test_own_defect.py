"""A user's own notebook, and a fix made of edits."""

import json

import pytest

from tests.support import result_in, workbook
from vllm_workbook import Case, WrongAnswer
from vllm_workbook.errors import InputError

pytestmark = pytest.mark.build


def test_a_new_notebook_runs_beside_another_and_bundles(tmp_path):
    for name in ("ideas/one", "two"):
        assert workbook("new", name, "--vllm", "0.30.0", cwd=tmp_path).returncode == 0
    broken = (tmp_path / "two.ipynb").read_text().replace("right = lm.answers(together)", "right = 1 / 0")
    (tmp_path / "two.ipynb").write_text(broken)
    done = workbook("run", "ideas/one.ipynb", "two.ipynb", "--jobs", "2", cwd=tmp_path)
    verdicts = [result_in(tmp_path / "out" / name)["verdict"] for name in ("one", "two")]
    assert (done.returncode, verdicts) == (125, ["not-reproduced", "inconclusive"]), done.stderr
    assert "The block pool at step" in (tmp_path / "out/one/report.html").read_text()
    assert workbook("bundle", "out/one", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_notebook_runs_as_windows_saves_it_and_with_its_metadata_stripped(tmp_path, encoding):
    cell = {"cell_type": "code", "execution_count": None, "outputs": [], "metadata": {"tags": ["parameters"]}}
    cell["source"] = 'vllm = "0.30.0"\nprint("caf" + "é")'
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell]}
    (tmp_path / "own.ipynb").write_text(json.dumps(notebook, ensure_ascii=False), encoding)
    done = workbook("run", "own.ipynb", "--vllm", "0.30.0", cwd=tmp_path)
    assert "café" in (tmp_path / "out/own/report.html").read_text(), done.stderr


def default_length():
    from vllm import SamplingParams

    return SamplingParams().max_tokens


def test_a_verdict_speaks_only_for_the_edits_as_they_are_now(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = Case("own", title="A short default", symptom=WrongAnswer(), vllm="0.30.0")
    case.control(default_length, expect=16, env={"VLLM_CONTROL": "1"})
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
