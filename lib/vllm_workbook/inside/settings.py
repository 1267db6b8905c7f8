"""The variables and engine arguments that each device needs. docs/devices.md gives the reasons in full."""

from typing import Any

from .compat import (
    HAS_ONLY_THE_V2_RUNNER,
    NEEDS_CPU_BLOCKS_OF_32,
    NEEDS_TRITON_ON_CPU,
    SIZES_CPU_CACHE_IN_BYTES,
    TAKES_BACKEND_AS_ARGUMENT,
    UNBINDS_THREADS_WITH_NOBIND,
    at_least,
)

CACHE_BYTES = 2**24
GPU_SHARE = 0.05


def smallest_block(device: str, version: str) -> int:
    return 32 if device == "cpu" and at_least(version, NEEDS_CPU_BLOCKS_OF_32) else 16


def common_variables(device: str) -> dict[str, str]:
    """What holds for scenarios and users' scripts alike."""
    variables = {
        "VLLM_NO_USAGE_STATS": "1",
        # Otherwise vLLM and its collectives look for an outside address, and listen on it.
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HUMMING_DISABLE_PARALLEL_BUILD": "1",  # or importing vLLM starts compilers in the background
    }
    if device == "cuda":
        variables |= {"NCCL_SOCKET_IFNAME": "lo", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return variables


def cpu_variables(version: str, interpret_triton: bool) -> dict[str, str]:
    variables = {
        "VLLM_TARGET_DEVICE": "cpu",
        "CUDA_VISIBLE_DEVICES": "-1",  # hides any GPU, and vLLM then does without Triton
        "TORCH_COMPILE_DISABLE": "1",
        "OMP_NUM_THREADS": "1",  # which also makes forking safe
        "VLLM_CPU_OMP_THREADS_BIND": "nobind" if at_least(version, UNBINDS_THREADS_WITH_NOBIND) else "all",
    }
    if not at_least(version, SIZES_CPU_CACHE_IN_BYTES):
        variables["VLLM_CPU_KVCACHE_SPACE"] = "1"
    elif interpret_triton or at_least(version, NEEDS_TRITON_ON_CPU):
        # vLLM keeps Triton without a GPU only if the list of GPUs is empty.
        variables |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    return variables


def environment(device: str, version: str, wanted: dict[str, str]) -> dict[str, str]:
    """The variables of a scenario that asks for `wanted`, which wins wherever the release can honour it."""
    variables = common_variables(device) | {
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # keeps the scheduler's steps and exceptions in-process
        "VLLM_USE_V2_MODEL_RUNNER": "0",  # one runner on both devices, so that they give the same outputs
    }
    if device == "cpu":
        variables |= cpu_variables(version, interpret_triton=wanted.get("VLLM_USE_V2_MODEL_RUNNER") == "1")
    else:
        variables |= {
            "VLLM_USE_FLASHINFER_SAMPLER": "0",  # its warm-up needs nvcc
            "TRITON_F32_DEFAULT": "ieee",  # TF32 could change tokens
            "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        }
        if not at_least(version, TAKES_BACKEND_AS_ARGUMENT):
            variables["VLLM_ATTENTION_BACKEND"] = "TRITON_ATTN"
    variables |= wanted
    if at_least(version, HAS_ONLY_THE_V2_RUNNER):
        del variables["VLLM_USE_V2_MODEL_RUNNER"]
    return variables


def engine_arguments(device: str, version: str, wanted: dict[str, Any]) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "enforce_eager": True,
        "kv_cache_memory_bytes": CACHE_BYTES,
        "gpu_memory_utilization": GPU_SHARE,  # must be free even when the cache is sized in bytes
    }
    if device == "cpu":
        arguments["compilation_config"] = {"custom_ops": ["none"]}
    elif at_least(version, TAKES_BACKEND_AS_ARGUMENT):
        arguments["attention_backend"] = "TRITON_ATTN"  # takes float32, small heads and a T4
    return arguments | wanted
