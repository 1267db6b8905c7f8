"""Stops an engine whose model is not here or will not fit, before any weights download."""

import json
import shutil
from pathlib import Path
from typing import Any, Literal, NoReturn

from ..events import ModelRefused, emit
from ..process.limits import available_memory

_INDEXES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")
_SINGLE_FILES = ("model.safetensors", "pytorch_model.bin")


def refuse(cause: Literal["no-model", "too-large", "no-miniature"], why: str) -> NoReturn:
    emit(ModelRefused(cause, why))
    raise RuntimeError(why)


def refuse_missing_folder(model: str) -> None:
    if model.startswith(("/", "./", "../", "~")) and not Path(model).expanduser().exists():
        refuse("no-model", f"there is no folder {model} on this machine, so name the model by its Hub id")


def download_size(model: str, revision: str | None = None) -> int:
    """The bytes of a Hub model's weights. 0 if they are in the cache, or if the Hub does not tell."""
    import huggingface_hub as hub

    if Path(model).exists():
        return 0
    try:
        if any(isinstance(hub.try_to_load_from_cache(model, name, revision=revision), str) for name in _SINGLE_FILES):
            return 0
        for index, single in zip(_INDEXES, _SINGLE_FILES, strict=True):
            try:
                listing = json.loads(Path(hub.hf_hub_download(model, index, revision=revision)).read_bytes())
                return int(listing["metadata"]["total_size"])
            except hub.errors.EntryNotFoundError:
                if hub.file_exists(model, single, revision=revision):
                    return hub.get_hf_file_metadata(hub.hf_hub_url(model, single, revision=revision)).size or 0
    except Exception:  # vLLM meets the same trouble next, and tells of it
        return 0
    return 0


def refuse_too_large(arguments: Any, config: Any) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE
    from vllm.platforms import current_platform

    model = str(arguments.model)
    if arguments.load_format == "dummy" or not (size := download_size(model, arguments.revision)):
        return
    rooms = {"free memory": available_memory()}
    if current_platform.device_type == "cuda":
        each = current_platform.get_device_total_memory() + int(arguments.cpu_offload_gb * 2**30)
        rooms = {"GPU memory": each * config.parallel_config.world_size_across_dp}
    downloads = Path(arguments.download_dir or HF_HUB_CACHE)
    if downloads.exists() and not any(downloads.glob(f"models--{model.replace('/', '--')}/snapshots/*/*.safetensors")):
        rooms["free disk"] = shutil.disk_usage(downloads).free
    for what, room in rooms.items():
        if size > room:
            weights = f"{model} has {size / 1e9:.0f} GB of weights"
            refuse("too-large", f"{weights}, and there are {room / 1e9:.0f} GB of {what}")
