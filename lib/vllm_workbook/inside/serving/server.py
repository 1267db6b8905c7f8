"""A real `vllm serve` on a free loopback port, which always stops."""

import contextlib
import ctypes
import json
import os
import signal
import socket
import sys
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any, NoReturn

from ..observe.tracebacks import first_cause

_HOST = "127.0.0.1"
_OUTPUT_KEPT = 4 * 2**20
_PR_SET_PDEATHSIG = 1
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ServerDied(Exception):
    """The workbook follows this to the exception in the server's log."""


class BadStatus(AssertionError):
    """The server did not answer 200. This counts as one of the scenario's own checks."""


class Server:
    def __init__(self, arguments: list[str], port: int) -> None:
        self.url = f"http://{_HOST}:{port}"
        self._status: int | None = None
        self._output = bytearray()
        reader, writer = os.pipe()
        self._pid = os.fork() or _become_server(["serve", *arguments, "--host", _HOST, "--port", str(port)], writer)
        os.close(writer)
        self._copier = threading.Thread(target=self._copy_output, args=[reader], daemon=True)
        self._copier.start()

        import openai

        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0, timeout=300)

    def health(self) -> int | None:
        """The status of /health, or None if nothing answers."""
        # A server that has just been killed never answers, because its forked engine keeps the port open.
        status = self._call("/health", timeout=2)[0]
        return status if status or self._exited() else self._call("/health")[0]

    def metrics(self) -> dict[str, float]:
        """The samples of /metrics by name, summed over their labels."""
        from prometheus_client.parser import text_string_to_metric_families

        totals: dict[str, float] = {}
        for family in text_string_to_metric_families(self._expect_ok("/metrics")):
            for sample in family.samples:
                totals[sample.name] = totals.get(sample.name, 0) + sample.value
        return totals

    def load(self, name: str, path: str, in_place: bool = False) -> None:
        self._expect_ok("/v1/load_lora_adapter", {"lora_name": name, "lora_path": path, "load_inplace": in_place})

    def unload(self, name: str) -> None:
        self._expect_ok("/v1/unload_lora_adapter", {"lora_name": name})

    def death(self) -> str | None:
        """Why the server is dead, or None while it is healthy.

        Its exit status proves nothing: a server whose engine has crashed exits with 0.
        """
        if not self._exited() and self.health() == 200:
            return None
        self._copier.join(timeout=2)  # the cause may still be in the pipe
        if cause := first_cause(self._output.decode(errors="replace")):
            return f"{cause['type']}: {cause['message']}"
        last_line = self._output.decode(errors="replace").strip().rpartition("\n")[2]
        return f"it exited with status {self._status}: {last_line}" if self._exited() else "/health does not answer 200"

    def _exited(self) -> bool:
        # Not reaped, so that the id stays ours until `_stop`.
        if ended := os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            self._status = ended.si_status
        return ended is not None

    def _wait_until_healthy(self) -> None:
        while self.health() != 200:  # the arm's time limit bounds this
            if self._exited():
                raise ServerDied(self.death())
            time.sleep(0.1)

    def _stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGTERM)
            deadline = time.monotonic() + 5
            while not self._exited() and time.monotonic() < deadline:
                time.sleep(0.05)
            os.killpg(self._pid, signal.SIGKILL)
        os.kill(self._pid, signal.SIGKILL)  # in case it had not yet made its own group
        os.waitpid(self._pid, 0)
        self._copier.join(timeout=2)

    def _copy_output(self, reader: int) -> None:
        with open(reader, "rb", buffering=0) as pipe:
            while data := pipe.read(2**16):
                os.write(1, data)
                self._output += data
                del self._output[:-_OUTPUT_KEPT]

    def _call(self, path: str, body: dict[str, Any] | None = None, timeout: float = 120) -> tuple[int | None, str]:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, {"Content-Type": "application/json"})
        try:
            with _direct.open(request, timeout=timeout) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError as error:
            return None, str(error)

    def _expect_ok(self, path: str, body: dict[str, Any] | None = None) -> str:
        status, text = self._call(path, body)
        if status != 200:
            raise BadStatus(f"{path} answered {status}: {text}")
        return text


def _become_server(arguments: list[str], output: int) -> NoReturn:
    status: Any = 1
    try:
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # At its default the server closes an idle connection just as the client reuses it, which looks like a fault.
        os.environ.setdefault("VLLM_HTTP_TIMEOUT_KEEP_ALIVE", "3600")
        os.dup2(output, 1)
        os.dup2(output, 2)
        if "vllm.entrypoints.cli.serve" not in sys.modules:
            os.execv(sys.executable, [sys.executable, "-m", "vllm.entrypoints.cli.main", *arguments])
        # A warm parent has imported it all, so call what the `vllm` command calls.
        from vllm.entrypoints.cli.main import main

        sys.argv = ["vllm", *arguments]
        main()
        status = 0
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    os._exit(status)


def _flags(engine_args: dict[str, Any]) -> list[str]:
    flags = [engine_args["model"]]
    for name, value in engine_args.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        elif name != "model" and value is not None:
            flags += [f"--{flag}", json.dumps(value) if isinstance(value, dict) else str(value)]
    return flags


@contextlib.contextmanager
def serve(engine_args: dict[str, Any], *more_flags: str) -> Iterator[Server]:
    """Run `vllm serve` on a free loopback port, for as long as the `with` block lasts.

    If the server is dead when the block ends, this raises `ServerDied`, whatever else was raised.

    Args:
        engine_args: The arguments that the scenario got for an `Engine`.
        more_flags: Further words for its command line.

    Returns:
        A healthy server, with `url`, an OpenAI `client`, `health()`, `metrics()`, `load()`, `unload()` and `death()`.
    """
    with socket.socket() as reservation:
        # Bound but not listening: the server can take the port, and nobody else is handed it meanwhile.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((_HOST, 0))
        server = Server([*_flags(engine_args), *more_flags], reservation.getsockname()[1])
        try:
            server._wait_until_healthy()
            try:
                yield server
            finally:
                if why := server.death():
                    raise ServerDied(why)
        finally:
            server._stop()
