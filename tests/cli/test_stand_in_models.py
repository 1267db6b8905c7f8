"""A miniature, or a plain model, neither makes a defect nor voids a comparison."""

import json

import pytest

from tests.support import result_in, workbook
from vllm_workbook.inside.targets.front_end.families import families
from vllm_workbook.inside.targets.front_end.model import files_of

pytestmark = [pytest.mark.build, pytest.mark.full]

HYBRID = {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "dtype": "bfloat16",
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "mtp_num_hidden_layers": 1,
}
FP8 = {"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}}
PARSERS = "--reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser qwen3_coder"
QUOTING = "One writes <tool_call>\n<function=example>\n</function>\n</tool_call> for that.</think>Hello."
CLIENT = """\
import requests

body = {"messages": [{"role": "user", "content": "Hi."}], "tools": [{"type": "function", "function": {"name": "tide"}}]}
message = requests.post("http://localhost:8000/v1/chat/completions", json=body).json()["choices"][0]["message"]
assert not message.get("tool_calls"), f"a call that was never offered: {message['tool_calls']}"
"""


def layers(count):
    return {"num_hidden_layers": count, "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * (count // 4)}


def served(folder, release, config, options, *more):
    (model := folder / "model").mkdir()
    for name, text in files_of(families()["qwen3_xml + qwen3 reasoning"]).items():
        (model / name).write_text(text)
    own = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(
        json.dumps({name: own[name] for name in ("vocab_size", "eos_token_id")} | config)
    )
    (folder / "client.py").write_text(CLIENT)
    serve = f"vllm serve model --max-model-len 1024 {options}"
    done = workbook("check", *more, "--vllm", release, "--device", "cpu", "--miniature", "--serve", serve, cwd=folder)
    return result_in(folder / "out"), (folder / "out/report.html").read_text(), done.stdout


def test_a_quantised_hybrid_with_drafts_shows_a_parsers_defect(tmp_path):
    options = f"""{PARSERS} --kv-cache-dtype fp8 --speculative-config '{{"method":"mtp","num_speculative_tokens":2}}'"""
    result, page, said = served(tmp_path, "0.28.0", HYBRID | layers(64) | FP8, options, "client.py", "--reply", QUOTING)
    assert (result["verdict"], "never offered" in result["reason"]) == ("reproduced", True), said
    assert "kv_cache_dtype=fp8 is dropped" in page and "plain one-layer" not in page
    assert any("update_spec_cpu" in name for name in result["arms"][0]["stand_ins"])


@pytest.mark.parametrize(("count", "verdict"), [(64, "not-reproduced"), (4, "reproduced")])
def test_each_stage_keeps_its_kinds_of_layer(tmp_path, count, verdict):
    tier = {
        "kv_connector": "OffloadingConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"cpu_bytes_to_use": 2 * 10**8},
    }
    options = f"--load-format dummy -pp 2 --enable-prefix-caching --kv-transfer-config '{json.dumps(tier)}'"
    result, _, said = served(tmp_path, "0.28.0", HYBRID | layers(count), options)
    assert result["verdict"] == verdict, said


def test_a_model_that_cannot_run_on_cpu_still_shows_what_its_parser_does(tmp_path):
    config = {"architectures": ["DeepseekV32ForCausalLM"], "model_type": "deepseek_v32", "index_topk": 2048}
    options = f"{PARSERS} --tokenizer-mode hf"
    result, page, said = served(tmp_path, "0.36.0", config, options, "client.py", "--reply", "Well.</think>Hello.")
    assert (result["verdict"], "a plain one-layer Llama" in page) == ("not-reproduced", True), said


COMPARES = """\
import torch, transformers, vllm

NAME, PROMPT = "distilbert/distilgpt2", [5, 6, 7]


def of_transformers():
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME)
    return model(torch.tensor([PROMPT])).logits[0, -1].log_softmax(-1).max().item()


def of_vllm():
    params = vllm.SamplingParams(temperature=0, max_tokens=1, logprobs=0)
    [output] = vllm.LLM(NAME, dtype="float32", max_model_len=64).generate({"prompt_token_ids": PROMPT}, params)
    return output.outputs[0].cumulative_logprob


assert abs(%s) < 1e-3, "the scores differ"
"""


@pytest.mark.parametrize("order", ["of_transformers() - of_vllm()", "of_vllm() - of_transformers()"])
def test_transformers_gets_the_same_weights(tmp_path, order):
    (tmp_path / "s.py").write_text(COMPARES % order)
    done = workbook("check", "s.py", "--vllm", "0.36.0", "--miniature", "--symptom", "scores differ$", cwd=tmp_path)
    assert result_in(tmp_path / "out")["verdict"] == "not-reproduced", done.stdout
