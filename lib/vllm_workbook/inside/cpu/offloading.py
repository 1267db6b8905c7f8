"""Lets the KV offloading connectors run. Both tiers are in RAM, so each copy is one `memmove` that ends at once."""

import ctypes
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from .. import compat
from ..events import StandInUsed
from ..hooks import attach, wrap
from .overrides import disclose


def install() -> None:
    torch.ops._C_cache_ops.swap_blocks_batch = _swap_blocks
    attach(compat.CPU_STREAMS, _complete_streams)
    attach(compat.BATCH_COPY, _copy_without_the_driver)
    attach(compat.OFFLOADING_HANDLER, _accept_a_cache_in_ram)
    attach(compat.OFFLOADING_WORKER, _number_the_worker)


def _copy(targets: Iterable[int], sources: Iterable[int], sizes: Iterable[int]) -> None:
    for target, source, size in zip(targets, sources, sizes, strict=True):
        ctypes.memmove(target, source, size)


def _swap_blocks(sources: Any, targets: Any, sizes: Any, _in_any_order: bool = False) -> None:
    disclose(StandInUsed("torch.ops._C_cache_ops.swap_blocks_batch"))
    _copy(targets.tolist(), sources.tolist(), sizes.tolist())


def _complete_streams(module: ModuleType) -> None:
    """vLLM's placeholders for streams and events lack what only the connectors ask of them."""
    stream, event = module._StreamPlaceholder, module._EventPlaceholder
    stream.priority_range = staticmethod(lambda: (0, 0))
    stream.cuda_stream = 0
    event.query = lambda _: True
    event.elapsed_time = lambda _start, _end: 1e-3


def _copy_without_the_driver(module: ModuleType) -> None:
    def batch_copy(targets: int, sources: int, sizes: int, count: int, *_: Any) -> int:
        disclose(StandInUsed("cuMemcpyBatchAsync"))
        numbers = ctypes.c_uint64 * count
        _copy(numbers.from_address(targets), numbers.from_address(sources), numbers.from_address(sizes))
        return 0

    module._resolve_batch_memcpy = lambda: compat.as_batch_copy(module, batch_copy)  # type: ignore[attr-defined]


def _accept_a_cache_in_ram(module: ModuleType) -> None:
    @wrap(module.SingleDirectionOffloadingHandler, "__init__")
    def _(start: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        with mock.patch.object(torch.Tensor, "is_cuda", True, create=True):
            start(*args, **kwargs)


def _number_the_worker(module: ModuleType) -> None:
    """Older releases take a worker's rank from the number of its GPU."""

    @wrap(module.CPUOffloadingSpec, "create_worker")
    def _(create: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(torch.accelerator, "current_device_index", torch.distributed.get_rank):
            return create(*args, **kwargs)
