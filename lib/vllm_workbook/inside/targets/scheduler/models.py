"""The tiny models of the search: their layers for the ledger, and their configuration for a real engine."""

from typing import Any, NamedTuple

from .workloads import VOCABULARY

_SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": 0,
}


class Model(NamedTuple):
    words: str
    family: str  # transformers' name
    layers: tuple[str, ...]  # each "full", "window" or "state"
    options: dict[str, Any]
    checkpoints: bool = False  # whether its recurrent layers save a state from inside a chunk

    @property
    def config(self) -> dict[str, Any]:
        return _SHAPE | {"num_hidden_layers": len(self.layers)} | self.options

    @property
    def window(self) -> int:
        return int(self.options.get("sliding_window", 0))


def _hybrid(words: str, attention_layers: int, checkpoints: bool) -> Model:
    kinds = ["conv"] + ["full_attention"] * attention_layers
    options = {"layer_types": kinds, "block_auto_adjust_ff_dim": False, "conv_dim": 64, "block_dim": 64}
    return Model(words, "Lfm2", ("state",) + ("full",) * attention_layers, options, checkpoints)


_GEMMA = {"head_dim": 32, "sliding_window": 34, "attn_logit_softcapping": None, "final_logit_softcapping": None}

# The simplest come first.
MODELS = {
    "full": Model("full attention", "Llama", ("full", "full"), {}),
    "window": Model("a sliding window", "Mistral", ("window", "window"), {"sliding_window": 24}),
    "mixed": Model("sliding-window and full layers", "Gemma2", ("window", "full"), _GEMMA),
    "hybrid": _hybrid("a hybrid model", 1, checkpoints=True),
    "deep-hybrid": _hybrid("a hybrid model with three cache groups", 2, checkpoints=True),
    "plain-hybrid": _hybrid("a hybrid model without checkpoints", 1, checkpoints=False),
}
