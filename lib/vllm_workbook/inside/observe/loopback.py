"""Keeps a script's servers on loopback."""

import socket
import sys
from collections.abc import Callable
from typing import Any

from ..events import Overridden, emit
from ..hooks import wrap


def keep_to_loopback() -> None:
    @wrap(socket.socket, "bind")
    def _(bind: Callable[..., None], sock: socket.socket, address: Any) -> None:
        if isinstance(address, tuple) and address[0] in ("", "0.0.0.0", "::") and "vllm" in sys.modules:
            if address[1]:  # port 0 is only someone looking for a free one
                emit(Overridden("servers listen on loopback only"))
            address = ("::1" if sock.family == socket.AF_INET6 else "127.0.0.1", *address[1:])
        bind(sock, address)
