"""Puts a miniature in the place of each model that an engine is given."""

import fcntl
import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..compat import release_of
from ..events import MiniatureUsed, ModelNamed, Overridden, disclose, emit
from ..replacing import replace
from ..seams import ENGINE_CONFIG, MODEL_CONFIG
from .fitting import refuse, refuse_missing_folder, refuse_too_large
from .hub import why_not_served
from .making import build_miniature, small_files_of

MINIATURES = "WORKBOOK_MINIATURES"  # the folder that keeps them, if they are wanted


def install() -> None:
    replace(MODEL_CONFIG, _swap_for_a_model)
    replace(ENGINE_CONFIG, _swap_for_an_engine)


def _swap_for_a_model(create: Callable[..., Any], arguments: Any) -> Any:
    _swap(arguments)
    return create(arguments)


def _swap_for_an_engine(create: Callable[..., Any], arguments: Any, *args: Any, **kwargs: Any) -> Any:
    _swap(arguments)
    config = create(arguments, *args, **kwargs)
    refuse_too_large(arguments, config)
    return config


def _swap(arguments: Any) -> None:
    name, cache = str(arguments.model), os.environ.get(MINIATURES)
    refuse_missing_folder(name)
    disclose(ModelNamed(name))
    if cache is None or name.startswith(cache):
        return
    described = arguments.hf_config_path or _unquantised_twin(name, arguments.tokenizer)
    arguments.model = _miniature_of(described, arguments.revision, arguments, Path(cache))
    arguments.served_model_name = arguments.served_model_name or name
    if arguments.quantization:
        emit(Overridden(f"quantization={arguments.quantization} is dropped, because the miniature is not quantised"))
    arguments.quantization, arguments.hf_config_path, arguments.config_format = None, None, "auto"
    drafts = arguments.speculative_config or {}
    if drafts.get("model") not in (None, "ngram", "[ngram]", "suffix"):
        drafts["model"] = _miniature_of(drafts["model"], drafts.get("revision"), arguments, Path(cache))
    needs_other_weights = drafts and not str(drafts.get("method")).startswith(("ngram", "suffix", "draft_model"))
    if needs_other_weights or not any(Path(arguments.model).glob("*.safetensors")):
        emit(Overridden("load_format=dummy: vLLM draws the miniature's seeded weights, so no weight loader runs"))
        arguments.load_format = "dummy"
    elif arguments.load_format != "dummy":
        arguments.load_format = "auto"


def _unquantised_twin(name: str, tokenizer: str | None) -> str:
    """A GGUF file has its config inside. Its command, or else its model card, names the model that it was made from."""
    from huggingface_hub import ModelCard

    repository, _, variant = name.partition(":")
    if Path(name).is_dir() or not (variant or name.lower().endswith("gguf")):
        return name
    try:
        base = tokenizer or ModelCard.load(repository).data.get("base_model")
    except Exception as error:
        refuse("no-model", f"{repository}: {why_not_served(error)}")
    if not base:
        refuse("no-miniature", f"{name} does not say which model it was made from, so name that with --tokenizer")
    return str(base[0] if isinstance(base, list) else base)


def _miniature_of(name: str, revision: str | None, arguments: Any, cache: Path) -> str:
    import transformers

    ranks = math.lcm(4, max(1, arguments.tensor_parallel_size * arguments.data_parallel_size))  # vLLM judges a bad size
    stages, remote_code = max(2, arguments.pipeline_parallel_size), bool(arguments.trust_remote_code)
    try:
        files = small_files_of(name, revision, remote_code)
    except Exception as error:  # the client raises its own errors, its HTTP library's and OSError
        refuse("no-model", f"{name}: {why_not_served(error)}")
    # Two major releases of transformers write different configs.
    digest = hashlib.sha256(repr([ranks, stages, remote_code, release_of(transformers.__version__)[0]]).encode())
    for path in [*files.values(), *(Path(__file__).with_name(rules) for rules in ("making.py", "shrinking.py"))]:
        digest.update(path.name.encode() + path.read_bytes())
    home = cache / digest.hexdigest()[:16]
    folder, partial = home / Path(name).resolve().name, home / ".part"  # vLLM reads some things from a model's name
    home.mkdir(parents=True, exist_ok=True)
    with (home / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            try:
                build_miniature(str(partial), name, ranks, stages, revision, remote_code)
            except Exception as error:
                refuse("no-miniature", f"{name}: {type(error).__name__}: {_first_line(error)}")
            partial.rename(folder)
    [architecture, *_] = json.loads((folder / "config.json").read_bytes()).get("architectures") or ["model"]
    emit(MiniatureUsed(name, f"a small {architecture} with seeded random weights, number {home.name}"))
    return str(folder)


def _first_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]
