import json
import shlex
import signal
import subprocess

import pytest

from tests.support import COMMAND, build_of, edit, eventually, hear_ctrl_c, result_in, workbook

POOL = "v1/core/block_pool.py"
RELEASE = "            block.ref_cnt -= 1\n            if block.ref_cnt == 0:\n"


def hunted(folder):
    return json.loads((folder / "out/hunt.json").read_text())


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--vllm", "0.11.0"], "0.28.0 or later"),
        (["--vllm", "0.36.0", "--seconds", "0"], "--seconds"),
        (["--vllm", "0.36.0", "--seconds", "nan"], "--seconds"),
        (["--vllm", "0.36.0", "--jobs", "0"], "--jobs"),
        (["--vllm", "0.36.0", "--patch", "absent.diff"], "absent.diff"),
        (["--vllm", "0.36.0+absent.diff"], "no patch absent.diff"),
        (["--vllm", "0.36.0", "--target", "parsers"], "front-end"),
        (["--vllm", "0.36.0", "--ray", "local"], "HOST:PORT"),
    ],
)
def test_bad_input_is_refused(tmp_path, words, said):
    done = workbook("hunt", *words, cwd=tmp_path)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("name", ["hunt.html", "hunt.json"])
def test_a_file_of_the_users_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert workbook("hunt", "--vllm", "0.36.0", "--out", ".", cwd=tmp_path).returncode == 2
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.build
def test_a_parser_that_vllm_lacks_is_refused_with_the_nearest_name(tmp_path):
    done = workbook("hunt", "--vllm", "0.36.0", "--parser", "hermez", cwd=tmp_path)
    assert (done.returncode, "hermes" in done.stderr) == (2, True), done.stderr


@pytest.mark.build
def test_a_target_that_the_build_is_too_old_for_exits_125(tmp_path):
    done = workbook("hunt", "--vllm", "0.30.0", "--target", "connectors", cwd=tmp_path)
    assert (done.returncode, "0.35.0 or later" in done.stderr) == (125, True), done.stderr


@pytest.mark.build
def test_the_shortest_hunt_says_what_it_covered(tmp_path):
    file = build_of("0.36.0").package / "v1/core/sched/scheduler.py"
    (tmp_path / "a.diff").write_text(edit(file, "load_kv_async &= num_external", "load_kv_async &= 0 + num_external"))
    done = workbook(
        "hunt",
        "--vllm",
        "0.36.0",
        "--patch",
        "a.diff",
        "--target",
        "scheduler",
        "--seconds",
        1e-6,
        "--jobs",
        1,
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert (hunted(tmp_path)["workloads"], hunted(tmp_path)["findings"]) == (1, [])
    page = (tmp_path / "out/hunt.html").read_text()
    assert "lines of the patch never ran" in page and "<ins>        self.current_step += 1</ins>" in page


@pytest.mark.build
@pytest.mark.full
def test_a_planted_leak_is_confirmed_and_blamed_on_the_patch(tmp_path):
    file = build_of("0.36.0").package / POOL
    name = "<b>leak.diff"
    (tmp_path / name).write_text(edit(file, RELEASE, RELEASE.replace("-= 1", "-= block.block_id != 1")))
    done = workbook("hunt", "--vllm", "0.36.0", "--patch", name, "--seconds", 0.3, "--jobs", 1, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    [leak] = [each for each in hunted(tmp_path)["findings"] if each["kind"] == "leak"]
    assert (leak["confirmed"], leak["on_stock"], leak["known"]) == (True, False, None)
    folder = tmp_path / "out" / leak["folder"]
    result, its_page = result_in(folder), (folder / "report.html").read_text()
    assert (result["verdict"], [arm["outcome"] for arm in result["arms"]]) == (
        "fix-failed",
        ["healthy", "other-failure"],
    )
    assert (
        "Your patch breaks this" in its_page and "fix-confirmed" not in its_page and 'href="../hunt.html"' in its_page
    )
    assert (folder / shlex.split(result["command"])[shlex.split(result["command"]).index("--patch") + 1]).exists()
    page = (tmp_path / "out/hunt.html").read_text()
    assert f'href="{leak["folder"]}/report.html"' in page and name not in page
    script = (folder / "repro.py").read_text()
    assert workbook("bundle", folder, cwd=tmp_path).returncode == 0
    assert (folder / "repro.py").read_text() == script


@pytest.mark.build
@pytest.mark.full
def test_a_harmless_patch_exits_0_and_stocks_faults_are_only_counted(tmp_path):
    file = build_of("0.36.0").package / POOL
    (tmp_path / "same.diff").write_text(edit(file, RELEASE, RELEASE.replace("-= 1", "+= -1")))
    done = workbook("hunt", "--vllm", "0.36.0", "--patch", "same.diff", "--seconds", 10, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert hunted(tmp_path)["findings"] == [] and hunted(tmp_path)["stocks_faults"] > 0


@pytest.mark.build
@pytest.mark.full
def test_ctrl_c_keeps_what_was_found(tmp_path):
    command = [*COMMAND, "hunt", "--vllm", "0.36.0", "--seconds", "600"]
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=hear_ctrl_c) as hunt:
        eventually(lambda: (tmp_path / "out/hunt.json").exists() and hunted(tmp_path)["workloads"], 600)
        hunt.send_signal(signal.SIGINT)
    kept = hunted(tmp_path)
    assert (hunt.returncode, kept["finished"]) == (130, False)
    assert kept["findings"]
    for finding in kept["findings"]:
        assert not finding["confirmed"] and (tmp_path / "out" / finding["folder"] / "repro.py").exists()
