import json
import subprocess
import sys
from typing import Literal

import pytest

from tests.support import ROOT, workbook
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.catalogue.parameters import parse
from vllm_workbook.errors import InputError
from vllm_workbook.results.folders import claim
from vllm_workbook.system.ownership import mark_ours

LORA = ["run", "lora-same-name"]


def test_list_names_every_defect(tmp_path):
    assert [line.split()[0] for line in workbook("list", cwd=tmp_path).stdout.splitlines()[1:]] == list(defects())


@pytest.mark.parametrize("words", [["list"], ["--help"], ["run", "--help"]])
def test_quick_commands_import_nothing_heavy(tmp_path, words):
    done = workbook(*words, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in imported
    assert not imported & {"pandas", "IPython", "jupyter_client", "jupyter_core", "nbformat", "papermill", "matplotlib"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "--all"),
        ([*LORA, "lora-same-nme"], "Did you mean lora-same-name?"),
        ([*LORA, "--vllm", "0.30.9"], "The nearest are"),
        ([*LORA, "-p", "modle", "x"], "Did you mean model?"),
        ([*LORA, "-p", "fix", "perhaps"], "fix cannot be 'perhaps'"),
        ([*LORA, "-p", "timeout", "-1"], "above 0"),
        ([*LORA, "-p", "model", "./nowhere"], "no folder ./nowhere"),
        ([*LORA, "-p", "model", "."], "no config.json"),
        ([*LORA, "--patch", "missing.diff"], "Cannot read the patch"),
        ([*LORA, "--patch", __file__], "The patch test_commands.py"),
        ([*LORA, "--device", "gpu"], "no device 'gpu'"),
        ([*LORA, "--device", "cuda"], "CUDA was asked for, but"),
        ([*LORA, "--interpreter", "python"], "takes RELEASE=PATH"),
        ([*LORA, "--interpreter", "0.30.0=0.35.0"], "has vLLM 0.35.0, not 0.30.0"),
        ([*LORA, "--timeout", "0"], "above 0"),
        ([*LORA, "--out", "/dev/null/out"], "Cannot write results"),
        (["run", "pp-hybrid-kv", "-p", "bad_split", "three"], "bad_split cannot be"),
        (["run", "pool-minimum", "-p", "model", "upstream"], "names no model"),
    ],
)
def test_bad_input_gets_one_message_before_anything_is_installed(tmp_path, arguments, words):
    env = {"VLLM_WORKBOOK_CACHE": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": "", "UV_OFFLINE": "1"}
    done = workbook(*arguments, cwd=tmp_path, env=env)
    assert done.returncode == 2
    [message] = done.stderr.splitlines()
    assert words in message
    assert not list(tmp_path.glob("cache/builds/*")) and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [("nbformat", 4.0, "version 4"), ("metadata", None, "no metadata"), ("source", None, "None is not valid")],
)
def test_a_damaged_notebook_is_refused_before_anything_is_installed(tmp_path, key, value, words):
    notebook = json.loads((ROOT / "notebooks/tutorial.ipynb").read_bytes())
    (notebook if key in notebook else notebook["cells"][0])[key] = value
    (tmp_path / "own.ipynb").write_text(json.dumps(notebook))
    done = workbook("run", "own.ipynb", cwd=tmp_path, env={"VLLM_WORKBOOK_CACHE": str(tmp_path), "UV_OFFLINE": "1"})
    [message] = done.stderr.splitlines()
    assert (done.returncode, words in message, (tmp_path / "out").exists()) == (2, True, False), message


def test_an_ascii_locale_can_print_any_message(tmp_path):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "VLLM_WORKBOOK_CACHE": str(tmp_path / "é")}
    done = workbook("clean", cwd=tmp_path, env=env)
    assert (done.returncode, done.stdout.isascii()) == (0, True)


def test_a_failed_install_is_inconclusive_and_the_other_defects_still_run(tmp_path):
    env = {"VLLM_WORKBOOK_CACHE": str(tmp_path / "cache"), "UV_OFFLINE": "1"}
    done = workbook(*LORA, "pool-minimum", cwd=tmp_path, env=env)
    assert done.returncode == 125
    assert [line.split()[2] for line in done.stdout.splitlines()[-3:-1]] == ["inconclusive"] * 2
    assert "inconclusive" in (tmp_path / "out/pool-minimum/report.html").read_text()


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (str, "0.30", "0.30"),
        (bool, "false", False),
        (float, "5", 5.0),
        (list[int], "3,1", [3, 1]),
        (list[str], '["a,b"]', ["a,b"]),
        (Literal["quick", "full"], "full", "full"),
    ],
)
def test_parameters_take_their_declared_type(kind, text, value):
    parsed = parse("name", kind, text)
    assert (parsed, type(parsed)) == (value, type(value))


def test_a_result_folder_loses_only_earlier_results(tmp_path):
    (tmp_path / "notebook.ipynb").write_text("mine")
    with pytest.raises(InputError, match="not from an earlier run"):
        claim(tmp_path)
    (tmp_path / "result.json").write_text('{"format": 1, "verdict": "reproduced", "arms": []}')
    (tmp_path / "notes.txt").write_text("mine")
    mark_ours(tmp_path, "result.json")
    assert {path.name for path in claim(tmp_path).iterdir()} == {"notes.txt", "notebook-kept.ipynb"}


def test_a_second_run_gets_a_folder_of_its_own(tmp_path):
    first = claim(tmp_path / "defect")
    script = "import pathlib, sys, vllm_workbook.results.folders as f; print(f.claim(pathlib.Path(sys.argv[1])).name)"
    assert subprocess.check_output([sys.executable, "-c", script, first], text=True) == "defect-2\n"


def test_an_untested_release_is_named_before_it_is_installed(tmp_path):
    env = {"VLLM_WORKBOOK_CACHE": str(tmp_path / "cache"), "UV_OFFLINE": "1"}
    said = workbook("check", __file__, "--vllm", "0.27.1", cwd=tmp_path, env=env).stderr
    assert said.index("and this is 0.27.1") < said.index("Installing")
