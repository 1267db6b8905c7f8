"""Each position of a prompt embedding holds the placeholder token 0. repetition_penalty takes that for part of the
prompt, and punishes it. In Qwen and Llama 3, token 0 is the exclamation mark.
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
    return model, LLM(folder, attention_backend=backend, enable_prompt_embeds=True, **small)


def scenario(as_embeddings: bool) -> None:
    model, llm = start()
    prompts = torch.randint(1, 64, (2000, 4))
    if not as_embeddings:
        prompts[:, 0] = 0  # then the penalty is due
    logits = model(prompts).logits[:, -1]
    prompt = prompts[(logits[:, 0] - logits[:, 1:].amax(-1)).argmax()]  # one that the model answers with token 0
    embedded = {"prompt_embeds": model.get_input_embeddings()(prompt)}
    params = SamplingParams(temperature=0, max_tokens=1, repetition_penalty=2.0)
    [output] = llm.generate(embedded if as_embeddings else {"prompt_token_ids": prompt.tolist()}, params)
    [token] = output.outputs[0].token_ids
    assert (token == 0) == as_embeddings, f"the answer is token {token}, and without a penalty it is token 0"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(as_embeddings=False)
    else:
        scenario(as_embeddings=True)
