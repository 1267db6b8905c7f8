"""Keeps a script's servers on loopback, and sends a report's client there."""

import os
import socket
import sys
from collections.abc import Callable
from typing import Any

from ..events import Overridden, emit
from ..hooks import wrap

REDIRECT = "WORKBOOK_REDIRECT"  # the port in the report, and the one that its server has here


def keep_to_loopback() -> None:
    @wrap(socket.socket, "bind")
    def _(bind: Callable[..., None], sock: socket.socket, address: Any) -> None:
        if isinstance(address, tuple) and address[0] in ("", "0.0.0.0", "::") and "vllm" in sys.modules:
            if address[1]:  # port 0 is only someone looking for a free one
                emit(Overridden("servers listen on loopback only"))
            address = ("::1" if sock.family == socket.AF_INET6 else "127.0.0.1", *address[1:])
        bind(sock, address)


def redirect_clients() -> None:
    if REDIRECT not in os.environ:
        return
    reported, real = map(int, os.environ[REDIRECT].split())

    @wrap(socket, "getaddrinfo")
    def _look_up(look_up: Callable[..., Any], host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        if str(port) == str(reported):
            host, port = "127.0.0.1", real
        return look_up(host, port, *args, **kwargs)

    def connect(original: Callable[..., Any], sock: socket.socket, address: Any) -> Any:
        is_for_the_server = sock.family == socket.AF_INET and address[1] == reported
        return original(sock, ("127.0.0.1", real) if is_for_the_server else address)

    for name in ("connect", "connect_ex"):
        wrap(socket.socket, name)(connect)
