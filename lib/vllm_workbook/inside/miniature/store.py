"""Keeps each miniature in the cache, and remembers which one this run has for each model."""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from ..compat import release_of
from ..events import MiniatureUsed, emit
from .fitting import refuse
from .hub import why_not_served
from .making import build_miniature, build_plain_model, small_files_of

MINIATURES = "WORKBOOK_MINIATURES"  # the folder that keeps them, if they are wanted


class Shape(NamedTuple):
    ranks: int = 4
    stages: int = 1
    remote_code: bool = False
    is_plain: bool = False


def miniature_of(name: str, revision: str | None, shape: Shape) -> str:
    import transformers

    try:
        files = small_files_of(name, revision, shape.remote_code)
    except Exception as error:  # the client raises its own errors, its HTTP library's and OSError
        refuse("no-model", f"{name}: {why_not_served(error)}")
    # Two major releases of transformers write different configs.
    digest = hashlib.sha256(repr([*shape, release_of(transformers.__version__)[0]]).encode())
    for path in [*files.values(), *(Path(__file__).with_name(rules) for rules in ("making.py", "shrinking.py"))]:
        digest.update(path.name.encode() + path.read_bytes())
    home = Path(os.environ[MINIATURES], digest.hexdigest()[:16])
    folder, partial = home / Path(name).resolve().name, home / ".part"  # vLLM reads some things from a model's name
    home.mkdir(parents=True, exist_ok=True)
    with (home / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            try:
                if shape.is_plain:
                    build_plain_model(str(partial), name, revision, shape.remote_code)
                else:
                    build_miniature(str(partial), name, shape.ranks, shape.stages, revision, shape.remote_code)
            except Exception as error:
                refuse("no-miniature", f"{name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
            partial.rename(folder)
    [architecture, *_] = json.loads((folder / "config.json").read_bytes()).get("architectures") or ["model"]
    what = f"a small {architecture} with seeded random weights"
    if shape.is_plain:
        what = "a plain one-layer Llama under its tokenizer and chat template, since it cannot run on CPU"
    emit(MiniatureUsed(name, f"{what}, number {home.name}"))
    return str(folder)


def note_use(name: str, loader: str, weights: str) -> None:
    """Refuse a run in which vLLM and transformers get different weights for one model. Any process may load it."""
    _note_of(name, loader).write_text(weights)
    if len({used_by(name, each) for each in ("vLLM", "transformers")} - {None}) > 1:
        refuse("no-miniature", f"vLLM and transformers cannot be given the same small weights for {name}")


def used_by(name: str, loader: str) -> str | None:
    note = _note_of(name, loader)
    return note.read_text() if note.exists() else None


def _note_of(name: str, loader: str) -> Path:
    """Each run has a temporary folder of its own."""
    model = str(Path(name).resolve()) if Path(name).is_dir() else name
    return Path(
        os.environ.get("TMPDIR") or tempfile.gettempdir(),
        f".{loader}-{hashlib.sha256(model.encode()).hexdigest()[:16]}",
    )
