"""The edits that make a workload smaller."""

from collections.abc import Iterator
from typing import TypeVar

from .drawing import suits
from .models import MODELS
from .workloads import ROOMY, Request, Reset, Workload

Piece = TypeVar("Piece", Request, Reset)
_AT_LEAST_ONE = ("length", "max_tokens")


def fewer_parts(workload: Workload) -> Iterator[Workload]:
    """Each workload that lacks one request, reset or feature of this one's."""
    requests, resets = workload.requests, workload.resets
    for index in range(len(requests) if len(requests) > 1 else 0):
        yield workload._replace(requests=requests[:index] + requests[index + 1 :])
    for index in range(len(resets)):
        yield workload._replace(resets=resets[:index] + resets[index + 1 :])
    for index, request in enumerate(requests):
        for name in Request._field_defaults:
            if getattr(request, name):
                yield workload._replace(requests=_changed(requests, index, name, 0))


def plainer_engine(workload: Workload) -> Iterator[Workload]:
    """Each workload that lacks one of this one's settings, or has a simpler model."""
    if workload.spare_blocks < ROOMY:
        yield workload._replace(spare_blocks=ROOMY)
    if workload.acceptance:
        yield workload._replace(acceptance=0)
    if workload.one_adapter_name:
        yield workload._replace(one_adapter_name=0)
    for name in workload.settings:
        plainer = workload._replace(settings={key: value for key, value in workload.settings.items() if key != name})
        if _is_valid(plainer):
            yield plainer
    for model in list(MODELS)[: list(MODELS).index(workload.model)]:
        is_related = model == "full" or set(MODELS[model].layers) <= set(MODELS[workload.model].layers)
        if is_related and all(suits(name, model) for name in workload.settings):
            yield workload._replace(model=model)


def lower_numbers(workload: Workload) -> Iterator[Workload]:
    requests, resets = workload.requests, workload.resets
    if start := min([each.step for each in requests] + [each.step for each in resets]):
        yield workload._replace(
            requests=tuple(each._replace(step=each.step - start) for each in requests),
            resets=tuple(each._replace(step=each.step - start) for each in resets),
        )
    for index, request in enumerate(requests):
        for name, value in request._asdict().items():
            for lower in _below(value, int(name in _AT_LEAST_ONE)):
                yield workload._replace(requests=_changed(requests, index, name, lower))
    for index, reset in enumerate(resets):
        for name, value in reset._asdict().items():
            for lower in _below(value, 0):
                yield workload._replace(resets=_changed(resets, index, name, lower))


def _is_valid(workload: Workload) -> bool:
    fits = all(request.length < workload.setting("max_model_len") for request in workload.requests)
    return fits and ("max_loras" in workload.settings or not any(request.adapter for request in workload.requests))


def _changed(parts: tuple[Piece, ...], index: int, name: str, value: int) -> tuple[Piece, ...]:
    return tuple(part._replace(**{name: value}) if at == index else part for at, part in enumerate(parts))


def _below(value: int, least: int) -> list[int]:
    return sorted({lower for lower in (least, value // 2, value - 16, value - 1) if least <= lower < value})
