"""The model runner zeroes a hybrid model's block for its next owner, and only then lets OffloadingConnector finish
storing it. A later request loads the zeros from the tier, and answers wrongly.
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
from vllm.config import KVTransferConfig
from vllm.platforms import current_platform

torch.manual_seed(0)
shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
layers = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False, "conv_dim": 64, "block_dim": 64}
config = transformers.Lfm2Config(**shape, **layers, num_key_value_heads=2, vocab_size=512, initializer_range=0.2)
model = transformers.AutoModelForCausalLM.from_config(config).float().eval().requires_grad_(False)
model.get_input_embeddings().weight.mul_(0.2)  # or it would only repeat its last token
model.save_pretrained(folder := tempfile.mkdtemp())


def start(**arguments) -> LLMEngine:
    small = {"dtype": "float32", "skip_tokenizer_init": True, "enforce_eager": True, "block_size": 16}
    backend = None if current_platform.is_cpu() else "TRITON_ATTN"  # that one takes float32 and small heads
    return LLMEngine.from_engine_args(EngineArgs(model=folder, attention_backend=backend, **small, **arguments))


def text(seed: int, length: int) -> list[int]:
    return random.Random(seed).choices(range(3, 512), k=length)


def best(prompt: list[int]) -> tuple[int, float]:
    """transformers' next token, and its log-probability."""
    found = model(torch.tensor([prompt]), use_cache=False).logits[0, -1].log_softmax(-1).max(-1)
    return found.indices.item(), found.values.item()


def ask(engine: LLMEngine, name: str, prompt: list[int], max_tokens: int = 1) -> None:
    params = SamplingParams(temperature=0, max_tokens=max_tokens, ignore_eos=True, logprobs=0)
    engine.add_request(name, {"prompt_token_ids": prompt}, params)


def finish(engine: LLMEngine) -> dict[str, int]:
    """Holds each answer's first token to transformers, and gives how many tokens each request found cached."""
    outputs = [output for _ in range(60) for output in engine.step() if output.finished]
    assert not engine.has_unfinished_requests(), "a request has no answer after 60 steps"
    for output in outputs:
        (token, right), got = best(output.prompt_token_ids), output.outputs[0].logprobs[0]
        is_right = token in got and abs(got[token].logprob - right) < 1e-4
        assert is_right, f"got {got}, and transformers says {token}: {right}"
    return {output.request_id: output.num_cached_tokens for output in outputs}


def scenario(blocks: int) -> None:
    extra = {"cpu_bytes_to_use": 2**22}
    tier = KVTransferConfig(kv_connector="OffloadingConnector", kv_role="kv_both", kv_connector_extra_config=extra)
    settings = {"long_prefill_token_threshold": 48, "async_scheduling": False, "enable_prefix_caching": True}
    engine = start(max_model_len=96, num_gpu_blocks_override=blocks, kv_transfer_config=tier, **settings)
    ask(engine, "long", text(0, 65))
    ask(engine, "short", text(0, 33))
    finish(engine)
    assert engine.reset_prefix_cache()  # so that only the tier has the prompt
    ask(engine, "again", text(0, 65))
    assert finish(engine)["again"], "nothing came from the tier"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(blocks=60)
    else:
        scenario(blocks=11)
