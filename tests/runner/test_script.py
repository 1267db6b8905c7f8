"""What the runner does for a script on boxes unlike this one."""

import pytest

from tests.support import build_of, eventually
from vllm_workbook.builds.sources import find
from vllm_workbook.runner.devices import Device
from vllm_workbook.runner.run import Setting, file_clock
from vllm_workbook.runner.script import ScriptRunner
from vllm_workbook.runner.site import OWN_PROCESS, bytecode_folder
from vllm_workbook.runner.source import Script

pytestmark = pytest.mark.build
# It stands for a GPU on which an engine in the script's own process never gives its memory back.
TWO_ENGINES = f"""
import os
from vllm_workbook.inside.events import EngineStart, emit
for finished in (False, True, False):
    emit(EngineStart("cuda", 1, 1, finished))
assert os.environ["{OWN_PROCESS}"] == "1", "Free memory on device is less than desired"
"""


def run_text(folder, text, build, device):
    (folder / "s.py").write_text(text)
    runner = ScriptRunner(Script.read(folder / "s.py", (), folder), warm=False)
    return runner, runner.run(Setting(build, device, folder / "log", 60))


def test_a_second_engine_on_a_gpu_gets_a_process_of_its_own(tmp_path):
    runner, ran = run_text(tmp_path, TWO_ENGINES, build_of("0.30.0"), Device("cuda"))
    assert (ran.value, runner.variables) == (0, {OWN_PROCESS: "1"})


def test_the_users_own_interpreter_keeps_its_bytecode_in_our_cache(tmp_path):
    own = find(str(build_of("0.30.0").python))
    (tmp_path / "beside.py").write_text("x = 1")
    eventually(lambda: file_clock() > (tmp_path / "beside.py").stat().st_ctime_ns)
    for _ in range(2):  # the second run finds the bytecode, and must still see the neighbour
        runner, _ = run_text(tmp_path, "import beside", own, Device("cpu"))
        assert runner.neighbours() == {"beside.py": "x = 1"}
    assert list((bytecode_folder(own) / tmp_path.relative_to("/")).glob("beside.*.pyc"))
    assert not (tmp_path / "__pycache__").exists()


def test_a_librarys_warning_with_a_traceback_is_no_error(tmp_path):
    script = """
import json, logging, threading
def warn(hook): logging.getLogger().warning("harmless", exc_info=(hook.exc_type, hook.exc_value, hook.exc_traceback))
threading.excepthook = warn
threading.Thread(target=json.loads, args=["{"]).start()
"""
    _, ran = run_text(tmp_path, script, build_of("0.30.0"), Device("cpu"))
    assert "Traceback" in (tmp_path / "log").read_text() and ran.errors == []
