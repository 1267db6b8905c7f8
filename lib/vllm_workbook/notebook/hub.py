"""Turns a model or adapter parameter into a local folder."""

from pathlib import Path

from ..errors import InputError

_FILES = ["*.json", "*.safetensors", "*.model", "*.txt", "*.jinja", "*.tiktoken"]


def fetch(name: str, marker: str) -> Path:
    """The folder itself, or a download of the Hub repository. It must hold the file `marker`."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if name.startswith((".", "/", "~")):
            raise InputError(f"There is no folder {name}.")
        folder = _download(name)
    if not (folder / marker).exists():
        raise InputError(f"{name} has no {marker}.")
    return folder.absolute()


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    except Exception as error:  # the client raises its own errors, its HTTP library's and OSError
        said = str(error).strip().partition("\n")[0]
        raise InputError(f"{name} is not a folder, and the Hugging Face Hub did not serve it: {said}") from None


def hub_id_of(folder: Path) -> str | None:
    """The repository that a folder in the Hub's cache is a snapshot of."""
    repository = folder.parent.parent.name
    return repository.removeprefix("models--").replace("--", "/") if repository.startswith("models--") else None
