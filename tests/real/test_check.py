"""Scripts as people bring them, on a real build. Most look at a file of vLLM's without the slow import."""

import json
import socket
import textwrap
import zipfile
from pathlib import Path

import pytest

from tests.support import build_of, edit, outcomes, result_in, workbook
from vllm_workbook import Case, Check, WrongAnswer
from vllm_workbook.errors import InputError

pytestmark = pytest.mark.build
RELEASE = "0.30.0"
LOOK = """\
import importlib.util, pathlib, sys, time
mended = "# mended" in pathlib.Path(importlib.util.find_spec("vllm").origin).with_name("version.py").read_text()
"""


@pytest.fixture
def mend(tmp_path):
    path = tmp_path / "mend.diff"
    path.write_text(edit(build_of(RELEASE).package / "version.py", "\ntry:\n", "\n# mended\ntry:\n"))
    return path


@pytest.fixture
def check(tmp_path, mend, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_RESULT", str(tmp_path / "out"))
    (tmp_path / "out").mkdir()

    def checked(body, name="script.py", patched=True, **options):
        (tmp_path / name).write_text(LOOK + textwrap.dedent(body))
        check = Check(name, vllm=RELEASE, cwd=tmp_path, patches=[mend] * patched, device="cpu", **options)
        check.stock(), check.fixed(), check.verdict()
        return result_in(tmp_path / "out")

    return checked


@pytest.mark.parametrize(
    ("body", "options", "verdict", "words"),
    [
        ("assert mended", {}, "fix-confirmed", "AssertionError"),
        ("sys.exit(3)", {"patched": False}, "reproduced", "exit status 3"),
        ("pass", {}, "not-reproduced", "healthy"),
        ("assert mended; 1 / 0", {}, "fix-failed", "another way: ZeroDivisionError"),
        ("print('no control'); sys.exit(125)", {}, "inconclusive", "no control"),
        ("mended or print('nan in row 3')", {"symptom": r"nan in row \d"}, "fix-confirmed", "nan in row 3"),
        ("assert mended", {"symptom": "KeyError"}, "inconclusive", "not with the symptom"),
        ("import os; mended or os.kill(os.getpid(), 11)", {}, "fix-confirmed", "Segmentation fault"),
        ("import os; os.kill(os.getpid(), 9)", {}, "inconclusive", "lack of memory"),
        ("mended or time.sleep(99)", {"timeout": 6}, "fix-confirmed", "still running after 6 s"),
        ("time.sleep(99)", {"timeout": 2}, "inconclusive", "still running"),
        ("time.sleep(99)", {"timeout": 2, "symptom": "timeout"}, "fix-failed", "still running"),
        ("def broken(:", {"symptom": "Error"}, "inconclusive", "SyntaxError"),
        ("import no_such_module", {}, "inconclusive", "a module is missing"),
        ("open('no such file')", {}, "inconclusive", "FileNotFoundError"),
        (
            "import argparse; argparse.ArgumentParser().parse_args()",
            {"arguments": ["-x"]},
            "inconclusive",
            "refused its",
        ),
        ("import torch; torch.zeros(1).cuda()", {}, "inconclusive", "CPU mode cannot run this"),
        (
            "import huggingface_hub as h; h.snapshot_download('no/such', local_files_only=True)",
            {},
            "inconclusive",
            "model",
        ),
        ("print('x' * 2**24)", {"symptom": "Error"}, "inconclusive", "too long to search"),
    ],
)
def test_verdicts(check, body, options, verdict, words):
    result = check(body, **options)
    assert result["verdict"] == verdict
    assert words in result["reason"]
    assert {arm["vllm"] for arm in result["arms"]} == {RELEASE}


def test_a_kernel_with_no_stand_in_is_inconclusive_even_in_a_silenced_child(check):
    child = "import torch; torch.ops._C.marlin_gemm()"
    body = f"import subprocess; subprocess.run([sys.executable, '-c', {child!r}], capture_output=True, check=True)"
    result = check(body)
    assert result["verdict"] == "inconclusive"
    assert "CPU mode cannot run this" in result["reason"] and "marlin_gemm" in result["reason"]


def test_a_hang_leaves_its_stack(check, tmp_path):
    [arm] = check("def stuck(): time.sleep(99)\nstuck()", patched=False, timeout=3, symptom="timeout")["arms"]
    assert "in stuck" in (tmp_path / "out" / arm["log"]).read_text()


def test_a_swallowed_traceback_gets_a_warning(check):
    [arm] = check("import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()")["arms"]
    assert arm["outcome"] == "healthy"
    assert "ZeroDivisionError" in arm["warning"] and "--symptom" in arm["warning"]


def test_repeats_that_disagree_are_counted(check):
    flaky = "count = open('count', 'a'); count.write('.'); assert mended or count.tell() % 2"
    result = check(flaky, repeat=3)
    assert result["verdict"] == "inconclusive"
    assert "2 healthy, 1 symptom" in result["reason"]
    assert outcomes(result, "fixed") == ["healthy"] * 3


@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [
        ("def test_it(): assert mended", "fix-confirmed", "AssertionError"),
        ("def test_it(): pytest.skip('no GPU')", "inconclusive", "every test was skipped"),
        ("def helper(): pass", "inconclusive", "collected no test"),
        ("def test_it(no_such_fixture): pass", "inconclusive", "could not run"),
        (
            "def test_a(): pass\ndef test_b():\n    assert mended\n    pytest.skip()",
            "inconclusive",
            "skipped with the fix",
        ),
    ],
)
def test_a_pytest_file(check, tmp_path, body, verdict, words):
    result = check(f"import pytest\n{body}", name="test_it.py")
    assert result["verdict"] == verdict
    assert words in result["reason"]
    assert {path.name for path in tmp_path.iterdir()} == {"test_it.py", "mend.diff", "out"}


def test_a_script_with_arguments_neighbours_and_an_awkward_path_reaches_a_bundle(tmp_path, mend):
    (home := tmp_path / "mes essais é").mkdir()
    (home / "vllm").mkdir()  # as in a checkout; it must not be what is imported
    (home / "vllm/__init__.py").touch()
    (home / "beside.py").write_text("WORD = 'shibboleth'")
    (home / "data.txt").write_text("<b>``` @octocat \x1b[31m")
    body = """\
        import beside, os, socket
        print(pathlib.Path(__file__).with_name("data.txt").read_text(), os.environ["HF_TOKEN"], pathlib.Path.home())
        print(socket.gethostname())
        mended or print("lost", beside.WORD, sys.argv[1:])
    """
    (home / "my repro.py").write_text(LOOK + textwrap.dedent(body), newline="\r\n")
    before, env = sorted(home.rglob("*")), {"HF_TOKEN": "not-the-usual-shape"}
    options = ["--vllm", "v0.30", "--patch", mend, "--symptom", r"lost shibboleth \['--n', '3'\]"]
    done = workbook("check", home / "my repro.py", *options, "--", "--n", "3", cwd=tmp_path, env=env)
    assert (done.returncode, sorted(home.rglob("*"))) == (0, before)
    out = tmp_path / "out"
    assert "-lost shibboleth" in (out / "report.html").read_text()

    assert workbook("bundle", "out", cwd=tmp_path).returncode == 0
    with zipfile.ZipFile(out / "evidence.zip") as archive:
        shared = {name: archive.read(name).decode() for name in archive.namelist()}
    assert {"notebook.ipynb", "report.html", "patches/mend.diff", "logs/01-stock-my-repro-py.log"} <= shared.keys()
    assert json.loads(shared["notebook.ipynb"])["cells"]
    for name in ("pr-comment.md", "repro.py"):
        assert shared[name] == (out / name).read_text()
    for private in (env["HF_TOKEN"], f" {Path.home()}\n", f"\n{socket.gethostname()}\n"):
        assert not any(private in text for text in shared.values())
    assert "````text\n<b>``` @octocat" in shared["pr-comment.md"]

    again = workbook("check", out / "repro.py", *options[:4], "--out", "again", cwd=tmp_path, env=env)
    assert (again.returncode, result_in(tmp_path / "again")["verdict"]) == (0, "fix-confirmed")


def test_an_engines_death_is_followed_to_its_cause_in_a_script_written_for_a_gpu(tmp_path):
    base, paths = Case("lora-same-name", symptom=WrongAnswer()).models.with_adapters("tiny", [], words=["Meow", "Woof"])
    body = f"""\
        import os
        os.environ.update(CUDA_VISIBLE_DEVICES="0", VLLM_ENABLE_V1_MULTIPROCESSING="1")
        from vllm import LLM, SamplingParams
        from vllm.lora.request import LoRARequest

        llm = LLM({base!r}, enable_lora=True, max_loras=2, gpu_memory_utilization=0.9)
        loras = [LoRARequest("pet", number, path) for number, path in enumerate({paths!r}, 1)]
        llm.generate(["Hello"] * 2, SamplingParams(temperature=0, max_tokens=50), lora_request=loras)
    """
    (tmp_path / "gpu.py").write_text(textwrap.dedent(body))
    done = workbook("check", "gpu.py", "--vllm", RELEASE, "--device", "cpu", cwd=tmp_path)
    [arm] = result_in(tmp_path / "out")["arms"]
    assert (done.returncode, arm["failure"]["type"], arm["level"]) == (1, "KeyError", "engine")
    assert "EngineDeadError" in (tmp_path / "out" / arm["log"]).read_text()
    assert arm["detail"].endswith("in convert_mapping")
    for override in ("enforce_eager", "gpu_memory_utilization", "CUDA_VISIBLE_DEVICES"):
        assert override in " ".join(arm["overrides"])


def test_a_patch_given_twice_is_already_there(check, mend, tmp_path):
    (tmp_path / "script.py").write_text("pass")
    with pytest.raises(InputError, match="already in this release"):
        Check("script.py", vllm=RELEASE, cwd=tmp_path, patches=[mend, mend])
