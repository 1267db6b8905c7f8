"""`vllm-workbook run` on real builds, including the ways in which a verdict could be falsely good."""

import json
import os
import re
import shutil
import subprocess
import sys

import psutil
import pytest

from tests.support import COMMAND, ROOT, alive, build_of, edit, eventually, outcomes, result_in, workbook
from vllm_workbook import Case, Raises
from vllm_workbook.builds.record import differences
from vllm_workbook.catalogue.entries import defects

pytestmark = pytest.mark.build
LORA = defects()["lora-same-name"]


def run(folder, defect, *options, **more):
    done = workbook("run", defect, *options, cwd=folder, **more)
    return done.returncode, result_in(folder / "out" / defect)


@pytest.mark.full
def test_a_release_with_the_fix_is_not_reproduced_at_its_own_minimum(tmp_path):
    status, result = run(tmp_path, "pool-minimum", "--vllm", "0.30", "--no-fix")
    assert (status, result["verdict"], outcomes(result, "fixed")) == (0, "not-reproduced", [])
    assert "the pool was at its minimum" in result["reason"]


@pytest.mark.full
def test_the_first_draft_of_the_priority_fix_fails(tmp_path):
    draft = defects()["priority-preemption"].patch("first-draft", "0.11.0")
    status, result = run(tmp_path, "priority-preemption", "--patch", draft)
    assert (status, result["verdict"], outcomes(result, "fixed")) == (1, "fix-failed", ["other-failure"] * 2)
    assert "KeyError" in result["reason"]


@pytest.mark.full
def test_a_patch_that_hides_the_exception_fails(tmp_path):
    file = build_of("0.30.0").package / "lora/punica_wrapper/utils.py"
    lookup = "    prompt_mapping: list[int] = [\n"
    hidden = f"    lora_id_to_index = dict.fromkeys(mapping.index_mapping, 0) | lora_id_to_index\n{lookup}"
    (tmp_path / "hide.diff").write_text(edit(file, lookup, hidden))
    status, result = run(tmp_path, LORA.id, "--patch", "hide.diff")
    assert (status, result["verdict"]) == (1, "fix-failed")
    assert "wrong answer" in result["reason"]


@pytest.mark.full
def test_a_scenario_with_a_missing_import_is_inconclusive():
    def scenario():
        import no_such_module

        return no_such_module

    case = Case(LORA.id, symptom=Raises("ModuleNotFoundError", at="scenario"))
    assert case.control(scenario, expect=1).outcome == case.stock(scenario, expect=1).outcome == "could-not-run"
    assert case.fixed(scenario, expect=1).outcome == "skipped"
    assert case.verdict().text.startswith("inconclusive")


def test_a_patch_that_does_not_apply_is_bad_input(tmp_path):
    build_of("0.30.0")
    done = workbook("run", LORA.id, "--patch", defects()["priority-preemption"].patch("fix", "0.11.0"), cwd=tmp_path)
    assert done.returncode == 2
    assert "does not apply to vLLM 0.30.0" in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.full
def test_the_hub_model_with_adapters_made_for_it(tmp_path):
    status, result = run(tmp_path, LORA.id, "-p", "model", "HuggingFaceTB/SmolLM2-135M-Instruct")
    assert (status, result["verdict"]) == (0, "fix-confirmed")


def test_killing_the_command_leaves_no_process(tmp_path):
    with subprocess.Popen([*COMMAND, "run", "pp-hybrid-kv"], cwd=tmp_path, stderr=subprocess.DEVNULL) as command:
        log = eventually(lambda: next(tmp_path.glob("out/*/logs/*control-split*"), None), seconds=600)
        eventually(lambda: "Worker_PP1" in log.read_text(), seconds=300)
        family = [child.pid for child in psutil.Process(command.pid).children(recursive=True)]
        command.kill()
    assert len(family) > 4
    assert eventually(lambda: not any(map(alive, family)))
    assert result_in(tmp_path / "out/pp-hybrid-kv")["verdict"] == "inconclusive"


def nbval(notebook, root=ROOT):
    options = ["--nbval", "--nbval-current-env", "--nbval-sanitize-with", ROOT / "tests/nbval.cfg", "-x", "-q"]
    env = os.environ | {"PYTHONPATH": str(root / "lib")}
    return subprocess.run([sys.executable, "-m", "pytest", *options, notebook], env=env, capture_output=True, text=True)


@pytest.mark.full
def test_nbval_notices_a_changed_answer(tmp_path):
    notebook = json.loads(LORA.notebook.read_text())
    first = next(index for index, cell in enumerate(notebook["cells"]) if "Woof Woof" in str(cell.get("outputs")))
    changed = json.dumps(notebook | {"cells": notebook["cells"][: first + 1]}).replace("Woof Woof", "Woof Meow")
    (tmp_path / "changed.ipynb").write_text(changed)
    done = nbval(tmp_path / "changed.ipynb")
    assert done.returncode == 1
    assert "Cell outputs differ" in done.stdout and "Woof Meow" in done.stdout


@pytest.mark.full
def test_a_fix_that_changes_nothing_relevant_fails_and_nbval_notices(tmp_path):
    for name in ("lib", "data", "notebooks"):
        shutil.copytree(ROOT / name, tmp_path / name)
    idle = edit(build_of("0.30.0").package / "lora/request.py", "import msgspec\n", "import msgspec  # idle\n")
    (tmp_path / "lib/vllm_workbook/defects" / LORA.id / "fix.patch").write_text(idle)
    status, result = run(tmp_path, LORA.id, env={"PYTHONPATH": str(tmp_path / "lib")})
    assert (status, result["verdict"], outcomes(result, "fixed")) == (1, "fix-failed", ["symptom"])
    # The listing of the patch differs too, so that must not be what nbval is left to notice.
    notebook = json.loads(LORA.notebook.read_text())
    cells = [cell for cell in notebook["cells"] if cell["source"] != ["case.patch()"]]
    (tmp_path / "idle.ipynb").write_text(json.dumps(notebook | {"cells": cells}))
    done = nbval(tmp_path / "idle.ipynb", root=tmp_path)
    assert "Cell outputs differ" in done.stdout and "fixed = case.fixed(" in done.stdout, done.stdout


def test_after_all_that_stock_is_untouched():
    for release in {defect.release for defect in defects().values()}:
        assert differences(build_of(release).package) == []


@pytest.mark.full
def test_the_users_own_interpreter_reproduces_it_cold(tmp_path):
    status, result = run(tmp_path, LORA.id, "--no-fix", "--cold", "--interpreter", f"0.30={build_of('0.30.0').python}")
    assert (status, result["verdict"]) == (1, "reproduced")
    assert {(arm["vllm"], arm["warm"]) for arm in result["arms"]} == {("0.30.0", False)}
    assert result["arms"][0]["build"] == "0.30.0 (own install)"


def test_installed_from_a_wheel_it_writes_a_page_that_opens_offline(tmp_path):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "env"], check=True)
    wheel, constraints = next(tmp_path.glob("*.whl")), ROOT / "data/locks/host.txt"
    subprocess.run([*uv, "pip", "install", "--python", tmp_path / "env", "-c", constraints, wheel], check=True)
    subprocess.run([tmp_path / "env/bin/vllm-workbook", "run", LORA.id, "--out", "a {b}"], cwd=tmp_path, check=True)

    folder = tmp_path / "a {b}" / LORA.id
    result, page = result_in(folder), (folder / "report.html").read_text()
    assert (result["format"], result["verdict"]) == (1, "fix-confirmed")
    assert all((folder / arm["log"]).stat().st_size for arm in result["arms"])
    assert list(result["arms"][-1]["patched_files"]) == ["vllm/lora/request.py"]
    assert page.index("fix-confirmed</b>") < page.index("<main>")
    assert [source[:15] for source in re.findall(r'src="([^"]*)"', page)] == ["data:image/png;"]
    assert "<script" not in page and "<link" not in page and str(tmp_path) not in page


@pytest.mark.full
def test_two_workers_start_in_dockers_small_shared_memory(tmp_path):
    small = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"',
        "sh",
    ]
    subprocess.run([*small, *COMMAND, "run", "pp-hybrid-kv", "--device", "cpu"], cwd=tmp_path, check=True)
    result = result_in(tmp_path / "out/pp-hybrid-kv")
    assert result["verdict"] == "fix-confirmed" and "/dev/shm" in " ".join(result["arms"][0]["overrides"])
