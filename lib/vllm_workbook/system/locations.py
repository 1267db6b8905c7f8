"""Where the shipped files and the cache are."""

import os
import re
import tempfile
from pathlib import Path

import platformdirs

from ..errors import SetupError

PACKAGE = Path(__file__).parents[1]
# A wheel carries the two folders inside the package; a checkout has them at its top.
_ROOT = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]
DATA = _ROOT / "data"
NOTEBOOKS = _ROOT / "notebooks"
OWN_CACHE = "VLLM_WORKBOOK_OWN_CACHE"


def cache_root() -> Path:
    chosen = os.environ.get("VLLM_WORKBOOK_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("vllm-workbook")


def cache_folder(*parts: str) -> Path:
    """To write in. A confined notebook can only read the cache, and has a folder of its own for what it makes."""
    folder = Path(os.environ.get(OWN_CACHE) or cache_root(), *parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"Cannot use the cache at {folder}: {error.strerror}. Set VLLM_WORKBOOK_CACHE.") from None
    return folder


def is_scratch(path: Path) -> bool:
    """Whether it lies in one of our temporary folders."""
    return any(re.fullmatch(r"(vw|vllm-workbook)-\w{8}", part) for part in path.parts)


def new_scratch(parent: Path | None = None) -> tempfile.TemporaryDirectory[str]:
    # vLLM puts sockets here, and their paths end at 107 bytes.
    root = parent or Path(tempfile.gettempdir()).resolve()
    short_enough = parent or len(bytes(root)) < 28
    return tempfile.TemporaryDirectory(prefix="vw-", dir=root if short_enough else "/tmp", ignore_cleanup_errors=True)
