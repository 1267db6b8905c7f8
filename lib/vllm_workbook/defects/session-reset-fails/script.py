"""A forced reset of the prefix cache preempts what runs, but a streaming-input session that waits for its next input
keeps its blocks. The reset then raises. pause_generation(mode="keep") calls the same code.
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
from vllm.sampling_params import RequestOutputKind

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


def scenario(resets_between_turns: bool) -> None:
    engine, first, second = start(max_model_len=96), text(0, 20), text(1, 5)
    assert engine.reset_prefix_cache(reset_running_requests=True)
    feed(engine, "session", first)
    got = run(engine)
    if resets_between_turns:
        assert engine.reset_prefix_cache(reset_running_requests=True), "the cache was not reset"
    feed(engine, "session", second)
    got += run(engine)
    right = [("session", best(first)[0]), ("session", best(first + second)[0])]
    assert got == right, f"the session got {got}, and transformers says {right}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(resets_between_turns=False)
    else:
        scenario(resets_between_turns=True)
