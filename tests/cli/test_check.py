"""Scripts as people bring them, on a real build. tests/judging/cases.py has the verdicts."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

from tests.support import CALLS_VLLM, build_of, edit, result_in, workbook
from vllm_workbook import Case, Check, WrongAnswer
from vllm_workbook.errors import InputError

pytestmark = pytest.mark.build
RELEASE = "0.30.0"
LOOK = CALLS_VLLM + 'mended = hasattr(version_module, "MENDED")\n'


@pytest.fixture
def mend(tmp_path):
    path = tmp_path / "mend.diff"
    path.write_text(edit(build_of(RELEASE).package / "version.py", "\ntry:\n", "\nMENDED = True\ntry:\n"))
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


def test_a_hang_leaves_its_stack(check, tmp_path):
    [arm] = check("def stuck(): time.sleep(99)\nstuck()", patched=False, timeout=3, symptom="timeout")["arms"]
    assert "in stuck" in (tmp_path / "out" / arm["log"]).read_text()


def test_a_swallowed_traceback_gets_a_warning(check):
    [arm] = check("import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()")["arms"]
    assert arm["outcome"] == "healthy"
    assert "ZeroDivisionError" in arm["warning"] and "--symptom" in arm["warning"]


def test_stock_and_fixed_take_turns_with_one_hash_seed(check, tmp_path):
    result = check("print(mended, hash('a'), file=open('order', 'a')); assert mended")
    order, hashes = zip(*map(str.split, (tmp_path / "order").read_text().splitlines()), strict=True)
    assert (result["verdict"], order[:3], len(set(hashes))) == ("fix-confirmed", ("False", "True", "False"), 1)
    [seed] = {arm["hash_seed"] for arm in result["arms"] + result["rechecks"]}
    again = subprocess.check_output(
        [sys.executable, "-c", "print(hash('a'))"], env=os.environ | {"PYTHONHASHSEED": seed}
    )
    assert again.decode().strip() == hashes[0]
    assert [each["name"] for each in result["evidence"] if each["seen"]] == [
        *("vllm-ran", "right-build", "vllms-doing", "reach", "reversal", "nothing-else-broke")
    ]
    assert {arm["vllm"] for arm in result["arms"]} == {RELEASE}


def test_warm_repeats_have_several_seeds_and_can_be_given_them_again(check):
    result = check("print(hash('a')); assert mended", repeat=3)
    seeds = {role: [arm["hash_seed"] for arm in result["arms"] if arm["role"] == role] for role in ("stock", "fixed")}
    assert (len(set(seeds["stock"])), seeds["fixed"], result["arms"][0]["warm"]) == (3, seeds["stock"], True)
    again = check("assert hash('a') % 2", patched=False, repeat=2, seeds=["1", "2"])
    assert [arm["hash_seed"] for arm in again["arms"]] == ["1", "2"]


def test_a_test_file_leaves_nothing_beside_it(check, tmp_path):
    assert check("def test_it(): assert mended", name="test_it.py")["verdict"] == "fix-confirmed"
    assert {path.name for path in tmp_path.iterdir()} == {"test_it.py", "mend.diff", "out"}


@pytest.mark.parametrize("edited", ["script.py", "mend.diff"])
def test_a_verdict_does_not_outlive_the_script_or_the_patch(check, mend, tmp_path, edited):
    (tmp_path / "script.py").write_text(f"{LOOK}assert mended")
    live = Check("script.py", vllm=RELEASE, cwd=tmp_path, patches=[mend], device="cpu")
    live.stock(), live.fixed()
    assert live.verdict().text.startswith("fix-confirmed")
    (tmp_path / edited).write_text((tmp_path / edited).read_text().replace("MENDED", "OTHER"))
    assert live.verdict().text.startswith("inconclusive")


@pytest.mark.parametrize("name", ["script/script.py", "logs/01-stock-script-py.log", "patches/mend.diff"])
def test_a_file_that_was_edited_afterwards_is_not_bundled(check, tmp_path, name):
    check("assert mended")
    with (tmp_path / "out" / name).open("a") as file:
        file.write("\n")
    done = workbook("bundle", "out", cwd=tmp_path)
    assert (done.returncode, f"{name} has changed" in done.stderr) == (2, True)


def test_a_shells_list_of_patches_is_applied_and_no_secret_is_shared(tmp_path, mend):
    secrets = ["madeup1234567890abcd", "madeup0987654321zyxw", "opensesame"]
    (tmp_path / "s.py").write_text(
        f"{LOOK}API_KEY = {secrets[0]!r}\nprint({{'api_key': [{secrets[1][::-1]!r}[::-1]]}})\nassert mended"
    )
    (tmp_path / "idle.patch").write_text(edit(build_of(RELEASE).package / "scripts.py", "def main", "# idle\ndef main"))
    options = ["--vllm", RELEASE, "--patch", "idle.patch", mend, "--", "--api-key", secrets[2]]
    assert workbook("check", "s.py", *options, cwd=tmp_path).returncode == 0
    assert len(result_in(tmp_path / "out")["patches"]) == 2
    assert workbook("bundle", "out", cwd=tmp_path).returncode == 0
    with zipfile.ZipFile(tmp_path / "out/evidence.zip") as archive:
        shared = [archive.read(name).decode() for name in archive.namelist()]
    shared.append((tmp_path / "out/report.html").read_text())
    assert [secret for secret in secrets if any(secret in text for text in shared)] == []


def test_the_same_build_is_no_fix(tmp_path):
    (tmp_path / "s.py").write_text("pass")
    for same in ("v0.30", build_of(RELEASE).python):
        done = workbook("check", "s.py", "--vllm", RELEASE, "--fixed", same, cwd=tmp_path)
        assert (done.returncode, "name the same build" in done.stderr) == (2, True)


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
    with pytest.raises(InputError, match="repeats the change of an earlier patch"):
        Check("script.py", vllm=RELEASE, cwd=tmp_path, patches=[mend, mend])
