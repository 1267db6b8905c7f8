"""A script for `vllm-workbook check`: every hook attaches, and a tiny engine answers as transformers does."""

import importlib
import os
import tempfile

import torch
import vllm
from transformers import LlamaConfig, LlamaForCausalLM

from vllm_workbook.inside import compat, hooks, trace_so_far, watch_cache_groups
from vllm_workbook.inside.models.reference import greedy_tokens
from vllm_workbook.inside.serving import replies

torch.manual_seed(0)
shape = {"vocab_size": 256, "hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
model = tempfile.mkdtemp()
LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, initializer_range=0.2, **shape)).save_pretrained(model)

watch_cache_groups()
llm = vllm.LLM(model, skip_tokenizer_init=True, dtype="float32", max_model_len=64, max_num_seqs=4)
prompt = list(range(10, 30))
[output] = llm.generate({"prompt_token_ids": prompt}, vllm.SamplingParams(temperature=0, max_tokens=4, ignore_eos=True))
assert [list(output.outputs[0].token_ids)] == greedy_tokens(model, [{"prompt": prompt, "max_tokens": 4}])
assert len(trace_so_far()) >= 4

# This hook attaches only where replies are dictated.
os.environ[replies.REPLIES] = "[]"
replies.install()

expected = compat.hooks_of(vllm.__version__)
for hook in expected:
    importlib.import_module(hook.module)
missing = [str(hook) for hook in expected if hook not in hooks.attached]
assert not missing, f"these hooks did not attach: {missing}"
