"""Uses vLLM as a script written for a GPU would, one feature at a time. Prints a line for each.

Models have random weights, and their tokens must equal transformers'. Name features to run only those.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import traceback
import urllib.request

import torch
import transformers
from vllm import LLM, AsyncEngineArgs, SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.worker import cpu_worker  # noqa: F401 - imported once, for all the forks

from vllm_workbook.inside.models.counting import configure
from vllm_workbook.inside.models.pets import build_adapters, build_pet_model

SMALL = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "pad_token_id": 0,
}
FAMILIES = {
    "Llama": lambda: transformers.LlamaConfig(**SMALL),
    "Qwen3": lambda: transformers.Qwen3Config(**SMALL, head_dim=32),
    "Qwen3 MoE": lambda: transformers.Qwen3MoeConfig(
        **SMALL, head_dim=32, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=64
    ),
    "OPT": lambda: transformers.OPTConfig(**SMALL, ffn_dim=128, word_embed_proj_dim=64, init_std=0.2),
    "Gemma 2": lambda: transformers.Gemma2Config(**SMALL, head_dim=32, sliding_window=16, attn_logit_softcapping=2.0),
    "Gemma 4": lambda: configure("gemma4", 256),
    "LFM2": lambda: configure("lfm2", 256),
    "Granite (Mamba-2)": lambda: transformers.GraniteMoeHybridConfig(
        **SMALL,
        layer_types=["mamba", "attention"],
        num_local_experts=0,
        num_experts_per_tok=0,
        shared_intermediate_size=128,
        mamba_n_heads=4,
        mamba_d_head=32,
        mamba_d_state=8,
        mamba_chunk_size=16,
        position_embedding_type="nope",
    ),
    "GPT-2": lambda: transformers.GPT2Config(vocab_size=256, n_embd=64, n_layer=2, n_head=2),
    "BLOOM (ALiBi)": lambda: transformers.BloomConfig(vocab_size=256, hidden_size=128, n_layer=2, n_head=4),
    "gpt-oss (attention sinks)": lambda: transformers.GptOssConfig(
        **SMALL, head_dim=32, sliding_window=16, num_local_experts=4, num_experts_per_tok=2
    ),
    "DeepSeek V3 (MLA)": lambda: transformers.DeepseekV3Config(
        **SMALL,
        moe_intermediate_size=64,
        n_routed_experts=4,
        num_experts_per_tok=2,
        n_group=1,
        topk_group=1,
        first_k_dense_replace=1,
        q_lora_rank=32,
        topk_method="noaux_tc",
        scoring_func="sigmoid",
    ),
    "Mamba-1": lambda: transformers.MambaConfig(vocab_size=256, hidden_size=64, num_hidden_layers=2, state_size=8),
    "Qwen3.5 (gated delta)": lambda: transformers.Qwen3_5TextConfig(
        **SMALL,
        layer_types=["linear_attention", "full_attention"],
        head_dim=32,
        linear_key_head_dim=16,
        linear_value_head_dim=16,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
    ),
}
PROMPTS = [[5, 6, 7] * 14, list(range(10, 17))]
NGRAM = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
GREEDY = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True)


def random_model(family="Llama"):
    torch.manual_seed(0)
    config = FAMILIES[family]()
    config.initializer_range, config.max_position_embeddings = 0.2, 1024
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").float().eval()
    for name, values in model.named_parameters():
        if name.endswith(("sinks", "proj_bias")):  # near zero, leaving them out would change nothing
            values.data.normal_()
    model.save_pretrained("model")
    answers = []
    for prompt in PROMPTS:
        tokens = list(prompt)
        for _ in range(GREEDY.max_tokens):
            tokens.append(model(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax().item())
        answers.append(tokens[len(prompt) :])
    return answers


def matches_transformers(family="Llama", **options):
    right = random_model(family)
    llm = LLM("model", dtype="float32", skip_tokenizer_init=True, gpu_memory_utilization=0.9, **options)
    for _ in range(2):
        outputs = llm.generate([{"prompt_token_ids": prompt} for prompt in PROMPTS], GREEDY)
        assert [list(output.outputs[0].token_ids) for output in outputs] == right
    return outputs


def is_close_to_transformers(family, **options):
    """In bfloat16, rounding may pick the runner-up."""
    random_model(family)
    model = transformers.AutoModelForCausalLM.from_pretrained("model")
    for output in LLM("model", dtype="bfloat16", skip_tokenizer_init=True, **options).generate(
        [{"prompt_token_ids": prompt} for prompt in PROMPTS], GREEDY
    ):
        prompt, tokens = output.prompt_token_ids, list(output.outputs[0].token_ids)
        logits = model(torch.tensor([prompt + tokens]), use_cache=False).logits[0, len(prompt) - 1 : -1]
        assert (logits.amax(-1) - logits[range(len(tokens)), tokens]).max() < 0.2


def prefix_caching():
    assert matches_transformers()[0].num_cached_tokens == 32


def mamba_prefix_caching():
    assert matches_transformers("Granite (Mamba-2)", enable_prefix_caching=True)[0].num_cached_tokens > 0


def async_scheduling():
    right = random_model()
    llm = LLM("model", dtype="float32", skip_tokenizer_init=True, max_num_batched_tokens=16, max_num_seqs=2)
    assert type(llm.llm_engine.engine_core.engine_core.scheduler).__name__ == "AsyncScheduler"
    outputs = llm.generate([{"prompt_token_ids": prompt} for prompt in PROMPTS], GREEDY)
    assert [list(output.outputs[0].token_ids) for output in outputs] == right


def offloading(connector):
    """Other prompts push the first one out of a small pool, so its hit can only come back from the other tier."""
    from vllm.config import KVTransferConfig

    right = random_model()
    tier = KVTransferConfig(
        kv_connector=connector, kv_role="kv_both", kv_connector_extra_config={"cpu_bytes_to_use": 2**22}
    )
    llm = LLM(
        "model",
        dtype="float32",
        skip_tokenizer_init=True,
        max_model_len=64,
        num_gpu_blocks_override=6,
        kv_transfer_config=tier,
    )
    for prompt in (PROMPTS[0], [20] * 50, [21] * 50, [22] * 50, PROMPTS[0]):
        [output] = llm.generate({"prompt_token_ids": prompt}, GREEDY)
    assert (output.num_cached_tokens, list(output.outputs[0].token_ids)) == (32, right[0])


def pets():
    build_pet_model("pets")
    build_adapters("adapters", "pets", ["Meow"])


def lora():
    from vllm.lora.request import LoRARequest

    pets()
    [output] = LLM("pets", enable_lora=True).generate(
        "Hello", GREEDY, lora_request=LoRARequest("cat", 1, "adapters/Meow")
    )
    assert output.outputs[0].text.split() == ["Meow"] * 8


def sampling():
    random_model()
    params = SamplingParams(
        temperature=1, top_k=20, top_p=0.9, repetition_penalty=1.2, seed=1, logprobs=2, max_tokens=8
    )
    llm = LLM("model", skip_tokenizer_init=True)
    first, second = (llm.generate({"prompt_token_ids": PROMPTS[0]}, params)[0].outputs[0].token_ids for _ in range(2))
    assert first == second


def structured_output():
    from vllm.sampling_params import StructuredOutputsParams

    params = SamplingParams(temperature=0, structured_outputs=StructuredOutputsParams(choice=["xyzzy"]))
    [output] = LLM("HuggingFaceTB/SmolLM2-135M-Instruct").generate("The capital of France is", params)
    assert output.outputs[0].text == "xyzzy"


def async_llm():
    async def ask():
        engine = AsyncLLM.from_engine_args(AsyncEngineArgs(model="pets"))
        texts = [output.outputs[0].text async for output in engine.generate("Hello", GREEDY, "only")]
        engine.shutdown()
        return texts[-1]

    pets()
    assert asyncio.run(ask()).split() == ["Hello"] * 8


def vllm_serve():
    pets()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    body = json.dumps({"prompt": "Hello", "max_tokens": 2, "temperature": 0}).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/completions", body, {"Content-Type": "application/json"}
    )
    with subprocess.Popen(["vllm", "serve", "pets", "--host", "127.0.0.1", "--port", str(port)]) as server:
        try:
            for _ in range(300):
                assert server.poll() is None
                try:
                    reply = json.load(urllib.request.urlopen(request))
                    break
                except OSError:
                    time.sleep(1)
        finally:
            server.terminate()
    assert reply["choices"][0]["text"].split() == ["Hello"] * 2


def pooling():
    name, text = "sentence-transformers/all-MiniLM-L6-v2", "a grey heron"
    [output] = LLM(name, runner="pooling", dtype="float32").embed([text])
    states = transformers.AutoModel.from_pretrained(name)(torch.tensor([output.prompt_token_ids])).last_hidden_state
    right = torch.nn.functional.normalize(states[0].mean(0), dim=0)
    assert torch.allclose(torch.tensor(output.outputs.embedding), right, atol=1e-4)


def whisper():
    name, sound = "openai/whisper-tiny", torch.sin(torch.arange(16000) / 6).numpy()
    processor = transformers.AutoProcessor.from_pretrained(name)
    start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    llm = LLM(name, dtype="float32", max_num_seqs=4)
    [output] = llm.generate({"prompt": start, "multi_modal_data": {"audio": (sound, 16000)}}, GREEDY)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
    assert_greedy(output, lambda tokens: model(features, decoder_input_ids=tokens).logits)


def assert_greedy(output, logits_of):
    prompt, tokens = output.prompt_token_ids, list(output.outputs[0].token_ids)
    assert logits_of(torch.tensor([prompt + tokens]))[0, len(prompt) - 1 : -1].argmax(-1).tolist() == tokens


def vision():
    from PIL import Image

    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    marks = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
    tokenizer.add_tokens(marks, special_tokens=True)
    names = ["vision_start_token_id", "image_token_id", "vision_end_token_id", "video_token_id"]
    images = transformers.Qwen2VLImageProcessor(min_pixels=56 * 56, max_pixels=56 * 56)
    processor = transformers.Qwen2VLProcessor(images, tokenizer, transformers.Qwen2VLVideoProcessor())
    rotary = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 6, 6]}
    torch.manual_seed(0)
    config = transformers.Qwen2VLConfig(
        text_config=SMALL | {"vocab_size": len(tokenizer), "rope_parameters": rotary, "initializer_range": 0.2},
        vision_config={"depth": 1, "embed_dim": 64, "hidden_size": 64, "num_heads": 2, "initializer_range": 0.2},
        **dict(zip(names, tokenizer.convert_tokens_to_ids(marks), strict=True)),
    )
    model = transformers.Qwen2VLForConditionalGeneration(config).eval()
    for part in (model, processor):
        part.save_pretrained("model")
    picture, text = Image.effect_mandelbrot((56, 56), (-2, -1, 1, 1), 50).convert("RGB"), "".join(marks[:3])
    llm = LLM("model", dtype="float32", max_model_len=128, limit_mm_per_prompt={"image": 1, "video": 0})
    [output] = llm.generate({"prompt": text, "multi_modal_data": {"image": picture}}, GREEDY)
    seen = dict(images(images=[picture], return_tensors="pt"))
    assert_greedy(output, lambda ids: model(ids, mm_token_type_ids=(ids == config.image_token_id).int(), **seen).logits)


def speculative(**config):
    matches_transformers(speculative_config={"num_speculative_tokens": 2, **config})


FEATURES = {family: lambda family=family: matches_transformers(family) for family in FAMILIES} | {
    "Qwen3.5 (gated delta)": lambda: is_close_to_transformers("Qwen3.5 (gated delta)"),
    "pooling": pooling,
    "Whisper": whisper,
    "Qwen2-VL (images)": vision,
    "async scheduling": async_scheduling,
    "LFM2 with drafts": lambda: matches_transformers("LFM2", speculative_config=NGRAM, max_model_len=128),
    "LFM2 with drafts, in bfloat16": lambda: is_close_to_transformers(
        "LFM2", speculative_config=NGRAM, max_model_len=128
    ),
    "Mamba-2 with drafts": lambda: matches_transformers(
        "Granite (Mamba-2)", speculative_config=NGRAM, max_model_len=128
    ),
    "Mamba-2 with prefix caching": mamba_prefix_caching,
    "SimpleCPUOffloadConnector": lambda: offloading("SimpleCPUOffloadConnector"),
    "OffloadingConnector": lambda: offloading("OffloadingConnector"),
    "AsyncLLM": async_llm,
    "vllm serve": vllm_serve,
    "LoRA": lora,
    "prefix caching": prefix_caching,
    "random sampling": sampling,
    "structured output": structured_output,
    "n-gram speculation": lambda: speculative(method="ngram", prompt_lookup_min=1, prompt_lookup_max=3),
    "draft-model speculation": lambda: speculative(method="draft_model", model="model"),
    "pipeline parallelism": lambda: matches_transformers(pipeline_parallel_size=2),
    "tensor parallelism": lambda: matches_transformers(tensor_parallel_size=2),
}


def attempt(name):
    import psutil

    try:
        FEATURES[name]()
        print(f"\nFEATURE {name}: works")
    except BaseException as error:
        traceback.print_exc()
        print(f"\nFEATURE {name}: fails: {error!r:.200}")
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os._exit(0)


for feature in sys.argv[1:] or FEATURES:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if (child := os.fork()) == 0:
            attempt(feature)
        os.waitpid(child, 0)
