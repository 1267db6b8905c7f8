"""Stand-ins for the mixture-of-experts kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import seams
from .kernels import refuse, tanh_gelu


def _halves(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def gated(both: Tensor) -> Tensor:
        gate, up = both.chunk(2, dim=-1)
        return activation(gate) * up

    return gated


def _clamped_swiglu(both: Tensor) -> Tensor:
    """gpt-oss alternates the gate's channels with the others."""
    gate, up = both[..., 0::2].clamp(max=7), both[..., 1::2].clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (up + 1)


_ACTIVATIONS = {
    "silu": _halves(functional.silu),
    "gelu": _halves(functional.gelu),
    "gelu_tanh": _halves(tanh_gelu),
    "swigluoai": _clamped_swiglu,
}


def mix_experts(
    out: Tensor,
    x: Tensor,
    gate_and_up: Tensor,
    down: Tensor,
    first_bias: Tensor | None,
    second_bias: Tensor | None,
    weights: Tensor,
    chosen: Tensor,
    already_weighted: bool,
    activation: str,
    _instruction_set: str,
) -> None:
    refuse(other_activation=activation not in _ACTIVATIONS)
    total = torch.zeros(out.shape, dtype=torch.float32)
    for expert in chosen.unique().tolist():
        tokens, ranks = torch.where(chosen == expert)
        first, second = (None if bias is None else bias[expert].to(x.dtype) for bias in (first_bias, second_bias))
        inner = _ACTIVATIONS[activation](functional.linear(x[tokens], gate_and_up[expert], first))
        answer = functional.linear(inner, down[expert], second).float()
        total.index_add_(0, tokens, answer if already_weighted else answer * weights[tokens, ranks].unsqueeze(1))
    out.copy_(total)


STAND_INS: dict[seams.Seam, Callable[..., Any]] = {
    seams.MIX_EXPERTS: mix_experts,
    seams.PACK_EXPERTS: lambda weight, packed, _instruction_set: packed.copy_(weight),
}
