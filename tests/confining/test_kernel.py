"""What a confined process can reach. The files and listeners that stand for the user's are the test's own."""

import json
import os
import socket
import sys
from pathlib import Path

import psutil
import pytest

from vllm_workbook.confining import kernel
from vllm_workbook.confining.confinement import Confinement
from vllm_workbook.errors import InputError
from vllm_workbook.runner.cold import start_supervised, stop_supervised
from vllm_workbook.system.locations import new_scratch

ATTEMPTS = """
import json, os, pathlib, socket, sys
home, host, port, near, other = sys.argv[2], sys.argv[3], *map(int, sys.argv[4:])
def connect(family, address, kind=socket.SOCK_STREAM):
    with socket.socket(family, kind) as made:
        made.connect(address)
def untie():
    socket.socket().setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"")
def own_socket():
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := os.environ["HOME"] + "/s")
        server.listen()
        connect(socket.AF_UNIX, path)
def linked_socket():
    os.symlink(home + "/agent", path := os.environ["HOME"] + "/link")
    connect(socket.AF_UNIX, path)
def own_program():
    (path := pathlib.Path(os.environ["HOME"], "program")).touch()
    open(path, "r+").write("#!/bin/sh\\n")
    path.chmod(0o755)
    os.utime(path, (5, 5))
    assert (os.system(path), path.stat().st_mtime) == (0, 5)
outcomes = {}
for name, code in json.loads(sys.argv[1]).items():
    try:
        eval(code)
        outcomes[name] = "done"
    except (OSError, KeyError) as error:
        outcomes[name] = "refused"
print(json.dumps(outcomes))
"""
REFUSED = {
    "read a file": "open(home + '/key').read()",
    "list a folder": "os.listdir(home)",
    "change a file": "open(home + '/key', 'a')",
    "empty a file": "os.truncate(home + '/key', 0)",
    "make a file": "open(home + '/new', 'w')",
    "delete a file": "os.unlink(home + '/key')",
    "link a file into its own folder": "os.link(home + '/key', os.environ['HOME'] + '/key')",
    "change the workbook": "open(INSIDE + '/order.py', 'a')",
    "read a variable": "os.environ['MADE_UP_TOKEN']",
    "read its supervisor's variables": "open(f'/proc/{os.getppid()}/environ').read()",
    "read the user's variables": "open(f'/proc/{other}/environ').read()",
    "signal the user's process": "os.kill(other, 0)",
    "reach the outside": "connect(socket.AF_INET, (host, port))",
    "reach it over IPv6": "connect(socket.AF_INET6, ('::ffff:' + host, port))",
    "send a datagram": "connect(socket.AF_INET, (host, port), socket.SOCK_DGRAM)",
    "take a socket off loopback": "untie()",
    "reach the user's agent": "connect(socket.AF_UNIX, home + '/agent')",
    "reach it through a link": "linked_socket()",
    "leave a link where we read": "os.symlink(home + '/key', 'events.jsonl')",
    "leave a pipe where we read": "os.mkfifo('ending.json')",
}
DONE = {
    "reach loopback": "connect(socket.AF_INET, ('127.0.0.1', near))",
    "use a socket of its own": "own_socket()",
    "write in its own folder": "open(os.environ['HOME'] + '/file', 'w')",
    "make a program of its own": "own_program()",
    "change a file's time, to no effect": "os.utime(home + '/key', (5, 5))",
    "get a variable that was named": "os.environ['VLLM_NAMED']",
    "change a file's mode, to no effect": "os.chmod(home + '/key', 0o777)",
}


def outside_address():
    """This machine's own, on an interface other than loopback."""
    addresses = [each for name, listed in psutil.net_if_addrs().items() for each in listed if name != "lo"]
    return next(each.address for each in addresses if each.family == socket.AF_INET)


def attempt(home, confinement):
    (home / "key").write_text("made up")
    (home / "key").chmod(0o600)
    codes = {
        name: code.replace("INSIDE", repr(str(Path(kernel.__file__).parents[1] / "inside")))
        for name, code in (REFUSED | DONE).items()
    }
    with (
        socket.create_server((outside_address(), 0)) as outside,
        socket.create_server(("127.0.0.1", 0)) as near,
        socket.socket(socket.AF_UNIX) as agent,
        new_scratch() as scratch,
    ):
        agent.bind(str(home / "agent"))
        agent.listen()
        numbers = (*outside.getsockname(), near.getsockname()[1], os.getpid())
        command = [sys.executable, "-I", "-S", "-c", ATTEMPTS, json.dumps(codes), str(home), *map(str, numbers)]
        variables = confinement.environ | confinement.rules()
        supervisor = start_supervised(command, Path(scratch), variables, home / "log", 60, confinement)
        supervisor.stdout.readline()
        stop_supervised(supervisor)
    return json.loads((home / "log").read_text())


def test_it_reaches_nothing_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("MADE_UP_TOKEN", "made up")
    confinement = Confinement({"VLLM_NAMED": "1"})
    confinement.allow_interpreter(Path(sys.executable))
    outcomes = attempt(tmp_path, confinement)
    expected = dict.fromkeys(REFUSED, "refused") | dict.fromkeys(DONE, "done")
    if kernel.landlock_sys.get_abi_version() < 6:
        expected["signal the user's process"] = "done"
    assert outcomes == expected
    assert ((tmp_path / "key").read_text(), (tmp_path / "key").stat().st_mode & 0o777) == ("made up", 0o600)
    assert (tmp_path / "key").stat().st_mtime > 5
    [refused] = confinement.new_refusals()
    assert refused.startswith(f"{outside_address()}, port ")


def test_a_kernel_that_cannot_confine_is_refused(monkeypatch):
    monkeypatch.setattr(kernel.landlock_sys, "get_abi_version", lambda: 2)
    with pytest.raises(InputError, match=r"Linux 6\.2.*--trust"):
        Confinement()


def test_only_a_folder_that_holds_a_model_may_be_named(tmp_path):
    for name, config in {"model": '{"model_type": "llama"}', "docker": '{"auths": {}}'}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(config)
    confinement = Confinement()
    confinement.allow_models_in([f"LLM('{tmp_path}/model'); open('{tmp_path}/docker'); open('{tmp_path}')"])
    [rules] = map(json.loads, confinement.rules().values())
    assert [path for path in rules["readable"] if str(tmp_path) in path] == [
        f"{tmp_path}/model",
        f"{tmp_path}/model/config.json",
    ]
