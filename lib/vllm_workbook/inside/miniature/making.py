"""Makes a miniature's folder: the real tokenizer and processor, a shrunk config, and seeded random weights."""

import fnmatch
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from .shrinking import TEXT_PARTS, Config, shrink

SMALL_FILES = ["*.json", "*.model", "*.model.v*", "*.txt", "*.jinja", "*.tiktoken"]
ABOUT_THE_WEIGHTS = ["*.index.json", "*quant*.json"]
_QUANTISATION = ("quantization_config", "compression_config", "quantization")
_SAVED_IN_ANOTHER_FORM = ("deepseek_v4", "dory", "laguna")  # than vLLM loads
_MOST_PARAMETERS = 2 * 10**9
_OF_THE_FRONT_END = ("vocab_size", "max_position_embeddings", "bos_token_id", "eos_token_id", "pad_token_id")
_PLAIN = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 8,
    "max_position_embeddings": 2**17,
}


def small_files_of(model: str, revision: str | None = None, remote_code: bool = False) -> dict[str, Path]:
    """A folder's or a Hub repository's files by name, without its weights."""
    from huggingface_hub import snapshot_download

    wanted, folder = SMALL_FILES + ["*.py"] * remote_code, Path(model)
    if not folder.is_dir():
        options = {"revision": revision, "allow_patterns": wanted, "ignore_patterns": ABOUT_THE_WEIGHTS}
        folder = Path(snapshot_download(model, **options))  # type: ignore[call-overload]

    def matches(name: str, patterns: list[str]) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)

    paths = {str(path.relative_to(folder)): path for depth in ("*", "[0-9]_*/*") for path in folder.glob(depth)}
    return {
        name: paths[name] for name in sorted(paths) if matches(name, wanted) and not matches(name, ABOUT_THE_WEIGHTS)
    }


def build_miniature(
    folder: str, model: str, ranks: int = 1, stages: int = 1, revision: str | None = None, remote_code: bool = False
) -> None:
    """If transformers cannot build the architecture, the folder is left without weights."""
    _copy_small_files(folder, model, revision, remote_code)
    file = Path(folder, "config.json")
    if (mistrals := Path(folder, "params.json")).exists():
        if not file.exists():
            file.write_text(json.dumps(_from_mistrals_format(folder), default=str))
        mistrals.unlink()  # vLLM would take the full sizes from it
    stated = _unquantised(json.loads(file.read_bytes()))
    file.write_text(json.dumps(stated))
    loaded = _load_config(folder, remote_code)
    whole = _merged(json.loads(json.dumps(loaded.to_dict(), default=str)) if loaded else {}, stated)
    small = _merged(stated, _changes(whole, shrink(whole, ranks, stages)))
    file.write_text(json.dumps(small, indent=1))
    if loaded and loaded.model_type not in _SAVED_IN_ANOTHER_FORM:
        _save_weights(folder, remote_code)


def build_plain_model(folder: str, model: str, revision: str | None = None, remote_code: bool = False) -> None:
    """A one-layer Llama with no weights, under the model's own tokenizer and template."""
    _copy_small_files(folder, model, revision, remote_code)
    file = Path(folder, "config.json")
    stated = json.loads(file.read_bytes() if file.exists() else Path(folder, "params.json").read_bytes())
    text = stated | next((stated[name] for name in TEXT_PARTS if isinstance(stated.get(name), dict)), {})
    kept = {name: text[name] for name in _OF_THE_FRONT_END if text.get(name) is not None}
    file.write_text(json.dumps(_PLAIN | kept))
    Path(folder, "params.json").unlink(missing_ok=True)
    if (processors := Path(folder, "chat_template.json")).exists() and not Path(folder, "chat_template.jinja").exists():
        Path(folder, "chat_template.jinja").write_text(json.loads(processors.read_bytes())["chat_template"])


def _copy_small_files(folder: str, model: str, revision: str | None, remote_code: bool) -> None:
    for name, path in small_files_of(model, revision, remote_code).items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, Path(folder, name))


def _from_mistrals_format(folder: str) -> Config:
    import transformers
    from vllm.transformers_utils.config import get_config

    config = get_config(folder, False, config_format="mistral")
    known = getattr(transformers, config.architectures[0]).config_class
    return dict(config.to_dict(), model_type=known.model_type)


def _unquantised(config: Config) -> Config:
    kept = {name: value for name, value in config.items() if name not in _QUANTISATION}
    return {name: _unquantised(value) if isinstance(value, dict) else value for name, value in kept.items()}


def _is_a_part(name: str, *values: Any) -> bool:
    return name.endswith("_config") and name != "per_layer_config" and all(isinstance(each, dict) for each in values)


def _merged(under: Config, over: Config) -> Config:
    return under | {
        name: _merged(under[name], value) if _is_a_part(name, value, under.get(name)) else value
        for name, value in over.items()
    }


def _changes(old: Config, new: Config) -> Config:
    """Only these are written, so that the config keeps the form in which vLLM would meet it."""
    return {
        name: _changes(old[name], value) if _is_a_part(name, value, old[name]) else value
        for name, value in new.items()
        if json.dumps(value) != json.dumps(old[name])
    }


def _load_config(folder: str, remote_code: bool) -> Any:
    """None for an architecture that only vLLM, or code that we may not run, knows."""
    import transformers

    stated = json.loads(Path(folder, "config.json").read_bytes())
    if stated.get("model_type") in transformers.CONFIG_MAPPING or (remote_code and "auto_map" in stated):
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=remote_code)
    return None


def _save_weights(folder: str, remote_code: bool) -> None:
    import torch
    import transformers

    config = _load_config(folder, remote_code)
    architecture = getattr(transformers, (config.architectures or [""])[0], None)
    if architecture is None or not isinstance(config, architecture.config_class):
        return
    with torch.device("meta"):
        parameters = architecture._from_config(config).num_parameters()
    if parameters > _MOST_PARAMETERS:
        raise ValueError(f"the shrunk model still has {parameters / 1e9:.0f} billion parameters")
    with torch.random.fork_rng(devices=[]), tempfile.TemporaryDirectory() as saved:
        torch.default_generator.manual_seed(0)
        architecture._from_config(config).save_pretrained(saved)
        for weights in Path(saved).glob("*.safetensors*"):
            shutil.move(weights, folder)
