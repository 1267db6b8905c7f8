"""The attention stand-ins, behind the backend interface of releases up to 0.11.x."""

from typing import Any

import torch
from torch import Tensor
from vllm.attention.backends.abstract import AttentionBackend, AttentionImpl
from vllm.v1.attention.backends.utils import AttentionMetadataBuilder, CommonAttentionMetadata

from ..events import StandInUsed, disclose
from . import kernels


class Builder(AttentionMetadataBuilder):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:  # abstract in the base class
        super().__init__(*args, **kwargs)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> Any:
        return common_attn_metadata


class Impl(AttentionImpl):  # type: ignore[misc]
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: Any,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None,
        *_: Any,
        sinks: Tensor | None = None,
    ) -> None:
        self.head_size, self.scale, self.alibi, self.sinks = head_size, scale, alibi_slopes, sinks
        self.window, self.softcap = sliding_window or -1, logits_soft_cap or 0.0

    def forward(
        self, layer: Any, query: Tensor, key: Tensor, value: Tensor, cache: Tensor, batch: Any, **_: Any
    ) -> Tensor:
        output = torch.zeros_like(query)
        if batch is None:  # a warm-up run, with no cache yet
            return output
        disclose(StandInUsed("the CPU attention backend's cache write and paged attention"))
        query, key, value = (x.unflatten(-1, (-1, self.head_size)) for x in (query, key, value))
        keys, values = cache
        kernels.store(key, value, keys, values, batch.slot_mapping)
        kernels.attend(
            query,
            keys,
            values,
            output,
            starts=batch.query_start_loc,
            lengths=batch.seq_lens,
            scale=self.scale,
            causal=batch.causal,
            alibi=self.alibi,
            window=self.window,
            block_table=batch.block_table_tensor,
            softcap=self.softcap,
            sinks=self.sinks,
        )
        return output


class Backend(AttentionBackend):  # type: ignore[misc]
    @staticmethod
    def get_name() -> str:
        return "TORCH_SDPA"

    @staticmethod
    def get_impl_cls() -> type:
        return Impl

    @staticmethod
    def get_builder_cls() -> type:
        return Builder

    @staticmethod
    def get_metadata_cls() -> Any:
        return CommonAttentionMetadata

    @staticmethod
    def get_kv_cache_shape(blocks: int, block_size: int, heads: int, head_size: int, **_: Any) -> tuple[int, ...]:
        return 2, blocks, heads, block_size, head_size
