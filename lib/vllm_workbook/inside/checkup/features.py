"""One function for each feature. It writes to the current folder, needs no Hub, and raises if the feature fails."""

import asyncio
import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from vllm import LLM, AsyncEngineArgs, SamplingParams

from .. import allocate_cache, hybrid_layers, plan_cache, serve, trace_so_far, watch_cache_groups
from ..miniature.store import MINIATURES
from ..models.pets import build_adapters, build_pet_model
from ..serving import replies
from .families import FAMILIES, answer_of, save_random_model

PROMPTS = [[5, 6, 7] * 14, list(range(10, 17))]
NGRAM = {"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
GREEDY = SamplingParams(temperature=0, max_tokens=8, ignore_eos=True)


def _start(family: str = "Llama", **options: Any) -> tuple[Any, list[list[int]]]:
    """An engine, and the right answers to the prompts."""
    model = save_random_model(family)
    llm = LLM("model", dtype="float32", skip_tokenizer_init=True, gpu_memory_utilization=0.9, **options)
    return llm, [answer_of(model, prompt, GREEDY.max_tokens) for prompt in PROMPTS]


def _ask(llm: Any, prompts: list[list[int]], params: Any = GREEDY) -> list[Any]:
    return list(llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], params))


def _tokens(outputs: list[Any]) -> list[list[int]]:
    return [list(output.outputs[0].token_ids) for output in outputs]


def _expect(what: str, got: Any, right: Any) -> None:
    assert got == right, f"{what}: got {got}, and not {right}"


def matches_transformers(family: str = "Llama", **options: Any) -> list[Any]:
    llm, right = _start(family, **options)
    for _ in range(2):
        outputs = _ask(llm, PROMPTS)
        _expect("the tokens differ from transformers'", _tokens(outputs), right)
    return outputs


def is_close_to_transformers(family: str, rounds: list[list[list[int]]], **options: Any) -> list[Any]:
    """In bfloat16, rounding may pick the runner-up. Gives the last round's outputs."""
    model = save_random_model(family)
    llm = LLM("model", dtype="bfloat16", skip_tokenizer_init=True, **options)
    for prompts in rounds:
        outputs = _ask(llm, prompts)
        for prompt, tokens in zip(prompts, _tokens(outputs), strict=True):
            logits = model(torch.tensor([prompt + tokens]), use_cache=False).logits[0, len(prompt) - 1 : -1]
            shortfall = (logits.amax(-1) - logits[range(len(tokens)), tokens]).max()
            assert shortfall < 0.2, f"a token is {shortfall:.2f} logits below transformers' best"
    return outputs


def prefix_caching() -> None:
    _expect("cached tokens", matches_transformers()[0].num_cached_tokens, 32)


def mamba_prefix_caching() -> None:
    assert matches_transformers("Granite (Mamba-2)", enable_prefix_caching=True)[0].num_cached_tokens > 0, "no hit"


def delta_prefix_caching() -> None:
    """The second prompt goes on from a state that was saved inside the first one's chunk, where vLLM can do that."""
    first = [(7 * position) % 250 + 1 for position in range(131)]
    rounds = [[first], [first[:129]]]
    options = {"enable_prefix_caching": True, "block_size": 64, "max_model_len": 256}
    [output] = is_close_to_transformers("Qwen3.5 (gated delta)", rounds, **options)
    assert output.num_cached_tokens > 0, "no hit"


def async_scheduling() -> None:
    llm, right = _start(max_num_batched_tokens=16, max_num_seqs=2)
    _expect("the scheduler", type(llm.llm_engine.engine_core.engine_core.scheduler).__name__, "AsyncScheduler")
    _expect("the tokens differ from transformers'", _tokens(_ask(llm, PROMPTS)), right)


def offloading(connector: str) -> None:
    """Other prompts push the first one out of a small pool, so its hit can only come back from the other tier."""
    from vllm.config import KVTransferConfig

    size = {"cpu_bytes_to_use": 2**22}
    tier = KVTransferConfig(kv_connector=connector, kv_role="kv_both", kv_connector_extra_config=size)
    llm, right = _start(max_model_len=64, num_gpu_blocks_override=6, kv_transfer_config=tier)
    for prompt in (PROMPTS[0], [20] * 50, [21] * 50, [22] * 50, PROMPTS[0]):
        outputs = _ask(llm, [prompt])
    _expect("cached tokens, and the answer", (outputs[0].num_cached_tokens, _tokens(outputs)), (32, right[:1]))


def sampling() -> None:
    llm, right = _start()
    params = SamplingParams(temperature=1, top_k=20, top_p=0.9, repetition_penalty=1.2, seed=1, logprobs=2)
    _expect("one seed gives one answer", *(_tokens(_ask(llm, PROMPTS[:1], params)) for _ in range(2)))
    for narrow in ({"top_k": 1}, {"top_p": 1e-4}):
        params = SamplingParams(temperature=2, max_tokens=GREEDY.max_tokens, ignore_eos=True, **narrow)
        _expect(f"{narrow} leaves only the best token", _tokens(_ask(llm, PROMPTS, params)), right)


def lora() -> None:
    from vllm.lora.request import LoRARequest

    build_pet_model("pets")
    build_adapters("adapters", "pets", ["Meow"])
    llm = LLM("pets", enable_lora=True, max_model_len=64)
    [output] = llm.generate("Hello", GREEDY, lora_request=LoRARequest("cat", 1, "adapters/Meow"))
    _expect("the adapter's words", output.outputs[0].text.split(), ["Meow"] * 8)


def traced_lora() -> None:
    groups = watch_cache_groups()
    lora()
    _expect("layers in each cache group", groups, [[1]])
    first, *_ = rows = trace_so_far()
    _expect("the first step", (first["granted"], first["adapter"], first["active_adapters"]), (True, 1, (1,)))
    assert len(rows) >= 8, "the trace lacks steps"


def async_llm() -> None:
    from vllm.v1.engine.async_llm import AsyncLLM

    async def ask() -> str:
        engine = AsyncLLM.from_engine_args(AsyncEngineArgs(model="pets"))
        texts = [output.outputs[0].text async for output in engine.generate("Hello", GREEDY, "only")]
        engine.shutdown()
        return str(texts[-1])

    build_pet_model("pets")
    _expect("the model's words", asyncio.run(ask()).split(), ["Hello"] * 8)


def dictated_reply() -> None:
    build_pet_model("pets")
    os.environ |= {MINIATURES: str(Path("miniatures").absolute()), replies.REPLIES: json.dumps(["Woof Moo"])}
    replies.install()
    with serve({"model": "pets", "max_model_len": 64}) as server:
        answer = server.client.completions.create(model="pets", prompt="Hello", max_tokens=8)
    _expect("the reply", answer.choices[0].text.split(), ["Woof", "Moo"])
    assert any(Path("miniatures").glob("*/pets/config.json")), "no miniature was made"


def layout_and_planner() -> None:
    os.environ["VLLM_KV_CACHE_LAYOUT"] = layout = "BLHNC"
    matches_transformers()
    [layers] = stages = hybrid_layers([4], short_conv_at=1)
    arguments = {"model": "model", "skip_tokenizer_init": True, "kv_cache_memory_bytes": 400 * 2**20}
    [plan] = plan_cache(arguments | {"enable_prefix_caching": False}, stages, layout)
    _expect("layers with a cache", allocate_cache(plan, layout), set(layers))


FEATURES: dict[str, Callable[[], object]] = {
    **{family: partial(matches_transformers, family) for family in FAMILIES},
    "Qwen3.5 (gated delta)": partial(is_close_to_transformers, "Qwen3.5 (gated delta)", [PROMPTS]),
    "Qwen3.5 with prefix caching": delta_prefix_caching,
    "Qwen3.5 with drafts": partial(
        is_close_to_transformers, "Qwen3.5 (gated delta)", [PROMPTS], speculative_config=NGRAM, max_model_len=128
    ),
    "async scheduling": async_scheduling,
    "LFM2 with drafts": partial(matches_transformers, "LFM2", speculative_config=NGRAM, max_model_len=128),
    "LFM2 with drafts, in bfloat16": partial(
        is_close_to_transformers, "LFM2", [PROMPTS], speculative_config=NGRAM, max_model_len=128
    ),
    "Mamba-2 with drafts": partial(
        matches_transformers, "Granite (Mamba-2)", speculative_config=NGRAM, max_model_len=128
    ),
    "Mamba-2 with prefix caching": mamba_prefix_caching,
    "SimpleCPUOffloadConnector": partial(offloading, "SimpleCPUOffloadConnector"),
    "OffloadingConnector": partial(offloading, "OffloadingConnector"),
    "AsyncLLM": async_llm,
    "LoRA": lora,
    "prefix caching": prefix_caching,
    "random sampling": sampling,
    "n-gram speculation": partial(matches_transformers, speculative_config=NGRAM),
    "draft-model speculation": partial(
        matches_transformers,
        speculative_config={"method": "draft_model", "model": "model", "num_speculative_tokens": 2},
    ),
    "pipeline parallelism": partial(matches_transformers, pipeline_parallel_size=2),
    "tensor parallelism": partial(matches_transformers, tensor_parallel_size=2),
}
# These try the workbook's own instruments, which a script written for a GPU does not use.
INSTRUMENTS: dict[str, Callable[[], object]] = {
    "a trace of LoRA": traced_lora,
    "a served miniature with a dictated reply": dictated_reply,
    "another cache layout, and the planner": layout_and_planner,
}
