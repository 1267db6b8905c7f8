"""The right answers, from transformers alone."""

import json
from pathlib import Path
from typing import Any


def greedy_tokens(folder: str, requests: list[dict[str, Any]], dtype: str = "float32") -> list[list[int]]:
    """Each request's greedy continuation, computed alone and without a cache."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder).to(getattr(torch, dtype)).eval()
    answers = []
    for request in requests:
        tokens = list(request["prompt"])
        with torch.no_grad():
            for _ in range(request["max_tokens"]):
                tokens.append(int(model(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax()))
        answers.append(tokens[len(request["prompt"]) :])
    return answers


def write_reference(folder: str, model_folder: str, requests: list[dict[str, Any]]) -> None:
    Path(folder).mkdir()
    Path(folder, "tokens.json").write_text(json.dumps(greedy_tokens(model_folder, requests)))
