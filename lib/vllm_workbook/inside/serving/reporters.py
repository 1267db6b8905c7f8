"""Runs the server that a report's own command starts, for as long as its client runs."""

import atexit
import contextlib
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from ..events import ServerSeen, emit
from ..observe.loopback import REDIRECT, redirect_clients

_HOST = "127.0.0.1"
_held: list[socket.socket] = []


def start_server(line: dict[str, Any]) -> None:
    """Returns once it is healthy. The arm's time limit bounds the wait."""
    port = _choose_port(line["port"])
    command = [sys.executable, "-m", *line["words"], "--host", _HOST, "--port", str(port)]
    server = subprocess.Popen(command, env=os.environ | line["variables"], start_new_session=True)
    scheme = "https" if any(word.startswith("--ssl-certfile") for word in command) else "http"
    address = f"{scheme}://{_HOST}:{port}"
    while not _is_healthy(address):
        if server.poll() is not None:
            emit(ServerSeen("never started"))
            sys.exit(1)
        time.sleep(0.1)
    atexit.register(_stop, server, address, os.getpid())
    # The report may name any host, and the port may be taken here.
    curl_home = Path(os.environ["TMPDIR"])
    (curl_home / ".curlrc").write_text(f'connect-to = ":{line["port"]}:{_HOST}:{port}"\nnoproxy = "*"\n')
    os.environ.update({REDIRECT: f"{line['port']} {port}", "CURL_HOME": str(curl_home)})
    redirect_clients()


def _choose_port(wanted: int) -> int:
    """The report's own if it is free, for clients that cannot be redirected."""
    for candidate in (wanted, *[0] * 100):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind((_HOST, candidate))
            port = int(probe.getsockname()[1])
            # vLLM shares its port with any other server, so runs claim theirs by name.
            _held.append(claim := socket.socket(socket.AF_UNIX))
            claim.bind(f"\0vllm-workbook-port-{port}")
            return port
    raise OSError("Address already in use: no port is free")


def _is_healthy(address: str) -> bool:
    any_certificate = urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), any_certificate)
    try:
        opener.open(f"{address}/health", timeout=30).close()
    except urllib.error.HTTPError as answer:
        return answer.code < 500  # the command may guard or move that path
    except OSError:
        return False
    return True


def _stop(server: subprocess.Popen[bytes], address: str, owner: int) -> None:
    if os.getpid() != owner:
        return
    if server.poll() is not None or not _is_healthy(address):
        emit(ServerSeen("lost"))
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(server.pid, signal.SIGTERM)
        server.wait(2)  # the supervisor ends what is left
