"""`run`: execute catalogued notebooks."""

import os
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from ..builds.patches import Patch, read_patch
from ..builds.sources import find, name_of
from ..catalogue.entries import Defect, defects, find_defect_or_notebook
from ..catalogue.parameters import declared, parse
from ..errors import InputError, SetupError, unknown
from ..judging.verdict import exit_status
from ..notebook.models import chosen_adapters, chosen_model
from ..results.folders import claim, reserve
from ..results.result import Result, Verdict
from ..runner.devices import survey
from ..system.progress import progress
from .again import Option, command_line
from .inputs import Patched, copy_patches, gather_patches, gather_tests
from .narration import narrated, short
from .upstream_cell import add_upstream_tests
from .workers import job_count, workers


@dataclass
class Plan:
    defect: Defect
    build: Patched
    parameters: dict[str, Any]
    tests: list[str]
    command: str


def run_defects(
    names: list[str],
    options: dict[str, Any],
    given: list[tuple[str, str]],
    pull_requests: Sequence[str],
    tests: Sequence[str],
    out: Path,
    jobs: int | None,
) -> int:
    """`options` are the parameters that have flags of their own, and `given` those from -p."""
    chosen = list({d.notebook: d for d in map(find_defect_or_notebook, names)}.values()) or list(defects().values())
    if len({defect.id for defect in chosen}) < len(chosen):
        raise InputError("Two of these notebooks have one name, and would share a result folder. Run them apart.")
    known = {name for defect in chosen for name in declared(defect.notebook)}
    for name, _ in given:
        if name not in known:
            raise unknown("parameter", name, sorted(known))
        if name in options:
            raise InputError(f"{name} is given twice, with its own flag and with -p.")
    files = options.get("patches", [])
    files += [file for name, text in given if name == "patches" for file in parse(name, list[str], text)]
    patches = gather_patches(files, pull_requests)
    plans = [_plan(defect, options, given, patches, tests) for defect in chosen]
    for plan in plans:
        _fetch_models(plan)
    devices = [survey(plan.parameters.get("device", "auto")) for plan in plans]
    count = job_count(jobs, len(plans), devices[0])
    folders = [reserve(out / plan.defect.id) for plan in plans]
    if count > 1:
        from . import execute  # noqa: F401 - once, before the workers are forked

    table = Table("Defect", "vLLM", "Verdict", "Page", box=None, pad_edge=False)
    statuses = []
    with workers(count, devices[0]) as executor:
        futures = [executor.submit(_attempt, *pair, count > 1) for pair in zip(plans, folders, strict=True)]
        for plan, folder, future in zip(plans, folders, futures, strict=True):
            row = plan.defect.id, str(plan.build.source.version)
            try:
                verdict = future.result()
            except (InputError, OSError, BrokenExecutor) as error:
                if len(plans) == 1:
                    raise
                progress.print(f"{plan.defect.id}: Error: {error}")
                refused = isinstance(error, InputError)
                table.add_row(*row, "bad input" if refused else "inconclusive", "")
                statuses.append(2 if refused else 125)
            else:
                table.add_row(*row, verdict, short(folder / "report.html"))
                statuses.append(exit_status(verdict, own_fix=bool(plan.build.patches)))
    Console(width=1000, markup=False, highlight=False).print("", table)
    # A definite failure outranks a defect that could not be judged.
    return next((status for status in (2, 1, 125) if status in statuses), 0)


def _plan(
    defect: Defect, options: dict[str, Any], given: list[tuple[str, str]], patches: list[Patch], tests: Sequence[str]
) -> Plan:
    """Check all that can be checked without installing or running anything."""
    types = declared(defect.notebook)
    if defect.own_notebook:
        from .execute import read_notebook

        read_notebook(defect.own_notebook)
    own = {name: text for name, text in given if name in types}
    parameters = options | {name: parse(name, types[name][0], text) for name, text in own.items()}
    needed = {*parameters, "patches"} if patches else set(parameters)
    if lacking := needed - types.keys():
        raise InputError(
            f"{defect.notebook.name} has no parameter {min(lacking)}, so it cannot be set. Add it to its cell."
        )
    if patches and parameters.get("fix") is False:
        raise InputError("--patch gives a fix to try and --no-fix forbids one. Choose one of them.")
    if parameters.get("timeout", 1) <= 0:
        raise InputError("The time limit must be above 0 seconds.")
    survey(parameters.get("device", "auto"))
    source = find(parameters.get("vllm", defect.release))
    if "vllm" in parameters:
        parameters["vllm"] = name_of(source)
    patched = Patched(source, patches)
    fix = patches or ([read_patch(defect.patch("fix", str(source.version)))] if defect.is_catalogued else [])
    tests = gather_tests(tests, source, fix, has_fix=parameters.get("fix") is not False)

    again: list[Option] = [
        ("--vllm", parameters.get("vllm", defect.release)),
        *(("--patch", patch.name) for patch in patches),
        ("--no-fix", parameters.get("fix") is False),
        *(("-p", [name, text]) for name, text in own.items() if name not in ("vllm", "patches", "fix")),
        ("--upstream-tests", tests),
    ]
    command = command_line("run", [defect.id if defect.is_catalogued else defect.notebook.name], again)
    return Plan(defect, patched, parameters, tests, command)


def _fetch_models(plan: Plan) -> None:
    """Download here, where a bad name is bad input and progress can be seen."""
    parameters = plan.parameters
    model = parameters.get("model", "tiny")
    chosen_model(model, plan.defect)
    chosen_adapters(parameters.get("adapters", []), model, plan.defect)

    def anchored(name: str) -> str:  # the notebook runs in another folder
        folder = Path(name).expanduser()
        return str(folder.absolute()) if name not in ("tiny", "upstream") and folder.is_dir() else name

    if "model" in parameters:
        parameters["model"] = anchored(model)
    if "adapters" in parameters:
        parameters["adapters"] = [anchored(name) for name in parameters["adapters"]]


def _attempt(plan: Plan, folder: Path, beside_others: bool) -> Verdict:
    progress.print(f"{plan.defect.id} on vLLM {plan.build.source.version}")
    prefix = f"{plan.defect.id}:" if beside_others else ""
    result = _execute(plan, claim(folder), prefix)
    progress.print(f"{prefix}  {result.verdict}: {result.reason}")
    return result.verdict


def _execute(plan: Plan, folder: Path, prefix: str) -> Result:
    from .execute import execute, finish, read_notebook

    blank = Result(defect=plan.defect.id, title=plan.defect.title, command=plan.command)
    blank.save(folder)
    try:
        build = plan.build.stock()
    except SetupError as error:
        return finish(folder, blank, str(error))
    if feature := plan.defect.missing_from(build):
        blank.lacks = feature
        blank.save(folder)
        return finish(folder, blank, f"vLLM {build.version} has no {feature}, so there is nothing to try.")
    cwd = plan.defect.own_notebook and plan.defect.own_notebook.parent  # it may name files beside it
    if plan.build.patches:
        copies = copy_patches(plan.build.patches, folder)
        plan.parameters["patches"] = [os.path.relpath(folder / copy, (cwd or folder).resolve()) for copy in copies]
    with narrated(folder, prefix):
        notebook = read_notebook(plan.defect.notebook)
        if plan.tests:
            add_upstream_tests(notebook, plan.tests)
        return execute(notebook, plan.parameters, folder, blank, cwd)
