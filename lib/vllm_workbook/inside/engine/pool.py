"""Finds the smallest KV cache pool that a build accepts, by asking the build."""

import gc
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..events import record

_TOO_SMALL = re.compile("To serve at least one request|No available memory for the cache blocks")


def smallest_accepted(start: Callable[[int], object], guess: int) -> int:
    """The pool size that `start` accepts, one block above a size that it was seen to refuse."""

    def accepts(blocks: int) -> bool:
        try:
            start(blocks)
        except ValueError as error:
            if not _TOO_SMALL.search(str(error)):
                raise
            record("refused", {"blocks": blocks, "message": str(error)})
            if blocks > 2**16:
                raise
            return False
        return True

    # Starting is slow and the guess is usually just below the answer, so walk up from it in growing strides.
    refused, accepted, stride = 0, max(guess, 1), 1
    while not accepts(accepted):
        refused, accepted, stride = accepted, accepted + stride, stride * 2
    while accepted - refused > 1:
        middle = (refused + accepted) // 2
        refused, accepted = (refused, middle) if accepts(middle) else (middle, accepted)
    return accepted


def _start_real(engine_args: dict[str, Any]) -> Any:
    from vllm import EngineArgs, LLMEngine

    # vLLM freezes what it built, which keeps every earlier engine's weights alive. Thawing takes a second.
    if sum(file.stat().st_size for file in Path(engine_args["model"]).glob("*.safetensors")) > 2**24:
        gc.unfreeze()
        gc.collect()
    else:
        gc.freeze()  # an engine that was shut down thawed the heap, and a start collects it several times
    return LLMEngine.from_engine_args(EngineArgs(**engine_args))


def start_at_minimum(
    engine_args: dict[str, Any], spare: int = 0, starter: Callable[[dict[str, Any]], Any] = _start_real
) -> tuple[Any, int]:
    """Find the smallest KV cache pool that the build accepts, by starting engines.

    Args:
        engine_args: The arguments that the scenario got for an `Engine`. It needs `max_model_len` and `block_size`.
        spare: How many blocks to add to the smallest pool.
        starter: Starts an engine from its arguments, such as `start_weightless`.

    Returns:
        An `LLMEngine`, and that smallest number of blocks.
    """

    def start(blocks: int) -> Any:
        return starter(engine_args | {"num_gpu_blocks_override": blocks})

    minimum = smallest_accepted(start, engine_args["max_model_len"] // engine_args["block_size"] - 1)
    engine = start(minimum + spare)
    cache = engine.vllm_config.cache_config
    record("pool", {"minimum": minimum, "blocks": cache.num_gpu_blocks, "block_size": cache.block_size})
    return engine, minimum
