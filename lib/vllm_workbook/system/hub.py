"""Turns a model or adapter parameter into a local folder."""

import shutil
from pathlib import Path

from ..errors import InputError
from ..inside.miniature.hub import one_format, weights_of, why_not_served
from ..inside.miniature.making import SMALL_FILES


def fetch(name: str, marker: str, with_weights: bool = True) -> Path:
    """The folder itself, or a download of the Hub repository. It must hold the file `marker`."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if name.startswith((".", "/", "~")):
            raise InputError(f"There is no folder {name}.")
        try:
            folder = _download(name, with_weights)
        except InputError:
            raise
        except Exception as error:  # the client raises its own errors, its HTTP library's and OSError
            raise InputError(f"{name} is not a folder, and {why_not_served(error)}.") from None
    if not (folder / marker).exists():
        raise InputError(f"{name} has no {marker}.")
    return folder.absolute()


def _download(name: str, with_weights: bool) -> Path:
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(name, allow_patterns=SMALL_FILES, ignore_patterns=["*/*"]))
    if not with_weights:
        return folder
    try:
        weights = weights_of(name, folder.name)
    except Exception:
        if one_format({path.name: 0 for path in folder.iterdir()}):  # no network is needed for what is in the cache
            return folder
        raise
    require_room(name, sum(size for file, size in weights.items() if not (folder / file).exists()))
    return Path(
        snapshot_download(name, revision=folder.name, allow_patterns=[*weights, *SMALL_FILES], ignore_patterns=["*/*"])
    )


def require_room(name: str, size: int) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    Path(HF_HUB_CACHE).mkdir(parents=True, exist_ok=True)
    if size > (free := shutil.disk_usage(HF_HUB_CACHE).free):
        raise InputError(f"{name} needs {size / 1e9:.0f} GB of disk, and {free / 1e9:.0f} GB are free.")


def hub_id_of(folder: Path) -> str | None:
    """The repository that a folder in the Hub's cache is a snapshot of."""
    repository = folder.parent.parent.name
    return repository.removeprefix("models--").replace("--", "/") if repository.startswith("models--") else None
