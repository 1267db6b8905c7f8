"""Calls uv, which brings the user's own index, proxy and certificate settings with it."""

import contextlib
import netrc
import os
import re
import subprocess
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote, urlsplit

from uv import find_uv_bin

from ..errors import SetupError
from ..system.lifetime import dies_with_us
from ..system.locations import cache_folder

# uv's other variables change what is installed. vLLM's Docker image sets several, which break a hashed lock.
_ABOUT_THE_NETWORK = (
    *("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_NO_INDEX", "UV_OFFLINE"),
    *("UV_HTTP_", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_INSECURE_HOST", "UV_KEYRING_PROVIDER", "UV_CONCURRENT_"),
    *("UV_PYTHON_INSTALL_", "UV_PYTHON_DOWNLOADS", "UV_CONFIG_FILE", "UV_NO_CONFIG"),
)


def _users_settings() -> dict[str, str]:
    settings = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or name.startswith(_ABOUT_THE_NETWORK)
    }
    if settings.get("PIP_INDEX_URL") and not ("UV_DEFAULT_INDEX" in settings or "UV_INDEX_URL" in settings):
        settings["UV_DEFAULT_INDEX"] = settings["PIP_INDEX_URL"]
    return settings


def with_credentials(url: str) -> str:
    """uv leaves the index's user and password out of the addresses that it reports."""
    file = urlsplit(url)
    user, password = _login_for(file)
    if not user:
        return url
    return file._replace(netloc=f"{quote(user, safe='')}:{quote(password, safe='')}@{file.netloc}").geturl()


def _login_for(file: SplitResult) -> tuple[str, str]:
    """From where uv takes it: the index's address, the variables of a named index, or .netrc."""
    settings = _users_settings()
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"):
        for name, address in re.findall(r"(?:([\w.-]+)=)?(\S+)", settings.get(variable, "")):
            index, prefix = urlsplit(address), f"UV_INDEX_{re.sub('[.-]', '_', name).upper()}"
            if (index.scheme, index.hostname, index.port) != (file.scheme, file.hostname, file.port):
                continue
            if index.username:
                return unquote(index.username), unquote(index.password or "")
            if user := settings.get(f"{prefix}_USERNAME"):
                return user, settings.get(f"{prefix}_PASSWORD", "")
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        if found := netrc.netrc(settings.get("NETRC") or Path.home() / ".netrc").hosts.get(file.hostname or ""):
            return found[0], found[2] or ""
    return "", ""


def uv(
    *arguments: str | os.PathLike[str], stdin: str = "", show_progress: bool = False, downloads: Path | None = None
) -> str:
    environment = _users_settings() | {
        # Beside the builds, so that they share files through hard links.
        "UV_CACHE_DIR": str(downloads or cache_folder("uv")),
        "UV_HTTP_TIMEOUT": os.environ.get("UV_HTTP_TIMEOUT", "300"),
    }
    for name in ("FORCE_COLOR", "CLICOLOR_FORCE"):  # a notebook's kernel sets them, and we read the output
        environment.pop(name, None)
    done = subprocess.run(
        [find_uv_bin(), *arguments],
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=None if show_progress else subprocess.PIPE,
        text=True,
        env=environment,
        cwd="/",  # uv takes settings from every folder above, and the cache may lie in a project of the user's
        preexec_fn=dies_with_us(),
    )
    if done.returncode:
        raise SetupError(f"uv failed:\n{(done.stderr or 'see its output above').strip()[-2000:]}")
    return done.stdout
