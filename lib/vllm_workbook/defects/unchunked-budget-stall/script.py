"""Without chunked prefill, a prompt longer than max_num_scheduled_tokens is never scheduled, and blocks the queue. The
start-up check looks at max_num_batched_tokens alone. To refuse the settings is healthy.
"""

import os
import random
import sys
import tempfile

os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that this script steps the engine
os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "1"

import torch
import transformers
from vllm import EngineArgs, LLMEngine, SamplingParams
from vllm.platforms import current_platform

torch.manual_seed(0)
shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
config = transformers.LlamaConfig(**shape, num_key_value_heads=2, vocab_size=512, initializer_range=0.2)
model = transformers.AutoModelForCausalLM.from_config(config).float().eval().requires_grad_(False)
model.get_input_embeddings().weight.mul_(0.2)  # or it would only repeat its last token
model.save_pretrained(folder := tempfile.mkdtemp())


def start(**arguments) -> LLMEngine:
    small = {"dtype": "float32", "skip_tokenizer_init": True, "enforce_eager": True, "block_size": 16}
    backend = None if current_platform.is_cpu() else "TRITON_ATTN"  # that one takes float32 and small heads
    return LLMEngine.from_engine_args(EngineArgs(model=folder, attention_backend=backend, **small, **arguments))


def text(seed: int, length: int) -> list[int]:
    return random.Random(seed).choices(range(3, 512), k=length)


def ask(engine: LLMEngine, name: str, prompt: list[int], max_tokens: int = 1) -> None:
    params = SamplingParams(temperature=0, max_tokens=max_tokens, ignore_eos=True, logprobs=0)
    engine.add_request(name, {"prompt_token_ids": prompt}, params)


def outcome(chunked: bool) -> str:
    try:
        engine = start(max_model_len=96, enable_chunked_prefill=chunked, max_num_scheduled_tokens=32)
    except ValueError as refusal:
        if "max_num_scheduled_tokens" not in str(refusal):
            raise
        return "refused"
    ask(engine, "long", text(0, 33))
    return "answered" if any(engine.step() for _ in range(60)) else "stalled"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        assert outcome(chunked=True) == "answered"
    else:
        assert outcome(chunked=False) != "stalled", "the prompt has no answer after 60 steps"
