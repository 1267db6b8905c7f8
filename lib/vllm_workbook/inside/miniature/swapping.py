"""Puts a miniature in the place of each model that an engine or transformers is given."""

import contextlib
import copy
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..events import ModelNamed, Overridden, disclose, emit
from ..order import order
from ..replacing import calling_module, replace
from ..seams import ENGINE_CONFIG, LOAD_WEIGHTS, MODEL_CONFIG
from .fitting import refuse, refuse_missing_folder, refuse_too_large
from .hub import why_not_served
from .store import MINIATURES, Shape, miniature_of, note_use, used_by

PLAIN = "WORKBOOK_PLAIN_MODEL"  # set if the replies are dictated, and the model's own architecture could not run
_DUMMY = "drawn by vLLM"
# These serve only quantised weights, or kernels that CPU mode lacks.
_OF_QUANTISATION = ("quantization", "quantization_config", "moe_backend", "linear_backend")
_OF_A_QUANTISED_CACHE = ("kv_cache_dtype", "calculate_kv_scales", "kv_cache_dtype_skip_layers")
_OF_THE_ARCHITECTURE = (
    *("speculative_config", "enable_expert_parallel", "hf_overrides", "attention_backend", "block_size"),
    *("limit_mm_per_prompt", "mamba_cache_mode", "tensor_parallel_size", "pipeline_parallel_size"),
)


def install() -> None:
    replace(MODEL_CONFIG, _swap_for_a_model)
    replace(ENGINE_CONFIG, _swap_for_an_engine)
    if MINIATURES in os.environ:
        replace(LOAD_WEIGHTS, _swap_for_transformers)


def _swap_for_a_model(create: Callable[..., Any], arguments: Any) -> Any:
    _swap(arguments)
    return create(arguments)


def _swap_for_an_engine(create: Callable[..., Any], arguments: Any, *args: Any, **kwargs: Any) -> Any:
    _swap(arguments)
    config = create(arguments, *args, **kwargs)
    refuse_too_large(arguments, config)
    return config


def _swap_for_transformers(load: Callable[..., Any], model: Any, *args: Any, **options: Any) -> Any:
    """A script that holds vLLM to transformers must give both the same weights."""
    name = str(args[0] if args else options.get("pretrained_model_name_or_path"))
    if name.startswith((os.environ[MINIATURES], "None")) or calling_module().startswith("vllm."):
        return load(model, *args, **options)
    shape = Shape(remote_code=bool(options.get("trust_remote_code")))
    folder = used_by(name, "vLLM") or miniature_of(name, options.get("revision"), shape)
    note_use(name, "transformers", folder if any(Path(folder).glob("*.safetensors")) else "none")
    for about_the_original in ("pretrained_model_name_or_path", "revision", "_commit_hash", "adapter_kwargs"):
        options.pop(about_the_original, None)
    if (config := options.get("config")) is not None:  # AutoModel has read the full-size one
        options["config"] = type(config).from_pretrained(folder)
    return load(model, folder, *args[1:], **options)


def _swap(arguments: Any) -> None:
    name, cache = str(arguments.model), os.environ.get(MINIATURES)
    refuse_missing_folder(name)
    disclose(ModelNamed(name))
    if cache is None or name.startswith(cache):
        return
    is_plain = PLAIN in os.environ
    _drop(arguments, _OF_QUANTISATION, "the miniature is not quantised")
    if order.device == "cpu":
        _drop(arguments, _OF_A_QUANTISED_CACHE, "the miniature is not quantised")
    if is_plain:
        _keep_the_tokenizer_mode(arguments)
        _drop(arguments, _OF_THE_ARCHITECTURE, "a plain model stands in")
    ranks = math.lcm(4, max(1, arguments.tensor_parallel_size * arguments.data_parallel_size))  # vLLM judges a bad size
    shape = Shape(ranks, max(1, arguments.pipeline_parallel_size), bool(arguments.trust_remote_code), is_plain)
    described = arguments.hf_config_path or _unquantised_twin(name, arguments.tokenizer)
    arguments.model = miniature_of(described, arguments.revision, shape)
    arguments.served_model_name = arguments.served_model_name or name
    arguments.hf_config_path, arguments.config_format = None, "auto"
    drafts = arguments.speculative_config or {}
    if drafts.get("model") not in (None, "ngram", "[ngram]", "suffix"):
        drafts["model"] = miniature_of(drafts["model"], drafts.get("revision"), shape)
    needs_other_weights = drafts and not str(drafts.get("method")).startswith(("ngram", "suffix", "draft_model"))
    if needs_other_weights or not any(Path(arguments.model).glob("*.safetensors")):
        emit(Overridden("load_format=dummy: vLLM draws the miniature's seeded weights, so no weight loader runs"))
        arguments.load_format = "dummy"
    elif arguments.load_format != "dummy":
        arguments.load_format = "auto"
    note_use(name, "vLLM", _DUMMY if arguments.load_format == "dummy" else arguments.model)


def _drop(arguments: Any, names: tuple[str, ...], why: str) -> None:
    defaults = type(arguments)(model=os.environ[MINIATURES])
    for name in names:
        if hasattr(arguments, name) and (value := getattr(arguments, name)) and value != getattr(defaults, name):
            emit(Overridden(f"{name}={value} is dropped, because {why}"))
            setattr(arguments, name, getattr(defaults, name))


def _keep_the_tokenizer_mode(arguments: Any) -> None:
    """vLLM chooses it by the architecture, if it can read that model's config at all."""
    cache = os.environ.pop(MINIATURES)
    try:
        with contextlib.suppress(Exception):
            arguments.tokenizer_mode = copy.copy(arguments).create_model_config().tokenizer_mode
    finally:
        os.environ[MINIATURES] = cache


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
