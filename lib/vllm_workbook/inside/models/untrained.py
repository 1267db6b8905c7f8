"""Tiny models with random weights. Their tokens win by little, so even slight damage to a cache changes them."""

from typing import Any

from .counting import configure


def build_untrained_model(folder: str) -> None:
    _save(folder, configure("lfm2", vocabulary=256))


def build_window_model(folder: str) -> None:
    """Each of its layers has a sliding window of 24 tokens."""
    from transformers import MistralConfig

    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    _save(folder, MistralConfig(**shape, num_key_value_heads=2, vocab_size=256, sliding_window=24))


def _save(folder: str, config: Any) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    config.initializer_range = 0.2
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).float().requires_grad_(False)
    model.get_input_embeddings().weight.mul_(0.2)  # or it would only repeat its last token
    model.save_pretrained(folder)
