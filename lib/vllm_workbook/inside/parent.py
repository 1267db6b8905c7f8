"""A warm parent: imports vLLM once, then forks a fresh process for each arm. It never runs a scenario itself."""

import contextlib
import gc
import importlib.util
import json
import os
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from .main import main as run_arm
from .supervisor import supervise

# A fixed list of modules that every engine needs, and that look at no engine's settings when imported.
_PRELOADED = (
    "vllm.entrypoints.llm",
    "vllm.v1.engine.core",
    "vllm.v1.worker.cpu_worker",
    "vllm.model_executor.models.llama",
    "vllm.entrypoints.cli.serve",
)


@contextlib.contextmanager
def _variables_read_by_vllm() -> Iterator[set[str]]:
    names: set[str] = set()
    environ: Any = type(os.environ)
    lookup = environ.__getitem__

    def noting(self: Any, name: Any) -> Any:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        if frame and frame.f_globals.get("__name__", "").partition(".")[0] == "vllm":
            names.add(os.fsdecode(name))
        return lookup(self, name)

    environ.__getitem__ = noting
    try:
        yield names
    finally:
        environ.__getitem__ = lookup


def _become_arm(order: dict[str, Any]) -> None:
    import numpy

    for name, value in order["env"].items():
        os.environ.pop(name) if value is None else os.environ.update({name: value})
    tempfile.tempdir = None
    numpy.random.seed()  # a fresh interpreter would not repeat the last arm's numbers
    run_arm(Path(order["scratch"]))


def main(address: str) -> None:
    with _variables_read_by_vllm() as read:
        for module in _PRELOADED:
            if importlib.util.find_spec(module):
                importlib.import_module(module)
    if threading.active_count() > 1 or sys.modules["torch"].cuda.is_initialized():
        sys.exit("Importing vLLM started a thread or touched the GPU, so forking is not safe.")
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    host = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    host.connect(address)
    host.send(json.dumps(sorted(read)).encode())
    while True:
        message, descriptors, _, _ = socket.recv_fds(host, 2**17, 1)
        if not message:
            return
        [channel], order = descriptors, json.loads(message)
        if os.fork() == 0:
            host.close()
            _supervise_arm(order, channel)
        os.close(channel)


def _supervise_arm(order: dict[str, Any], channel: int) -> None:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        supervise(lambda: _become_arm(order), order["scratch"], order["log"], order["timeout"], channel, channel)
    except BaseException:
        traceback.print_exc()
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
