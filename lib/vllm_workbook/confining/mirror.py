"""Serves on loopback the Hub's models that a stranger's code names. It gets neither the user's token nor cache."""

import contextlib
import re
import shutil
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ..errors import InputError
from ..system.hub import require_room

_REPOSITORY = r"(?P<name>\w[\w.-]*(?:/\w[\w.-]*)??)"
_FILE = re.compile(rf"/{_REPOSITORY}/resolve/(?P<revision>[^/]+)/(?P<file>.+)")
_LISTING = re.compile(rf"/api/models/{_REPOSITORY}(/(revision|tree|refs)(/.*)?)?")
_PASSED_ON = ("Content-Type", "X-Error-Code", "X-Error-Message", "X-Repo-Commit", "Link")


class Mirror(ThreadingHTTPServer):
    def __init__(self, refuse: Callable[[str], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.refuse, self.address = refuse, f"http://127.0.0.1:{self.server_port}"
        self.names: set[str] = set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def allow_those_in(self, text: str) -> None:
        self.names.update(word.rstrip(".") for word in re.findall(r"\w[\w.-]*(?:/\w[\w.-]*)?", text))

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Mirror

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        asked = _LISTING.fullmatch(path) or _FILE.fullmatch(path)
        if asked is None or ".." in unquote(path).split("/"):
            self._begin(404, {})
        elif asked["name"] not in self.server.names:
            self.server.refuse(f"the model {asked['name']}, which it does not name in full")
            self._begin(404, {"X-Error-Code": "RepoNotFound"})
        else:
            with contextlib.suppress(ConnectionError):
                self._serve(asked)

    do_HEAD = do_GET

    def _serve(self, asked: re.Match[str]) -> None:
        try:
            if asked.re is _FILE:
                self._send_file(asked["name"], unquote(asked["revision"]), unquote(asked["file"]))
            else:
                self._pass_on(self._ask_the_hub())
        except InputError as error:
            self.server.refuse(f"a download ({error})")
            self._begin(403, {})
        except Exception as error:  # the client raises its own errors, its HTTP library's and OSError
            response: Any = getattr(error, "response", None)
            self._begin(502, {}) if response is None else self._begin(response.status_code, self._headers_of(response))

    def _ask_the_hub(self) -> Any:
        from huggingface_hub import constants, get_session
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        return get_session().get(constants.ENDPOINT + self.path, headers=build_hf_headers(), timeout=60)

    def _send_file(self, name: str, revision: str, file: str) -> None:
        import huggingface_hub as hub

        about = hub.get_hf_file_metadata(hub.hf_hub_url(name, file, revision=revision))
        headers = {"X-Repo-Commit": str(about.commit_hash), "ETag": f'"{about.etag}"'}
        if self.command == "HEAD":
            self._begin(200, headers, about.size or 0)
            return
        require_room(name, 2 * (about.size or 0))  # in the user's cache, and in the run's own
        path = Path(hub.hf_hub_download(name, file, revision=about.commit_hash))
        self._begin(200, headers, path.stat().st_size)
        with path.open("rb") as source:
            shutil.copyfileobj(source, self.wfile)

    def _pass_on(self, response: Any) -> None:
        self._begin(response.status_code, self._headers_of(response), len(response.content))
        self.wfile.write(response.content)

    def _headers_of(self, response: Any) -> dict[str, str]:
        from huggingface_hub import constants

        headers = {name: response.headers[name] for name in _PASSED_ON if name in response.headers}
        return {name: value.replace(constants.ENDPOINT, self.server.address) for name, value in headers.items()}

    def _begin(self, status: int, headers: dict[str, str], length: int = 0) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(length)}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass
