"""Shrinks a model's config by rules that go by the names of its fields.

Heads keep their size and layers their order, because rotary tables and layer patterns depend on those.
"""

import itertools
import math
import re
from typing import Any

Config = dict[str, Any]

_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "encoder_layers", "decoder_layers", "depth")
_HEADS = ("num_attention_heads", "n_head", "n_heads", "encoder_attention_heads", "decoder_attention_heads")
_WIDTHS = ("hidden_size", "n_embd", "n_embed", "d_model")
TEXT_PARTS = ("text_config", "llm_config", "language_config")
_LAYER_NUMBERS = re.compile(r"(?!no_rope_).*(_ids|_idxs|_indices|_indexes|_layers)")
# Each says where a second kind of layer first comes.
_FIRST_OF_A_KIND = re.compile(r"first_k_dense_replace|num_dense_layers|\w+_layer_(offset|start_index)")
_PERIOD = re.compile(r"\w+_(interval|layer_step|sparse_step|layer_freq|every_n_layers)|_?sliding_window_pattern")
_FEED_FORWARD = re.compile(
    r"(\w+_)?(intermediate_size(_mlp)?|ffn_dim|ffn_hidden_size|ff_dim|n_inner)|expert_hidden_dim"
)
_EXPERTS = re.compile(r"(moe_)?num_(local_)?experts|n_routed_experts|zero_expert_num")
_CHOSEN_EXPERTS = re.compile(r"num_experts_per_tok(en)?|experts_per_token|moe_k|moe_topk|top_k_experts")
_KV_HEADS = re.compile(r"(\w+_)?num_(key_value|kv)_heads|num_global_key_value_heads|num_query_groups")
_MOST_LAYERS = 16
_CEILINGS = {
    "n_group": 2,
    "num_expert_group": 2,
    "topk_group": 1,
    "q_lora_rank": 128,
    "hidden_size_per_layer_input": 32,
    "ngram_vocab_size_base": 4096,
}


def shrink(config: Config, ranks: int = 1, stages: int = 1) -> Config:
    """The result divides among `ranks` parallel workers, and each of a pipeline's `stages` keeps its kinds of layer."""
    part = next((name for name in TEXT_PARTS if isinstance(config.get(name), dict)), None)
    text = config[part] if part else config
    small_text = _narrow(_shorten(text, stages), math.lcm(4, ranks))
    old_width, new_width = _first(text, _WIDTHS), _first(small_text, _WIDTHS)
    small = config | {part: small_text} if part else small_text
    if part and config.get("hidden_size") == old_width:
        small["hidden_size"] = new_width
    for name, tower in config.items():
        if name in ("vision_config", "audio_config") and isinstance(tower, dict):
            small[name] = _shorten(tower, 1)
            # A tower keeps its own width, but must end in the text's.
            outputs = ["out_hidden_size", "text_hidden_size", "output_dim", *(["hidden_size"] * ("embed_dim" in tower))]
            small[name] |= {key: new_width for key in outputs if tower.get(key) == old_width}
    return small


def _first(config: Config, names: tuple[str, ...]) -> int:
    return next((config[name] for name in names if _is_size(config.get(name))), 0)


def _is_size(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_layer_numbers(name: str, value: Any) -> bool:
    is_numbers = isinstance(value, list) and all(type(each) is int for each in value)
    return is_numbers and bool(_LAYER_NUMBERS.fullmatch(name)) and "token" not in name


def _is_for_each_layer(name: str, value: Any, layers: int) -> bool:
    is_sequence = isinstance(value, list) or (isinstance(value, str) and "pattern" in name)
    is_about_layers = layers > 5 or "layer" in name  # a short list may have that length by chance
    return is_sequence and len(value) == layers and is_about_layers and not _is_layer_numbers(name, value)


def _layers_needed(config: Config, layers: int) -> int:
    """How many of the first layers it takes to have one of each kind."""
    needs = [1]
    for name, value in config.items():
        if _is_for_each_layer(name, value, layers):
            needs += [value.index(kind) + 1 for kind in value]
        elif _is_layer_numbers(name, value) and value:
            needs += [min(value) + 1, next(number for number in range(layers + 2) if number not in value) + 1]
        elif _is_size(value) and _FIRST_OF_A_KIND.fullmatch(name):
            needs.append(value + 1)
        elif _is_size(value) and _PERIOD.fullmatch(name):
            needs.append(value)
        elif isinstance(value, dict) and name == "linear_attn_config":
            needs.append(_layers_needed(value, layers))
    return max(need for need in needs if need <= _MOST_LAYERS)


def _kinds_by_stage(kinds: Any, stages: int) -> list[set[str]]:
    """As vLLM divides layers: those left over go to the stages before the last."""
    sizes = [len(kinds) // stages] * stages
    for extra in range(len(kinds) % stages):
        sizes[-2 - extra] += 1
    ends = list(itertools.accumulate(sizes))
    return [set(map(str, kinds[end - size : end])) for size, end in zip(sizes, ends, strict=True)]


def _layers_for_a_pipeline(config: Config, layers: int, least: int, stages: int) -> int:
    lists = [value for name, value in config.items() if _is_for_each_layer(name, value, layers)]
    for kept in range(least * stages, layers):
        if all(_kinds_by_stage(kinds[:kept], stages) == _kinds_by_stage(kinds, stages) for kinds in lists):
            return kept
    return layers


def _shorten(config: Config, stages: int) -> Config:
    layers = _first(config, _LAYERS)
    if not layers:
        return dict(config)
    period = _layers_needed(config, layers)
    shares_caches = _is_size(config.get("num_kv_shared_layers"))  # the last layers read those of their kind
    kept = min(layers, max(2, 2 * period if shares_caches else period))
    if stages > 1:
        kept = max(kept, _layers_for_a_pipeline(config, layers, period, stages))
    small = _first_layers(config, layers, kept)
    small |= {name: min(config[name], kept) for name in _LAYERS if _is_size(config.get(name))}
    if shares_caches:
        small["num_kv_shared_layers"] = max(0, kept - period)
    if _is_size(config.get("moe_layer_end_index")):
        small["moe_layer_end_index"] = kept - 1
    if _is_size(config.get("n_recurrent_layers")):  # three stretches, each of which needs a layer
        stretch = period + period % 2  # attention and feed-forward blocks count as two
        small = _first_layers(config, layers, 3 * stretch) | {"num_hidden_layers": 3 * stretch}
        small |= dict.fromkeys(("n_input_layers", "n_recurrent_layers", "n_output_layers"), stretch)
    if _is_size(config.get("num_layers_per_stack")):
        small["num_layers_per_stack"] = 1
        small["num_hidden_layers"] = layers // config["num_layers_per_stack"]
    return small


def _first_layers(config: Config, layers: int, kept: int) -> Config:
    small = dict(config)
    for name, value in config.items():
        if _is_for_each_layer(name, value, layers):
            small[name] = value[:kept]
        elif _is_layer_numbers(name, value):
            small[name] = [number for number in value if number < kept]
        elif isinstance(value, dict) and name == "per_layer_config":
            small[name] = {number: each for number, each in value.items() if int(number) < kept}
        elif isinstance(value, dict) and name == "linear_attn_config":
            small[name] = _first_layers(value, layers, kept + 1)  # it counts from 1
    return small


def _narrow(config: Config, heads: int) -> Config:
    old_heads, old_width = _first(config, _HEADS), _first(config, _WIDTHS)
    head_size = config.get("head_dim") or config.get("qk_rope_head_dim")
    if old_heads and old_width % old_heads == 0 and head_size in (None, old_width // old_heads):
        width = old_width // old_heads * heads
    else:
        width = 64 * heads

    def resize(name: str, size: Any) -> Any:
        if isinstance(size, list) and name in ("intermediate_size", "num_attention_heads_per_layer"):
            return [resize(name.removesuffix("_per_layer"), each) for each in size]
        if not _is_size(size):
            return size
        if name in (*_HEADS, "swa_num_attention_heads", "linear_num_key_heads", "linear_num_heads"):
            return heads
        if name == "linear_num_value_heads":
            return heads * (size // config["linear_num_key_heads"])
        if _KV_HEADS.fullmatch(name):
            if size == old_heads:
                return heads
            return 1 if size == 1 else heads // 2
        if name in (*_WIDTHS, "word_embed_proj_dim", "attention_hidden_size", "block_dim", "conv_dim"):
            return size * width // old_width
        if _FEED_FORWARD.fullmatch(name):
            return 4 * width if size == 4 * old_width else 32 * heads  # some models take that ratio for granted
        if _EXPERTS.fullmatch(name):
            return min(size, 2 * heads)
        if _CHOSEN_EXPERTS.fullmatch(name):
            return min(size, 2)
        return min(size, _CEILINGS.get(name, size))

    small = {name: resize(name, size) for name, size in config.items()}
    return small | _state_space_sizes(config, width, heads)


def _state_space_sizes(config: Config, width: int, heads: int) -> Config:
    """A Mamba-2 layer's heads must fill its inner width exactly."""
    inner = int(width * (config.get("mamba_expand") or config.get("expand") or 2))
    sizes = dict.fromkeys(("mamba_n_heads", "n_mamba_heads", "mamba_num_heads"), 2 * heads)
    sizes |= dict.fromkeys(("mamba_d_head", "mamba_headdim", "mamba_head_dim"), inner // (2 * heads))
    sizes |= {name: min(config.get(name) or 1, heads) for name in ("mamba_n_groups", "mamba_ngroups", "n_groups")}
    sizes["mamba_d_ssm"] = inner
    if "state_size" in config:  # a model with no attention uses the plain names
        sizes |= {"num_heads": 2 * heads, "head_dim": inner // (2 * heads), "intermediate_size": inner}
    return {name: size for name, size in sizes.items() if _is_size(config.get(name))}
