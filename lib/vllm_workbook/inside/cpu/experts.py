"""Stand-ins for the mixture-of-experts kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .kernels import refuse

_ACTIVATIONS = {"silu": functional.silu, "gelu": functional.gelu}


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
    *_: Any,
) -> None:
    refuse(bias=first_bias is not None or second_bias is not None, other_activation=activation not in _ACTIVATIONS)
    total = torch.zeros(out.shape, dtype=torch.float32)
    for expert in chosen.unique().tolist():
        tokens, ranks = torch.where(chosen == expert)
        gate, up = functional.linear(x[tokens], gate_and_up[expert]).chunk(2, dim=-1)
        answer = functional.linear(_ACTIVATIONS[activation](gate) * up, down[expert]).float()
        total.index_add_(0, tokens, answer if already_weighted else answer * weights[tokens, ranks].unsqueeze(1))
    out.copy_(total)


STAND_INS: dict[str, Callable[..., Any]] = {
    "cpu_fused_moe": mix_experts,
    "prepack_moe_weight": lambda weight, packed, *_: packed.copy_(weight),
}
