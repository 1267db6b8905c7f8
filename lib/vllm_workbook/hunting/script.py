"""A finding's repro.py. It is the very script that the real engine runs to confirm the finding."""

import string
import textwrap
from collections import defaultdict
from typing import Any

from ..inside.hunt.models import MODELS
from ..inside.hunt.workloads import VOCABULARY, Request, Workload, turn_lengths
from ..report.cards import render
from ..results.folders import MARK
from .examples import Example


def script_for(example: Example, label: str) -> str:
    """Where stock is healthy, stock is the control, and the script needs none of its own."""
    control = example.control if example.on_stock else None
    workloads = {"trigger": example.workload} | ({"control": control} if control else {})
    requests = [request for workload in workloads.values() for request in workload.requests]
    uses = defaultdict(bool, {name: any(getattr(each, name) for each in requests) for name in Request._fields})
    uses["resets"] = bool(example.workload.resets)
    uses["adapter"] = "max_loras" in example.workload.settings
    model = MODELS[example.workload.model]
    options = " ".join(f"{name}={_literal(value).replace(' ', '')}," for name, value in model.config.items())
    return render(
        "repro.py.jinja",
        __package__,
        mark=MARK,
        example=example,
        label=label.replace("\\", "/").replace('"', "'"),  # a patch's name goes into the docstring
        control=control,
        calls={name: _call(name, workload, example) for name, workload in workloads.items()},
        uses=uses,
        last_input=max(map(_last_input, workloads.values())),
        model=model,
        model_options=textwrap.wrap(options, 108),
        without_checkpoints="state" in model.layers and not model.checkpoints,
        vocabulary=VOCABULARY,
        literal=_literal,
    )


def _literal(value: Any) -> str:
    return repr(value).replace("'", '"')


def _call(role: str, workload: Workload, example: Example) -> dict[str, Any]:
    names = [letter if role == "trigger" else f"control {letter}" for letter in string.ascii_lowercase]
    return {
        "requests": {name: _fields(each, workload) for name, each in zip(names, workload.requests, strict=False)},
        "blocks": (example.smallest_pool or 0) + workload.spare_blocks,
        "resets": [(reset.step, bool(reset.preempts)) for reset in workload.resets],
    }


def _fields(request: Request, workload: Workload) -> str:
    fields: dict[str, object] = {"step": request.step, "prompt": _prompt(request), "max_tokens": request.max_tokens}
    optional = {
        "priority": request.priority,
        "stops_at": request.stops_at,
        "abort_at": request.aborted_after and request.step + request.aborted_after,
        "skips_cache": bool(request.skips_cache),
        "adapter": request.adapter,
        "salt": request.salt and f'"salt-{request.salt}"',
    }
    fields |= {name: value for name, value in optional.items() if value}
    if request.further_turns:
        turns = [f"text(100, {length})" for length in turn_lengths(request, workload.setting("max_model_len"))]
        fields |= {"turns": f"[{', '.join(turns)}]", "steps_apart": request.turn_gap}
    return ", ".join(f"{name}={value}" for name, value in fields.items())


def _prompt(request: Request) -> str:
    own = min(request.follows or request.length, request.length)
    arguments = [str(request.text), str(own)]
    if 0 < request.differs_at <= request.length:
        arguments.append(f"differs_at={request.differs_at - 1}")
    if own < request.length:
        arguments.append(f"answered={request.length - own}")
        if request.adapter:
            arguments.append(f"adapter={request.adapter}")
    return f"text({', '.join(arguments)})"


def _last_input(workload: Workload) -> int:
    ends = [each.step + max(each.aborted_after, (each.further_turns + 1) * each.turn_gap) for each in workload.requests]
    return max(ends + [reset.step for reset in workload.resets])
