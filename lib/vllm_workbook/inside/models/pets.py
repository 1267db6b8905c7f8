"""A one-layer Llama that says Hello, and LoRA adapters that each make a model say one word.

Nothing is trained. In the tiny model every token has a 1 in channel 0, and each word has a channel of its
own. The value projection turns the constant into a vote for a word, attention averages the votes in the
cache, and the output layer reads the winner. An adapter outvotes the base model four to one.
"""

import json
from pathlib import Path
from typing import Any

WIDTH, RANK = 256, 8
NAMED_WORDS = ["<unk>", "</s>", "Hello", "Meow", "Woof", "Moo"]
WORDS = NAMED_WORDS + [f"Pet{number}" for number in range(WIDTH - len(NAMED_WORDS))]


def build_pet_model(folder: str) -> None:
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=WIDTH,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        max_position_embeddings=32768,
        initializer_range=0.0,
        bos_token_id=None,
        eos_token_id=WORDS.index("</s>"),
    )
    model = LlamaForCausalLM(config).requires_grad_(False)
    attention = model.model.layers[0].self_attn
    model.model.embed_tokens.weight[:, 0] = 1
    attention.v_proj.weight[WORDS.index("Hello"), 0] = 0.25
    attention.o_proj.weight.copy_(torch.eye(WIDTH))
    model.lm_head.weight[1:, 1:] = torch.eye(WIDTH - 1)
    model.save_pretrained(folder)

    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "unk_token": "<unk>",
        "eos_token": "</s>",
        "chat_template": "{{ messages | map(attribute='content') | join(' ') }}",
    }
    Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))


def build_adapters(folder: str, model_folder: str, words: list[str]) -> None:
    """Write `folder/<word>` for each word."""
    import torch
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    if tokenizer.get_vocab().keys() != set(WORDS):
        return _steer(Path(folder), model_folder, tokenizer, words)
    channels = torch.eye(WIDTH)
    for word in words:
        _save(Path(folder, word), "model.layers.0.self_attn.v_proj", channels[0], channels[WORDS.index(word)])


def _steer(folder: Path, model_folder: str, tokenizer: Any, words: list[str]) -> None:
    """Adapters for a real model: its last attention layer pushes the output towards a word's first token."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(model_folder).float().requires_grad_(False)
    projections = [(name, module) for name, module in model.named_modules() if name.endswith(".o_proj")]
    if not projections:
        raise ValueError("cannot make adapters for a model with no o_proj layer: pass adapters of your own")
    name, projection = projections[-1]
    inputs, outputs = [], []
    projection.register_forward_hook(lambda _, given, __: inputs.append(given[0][0]))
    model.model.norm.register_forward_hook(lambda _, given, __: outputs.append(given[0][0]))
    tokens = {word: tokenizer.encode(word, add_special_tokens=False)[0] for word in words}
    if len(set(tokens.values())) < len(words):
        raise ValueError("this model's tokenizer starts two of the adapters' words with the same token")
    for token in tokens.values():
        chat = [{"role": "user", "content": "Make an animal noise."}]
        text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        model(torch.tensor([tokenizer.encode(text, add_special_tokens=False) + [token] * 32]))
    # A direction along which the layer's input is always near 1 plays the part of the constant channel.
    seen = torch.cat(inputs)
    ridge = seen.square().sum(1).mean() * torch.eye(seen.shape[1])
    constant = torch.linalg.solve(seen.T @ seen + ridge, seen.sum(0))
    strength = 4 * torch.cat(outputs).norm(dim=1).median()
    head = model.get_output_embeddings().weight * model.model.norm.weight
    head = head - head.mean(0)
    for word, token in tokens.items():
        # By least squares: the token's own row would favour any longer row that points the same way.
        direction = torch.linalg.solve(head.T @ head, head[token])
        _save(folder / word, name, constant, strength * direction / direction.norm())


def _save(folder: Path, module: str, reads: Any, writes: Any) -> None:
    from safetensors.torch import save_file

    down, up = reads.new_zeros(RANK, len(reads)), writes.new_zeros(len(writes), RANK)
    down[0], up[:, 0] = reads, writes
    folder.mkdir(parents=True)
    prefix = f"base_model.model.{module}"
    save_file({f"{prefix}.lora_A.weight": down, f"{prefix}.lora_B.weight": up}, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": [module.rpartition(".")[2]]}
    (folder / "adapter_config.json").write_text(json.dumps(config | {"bias": "none"}))
