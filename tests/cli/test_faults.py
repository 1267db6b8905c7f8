"""Faults during a run, with real processes and a real build."""

import os
import resource
import select
import shutil
import signal
import socket
import subprocess

import psutil
import pytest

from tests.support import CALLS_VLLM, COMMAND, alive, build_of, eventually, hear_ctrl_c, result_in, workbook
from vllm_workbook.builds.install import build_folder

pytestmark = pytest.mark.build
CHECK = ["check", "script.py", "--vllm", "0.30.0"]
# The first run fails at once. The second starts a daemon and waits.
LINGERS = """\
import os, subprocess, time
os.chdir(sys.argv[1])  # the folder itself, and not the second run's copy
if not os.path.exists("ran"):
    open("ran", "w")
    raise SystemExit(1)
subprocess.Popen(["sleep", "300"], start_new_session=True)
open("waiting", "w")
time.sleep(300)
"""


def start(folder, script, *options):
    build_of("0.30.0")
    (folder / "script.py").write_text(CALLS_VLLM + script)
    return subprocess.Popen([*COMMAND, *CHECK, *options], cwd=folder, start_new_session=True, preexec_fn=hear_ctrl_c)


@pytest.mark.parametrize(("fault", "status"), [("Ctrl-C", 130), ("SIGKILL", -9), ("dead kernel", 125)])
def test_nothing_is_left_running_and_finished_arms_stay(tmp_path, fault, status):
    with start(tmp_path, LINGERS, "--repeat", "2", "--", tmp_path) as command:
        eventually((tmp_path / "waiting").exists, seconds=120)
        family = psutil.Process(command.pid).children(recursive=True)
        if fault == "dead kernel":
            next(child for child in family if "ipykernel_launcher" in child.cmdline()).kill()
        else:
            os.killpg(command.pid, signal.SIGINT if fault == "Ctrl-C" else signal.SIGKILL)
    assert command.returncode == status
    assert eventually(lambda: not any(alive(child.pid) for child in family))
    result = result_in(tmp_path / "out")
    assert (result["verdict"], result["arms"][0]["outcome"]) == ("inconclusive", "symptom")


def test_two_runs_at_once_keep_their_results_apart(tmp_path):
    meets = (
        "import glob, os, time\nopen(f'{os.getpid()}.here', 'w')\nwhile len(glob.glob('*.here')) < 2: time.sleep(0.1)"
    )
    commands = [start(tmp_path, meets, "--timeout", "120") for _ in range(2)]
    assert [command.wait() for command in commands] == [0, 0]
    assert [len(result_in(tmp_path / name)["arms"]) for name in ("out", "out-2")] == [1, 1]


def test_a_log_that_does_not_fit_on_the_disk_is_inconclusive(tmp_path):
    build_of("0.30.0")
    (tmp_path / "script.py").write_text("print('x' * 2**22); raise SystemExit(1)")
    done = workbook(*CHECK, cwd=tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21)))
    assert done.returncode == 125
    assert "the log could not be written" in done.stdout


def test_a_cached_build_works_with_no_network(tmp_path):
    build_of("0.30.0")
    (tmp_path / "script.py").write_text(f"{CALLS_VLLM}assert '0.30.0' in (package / '_version.py').read_text()")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {
            name: address for kind in ("http", "https", "all") for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
        }
        done = workbook(*CHECK, cwd=tmp_path, env=env | {"no_proxy": "", "NO_PROXY": "", "UV_HTTP_TIMEOUT": "1"})
        assert select.select([proxy], [], [], 0)[0] == [], "something asked for the network"
    assert (done.returncode, result_in(tmp_path / "out")["arms"][0]["called"]) == (0, True)


def test_an_edit_to_a_cached_build_is_noticed_before_any_verdict(tmp_path):
    """In a cache of its own, whose vLLM is a copy and whose other packages are links."""
    build = build_of("0.30.0")
    real, cache = build_folder(build.release), tmp_path / "cache"
    copy = cache / "builds" / real.name
    shutil.copytree(real, copy, symlinks=True, ignore=shutil.ignore_patterns("site-packages"))
    (site := copy / build.package.parent.relative_to(real)).mkdir()
    for entry in build.package.parent.iterdir():
        if entry.name != "vllm":
            (site / entry.name).symlink_to(entry)
    shutil.copytree(
        build.package, site / "vllm", copy_function=os.symlink, ignore=shutil.ignore_patterns("__pycache__")
    )
    (edited := site / "vllm/scripts.py").unlink()
    shutil.copy(build.package / "scripts.py", edited)

    (tmp_path / "script.py").write_text(f"open({str(edited)!r}, 'a').write('# edited')")
    for arms in (1, 0):  # first while the arm runs, then before the run
        done = workbook(*CHECK, cwd=tmp_path, env={"VLLM_WORKBOOK_CACHE": str(cache)})
        assert (done.returncode, len(result_in(tmp_path / "out")["arms"])) == (125, arms)
        assert "no longer stock: vllm/scripts.py" in done.stdout
