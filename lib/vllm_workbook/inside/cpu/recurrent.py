"""Stand-ins for the kernels of Mamba and gated-delta layers, written as their token-by-token definitions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import seams
from .kernels import refuse


def _spans(starts: Tensor) -> list[range]:
    bounds = starts.tolist()
    return [range(first, last) for first, last in zip(bounds, bounds[1:], strict=False)]  # noqa: RUF007


def _mamba_token(state: Tensor, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """`state` is (head, channel, memory), and is advanced in place. Groups of heads share `b` and `c`."""
    b, c = (shared.float().repeat_interleave(len(state) // len(shared), dim=0) for shared in (b, c))
    updated = state * torch.exp(a * dt.unsqueeze(-1)) + torch.einsum("hc,hm->hcm", x * dt, b)
    state.copy_(updated)
    return torch.einsum("hcm,hm->hc", updated, c) + x * d


def mamba_prefill(
    out: Tensor,
    states: Tensor,
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor,
    gate: Any,
    starts: Tensor,
    chunk_states: Tensor | None = None,
    _chunk_starts: Tensor | None = None,
) -> None:
    refuse(output_gate=gate is not None, mamba_prefix_caching=chunk_states is not None)
    a, d = a.view(-1, 1, 1), d.view(len(a), -1)
    for state, span in zip(states, _spans(starts), strict=True):
        for token in span:
            out[token] = _mamba_token(state, x[token].float(), dt[token].float().view(-1, 1), a, b[token], c[token], d)


def mamba_decode(
    states: Tensor,
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor,
    gate: Any,
    dt_bias: Tensor,
    softplus: bool,
    sources: Tensor,
    targets: Tensor | None,
    null_row: int,
    out: Tensor,
    accepted: Any,
    _starts: Tensor | None,
) -> None:
    refuse(speculative_tokens=accepted is not None, several_tokens_per_request=len(x) != len(sources))
    dt = functional.softplus(dt.float() + dt_bias) if softplus else dt.float() + dt_bias
    rows = zip(sources.flatten().tolist(), (sources if targets is None else targets).flatten().tolist(), strict=True)
    for token, (source, target) in enumerate(rows):
        if source == null_row:
            continue
        states[target] = states[source]
        out[token] = _mamba_token(states[target], x[token].float(), dt[token], a, b[token], c[token], d)
    if gate is not None:
        out *= functional.silu(gate)


def selective_scan(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor,
    gate: Tensor,
    dt_bias: Tensor,
    softplus: bool,
    starts: Tensor,
    rows: Tensor,
    continues: Tensor | None,
    states: Tensor,
    _null_row: int,
    _block_size: int,
    first_blocks: Tensor | None,
    _last_blocks: Tensor | None,
    _initial_blocks: Tensor | None,
    _chunk_starts: Tensor | None = None,
    _last_chunks: Tensor | None = None,
) -> None:
    """Mamba-1's prefill, in which tokens are the last axis. The answer replaces `gate`.

    The arguments about blocks and chunks count only with `first_blocks`.
    """
    refuse(mamba_prefix_caching=first_blocks is not None, no_gate=gate is None)
    dt = dt.float().T + dt_bias
    dt = functional.softplus(dt) if softplus else dt
    for request, (row, span) in enumerate(zip(rows.tolist(), _spans(starts), strict=True)):
        if continues is None or not continues[request]:
            states[row] = 0
        state = states[row].unsqueeze(0)  # as one head
        for token in span:
            now = x[None, :, token].float(), dt[None, token], a, b[..., token], c[..., token], d
            gate[:, token] = _mamba_token(state, *now)[0] * functional.silu(gate[:, token].float())


def refuse_ignored_options(scan: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """vLLM's CPU scan ignores the option that prefix caching needs, which would pass for a defect elsewhere."""
    refuse(mamba_prefix_caching=options.get("return_intermediate_states"))
    return scan(*args, **options)


def delta_gates(a_log: Tensor, a: Tensor, b: Tensor, dt_bias: Tensor) -> tuple[Tensor, Tensor]:
    log_decay = functional.softplus(a.float() + dt_bias) * -torch.exp(a_log.float())
    return log_decay.unsqueeze(0), torch.sigmoid(b.float()).unsqueeze(0)


def _delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    gates: tuple[Tensor, Tensor],
    states: Tensor,
    rows: Tensor,
    starts: Tensor,
    epsilon: float,
    checkpoints: dict[int, int],
) -> Tensor:
    """Inputs are (1, token, head, channel), and `states` is (row, head, key channel, value channel).

    `checkpoints` names the tokens after which the state is saved, each with its row.
    """

    def normalised(x: Tensor) -> Tensor:
        unit = x[0].float() * torch.rsqrt(x[0].float().square().sum(-1, keepdim=True) + epsilon)
        return unit.repeat_interleave(v.shape[2] // x.shape[2], dim=1)

    decay, rate = gates[0][0].exp(), gates[1][0]
    q, k = normalised(q), normalised(k)
    out = torch.empty_like(v)
    for row, span in zip(rows.tolist(), _spans(starts), strict=True):
        state = states[row].float()
        for token in span:
            state = state * decay[token].view(-1, 1, 1)
            surprise = v[0, token] - torch.einsum("hk,hkv->hv", k[token], state)
            state = state + torch.einsum("hk,hv->hkv", k[token], surprise * rate[token].view(-1, 1))
            out[0, token] = torch.einsum("hk,hkv->hv", q[token], state) / q.shape[-1] ** 0.5
            if token in checkpoints:
                states[checkpoints[token]] = state
        states[row] = state
    return out


def delta_prefill(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    log_decay: Tensor,
    rate: Tensor,
    states: Tensor,
    _return_state: bool,
    starts: Tensor,
    head_first: bool,
    normalise: bool,
    rows: Tensor,
    epsilon: float,
    checkpoint_offsets: Tensor | None = None,
    checkpoint_rows: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    refuse(head_first=head_first, raw_keys=not normalise)
    checkpoints = {}
    if checkpoint_offsets is not None and checkpoint_rows is not None:
        for span, offset, row in zip(
            _spans(starts), checkpoint_offsets.tolist(), checkpoint_rows.tolist(), strict=True
        ):
            if offset:
                checkpoints[span[offset - 1]] = row
    return _delta_rule(q, k, v, (log_decay, rate), states, rows, starts, epsilon, checkpoints), states


def delta_decode(
    a_log: Tensor,
    dt_bias: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    states: Tensor,
    rows: Tensor,
    starts: Tensor,
    normalise: bool,
    softplus_beta: float,
    softplus_threshold: float,
) -> Tensor:
    refuse(raw_keys=not normalise, other_softplus=(softplus_beta, softplus_threshold) != (1, 20))
    gates = delta_gates(a_log, a, b, dt_bias)
    return _delta_rule(q, k, v, gates, states, rows, starts, epsilon=1e-5, checkpoints={}).transpose(0, 1)


def delta_verify(
    a_log: Tensor,
    dt_bias: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    states: Tensor,
    rows: Tensor,
    accepted: Tensor,
    starts: Tensor,
    normalise: bool,
    softplus_beta: float,
    softplus_threshold: float,
) -> Tensor:
    """A step with drafts. It goes on from the last accepted token's row, and leaves each token's state in a row."""
    refuse(raw_keys=not normalise, other_softplus=(softplus_beta, softplus_threshold) != (1, 20))
    gates, spans = delta_gates(a_log, a, b, dt_bias), _spans(starts)
    saved = {
        token: row
        for span, its in zip(spans, rows.tolist(), strict=True)
        for token, row in zip(span, its, strict=False)
    }
    last = torch.tensor([saved[span[-1]] if span else 0 for span in _spans(starts)])
    states[last] = states[rows[range(len(rows)), accepted.long() - 1].long()]
    return _delta_rule(q[None], k[None], v[None], gates, states, last, starts, epsilon=1e-5, checkpoints=saved)[0]


STAND_INS: dict[seams.Seam, Callable[..., Any]] = {
    seams.MAMBA_PREFILL: mamba_prefill,
    seams.MAMBA_DECODE: mamba_decode,
    seams.MAMBA_1_PREFILL: selective_scan,
    seams.DELTA_GATES: delta_gates,
    seams.DELTA_PREFILL: delta_prefill,
    seams.DELTA_DECODE: delta_decode,
    seams.DELTA_VERIFY: delta_verify,
}
