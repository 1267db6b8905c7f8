"""Reports the requests that a run's servers take, and their responses."""

import re
from collections import Counter
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..events import Exchanged, ServerSeen, emit
from ..hooks import when_imported, wrap
from ..observe.stopping import was_told_to_stop
from ..replacing import require
from ..seams import Part

KEPT_BYTES = 2**15  # of a body's start, and as many of its end
MOST_OF_A_KIND = 50
_PROBES = ("/health", "/ping")
_ERROR_IN_A_STREAM = re.compile(rb'^data: ?\{"error": ?\{.*"code": ?(\d{3})\b', re.MULTILINE)
_counts: Counter[int] = Counter()


def install() -> None:
    when_imported("uvicorn.config", _watch_applications)


def _watch_applications(module: ModuleType) -> None:
    @wrap(module.Config, "load")
    def _(load: Callable[..., None], config: Any) -> None:
        require(Part.SERVERS)
        load(config)
        config.loaded_app = _recording(config.loaded_app)
        emit(ServerSeen("listening"))


class _Body:
    def __init__(self) -> None:
        self.data, self.is_cut = bytearray(), False

    def add(self, message: dict[str, Any]) -> None:
        self.data += message.get("body", b"")
        if len(self.data) > 2 * KEPT_BYTES:
            del self.data[KEPT_BYTES:-KEPT_BYTES]
            self.is_cut = True

    def __str__(self) -> str:
        gap = b"\n[... left out ...]\n" if self.is_cut else b""
        return (self.data[:KEPT_BYTES] + gap + self.data[KEPT_BYTES:]).decode(errors="replace")


async def passed_on(application: Callable[..., Any], *args: Any) -> None:
    """As in hooks.py, whose frame would be gone by the time that a coroutine raises."""
    await application(*args)


def _recording(application: Callable[..., Any]) -> Callable[..., Any]:
    async def record(scope: dict[str, Any], receive: Callable[..., Any], send: Callable[..., Any]) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES:
            await passed_on(application, scope, receive, send)
            return
        request, response, status, is_told = _Body(), _Body(), 0, False

        def tell(status: int) -> None:
            nonlocal is_told
            if found := _ERROR_IN_A_STREAM.search(response.data):
                status = int(found[1])
            _counts[status // 100] += not is_told
            if not is_told and _counts[status // 100] <= MOST_OF_A_KIND and not was_told_to_stop():
                emit(Exchanged(scope["method"], scope["path"], str(request), status, str(response)))
            is_told = True

        async def receive_and_keep() -> Any:
            request.add(message := await receive())
            return message

        async def keep_and_send(message: dict[str, Any]) -> None:
            nonlocal status
            status = message.get("status", status)
            response.add(message)
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            if is_last or message.get("body", b"").startswith(b"data: [DONE]"):
                tell(status)  # first, because the client may end the run as soon as it has its answer
            await send(message)

        try:
            await passed_on(application, scope, receive_and_keep, keep_and_send)
        except Exception:
            tell(500)  # a stream that breaks off has sent 200 already
            raise
        finally:
            tell(status)

    return record
