"""Plain-PyTorch stand-ins for the compiled CPU ops, which the official wheel lacks.

Like real kernels they trust the slots and block tables that vLLM hands them, so that a wrong table gives
a wrong answer. What they do not implement they refuse.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import seams


def refuse(**features: object) -> None:
    if used := [name for name, value in features.items() if value]:
        raise NotImplementedError(f"no CPU stand-in for a kernel with {', '.join(used)}")


def map_slots(starts: Tensor, positions: Tensor, block_table: Tensor, slots: Tensor, block_size: int) -> None:
    for row, (first, last) in enumerate(zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True)):
        where = positions[first:last].long()
        slots[first:last] = block_table[row, where // block_size].long() * block_size + where % block_size


def store(
    key: Tensor,
    value: Tensor,
    keys: Tensor,
    values: Tensor,
    slots: Tensor,
    _instruction_set: str = "",
    _fp8_key_scale: float = 1,
    _fp8_value_scale: float = 1,
    cache_type: str = "auto",
) -> None:
    """Write tokens into caches of shape (block, head, position, channel)."""
    refuse(quantised_cache=keys.dtype != key.dtype or "fp8" in cache_type)
    block_size = keys.shape[2]
    # One by one, so that the later of two writes to a slot always wins. Padding has slot -1.
    for token, slot in enumerate(slots.tolist()):
        if slot >= 0:
            block, position = divmod(slot, block_size)
            keys[block, :, position] = key[token]
            values[block, :, position] = value[token]


def attend(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    output: Tensor,
    starts: Tensor,
    lengths: Tensor,
    scale: float,
    causal: bool,
    alibi: Tensor | None,
    window: int,
    block_table: Tensor,
    softcap: float,
    _schedule: Tensor | None = None,
    sinks: Tensor | None = None,
    causal_by_request: Tensor | None = None,
    _fp8_key_scale: float = 1,
    _fp8_value_scale: float = 1,
    cache_type: str = "auto",
) -> None:
    refuse(dynamic_causality=causal_by_request is not None, quantised_cache="fp8" in cache_type)
    block_size, bounds = keys.shape[2], starts.tolist()
    for row, length in enumerate(lengths.tolist()):
        first, last = bounds[row : row + 2]
        if first == last:
            continue
        context = torch.arange(length)
        blocks, positions = block_table[row, context // block_size].long(), context % block_size
        distance = context[first - last :, None] - context
        visible = distance >= 0 if causal else torch.ones_like(distance, dtype=torch.bool)
        if window > 0:
            visible &= distance.abs() < window
        q, k, v = (
            tokens.transpose(0, 1).float().unsqueeze(0)
            for tokens in (query[first:last], keys[blocks, :, positions], values[blocks, :, positions])
        )
        if softcap or alibi is not None or sinks is not None:
            k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
            scores = q @ k.mT * scale
            if softcap:
                scores = softcap * torch.tanh(scores / softcap)
            if alibi is not None:
                scores = scores - torch.as_tensor(alibi).view(-1, 1, 1) * distance
            mixed = _weigh(scores.masked_fill(~visible, -torch.inf), sinks) @ v
        else:
            mixed = functional.scaled_dot_product_attention(q, k, v, visible, scale=scale, enable_gqa=True)
        output[first:last] = mixed[0].transpose(0, 1).reshape(output[first:last].shape)


def _weigh(scores: Tensor, sinks: Tensor | None) -> Tensor:
    """A head's sink takes its share of the attention, and has no value to give."""
    if sinks is None:
        return scores.softmax(-1)
    column = sinks.float().view(1, -1, 1, 1).expand(*scores.shape[:-1], 1)
    return torch.cat([scores, column], dim=-1).softmax(-1)[..., :-1]


def attend_to_latents(
    output: Tensor, query: Tensor, cache: Tensor, scale: float, block_table: Tensor, lengths: Tensor
) -> None:
    """MLA's decode. `cache` is (block, position, channel), and a token's value is the start of its key."""
    block_size = cache.shape[1]
    for row, length in enumerate(lengths.tolist()):
        context = torch.arange(length)
        latents = cache[block_table[row, context // block_size].long(), context % block_size].float()
        output[row] = (query[row].float() @ latents.T * scale).softmax(-1) @ latents[:, : output.shape[-1]]


def convolve_one_token(
    x: Tensor,
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    rows: Tensor,
    _starts: Tensor | None,
    padding_row: int,
) -> Tensor:
    """Advance each request's short causal convolution. `states` is (row, channel, past token)."""
    refuse(several_tokens_per_request=x.dim() != 2 or len(x) != rows.numel())
    refuse(other_activation=activation not in (None, "silu", "swish"))
    output, past = x.clone(), weight.shape[1] - 1
    for request, row in enumerate(rows.flatten().tolist()):
        if row == padding_row:
            continue
        recent = torch.column_stack([states[row, :, :past].float(), x[request].float()])
        states[row, :, :past] = recent[:, 1:]
        mixed = torch.einsum("ct,ct->c", recent, weight.float())
        mixed = mixed if bias is None else mixed + bias
        output[request] = functional.silu(mixed) if activation else mixed
    return output


def _gated(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor], None]:
    def kernel(output: Tensor, x: Tensor) -> None:
        half = x.shape[-1] // 2
        torch.mul(activation(x[..., :half]), x[..., half:], out=output)

    return kernel


def _plain(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor], None]:
    def kernel(output: Tensor, x: Tensor) -> None:
        output.copy_(activation(x))

    return kernel


def tanh_gelu(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def sample(logits: Tensor, seeds: Tensor) -> Tensor:
    rows = zip(logits.softmax(-1), seeds.tolist(), strict=True)
    return torch.cat([torch.multinomial(row, 1, generator=torch.Generator().manual_seed(seed)) for row, seed in rows])


def keep_likeliest(logits: Tensor, k: Tensor | None, p: Tensor | None) -> None:
    """Mask all but each row's top k, and then all but the top p of those. A tie with the k-th stays."""
    ranked, tokens = logits.sort(dim=-1, descending=True)
    if k is not None:
        last = ranked.gather(1, k.long().clamp(max=ranked.shape[1]).unsqueeze(1) - 1)
        ranked = ranked.masked_fill(ranked < last, -torch.inf)
    if p is not None:
        shares, enough = ranked.softmax(-1), p.unsqueeze(1)
        ranked = ranked.masked_fill((shares.cumsum(-1) - shares >= enough) & (enough < 1), -torch.inf)
    logits.scatter_(1, tokens, ranked)


STAND_INS: dict[seams.Seam, Callable[..., Any]] = {
    seams.MAP_SLOTS: map_slots,
    seams.STORE: store,
    seams.ATTEND: attend,
    seams.ATTEND_TO_LATENTS: attend_to_latents,
    seams.CONVOLVE_TOKEN: convolve_one_token,
    seams.ARGMAX: lambda logits: logits.argmax(-1).view(-1),
    seams.SAMPLE: sample,
    seams.CPU_TOP_K: keep_likeliest,
    seams.ACTIVATIONS["silu_and_mul"]: _gated(functional.silu),
    seams.ACTIVATIONS["gelu_and_mul"]: _gated(functional.gelu),
    seams.ACTIVATIONS["gelu_tanh_and_mul"]: _gated(tanh_gelu),
    seams.ACTIVATIONS["gelu_new"]: _plain(tanh_gelu),
    seams.ACTIVATIONS["gelu_fast"]: _plain(tanh_gelu),
    seams.ACTIVATIONS["gelu_quick"]: _plain(lambda x: x * torch.sigmoid(1.702 * x)),
    # These two only tune the compiled kernels: NUMA binding, and how threads share the work.
    seams.BIND_MEMORY: lambda _nodes: None,
    seams.SHARE_WORK: lambda *_shape_of_the_batch: torch.empty(0),
}
