"""Installs, `clean` and `doctor`, with real processes and uv. The lock names one small package, not vLLM."""

import os
import resource
import subprocess
import sys

import psutil
import pytest

from tests.support import alive, eventually, workbook
from vllm_workbook.builds.uv import uv

INSTALL = """
import pathlib, sys
from vllm_workbook.builds import install, releases
install.lock_file, install.NEEDED_BYTES = lambda _: pathlib.Path(sys.argv[1]), 0
print(install.install(releases.find_release("0.30.0")), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def installer(cache, tmp_path):
    """Starts a process that installs, and then uses the build until its standard input is closed."""
    lock = tmp_path / "lock.txt"
    lock.write_text(uv("pip", "compile", "--quiet", "--generate-hashes", "-", stdin="pygments==2.19.1"))

    def start(**options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([sys.executable, "-c", INSTALL, lock], text=True, **pipes, **options)

    return start


def usable(cache):
    python = next(cache.glob("builds/*/ready")).with_name("bin") / "python"
    return subprocess.run([python, "-c", "import pygments.lexers.python"]).returncode == 0


def test_two_runs_at_once_install_once_and_then_need_no_network(installer, cache):
    outputs = [process.communicate() for process in [installer(), installer()]]
    assert outputs[0][0] == outputs[1][0] != ""
    assert sum("Installing vLLM" in said for _, said in outputs) == 1
    assert usable(cache)
    assert installer(env=os.environ | {"UV_OFFLINE": "1"}).communicate() == (outputs[0][0], "")


def test_a_killed_install_takes_uv_with_it_and_is_repaired(installer, cache):
    with installer() as process:
        eventually(lambda: list(cache.glob("builds/*/pyvenv.cfg")))
        children = eventually(psutil.Process(process.pid).children)
        process.kill()
    assert eventually(lambda: not any(alive(child.pid) for child in children))
    assert not list(cache.glob("builds/*/ready"))
    assert "Installing vLLM" in installer().communicate()[1]
    assert usable(cache)


def test_an_install_that_runs_out_of_room_leaves_nothing_and_is_repaired(installer, cache):
    said = installer(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))).communicate()[1]
    assert "Could not install vLLM 0.30.0" in said
    assert not list(cache.glob("builds/*"))
    installer().communicate()
    assert usable(cache)


def test_clean_lists_sizes_and_removes_only_what_is_not_in_use(installer, cache, tmp_path):
    with installer() as user:
        user.stdout.readline()
        assert "a build, in use" in workbook("clean", cwd=tmp_path).stdout
        done = workbook("clean", "--all", cwd=tmp_path)
        assert (done.returncode, done.stdout.count("Kept")) == (1, 2)
        assert usable(cache)
    assert workbook("clean", "0.31", cwd=tmp_path).returncode == 2
    assert workbook("clean", "0.30", cwd=tmp_path).returncode == 0
    assert not list(cache.glob("builds/*"))


def test_doctor_compares_the_driver_with_each_releases_cuda(cache, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-a, NVIDIA A40, 8.6, 46068, 46000, 550.1'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "0"}
    lines = {line.split()[0]: line for line in workbook("doctor", cwd=tmp_path, env=env).stdout.splitlines() if line}
    assert "needs driver 580" in lines["0.30.0"] and "needs driver" not in lines["0.11.0"]
    assert {"Python", "Disk", "GPU"} <= lines.keys()
