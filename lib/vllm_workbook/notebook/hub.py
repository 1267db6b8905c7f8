"""Turns a model or adapter parameter into a local folder."""

from pathlib import Path

from ..errors import InputError
from ..inside.miniature.making import SMALL_FILES

_FILES = ["*.json", "*.safetensors", "*.model", "*.txt", "*.jinja", "*.tiktoken"]


def fetch(name: str, marker: str, with_weights: bool = True) -> Path:
    """The folder itself, or a download of the Hub repository. It must hold the file `marker`."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if name.startswith((".", "/", "~")):
            raise InputError(f"There is no folder {name}.")
        folder = _download(name, _FILES if with_weights else SMALL_FILES)
    if not (folder / marker).exists():
        raise InputError(f"{name} has no {marker}.")
    return folder.absolute()


def _download(name: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except Exception as error:  # the client raises its own errors, its HTTP library's and OSError
        said = str(error).strip().partition("\n")[0]
        why = f"{name} is not a folder, and the Hugging Face Hub did not serve it: {said}"
        raise InputError(f"{why} (A gated model needs HF_TOKEN.)") from None


def hub_id_of(folder: Path) -> str | None:
    """The repository that a folder in the Hub's cache is a snapshot of."""
    repository = folder.parent.parent.name
    return repository.removeprefix("models--").replace("--", "/") if repository.startswith("models--") else None
