"""Logprob.rank is documented as a token's rank in the vocabulary. With logprob_token_ids it is the token's place in
that list, even for the sampled token. To give no rank for another token is healthy.
"""

import os
import sys
import tempfile

os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "1"

import torch
import transformers
from vllm import LLM, SamplingParams
from vllm.platforms import current_platform


def start() -> tuple[transformers.PreTrainedModel, LLM]:
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(**shape, vocab_size=64, initializer_range=0.2, eos_token_id=None)
    model = transformers.AutoModelForCausalLM.from_config(config).float().eval().requires_grad_(False)
    model.save_pretrained(folder := tempfile.mkdtemp())
    small = {"dtype": "float32", "skip_tokenizer_init": True, "enforce_eager": True, "max_model_len": 64}
    backend = None if current_platform.is_cpu() else "TRITON_ATTN"  # that one takes float32 and small heads
    return model, LLM(folder, attention_backend=backend, **small)


def scenario(is_listed: bool) -> None:
    model, llm = start()
    order = model(torch.tensor([[5, 6, 7]])).logits[0, -1].argsort(descending=True).tolist()
    best, other = order[0], order[-1 if is_listed else 1]
    wanted = {"logprob_token_ids": [other, best]} if is_listed else {"logprobs": 2}
    [output] = llm.generate({"prompt_token_ids": [5, 6, 7]}, SamplingParams(temperature=0, max_tokens=1, **wanted))
    [row] = output.outputs[0].logprobs
    got, right = (row[best].rank, row[other].rank), [(1, 64), (1, None)] if is_listed else [(1, 2)]
    assert got in right, f"the tokens of ranks {right[0]} are given the ranks {got}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(is_listed=False)
    else:
        scenario(is_listed=True)
