"""Where the shipped files and the cache are."""

import os
from pathlib import Path

import platformdirs

from ..errors import SetupError

PACKAGE = Path(__file__).parents[1]
# A wheel carries the two folders inside the package; a checkout has them at its top.
_ROOT = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]
DATA = _ROOT / "data"
NOTEBOOKS = _ROOT / "notebooks"


def cache_root() -> Path:
    chosen = os.environ.get("VLLM_WORKBOOK_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("vllm-workbook")


def cache_folder(*parts: str) -> Path:
    folder = cache_root().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"Cannot use the cache at {folder}: {error.strerror}. Set VLLM_WORKBOOK_CACHE.") from None
    return folder
