"""A one-layer Llama that answers with the token that is most common in its context.

Nothing is trained. Each token votes for itself through its value, and attention averages the votes in the cache. So the
answer changes when a cached block holds no votes.
"""

TOKENS = 32


def build_majority_model(folder: str) -> None:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=TOKENS,
        hidden_size=2 * TOKENS,  # the token, then the votes
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=32768,
        initializer_range=0.0,
        bos_token_id=None,
        eos_token_id=None,
    )
    model = LlamaForCausalLM(config).requires_grad_(False)
    attention, same = model.model.layers[0].self_attn, torch.eye(TOKENS)
    model.model.embed_tokens.weight[:, :TOKENS] = same
    attention.v_proj.weight[:TOKENS, :TOKENS] = same
    attention.o_proj.weight[TOKENS:, :TOKENS] = same
    model.lm_head.weight[:, TOKENS:] = 10 * same  # a lead of one vote in twenty is five logits
    model.save_pretrained(folder)
