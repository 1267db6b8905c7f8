"""Runs in a build. vLLM's CUDA platform, GPU worker and model runner run as they are, on tensors in RAM.

Triton's kernels run in its interpreter, and PyTorch computes the compiled extension's few ops. This shows that the
notebooks' arguments get through the GPU's code. It says nothing about a GPU's results, so it never yields a verdict.
"""

import contextlib
import functools
import os
import sys
import threading
from types import SimpleNamespace

import torch
from torch.nn import functional

from vllm_workbook.inside.cpu.interpreter import tune
from vllm_workbook.inside.hooks import when_imported

MEMORY, CARDS = 80 * 2**30, 2
RAM = torch.device("cpu")


def constant(value=None):
    return lambda *_, **__: value


class Idle(contextlib.nullcontext):
    """A stream, an event or a device guard. All work is over by the time that anyone asks."""

    cuda_stream, device = 0, RAM

    def __init__(self, *_, **__):
        super().__init__(self)

    def query(self):
        return True

    def __getattr__(self, name):
        if name.startswith(("record", "wait", "synchronize")):
            return constant(self)
        raise AttributeError(name)


def is_a_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class InRam(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if function == torch.Tensor.is_cuda.__get__ or name == "is_pinned":
            return True
        if name in ("pin_memory", "cuda"):
            return args[0].clone()
        kwargs.pop("pin_memory", None)
        if function is not torch.device:
            args = [RAM if is_a_gpu(each) else each for each in args]
            kwargs = {key: RAM if is_a_gpu(value) else value for key, value in kwargs.items()}
        return function(*args, **kwargs)


def pretend_torch():
    card = SimpleNamespace(
        name="Pretend H100", major=9, minor=0, total_memory=MEMORY, multi_processor_count=132, uuid="0"
    )
    card.shared_memory_per_block_optin, card.is_integrated = 2**17, False
    answers = {
        None: "init _lazy_init synchronize set_device set_device_index set_stream empty_cache empty_host_cache "
        "reset_peak_memory_stats graph_pool_handle",
        0: "current_device current_device_index memory_reserved max_memory_allocated current_blas_handle "
        "is_current_stream_capturing",
        True: "is_available",
        CARDS: "device_count _device_count_nvml",
        (9, 0): "get_device_capability",
        (MEMORY, MEMORY): "mem_get_info get_memory_info",
        card.name: "get_device_name",
    }
    functions = {name: constant(value) for value, names in answers.items() for name in names.split()}
    functions |= {"get_device_properties": constant(card), "memory_stats": constant({})}
    functions |= {name: constant(Idle()) for name in ("current_stream", "default_stream", "stream")}
    functions |= dict.fromkeys(["Stream", "Event", "device", "device_index"], Idle)
    for module in (torch.cuda, torch.accelerator):
        for name in functions.keys() & vars(module).keys():
            setattr(module, name, functions[name] if functions[name] is Idle else functools.partial(functions[name]))
    torch.Event = Idle
    torch.Tensor.record_stream = constant()
    torch.Stream = type("Stream", (torch.Stream,), {"__new__": staticmethod(constant(Idle()))})
    real_generator = torch.Generator
    torch.Generator = type("Generator", (real_generator,), {"__new__": lambda *_, **__: real_generator()})

    register = torch.library.Library.impl

    def register_for_ram(library, name, function, dispatch_key="", **options):
        if not library.ns.startswith("vllm"):
            return register(library, name, function, dispatch_key, **options)
        # torch leaves the mode while it runs an op.
        return register(library, name, in_ram(function), dispatch_key.replace("CUDA", "CPU"), **options)

    torch.library.Library.impl = register_for_ram
    InRam().__enter__()
    threading.Thread.run = in_ram(threading.Thread.run)  # a mode holds for one thread


def in_ram(function):
    def call(*args, **kwargs):
        with InRam():
            return function(*args, **kwargs)

    return call


def pretend_driver(nvml):
    nvml.nvmlInit = nvml.nvmlShutdown = constant()
    nvml.nvmlDeviceGetCount, nvml.nvmlDeviceGetHandleByIndex = constant(CARDS), int
    nvml.nvmlDeviceGetName, nvml.nvmlDeviceGetUUID = constant("Pretend H100"), constant("GPU-0")
    nvml.nvmlDeviceGetCudaComputeCapability = constant((9, 0))
    nvml.nvmlDeviceGetMemoryInfo = constant(SimpleNamespace(total=MEMORY, free=MEMORY, used=0))


def normalise(out, x, weight, epsilon):
    scaled = x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + epsilon)
    out.copy_(scaled if weight is None else scaled * weight)


def add_and_normalise(x, residual, weight, epsilon):
    residual += x
    normalise(x, residual, weight, epsilon)


def rotate(positions, query, key, head_size, table, is_neox, *_):
    assert is_neox
    half = table.shape[-1] // 2
    angles = table[positions.flatten()].unsqueeze(1)
    turn = torch.complex(angles[..., :half].float(), angles[..., half:].float())
    for tensor in (query,) if key is None else (query, key):
        heads = tensor.view(len(turn), -1, head_size)
        turned = torch.complex(heads[..., :half].float(), heads[..., half : 2 * half].float()) * turn
        heads[..., : 2 * half] = torch.cat([turned.real, turned.imag], -1)


def gate(activation, out, x):
    width = out.shape[-1]
    out.copy_(activation(x[..., :width]) * x[..., width:])


def pretend_extension(platform):
    ops = {
        "rms_norm": normalise,
        "fused_add_rms_norm": add_and_normalise,
        "rotary_embedding": rotate,
        "silu_and_mul": functools.partial(gate, functional.silu),
        "gelu_tanh_and_mul": functools.partial(gate, functools.partial(functional.gelu, approximate="tanh")),
        "get_cuda_view_from_cpu_tensor": torch.Tensor.detach,
    }
    platform.pretend_library = library = torch.library.Library("_C", "IMPL")
    for name, function in ops.items():
        library.impl(name, function, "CPU", allow_override=True)
    platform.CudaPlatformBase.dist_backend = "gloo"
    platform.CudaPlatformBase.is_arch_support_pdl = constant(False)
    # NCCL needs real cards. The base class sends through the process group, which is gloo's here.
    base = "vllm.distributed.device_communicators.base_device_communicator.DeviceCommunicatorBase"
    platform.CudaPlatformBase.get_device_communicator_cls = constant(base)


def inspect_in_this_process(registry):
    """vLLM would start a new interpreter, where there is no pretend GPU."""
    registry._LazyRegisteredModel.inspect_model_cls = lambda m: registry._ModelInfo.from_model_cls(m.load_model_cls())


def sort_for_top_k(sampler):
    """Only the warm-up samples at random, and this kernel is beyond the interpreter."""
    if hasattr(sampler, "apply_top_k_top_p_pytorch"):
        sampler.apply_top_k_top_p_triton = lambda logits, k, p, **_: sampler.apply_top_k_top_p_pytorch(logits, k, p)


def compile_nothing_ahead(worker):
    """The interpreter has nothing to compile."""
    worker.kernel_warmup = constant()


def pretend():
    os.environ |= {"TRITON_INTERPRET": "1", "VLLM_WORKER_MULTIPROC_METHOD": "fork", "TORCH_COMPILE_DISABLE": "1"}
    sys.setdlopenflags(os.RTLD_LAZY)  # the driver's functions are looked up only if they are called
    pretend_torch()
    import triton

    driver = SimpleNamespace(is_active=constant(True))
    triton.backends.backends = {"nvidia": SimpleNamespace(driver=driver)}
    when_imported("triton.runtime.interpreter", tune)
    when_imported("vllm.third_party.pynvml", pretend_driver)
    when_imported("vllm.platforms.cuda", pretend_extension)
    when_imported("vllm.model_executor.models.registry", inspect_in_this_process)
    when_imported("vllm.v1.worker.gpu_worker", compile_nothing_ahead)
    when_imported("vllm.v1.sample.ops.topk_topp_sampler", sort_for_top_k)


def run_scenario(source, function, arguments):
    pretend()
    from vllm.platforms import current_platform
    from vllm.v1.worker import gpu_worker  # noqa: F401

    from vllm_workbook.inside.observe import begin_run
    from vllm_workbook.inside.process.scenario import call

    assert current_platform.is_cuda()
    begin_run()
    return call({"source": source, "function": function, "arguments": arguments})
