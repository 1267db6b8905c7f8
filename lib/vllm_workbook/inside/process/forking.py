"""Makes this process a warm parent: it forks a supervised child for each order, and runs nothing itself."""

import ctypes
import fcntl
import gc
import importlib
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import termios
import threading
import time
from pathlib import Path
from typing import Any

from ..observe import take_up
from .imports import Trail, as_trail, follow, set_variables
from .supervisor import supervise

_MESSAGE = 2**17


def serve_as_a_base(base: Path, device: str, libraries: Trail) -> Path:
    """Import the libraries that all builds share. Returns only in a build's parent, with that one's folder."""
    gc.disable()  # the imports take a fifth less
    follow(libraries)
    folder = Path(serve_forks(base, device, set(), is_base=True)["scratch"])
    moved = {str(base): str(folder), str(base / "site"): str(folder / "site")}
    sys.path[:] = [moved.get(entry, entry) for entry in sys.path]
    importlib.invalidate_caches()
    take_up(folder / "site")
    gc.disable()
    return folder


def serve_forks(folder: Path, device: str, variables_read: set[str], is_base: bool = False) -> dict[str, Any]:
    """Returns only in a child, with its order. The parent exits when the host lets go, or if forking is not safe."""
    _settle(device, is_base)
    host = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    host.connect(str(folder / "socket"))
    host.send(json.dumps(sorted(variables_read)).encode())
    while True:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        message, descriptors, _, _ = socket.recv_fds(host, _MESSAGE, 2)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if not message:
            os._exit(0)
        order: dict[str, Any] = json.loads(message)
        if "trail" in order:
            follow(as_trail(json.loads(Path(order["trail"]).read_text())))
            _settle(device, is_base)
            host.send(b"[]")
            continue
        channel, log = descriptors
        if os.fork() == 0:
            host.close()
            supervise(order["scratch"], log, order["timeout"], channel, channel)
            _start_afresh(folder, order)
            return order
        os.close(channel)
        os.close(log)


def _settle(device: str, is_base: bool) -> None:
    if is_base and "vllm" in sys.modules:
        sys.exit("A library imported vLLM, so patched builds cannot share this base.")
    if threading.active_count() > 1 or not _children_can_use(device):
        print("The imports started a thread or touched the GPU's driver, so forking is not safe.", flush=True)
        os._exit(1)
    _hide_from_the_collector()
    sys.stdout.flush()
    sys.stderr.flush()
    while any(fcntl.ioctl(1, termios.FIONREAD, bytes(4))):  # children copy the log, so it must be whole
        time.sleep(0.01)
    time.sleep(0.02)


def _hide_from_the_collector() -> None:
    """What the imports made lives for good. An engine's shutdown would undo `gc.freeze`, and take seconds."""
    made = gc.get_objects()
    pointer = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
    keep, untrack = (pointer((name, ctypes.pythonapi)) for name in ("Py_IncRef", "PyObject_GC_UnTrack"))
    keep(id(made))  # first, since some types must not be freed once they are untracked
    untrack(id(made))
    for each in made:
        untrack(id(each))


def _children_can_use(device: str) -> bool:
    """A library can start the driver behind torch's back, so only a kernel that ran in a fork counts."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return False
    if device != "cuda":
        return True
    if (child := os.fork()) == 0:
        try:
            import torch as in_child

            os._exit(int(in_child.ones(2, device="cuda").sum().item() != 2))
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _start_afresh(folder: Path, order: dict[str, Any]) -> None:
    """Look as a new interpreter would after the same imports."""
    set_variables(order["env"])
    gc.enable()
    tempfile.tempdir = None
    sys.stdout.buffer.write((folder / "log").read_bytes())
    sys.stdout.flush()
    if (events := folder / "events.jsonl").exists():
        shutil.copy(events, order["scratch"])
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
