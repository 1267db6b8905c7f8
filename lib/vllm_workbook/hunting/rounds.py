"""The work that a core or a Ray worker does for a hunt. It takes and gives plain data, and needs no shared disk."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..builds.apply import apply_patches
from ..builds.build import Build
from ..builds.patches import Patch
from ..builds.sources import Source, label_of, obtain
from ..confining.confinement import Confinement, confinement_unless
from ..errors import SetupError
from ..inside.hunt.jobs import attempt, search, shrink_some
from ..inside.hunt.target import Example, Gaps, Round
from ..runner.devices import Device
from ..runner.job import Job
from ..runner.run import run

_SECONDS_TO_SHRINK = 4
_SECONDS_FOR_A_JOB = 600


@dataclass(frozen=True)
class Haul:
    examples: list[Example]
    faults: int  # cases that failed
    on_stock: int  # of those, how many fail without the user's patches too
    cases: int
    steps: int
    seconds: float
    cpu_seconds: float
    tried: dict[str, int]
    passed: dict[str, dict[str, int]]  # by row and column of the target's table
    gaps: Gaps
    lines: list[tuple[str, list[int], bool]]  # stretches of each file, and whether they ran
    state: Any


@functools.cache
def _confinement(trust: bool) -> Confinement | None:
    """One for each process, so that its rounds share warm parents."""
    return confinement_unless(trust)


def play_round(source: Source, stock_source: Source | None, plan: Round, known: list[Example], trust: bool) -> Haul:
    """There is a `stock_source` if the source has the user's patches. Then only what stock gets right is shrunk."""
    build = obtain(source).confined(_confinement(trust))
    plan = dataclasses.replace(plan, known=[example.case for example in known])
    found = in_build(build, search, dataclasses.asdict(plan))
    faults, examples = found.pop("faults"), [Example(**each) for each in found.pop("examples")]
    failed, on_stock = len(faults) + len(examples), 0
    stock = obtain(stock_source).confined(build.confinement) if stock_source else None
    if stock and faults:
        kinds = in_build(stock, attempt, plan.target, [(kind, case, {}) for kind, case in faults])
        faults = [fault for fault, kind in zip(faults, kinds, strict=True) if kind is None]
        on_stock = len(kinds) - len(faults)
    if faults:
        causes = [(each.kind, each.case) for each in known if not (stock and each.on_stock)]
        examples += [
            Example(**each) for each in in_build(build, shrink_some, plan.target, faults, causes, _SECONDS_TO_SHRINK)
        ]
    if stock and examples:
        for example, is_healthy in zip(examples, _healthy_in(stock, examples), strict=True):
            example.on_stock = not is_healthy
            on_stock += example.on_stock
    return Haul(examples, failed, on_stock, **found | {"gaps": Gaps(**found["gaps"])})


def cured_by(source: Source, fix: Patch, examples: list[Example], trust: bool) -> list[bool]:
    """Whether the search finds each example healthy with the fix."""
    try:
        return _healthy_in(apply_patches(obtain(source), [fix]).confined(_confinement(trust)), examples)
    except SetupError:  # the fix applies, and is not for this build
        return [False] * len(examples)


def _healthy_in(build: Build, examples: list[Example]) -> list[bool]:
    cases = [(example.kind, example.case, example.facts) for example in examples]
    return [kind is None for kind in in_build(build, attempt, examples[0].target, cases)]


def in_build(build: Build, function: Callable[..., Any], *arguments: Any) -> Any:
    job = Job.of(function, *arguments, env={"VLLM_USE_V2_MODEL_RUNNER": "1"})  # the one that new releases have
    with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
        ran = run(job, build, Device("cpu"), Path(scratch, "log"), _SECONDS_FOR_A_JOB)
    if ran.ending != "returned":
        raise SetupError(f"The search cannot run on vLLM {label_of(build)}: {ran.detail}")
    return ran.value
