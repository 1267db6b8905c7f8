"""The CPU stand-ins against transformers, token for token, and the tiny models' margins."""

import pytest

from tests.support import build_of, slowly
from vllm_workbook import Case, Engine, WrongAnswer, request
from vllm_workbook.inside.models.counting import answers_for
from vllm_workbook.inside.models.reference import greedy_tokens
from vllm_workbook.runner.devices import Device
from vllm_workbook.runner.job import Job
from vllm_workbook.runner.run import run

pytestmark = pytest.mark.build
HUB_MODEL, CHAT_MODEL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
# Arrivals mix prefill with decode, and the long prompt crosses blocks, chunks and the sliding window.
REQUESTS = [request("short", 5, 20), request("long", 90, 20, step=2), request("medium", 33, 20, step=5)]


def in_build(release, folder, function, *arguments):
    ran = run(Job.of(function, *arguments, uses_vllm=False), build_of(release), Device("cpu"), folder / "log", 600)
    assert ran.ending == "returned", ran.detail
    return ran.value


def save_random_model(folder, architecture):
    """Untrained, so its tokens hang on every value in the cache, and a slightly wrong kernel shows."""
    import torch
    from transformers import AutoModelForCausalLM

    from vllm_workbook.inside.models.counting import configure

    torch.manual_seed(0)
    config = configure(architecture, 512)
    config.initializer_range = 0.2
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def generate(engine_args, requests):
    from vllm import EngineArgs, LLMEngine

    from vllm_workbook.inside import drive

    return drive(LLMEngine.from_engine_args(EngineArgs(**engine_args)), requests)


@pytest.mark.parametrize(
    ("release", "model"),
    [
        ("0.11.0", "llama"),
        ("0.36.0", HUB_MODEL),
        *slowly(("0.11.0", HUB_MODEL), ("0.28.0", "lfm2"), ("0.30.0", "gemma4"), ("0.30.0", CHAT_MODEL)),
    ],
)
def test_the_engine_matches_transformers(tmp_path, release, model):
    if "/" not in model:
        in_build(release, tmp_path, save_random_model, tmp_path / "model", model)
        model = str(tmp_path / "model")
    case = Case("priority-preemption", symptom=WrongAnswer(), vllm=release, device="cpu")
    lm = case.models.for_requests(model, REQUESTS, tiny="unused")
    right = lm.answers(REQUESTS)
    assert len({token for answer in right.values() for token in answer["tokens"]}) > 5
    engine_args = Engine(model=lm.path, dtype="float32", max_model_len=128, block_size=case.block_size)
    engine_args |= {"skip_tokenizer_init": True, "max_num_batched_tokens": 64, "max_num_seqs": 4}
    engine_args |= {"kv_cache_memory_bytes": 2**26, "enable_chunked_prefill": True}
    assert case.control(generate, engine_args, REQUESTS, expect=right).detail == "the right answer"


def generate_on_a_xeon(engine_args, requests):
    import torch
    from vllm import EngineArgs, LLMEngine

    from vllm_workbook.inside import drive

    reported = {**torch.cpu.get_capabilities(), "avx512_f": True, "avx512_bf16": True, "amx_tile": True}
    torch.cpu.get_capabilities = lambda: reported
    return drive(LLMEngine.from_engine_args(EngineArgs(**engine_args)), requests)


@pytest.mark.parametrize("release", [*slowly("0.28.0", "0.30.0"), "0.36.0"])
def test_a_processor_with_more_instructions_gives_the_same_answers(release):
    case = Case("priority-preemption", symptom=WrongAnswer(), vllm=release, device="cpu")
    lm = case.models.for_requests("tiny", REQUESTS[:1], tiny="lfm2")
    engine_args = Engine(model=lm.path, dtype="bfloat16", max_model_len=128, block_size=case.block_size)
    engine_args |= {"skip_tokenizer_init": True, "max_num_seqs": 4, "kv_cache_memory_bytes": 2**26}
    arm = case.control(generate_on_a_xeon, engine_args, REQUESTS[:1], expect=lm.answers(REQUESTS[:1]))
    assert arm.detail == "the right answer"
    assert "vLLM is told that the processor has no AVX-512 or AMX" in case.environment().html


def in_each_precision(folder, requests):
    return [greedy_tokens(folder, requests, dtype) for dtype in ("float32", "float16", "bfloat16")]


@pytest.mark.parametrize(("release", "architecture"), [("0.11.0", "llama"), ("0.28.0", "lfm2"), ("0.30.0", "gemma4")])
@pytest.mark.full
def test_tiny_models_give_the_same_answers_in_half_precision(tmp_path, release, architecture):
    case = Case("priority-preemption", symptom=WrongAnswer(), vllm=release, device="cpu")
    lm = case.models.for_requests("tiny", REQUESTS[:2], tiny=architecture)
    counted = list(answers_for(REQUESTS[:2]).values())
    assert in_build(release, tmp_path, in_each_precision, lm.path, REQUESTS[:2]) == [counted] * 3


def delta_states():
    """A checkpoint after three of five tokens, and the state that those three give by themselves."""
    import torch

    from vllm_workbook.inside.cpu.recurrent import delta_prefill

    torch.manual_seed(0)
    tokens, tensor = [*torch.randn(3, 1, 5, 2, 4), *-torch.rand(2, 1, 5, 2)], torch.tensor
    whole, start = torch.zeros(2, 3, 2, 4, 4)
    delta_prefill(*tokens, whole, True, tensor([0, 5]), False, True, tensor([1]), 1e-5, tensor([3]), tensor([2]))
    delta_prefill(*(each[:, :3] for each in tokens), start, True, tensor([0, 3]), False, True, tensor([1]), 1e-5)
    return [whole[2].tolist(), start[1].tolist(), whole[1].tolist()]


def test_a_gated_delta_checkpoint_is_the_state_at_its_token(tmp_path):
    saved, right, final = in_build("0.36.0", tmp_path, delta_states)
    assert saved == right != final


def top_tokens():
    import torch
    from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch

    from vllm_workbook.inside.cpu.kernels import keep_likeliest

    torch.manual_seed(0)
    k, p, masks = torch.randint(1, 51, (40,)), torch.rand(40).mul(1.2).clamp(max=1), []
    for limits in [(k, None), (None, p), (k, p)]:
        theirs = apply_top_k_top_p_pytorch((ours := torch.randn(40, 50)).clone(), *limits)
        keep_likeliest(ours, *limits)
        masks.append([torch.equal(ours, theirs), bool(ours.isinf().any())])
    return masks


def test_top_k_and_top_p_keep_what_vllm_s_own_version_keeps(tmp_path):
    assert run(Job.of(top_tokens), build_of("0.36.0"), Device("cpu"), tmp_path / "log", 600).value == [[True] * 2] * 3
