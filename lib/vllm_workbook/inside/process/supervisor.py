"""Runs one command, and outlives its owner just long enough to clean up.

    python -I supervisor.py SCRATCH LOG SECONDS COMMAND...

The owner holds our standard input open, so its end, however violent, reaches us as end of file. We print
one line of JSON when the command's processes are gone, and remove SCRATCH once the owner has let go.
This file uses the standard library alone, because it runs as a script.
"""

import contextlib
import ctypes
import json
import math
import os
import select
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

LOG_HEAD = LOG_TAIL = 4 * 2**20
_LOOK_EVERY = 0.5  # seconds; importing vLLM takes longer
_PR_SET_CHILD_SUBREAPER = 36
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


class BoundedLog:
    """Writes the head as it comes, and the tail at the end."""

    def __init__(self, file: int) -> None:
        self.file = file
        self.size, self.tail = 0, bytearray()
        self.error: str | None = None

    def add(self, data: bytes) -> None:
        room = max(0, LOG_HEAD - self.size)
        self.size += len(data)
        self._write(data[:room])
        self.tail += data[room:]
        del self.tail[:-LOG_TAIL]

    def close(self) -> None:
        if (dropped := self.size - LOG_HEAD - len(self.tail)) > 0:
            self._write(f"\n[... {dropped} bytes left out ...]\n".encode())
        self._write(bytes(self.tail))
        os.close(self.file)

    def _write(self, data: bytes) -> None:
        try:
            while data:
                data = data[os.write(self.file, data) :]
        except OSError as error:
            self.error = error.strerror


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    family = [os.getpid()]
    for pid in family:
        family += children.get(pid, [])
    return family[1:]


def is_resource_tracker(pid: int) -> bool:
    try:
        return b"multiprocessing.resource_tracker" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def end_descendants() -> None:
    """Orphans come back to us, whatever session they started. Python's resource tracker gets a moment
    longer, because it frees the others' shared memory once they are gone."""
    started = time.monotonic()
    while (family := descendants()) and (waited := time.monotonic() - started) < 60:
        for pid in family:
            if waited > 3 or not is_resource_tracker(pid):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def is_unobserved(pid: int) -> bool:
    """Whether it has loaded torch, as vLLM does, without the file that our observer maps into each interpreter."""
    try:
        maps = Path(f"/proc/{pid}/maps").read_bytes()
        # Read again, because the list is cut short if the process ends meanwhile.
        return b"libtorch" in maps and b"/observe.json" not in maps and maps == Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return False


class Watch:
    """A child, its output, and the owner whose departure ends it."""

    def __init__(self, pid: int, output: int, owner: int, log: BoundedLog) -> None:
        self.pid, self.output, self.owner, self.log = pid, output, owner, log
        self.status: int | None = None
        self.unobserved = False

    def pump(self, seconds: float) -> bool:
        """Copy output until the child ends or the owner leaves. False if the time ran out first."""
        deadline, sources = time.monotonic() + seconds, [self.owner, self.output]
        next_look = time.monotonic() + _LOOK_EVERY if seconds < math.inf else math.inf  # a warm parent runs nothing
        while time.monotonic() < deadline:
            if time.monotonic() > next_look:
                self.unobserved = self.unobserved or any(map(is_unobserved, descendants()))
                next_look = time.monotonic() + _LOOK_EVERY
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            if ended:
                self.status = os.waitstatus_to_exitcode(status)
                return True
            ready = select.select(sources, [], [], 0.05 if self.output in sources else 0.005)[0]
            if self.owner in ready:
                return True
            if self.output in ready:
                self.log.add(data := os.read(self.output, 2**16))
                if not data:
                    sources.remove(self.output)
        return False


def supervise(scratch: str, log_file: int, seconds: float, owner: int, reply: int) -> None:
    """Returns only in a child. This process watches that, ends all its processes, reports on `reply`, and exits."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    us = os.getpid()
    try:
        handlers = {number: signal.signal(number, lambda *_: sys.exit(1)) for number in _ENDING_SIGNALS}
        log = BoundedLog(log_file)
        output, writer = os.pipe()
        if (pid := os.fork()) == 0:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            _detach(scratch, writer, {owner, reply, output, log.file})
            return
        os.close(writer)
        report = _see_out(Watch(pid, output, owner, log), seconds)
        with contextlib.suppress(ConnectionError):
            os.write(reply, json.dumps(report).encode() + b"\n")
            os.read(owner, 1)
    except Exception:
        traceback.print_exc()
        if os.getpid() != us:
            os._exit(127)
    finally:
        if os.getpid() == us:
            shutil.rmtree(scratch, ignore_errors=True)
            for descriptor in {owner, reply}:  # the owner need not wait for our memory to be freed
                os.close(descriptor)
            os._exit(0)


def _detach(scratch: str, writer: int, private: set[int]) -> None:
    os.setpgid(0, 0)
    os.chdir(scratch)
    for descriptor in private:
        os.close(descriptor)
    nothing = os.open(os.devnull, os.O_RDONLY)
    for source, target in ((nothing, 0), (writer, 1), (writer, 2)):
        os.dup2(source, target)
    os.close(nothing)
    os.close(writer)


def _see_out(watch: Watch, seconds: float) -> dict[str, object]:
    try:
        if not (in_time := watch.pump(seconds)):
            watch.log.add(f"\nStopped after {seconds:g} s. Python stacks:\n".encode())
            os.kill(watch.pid, signal.SIGUSR1)
            watch.pump(1)
    finally:
        end_descendants()
    while select.select([watch.output], [], [], 0)[0] and (data := os.read(watch.output, 2**16)):
        watch.log.add(data)
    watch.log.close()
    return {
        "status": watch.status,
        "timed_out": not in_time,
        "log_error": watch.log.error,
        "unobserved": watch.unobserved,
    }


def open_log(path: str | Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)


def supervise_as_told() -> list[str]:
    """Returns only in the child, with the command that it is to become."""
    scratch, log, seconds, *command = sys.argv[1:]
    # Copies, so that the child can close them and still use 0 and 1.
    supervise(scratch, open_log(log), float(seconds), os.dup(0), os.dup(1))
    return command


if __name__ == "__main__":
    words = supervise_as_told()
    os.execv(words[0], words)
