"""Lets the KV offloading connectors run. Both tiers are in RAM, so each copy is one `memmove` that ends at once."""

import ctypes
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .. import compat, seams
from ..replacing import instead, replace


def install() -> None:
    replace(seams.SWAP_BLOCKS, instead(_swap_blocks))
    replace(seams.BATCH_COPY, instead(_resolve_batch_copy))
    replace(seams.OFFLOADING_RUNTIME, _take_the_gpus_runtime)
    replace(seams.OFFLOADING_HANDLER, _accept_a_cache_in_ram)
    replace(seams.OFFLOADING_WORKER, _number_the_worker)
    # vLLM's placeholders for streams and events lack what only the connectors ask of them.
    replace(seams.STREAM_PRIORITIES, instead(lambda: (0, 0)), binding=staticmethod)
    replace(seams.STREAM_HANDLE, instead(lambda _stream: 0), binding=property)
    replace(seams.EVENT_HAS_ENDED, instead(lambda _event: True))
    replace(seams.EVENT_DURATION, instead(lambda _start, _end: 1e-3))


def _copy(targets: Iterable[int], sources: Iterable[int], sizes: Iterable[int]) -> None:
    for target, source, size in zip(targets, sources, sizes, strict=True):
        ctypes.memmove(target, source, size)


def _swap_blocks(sources: Any, targets: Any, sizes: Any, _in_any_order: bool = False) -> None:
    _copy(targets.tolist(), sources.tolist(), sizes.tolist())


def _resolve_batch_copy() -> Any:
    return compat.as_batch_copy(sys.modules[seams.BATCH_COPY.modules[0]], _batch_copy)


def _batch_copy(
    targets: int,
    sources: int,
    sizes: int,
    count: int,
    _hints: Any,
    _hinted_copies: Any,
    _hint_count: int,
    _failed_copy: Any,
    _stream: Any,
) -> int:
    numbers = ctypes.c_uint64 * count
    _copy(numbers.from_address(targets), numbers.from_address(sources), numbers.from_address(sizes))
    return 0


def _take_the_gpus_runtime(runtime_of: Callable[..., Any], factory: Any, platform: Any) -> Any:
    return runtime_of(factory, type(platform).CUDA)


def _accept_a_cache_in_ram(start: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    undo = replace(seams.TENSOR_IS_CUDA, instead(lambda _tensor: True), binding=property)
    try:
        start(*args, **kwargs)
    finally:
        undo()


def _number_the_worker(create: Callable[..., Any], spec: Any, kv_caches: Any) -> Any:
    """Older releases take a worker's rank from the number of its GPU."""
    undo = replace(seams.DEVICE_NUMBER, instead(torch.distributed.get_rank))
    try:
        return create(spec, kv_caches)
    finally:
        undo()
