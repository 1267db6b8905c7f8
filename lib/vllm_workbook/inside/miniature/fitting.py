"""Stops an engine whose model is not here or will not fit, before any weights download."""

import shutil
from pathlib import Path
from typing import Any, Literal, NoReturn

from ..events import ModelRefused, emit
from ..process.limits import available_memory
from .hub import weights_of


def refuse(cause: Literal["no-model", "too-large", "no-miniature"], why: str) -> NoReturn:
    emit(ModelRefused(cause, why))
    raise RuntimeError(why)


def refuse_missing_folder(model: str) -> None:
    if model.startswith(("/", "./", "../", "~")) and not Path(model).expanduser().exists():
        refuse("no-model", f"there is no folder {model} on this machine, so name the model by its Hub id")


def download_size(model: str, revision: str | None = None) -> int:
    """The bytes of a Hub model's weights. 0 for a folder, or if the Hub does not tell."""
    try:
        return 0 if Path(model).exists() else sum(weights_of(model, revision).values())
    except Exception:  # vLLM meets the same trouble next, and tells of it
        return 0


def loaded_size(size: int, stored_as: object, loaded_as: object) -> int:
    """vLLM halves float32 weights, unless it is told not to."""
    return size // 2 if "float32" in str(stored_as) and "float32" not in str(loaded_as) else size


def refuse_too_large(arguments: Any, config: Any) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE
    from vllm.platforms import current_platform

    model = str(arguments.model)
    if arguments.load_format == "dummy" or not (size := download_size(model, arguments.revision)):
        return
    stated = config.model_config.hf_config.to_dict()
    loaded = loaded_size(size, stated.get("dtype", stated.get("torch_dtype")), config.model_config.dtype)
    needs = {"free memory": (loaded, available_memory())}
    if current_platform.device_type == "cuda":
        each = current_platform.get_device_total_memory() + int(arguments.cpu_offload_gb * 2**30)
        needs = {"GPU memory": (loaded, each * config.parallel_config.world_size_across_dp)}
    downloads = Path(arguments.download_dir or HF_HUB_CACHE)
    if downloads.exists():
        at_hand = sum(blob.stat().st_size for blob in downloads.glob(f"models--{model.replace('/', '--')}/blobs/*"))
        needs["free disk"] = size - at_hand, shutil.disk_usage(downloads).free
    for what, (needed, room) in needs.items():
        if needed > room:
            refuse(
                "too-large",
                f"{model} needs {needed / 1e9:.0f} GB for its weights, and there are {room / 1e9:.0f} GB of {what}",
            )
