"""Real processes, with this interpreter as the build. No vLLM is involved."""

import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, alive, eventually
from vllm_workbook.builds.build import Build
from vllm_workbook.errors import InputError
from vllm_workbook.inside.events import Recorded
from vllm_workbook.inside.process.supervisor import LOG_HEAD, LOG_TAIL
from vllm_workbook.runner.devices import Device
from vllm_workbook.runner.job import Engine, Job
from vllm_workbook.runner.run import run

FACTOR = 3


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path / "cache"))


def call(folder, function, *arguments, timeout=60, **options):
    build = Build(Path(sys.executable), Path(folder, "vllm"), "0.30.0")
    job = Job.of(function, *arguments, uses_vllm=False, **options)
    return run(job, build, Device("cpu"), Path(folder, "arm.log"), timeout)


def tripled(number):
    return math.floor(number * FACTOR)


def uses_its_neighbours(numbers):
    print("working")
    return [tripled(number) for number in numbers]


def test_the_value_and_the_log_come_back(tmp_path):
    ran = call(tmp_path, uses_its_neighbours, (1, 2.5))
    assert (ran.ending, ran.value) == ("returned", [3, 7])
    assert (tmp_path / "arm.log").read_text() == "working\n"


def test_records_survive_an_exception(tmp_path):
    def scenario():
        from vllm_workbook.inside import record

        record("seen", 1)
        return {}["key"]

    ran = call(tmp_path, scenario)
    assert (ran.ending, ran.detail, ran.all(Recorded)) == ("raised", "KeyError: 'key'", [("seen", 1)])
    assert ran.failure.frames[-1].code == 'return {}["key"]'


def test_a_hang_is_stopped_with_its_stack(tmp_path):
    def waits_for_ever():
        import time

        time.sleep(100)

    assert call(tmp_path, waits_for_ever, timeout=3).ending == "hung"
    assert "in waits_for_ever" in (tmp_path / "arm.log").read_text()


@pytest.mark.parametrize(("number", "words"), [(signal.SIGSEGV, "Segmentation"), (signal.SIGKILL, "memory")])
def test_a_death_is_reported_as_that(tmp_path, number, words):
    def dies(number):
        os.kill(os.getpid(), number)

    ran = call(tmp_path, dies, number)
    assert (ran.ending, ran.status) == ("died", -number)
    assert words in ran.detail


def test_an_early_exit_is_not_a_return(tmp_path):
    def exits():
        sys.exit(0)

    assert call(tmp_path, exits).ending == "raised"


def test_a_flood_keeps_its_head_and_tail(tmp_path):
    def floods():
        print("first")
        for _ in range(64):
            print("x" * 2**20)
        print("last")

    assert call(tmp_path, floods).ending == "returned"
    log = (tmp_path / "arm.log").read_text()
    assert log.startswith("first\n") and log.endswith("last\n") and "bytes left out" in log
    assert len(log) < LOG_HEAD + LOG_TAIL + 100


def test_a_value_that_cannot_travel_is_an_error(tmp_path):
    def returns(huge):
        return "x" * 2**25 if huge else object()

    assert "not JSON serializable" in call(tmp_path, returns, False).detail
    assert "more than 16 MiB" in call(tmp_path, returns, True).detail


def test_settings_reach_the_scenario_and_the_shells_do_not(tmp_path, monkeypatch):
    def scenario(engine_args):
        return engine_args, {name: os.environ.get(f"VLLM_{name}") for name in ("STRAY", "MINE", "NO_USAGE_STATS")}

    monkeypatch.setenv("VLLM_STRAY", "1")
    engine, seen = call(tmp_path, scenario, Engine(model="m") | {"enforce_eager": False}, env={"VLLM_MINE": 2}).value
    assert (engine["model"], engine["enforce_eager"], engine["gpu_memory_utilization"]) == ("m", False, 0.05)
    assert seen == {"STRAY": None, "MINE": "2", "NO_USAGE_STATS": "1"}


def test_what_cannot_be_sent_is_refused():
    hidden = 1

    def closure():
        return hidden

    def uses_an_object():
        return ROOT

    for function, arguments, words in [
        (closure, [], "plain `def`"),
        (uses_an_object, [], "`ROOT`"),
        (tripled, [{1}], "JSON"),
    ]:
        with pytest.raises(InputError, match=words):
            Job.of(function, *arguments)


def leaves_things_behind(report, linger):
    import json
    import time
    from multiprocessing import shared_memory

    memory = shared_memory.SharedMemory(create=True, size=16)
    daemon = subprocess.Popen(["sleep", "100"], start_new_session=True)
    things = {"pids": [os.getpid(), daemon.pid], "paths": [f"/dev/shm/{memory.name}", os.environ["TMPDIR"]]}
    Path(f"{report}.part").write_text(json.dumps(things))
    Path(f"{report}.part").rename(report)
    time.sleep(linger)


def all_gone(report):
    import json

    things = json.loads(report.read_text())
    return not any(map(alive, things["pids"])) and not any(Path(path).exists() for path in things["paths"])


def test_nothing_outlives_an_arm(tmp_path):
    assert call(tmp_path, leaves_things_behind, tmp_path / "report", 0).ending == "returned"
    assert all_gone(tmp_path / "report")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_owner(tmp_path, number):
    report = tmp_path / "report"
    script = f"from {__name__} import *; call({str(tmp_path)!r}, leaves_things_behind, {str(report)!r}, 100)"
    with subprocess.Popen(
        [sys.executable, "-c", f"import signal; signal.signal(2, signal.default_int_handler); {script}"],
        cwd=ROOT,
        start_new_session=True,
        stderr=subprocess.DEVNULL,
    ) as owner:
        eventually(report.exists)
        assert not all_gone(report)
        os.killpg(owner.pid, number)
    assert eventually(lambda: all_gone(report), seconds=20)
