"""The seams on each locked release, and on copies of the newest in which one has moved."""

import json

import pytest

from tests.inside.breakages import BREAKAGES, Breakage
from tests.support import ROOT, build_of, result_in, slowly, workbook
from vllm_workbook.builds.install import locked_releases
from vllm_workbook.builds.sources import find, obtain
from vllm_workbook.builds.support import caveats_of, misfits
from vllm_workbook.checkup.examining import Report, examine
from vllm_workbook.checkup.trials import TRIALS

pytestmark = pytest.mark.build
NEWEST = str(locked_releases()[-1])
FEATURE = ROOT / "lib/vllm_workbook/checkup/script.py"
each_breakage = pytest.mark.parametrize("breakage", BREAKAGES, ids=lambda breakage: breakage.seam)


def broken(breakage, folder):
    (folder / "moved.diff").write_bytes(breakage.patch_for(build_of(NEWEST)))
    return f"{NEWEST}+{folder / 'moved.diff'}"


def check(feature, build, folder):
    (folder / "feature.py").write_text(FEATURE.read_text())
    workbook("check", "feature.py", "--vllm", build, "--device", "cpu", "--trace", "--", feature, cwd=folder)
    return result_in(folder / "out")


@pytest.mark.parametrize("release", [*slowly(*locked_releases()[:-1]), locked_releases()[-1]], ids=str)
def test_every_seam_is_there_and_an_engine_goes_through_them(release, tmp_path):
    assert caveats_of(build_of(str(release))) == []
    [trial] = [each for each in TRIALS if "trace" in each.name]
    assert list(examine(build_of(str(release)), tmp_path, 1, [trial])) == [Report(trial.name, "")]


@each_breakage
def test_a_seam_that_has_moved_is_named(breakage, tmp_path):
    found = misfits(obtain(find(broken(breakage, tmp_path))))
    assert any(breakage.seam in why for why in found.values()), found


@pytest.mark.full
@each_breakage
def test_a_run_that_needs_it_gets_no_verdict(breakage, tmp_path):
    result = check(breakage.needed_by, broken(breakage, tmp_path), tmp_path)
    assert (result["verdict"], breakage.seam in result["reason"]) == ("inconclusive", True), result["reason"]


def test_other_runs_go_on_with_a_warning(tmp_path):
    result = check("Llama", broken(BREAKAGES[5], tmp_path), tmp_path)
    assert result["verdict"] == "not-reproduced" and "for hybrid models on CPU" in result["caveats"][-1]


def test_a_seam_that_vllm_goes_around_is_refused_even_if_the_script_swallows_that(tmp_path):
    build = broken(Breakage("", "", r"current_platform\.check_and_update_config\(self\)", "pass"), tmp_path)
    script = "import tempfile, transformers, vllm\ntransformers.LlamaConfig(architectures=['LlamaForCausalLM'],"
    script += " num_hidden_layers=1, hidden_size=2048).save_pretrained(model := tempfile.mkdtemp())\n"
    script += "try: vllm.EngineArgs(model, skip_tokenizer_init=True).create_engine_config()\nexcept Exception: pass\n"
    (tmp_path / "s.py").write_text(script)
    workbook("check", "s.py", "--vllm", build, "--device", "cpu", cwd=tmp_path)
    result = result_in(tmp_path / "out")
    assert (result["cause"], "no longer calls" in result["reason"]) == ("workbook", True), result["reason"]


@pytest.mark.full
def test_doctor_finds_every_part_working_on_the_newest_release(tmp_path):
    done = workbook("doctor", "--vllm", NEWEST, cwd=tmp_path)
    assert (done.returncode, done.stderr.count(": works")) == (0, len(TRIALS)), done.stdout


@pytest.mark.full
def test_a_warning_reaches_the_top_of_an_audit_a_run_and_a_hunt(tmp_path):
    build, words = broken(BREAKAGES[2], tmp_path), "compile_or_warm_up_model is gone"
    defects = ["flat-logprobs-slice", "mm-hash-collision"]
    commands = {
        ("audit.json", "audit.html"): ["audit", build, defects[0]],
        ("summary.json", "index.html"): ["run", *defects, "--vllm", build, "--no-fix"],
        ("hunt.json", "hunt.html"): ["hunt", "--vllm", build, "--seconds", 1e-6, "--jobs", 1],
    }
    for files, command in commands.items():
        done = workbook(*command, cwd=tmp_path)
        assert words in done.stdout + done.stderr and all(
            words in (tmp_path / "out" / name).read_text() for name in files
        )
    [row] = json.loads((tmp_path / "out/audit.json").read_text())["defects"]
    assert words in row["caveats"][0] and f'href="{row["fix"]}"' in (tmp_path / "out/audit.html").read_text()
    assert "logprobs" in (tmp_path / "out" / row["fix"]).read_text()
