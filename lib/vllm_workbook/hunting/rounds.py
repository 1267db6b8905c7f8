"""The work that a core or a Ray worker does for a hunt. It takes and gives plain data, and needs no shared disk."""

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
from ..runner.devices import Device
from ..runner.job import Job
from ..runner.run import run
from .examples import Example

_SECONDS_TO_SHRINK = 4
_SECONDS_FOR_A_JOB = 600


@dataclass(frozen=True)
class Round:
    """A part of the search. The same seed and state give the same workloads."""

    trust: bool
    focus: dict[str, list[int]]
    seed: str
    workloads: int
    seconds: float
    state: Any
    examples: list[Example]  # found so far


@dataclass(frozen=True)
class Haul:
    examples: list[Example]
    faults: int
    workloads: int
    steps: int
    seconds: float
    cpu_seconds: float
    tried: dict[str, int]
    failures: dict[str, str]  # of ours, by the kind of model that was not searched in full
    lacking: list[str]  # the kinds of model that this build does not have
    lines: list[tuple[str, list[int], bool]]  # stretches of each file, and whether they ran
    state: Any


@functools.cache
def _confinement(trust: bool) -> Confinement | None:
    """One for each process, so that its rounds share warm parents."""
    return confinement_unless(trust)


def play_round(source: Source, stock_source: Source | None, plan: Round) -> Haul:
    """There is a `stock_source` if the source has the user's patches."""
    build = obtain(source).confined(_confinement(plan.trust))
    found = in_build(build, search, plan.seed, plan.workloads, plan.seconds, plan.state, plan.focus)
    faults = found.pop("faults")
    if stock_source is None:
        return Haul(_shrunk(build, faults, plan.examples), len(faults), **found)
    # What stock has too must neither hide the patch's faults, nor use up their time.
    stock = obtain(stock_source).confined(build.confinement)
    on_stock = in_build(stock, attempt, [(*fault, None) for fault in faults]) if faults else []
    new = [fault for fault, kind in zip(faults, on_stock, strict=True) if kind is None]
    examples = _shrunk(build, new, [example for example in plan.examples if not example.on_stock])
    if examples:
        for example, kind in zip(examples, in_build(stock, attempt, [each.case for each in examples]), strict=True):
            example.on_stock = kind == example.kind
    old = [fault for fault, kind in zip(faults, on_stock, strict=True) if kind == fault[0]]
    examples += _shrunk(stock, old, [example for example in plan.examples if example.on_stock], also_on=build)
    return Haul(examples, len(faults), **found)


def cured_by(source: Source, fix: Patch, examples: list[Example], trust: bool) -> list[bool]:
    """Whether the ledger finds each example healthy with the fix."""
    build = apply_patches(obtain(source), [fix]).confined(_confinement(trust))
    try:
        return [kind is None for kind in in_build(build, attempt, [example.case for example in examples])]
    except SetupError:  # the fix applies, and is not for this build
        return [False] * len(examples)


def _shrunk(build: Build, faults: list[Any], known: list[Example], also_on: Build | None = None) -> list[Example]:
    if not faults:
        return []
    causes = [(example.kind, example.needs, len(example.workload.requests)) for example in known]
    examples = [Example(**each) for each in in_build(build, shrink_some, faults, causes, _SECONDS_TO_SHRINK)]
    if also_on is None or not examples:
        return examples
    kinds = in_build(also_on, attempt, [example.case for example in examples])
    return [example for example, kind in zip(examples, kinds, strict=True) if kind == example.kind]


def in_build(build: Build, function: Callable[..., Any], *arguments: Any) -> Any:
    job = Job.of(function, *arguments, env={"VLLM_USE_V2_MODEL_RUNNER": "1"})  # the ledger follows that runner
    with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
        ran = run(job, build, Device("cpu"), Path(scratch, "log"), _SECONDS_FOR_A_JOB)
    if ran.ending != "returned":
        raise SetupError(f"The search cannot run on vLLM {label_of(build)}: {ran.detail}")
    return ran.value
