"""Tries what vLLM will need from the GPU, with the build's own torch and Triton."""


def try_gpus() -> int:
    """The number of visible GPUs, each of which ran a kernel. Raises if one cannot."""
    import torch
    import triton

    torch.cuda.init()
    for index in range(torch.cuda.device_count()):
        square = torch.ones(8, 8, device=f"cuda:{index}")
        if (square @ square).sum().item() != 8**3:
            raise RuntimeError(f"GPU {index} multiplied two matrices wrongly")
    # This compiles Triton's launcher, which takes a C compiler, Python.h and libcuda.so.1.
    triton.runtime.driver.active.get_current_target()
    return int(torch.cuda.device_count())
