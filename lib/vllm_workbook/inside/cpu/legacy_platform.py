"""The CPU platform of releases up to 0.11.x, pointed at an attention backend that needs no compiled op."""

from typing import Any

from vllm.platforms.cpu import CpuPlatform


class Platform(CpuPlatform):  # type: ignore[misc]
    @classmethod
    def get_attn_backend_cls(cls, *args: Any, **kwargs: Any) -> str:
        return f"{__package__}.legacy_attention.Backend"
