"""A hybrid model's streaming-input session still holds recurrent states that its last turn superseded. The check that
its next turn fits comes before their release, so at the smallest pool it waits for ever.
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
from vllm.model_executor.layers.mamba.short_conv import ShortConv
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind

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


def feed(engine: LLMEngine, name: str, tokens: list[int], resumable: bool = True) -> None:
    """As AsyncLLM feeds a streaming-input session. An input that is not resumable closes it."""
    params = SamplingParams(temperature=0, max_tokens=1, ignore_eos=True, output_kind=RequestOutputKind.DELTA)
    prompt = {"type": "token", "prompt_token_ids": list(tokens)}
    request = engine.input_processor.process_inputs(
        name, prompt, params, supported_tasks=("generate",), resumable=resumable
    )
    request.external_req_id = name
    engine.output_processor.add_request(request, None, None, 0)
    engine.engine_core.add_request(request)


def run(engine: LLMEngine) -> list[tuple[str, int]]:
    outputs = [output for _ in range(30) for output in engine.step()]
    return [(output.request_id, token) for output in outputs for token in output.outputs[0].token_ids]


def scenario(blocks: int) -> None:
    # Not stock: this stands for the recurrent layers that cannot save a state from inside a chunk.
    ShortConv.get_cache_checkpoint_alignment = lambda _: None
    engine = start(max_model_len=96, enable_prefix_caching=True, num_gpu_blocks_override=blocks)
    context, right = [], []
    for seed, length in enumerate((7, 37, 37)):
        feed(engine, "session", text(seed, length))
        context += text(seed, length)
        right.append(("session", best(context)[0]))
    got = run(engine)
    assert got == right, f"the turns got {got} in 30 steps, and transformers says {right}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(blocks=30)
    else:
        scenario(blocks=9)
