"""A one-layer Llama that always says the same tokens, whatever it is asked.

Nothing is trained. Each token has a channel of its own, and the output layer maps it to the token that comes next.
"""

import json
from pathlib import Path

_CHANNELS = 64


def build_reciting_model(folder: str, prompt_end: str, pieces: list[str]) -> None:
    """Each of the `pieces` is one token, and no two may be the same. Every prompt ends with the token `prompt_end`."""
    import torch
    from tokenizers import Tokenizer, decoders, models
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = Tokenizer(models.WordLevel({"<unk>": 0, "</s>": 1}, unk_token="<unk>"))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_tokens([prompt_end, *pieces])
    Path(folder).mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    template = "{{ messages[-1].content }}" + prompt_end
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>", "chat_template": template}
    Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))

    shape = {"hidden_size": _CHANNELS, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(**shape, vocab_size=_CHANNELS, initializer_range=0.0, bos_token_id=None, eos_token_id=1)
    model = LlamaForCausalLM(config).requires_grad_(False)
    model.model.embed_tokens.weight.copy_(torch.eye(_CHANNELS))
    said = [tokenizer.token_to_id(token) for token in [prompt_end, *pieces, "</s>"]]
    model.lm_head.weight[said[1:], said[:-1]] = 10
    model.save_pretrained(folder)
