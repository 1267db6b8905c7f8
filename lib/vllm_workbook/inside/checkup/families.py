"""Tiny models with random weights, and the tokens that transformers gives."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

from ..models.counting import configure

SMALL = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "pad_token_id": 0,
}
FAMILIES: dict[str, Callable[[], Any]] = {
    "Llama": lambda: transformers.LlamaConfig(**SMALL),
    "Qwen3": lambda: transformers.Qwen3Config(**SMALL, head_dim=32),
    "Qwen3 MoE": lambda: transformers.Qwen3MoeConfig(
        **SMALL, head_dim=32, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=64
    ),
    "OPT": lambda: transformers.OPTConfig(**SMALL, ffn_dim=128, word_embed_proj_dim=64, init_std=0.2),
    "Gemma 2": lambda: transformers.Gemma2Config(**SMALL, head_dim=32, sliding_window=16, attn_logit_softcapping=2.0),
    "Gemma 4": lambda: configure("gemma4", 256),
    "LFM2": lambda: configure("lfm2", 256),
    "Granite (Mamba-2)": lambda: transformers.GraniteMoeHybridConfig(
        **SMALL,
        layer_types=["mamba", "attention"],
        num_local_experts=0,
        num_experts_per_tok=0,
        shared_intermediate_size=128,
        mamba_n_heads=4,
        mamba_d_head=32,
        mamba_d_state=8,
        mamba_chunk_size=16,
        position_embedding_type="nope",
    ),
    "GPT-2": lambda: transformers.GPT2Config(vocab_size=256, n_embd=64, n_layer=2, n_head=2),
    "BLOOM (ALiBi)": lambda: transformers.BloomConfig(vocab_size=256, hidden_size=128, n_layer=2, n_head=4),
    "gpt-oss (attention sinks)": lambda: transformers.GptOssConfig(
        **SMALL, head_dim=32, sliding_window=16, num_local_experts=4, num_experts_per_tok=2
    ),
    "DeepSeek V3 (MLA)": lambda: transformers.DeepseekV3Config(
        **SMALL,
        moe_intermediate_size=64,
        n_routed_experts=4,
        num_experts_per_tok=2,
        n_group=1,
        topk_group=1,
        first_k_dense_replace=1,
        q_lora_rank=32,
        topk_method="noaux_tc",
        scoring_func="sigmoid",
    ),
    "Mamba-1": lambda: transformers.MambaConfig(vocab_size=256, hidden_size=64, num_hidden_layers=2, state_size=8),
    "Qwen3.5 (gated delta)": lambda: transformers.Qwen3_5TextConfig(
        **SMALL,
        layer_types=["linear_attention", "full_attention"],
        head_dim=32,
        linear_key_head_dim=16,
        linear_value_head_dim=16,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
    ),
}


def save_random_model(family: str) -> Any:
    """Into the folder "model"."""
    torch.manual_seed(0)
    config = FAMILIES[family]()
    config.initializer_range, config.max_position_embeddings = 0.2, 1024
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").float().eval()
    for name, values in model.named_parameters():
        if name.endswith(("sinks", "proj_bias")):  # near zero, leaving them out would change nothing
            values.data.normal_()
    model.save_pretrained("model")
    return model


def answer_of(model: Any, prompt: list[int], count: int) -> list[int]:
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(model(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax()))
    return tokens[len(prompt) :]
