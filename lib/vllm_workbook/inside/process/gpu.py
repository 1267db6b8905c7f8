"""Tries what vLLM will need from the GPU, with the build's own torch and Triton."""


def try_gpus() -> int:
    """The number of visible GPUs, each of which ran a kernel of torch's and one of Triton's. Raises if one cannot."""
    import torch

    from .gpu_kernel import add_one

    torch.cuda.init()
    for index in range(torch.cuda.device_count()):
        torch.cuda.set_device(index)
        square = torch.ones(8, 8, device=f"cuda:{index}")
        product = square @ square
        # This takes a C compiler, Python.h, libcuda.so.1, and a ptxas that knows the card.
        add_one[(1,)](product, 64)
        if product.sum().item() != 64 * 9:
            raise RuntimeError(f"GPU {index} computed a sum wrongly")
    return int(torch.cuda.device_count())
