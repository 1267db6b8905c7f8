"""A script for `vllm-workbook check`: how fast a two-layer Llama decodes four requests, by CPU time."""

import tempfile
import time

from transformers import LlamaConfig
from vllm import LLM, SamplingParams

STEPS = 60
config = LlamaConfig(vocab_size=256, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
config.architectures = ["LlamaForCausalLM"]
model = tempfile.mkdtemp()
config.save_pretrained(model)
llm = LLM(
    model,
    load_format="dummy",
    dtype="float32",
    skip_tokenizer_init=True,
    max_model_len=128,
    max_num_seqs=4,
    max_num_batched_tokens=128,
)
greedy = SamplingParams(temperature=0, max_tokens=STEPS, ignore_eos=True)
rates = []
for _ in range(3):
    started = time.process_time()
    outputs = llm.generate([{"prompt_token_ids": [token] * 20} for token in range(4)], greedy, use_tqdm=False)
    rates.append(STEPS / (time.process_time() - started))
    assert [len(output.outputs[0].token_ids) for output in outputs] == [STEPS] * 4
print(f"{sorted(rates)[1]:.1f} steps a second")
