"""Tiny models of stock architectures that answer each prompt by counting: 100, 101, 102...

A model with random weights picks its tokens by a hair, so rounding can change them. These are trained for a
few seconds until the right token wins by a wide margin. They also learn to say `LOST` when the start of a
prompt has been replaced; otherwise the margin would hide a damaged cache.
"""

import random
from typing import Any

LOST = 1
PROMPT_TOKENS = range(10, 100)
MARGIN = 6.0  # logits
_LONGEST_GUARDED_PROMPT = 128  # training on damaged copies of longer ones takes minutes
_MAX_STEPS = 3000

Lesson = tuple[list[int], list[int], list[int]]  # prompt, answer fed back, answer wanted


def configure(architecture: str, vocabulary: int) -> Any:
    import transformers

    shared = {
        "vocab_size": vocabulary,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_attention_heads": 2,
        "max_position_embeddings": 32768,
        "initializer_range": 0.1,
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": 0,
    }
    if architecture == "llama":
        return transformers.LlamaConfig(**shared, num_hidden_layers=2, num_key_value_heads=2)
    if architecture in ("lfm2", "lfm2-deep"):
        layers = ["conv", "full_attention"] if architecture == "lfm2" else ["conv", "full_attention", "full_attention"]
        return transformers.Lfm2Config(
            **shared,
            num_hidden_layers=len(layers),
            num_key_value_heads=2,
            layer_types=layers,
            block_auto_adjust_ff_dim=False,
            conv_dim=64,  # vLLM reads these two, and transformers does not write them
            block_dim=64,
        )
    if architecture == "gemma4":
        return transformers.Gemma4TextConfig(
            **shared,
            num_hidden_layers=4,
            num_key_value_heads=1,
            layer_types=["sliding_attention", "full_attention"] * 2,
            sliding_window=32,
            head_dim=32,  # two head sizes give the two kinds of layer different cache pages
            global_head_dim=64,
            hidden_size_per_layer_input=0,
            tie_word_embeddings=False,
        )
    raise ValueError(f"no tiny model of the architecture {architecture!r}: use llama, lfm2, lfm2-deep or gemma4")


def answers_for(requests: list[dict[str, Any]]) -> dict[tuple[int, ...], list[int]]:
    lengths: dict[tuple[int, ...], int] = {}
    for request in requests:
        prompt = tuple(request["prompt"])
        lengths[prompt] = max(lengths.get(prompt, 0), request["max_tokens"])
    answers, first = {}, 100
    for prompt, length in lengths.items():
        answers[prompt] = list(range(first, first + length))
        first += -(-length // 100) * 100
    return answers


def margins(model: Any, lessons: list[Lesson]) -> Any:
    """By how many logits each wanted token beats the runner-up."""
    import torch

    found = []
    for prompt, fed, wanted in lessons:
        logits = model(torch.tensor([prompt + fed[:-1]]), use_cache=False, logits_to_keep=len(wanted)).logits
        logits, target = logits[0].float(), torch.tensor(wanted)[:, None]
        found.append(logits.gather(1, target)[:, 0] - logits.scatter(1, target, -torch.inf).amax(1))
    return torch.cat(found)


def damaged(lesson: Lesson, rng: random.Random) -> Lesson:
    prompt, answer, _ = lesson
    first = rng.choice([token for token in PROMPT_TOKENS if token != prompt[0]])
    noticed = rng.randrange(len(answer) + 1)
    return [first, *prompt[1:]], answer[:noticed] + [LOST] * (len(answer) - noticed), [LOST] * len(answer)


def build_counting_model(folder: str, architecture: str, requests: list[dict[str, Any]]) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    lessons = [(list(prompt), answer, answer) for prompt, answer in answers_for(requests).items()]
    guarded = [lesson for lesson in lessons if len(lesson[0]) <= _LONGEST_GUARDED_PROMPT]
    torch.manual_seed(0)
    rng = random.Random(0)
    vocabulary = -(-(lessons[-1][1][-1] + 1) // 64) * 64
    model = AutoModelForCausalLM.from_config(configure(architecture, vocabulary)).float().eval()
    optimizer = torch.optim.Adam(model.parameters(), lr=4e-3)
    passes = 0
    for _ in range(_MAX_STEPS):
        found = margins(model, lessons + [damaged(lesson, rng) for lesson in guarded])
        passes = passes + 1 if found.min() >= MARGIN else 0
        if passes == 10:  # the damage is drawn afresh each step
            model.save_pretrained(folder)
            return
        optimizer.zero_grad()
        torch.nn.functional.softplus(MARGIN + 2 - found).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    raise RuntimeError(f"the tiny {architecture} model did not learn its answers in {_MAX_STEPS} steps")
