"""`run`: execute catalogued notebooks."""

import os
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..builds.patches import Patch, read_patch
from ..builds.releases import find_release
from ..builds.sources import find, label_of, name_of
from ..builds.support import caveats_of
from ..catalogue.entries import Defect, find_defect_or_notebook
from ..catalogue.parameters import declared, parse
from ..errors import InputError, SetupError, unknown
from ..inside.compat import release_of
from ..judging.verdict import exit_status
from ..notebook.models import MINIATURE, chosen_adapters, chosen_model
from ..results.folders import claim, reserve
from ..results.result import Result
from ..results.summary import Entry, refuse_foreign_summary
from ..runner.devices import survey
from ..system.git import require_git
from ..system.progress import progress
from .again import Option, command_line
from .closing import close
from .inputs import Patched, copy_patches, gather_patches, gather_tests
from .narration import narrated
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
    interpreters: Sequence[str],
) -> int:
    """`options` are the parameters that have flags of their own, and `given` those from -p."""
    chosen = list({(d.id, d.notebook): d for d in map(find_defect_or_notebook, names)}.values())
    if len({defect.id for defect in chosen}) < len(chosen):
        raise InputError("Two of these notebooks have one name, and would share a result folder. Run them apart.")
    known = {name for defect in chosen for name in declared(defect.notebook)} - {"defect"}
    for name, _ in given:
        if name not in known:
            raise unknown("parameter", name, sorted(known))
        if name in options:
            raise InputError(f"{name} is given twice, with its own flag and with -p.")
    files = options.get("patches", [])
    files += [file for name, text in given if name == "patches" for file in parse(name, list[str], text)]
    patches = gather_patches(files, pull_requests)
    if interpreters and ("vllm" in options or "vllm" in dict(given)):
        raise InputError("--vllm names one build for every defect, and --interpreter one for each release. Choose one.")
    own_builds = dict(map(_interpreter_for, interpreters))
    plans = []
    for defect in chosen:
        own = {"vllm": own_builds[defect.release]} if defect.release in own_builds else {}
        plans.append(_plan(defect, options | own, given, patches, tests))
    for plan in plans:
        _fetch_models(plan)
    devices = [survey(plan.parameters.get("device", "auto")) for plan in plans]
    all_tiny = all(_is_tiny(plan) for plan in plans)
    count = job_count(jobs, len(plans), devices[0], all_tiny)
    out = out.expanduser().resolve()
    if len(plans) > 1:
        refuse_foreign_summary(out)
    folders = [reserve(out / plan.defect.id) for plan in plans]
    if count > 1:
        from . import execute  # noqa: F401 - once, before the workers are forked

    entries, statuses = [], []
    with workers(count, devices[0]) as executor:
        futures = [executor.submit(_attempt, *pair, count > 1) for pair in zip(plans, folders, strict=True)]
        for plan, folder, future in zip(plans, folders, futures, strict=True):
            defect, vllm = plan.defect, label_of(plan.build.source)
            try:
                result = future.result()
            except (InputError, OSError, BrokenExecutor) as error:
                if len(plans) == 1:
                    raise
                progress.print(f"{defect.id}: Error: {error}")
                entries.append(
                    Entry(
                        defect=defect.id,
                        title=defect.title,
                        vllm=vllm,
                        device="none",
                        verdict="inconclusive",
                        reason=str(error),
                    )
                )
                statuses.append(2 if isinstance(error, InputError) else 125)
            else:
                entries.append(Entry.of(result, folder, vllm))
                statuses.append(exit_status(result.verdict, own_fix=bool(plan.build.patches)))
    close(out, entries)
    # A definite failure outranks a defect that could not be judged.
    return next((status for status in (2, 1, 125) if status in statuses), 0)


def _is_tiny(plan: Plan) -> bool:
    return plan.defect.is_catalogued and not plan.defect.script and plan.parameters.get("model", "tiny") == "tiny"


def _interpreter_for(text: str) -> tuple[str, str]:
    release, _, path = text.partition("=")
    if not path:
        raise InputError(f"--interpreter takes RELEASE=PATH, such as 0.30.0=/opt/venv/bin/python, not {text!r}.")
    build, wanted = find(path), str(find_release(release))
    if release_of(str(build.version)) != release_of(wanted):
        raise InputError(f"{path} has vLLM {build.version}, not {wanted}. To run the defects on it anyway, use --vllm.")
    return wanted, name_of(build)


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
    if "trust" not in types:
        parameters.pop("trust", None)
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
    if parameters.get("fix") is not False:
        require_git()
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
        prefix = MINIATURE if name.startswith(MINIATURE) else ""
        folder = Path(name.removeprefix(prefix)).expanduser()
        return f"{prefix}{folder.absolute()}" if name not in ("tiny", "upstream") and folder.is_dir() else name

    if "model" in parameters:
        parameters["model"] = anchored(model)
    if "adapters" in parameters:
        parameters["adapters"] = [anchored(name) for name in parameters["adapters"]]


def _attempt(plan: Plan, folder: Path, beside_others: bool) -> Result:
    progress.print(f"{plan.defect.id} on vLLM {label_of(plan.build.source)}")
    prefix = f"{plan.defect.id}:" if beside_others else ""
    result = _execute(plan, claim(folder), prefix)
    progress.print(f"{prefix}  {result.verdict}: {result.reason}")
    return result


def _execute(plan: Plan, folder: Path, prefix: str) -> Result:
    from .execute import execute, finish, read_notebook

    blank = Result(defect=plan.defect.id, title=plan.defect.title, command=plan.command)
    blank.save(folder)
    try:
        build = plan.build.stock()
    except SetupError as error:
        return finish(folder, blank, str(error))
    if feature := plan.defect.missing_from(build):
        blank.lacks, blank.caveats = feature, caveats_of(build)
        blank.save(folder)
        return finish(folder, blank, f"vLLM {build.label} has no {feature}, so there is nothing to try.")
    cwd = plan.defect.own_notebook and plan.defect.own_notebook.parent  # it may name files beside it
    if plan.build.patches:
        copies = copy_patches(plan.build.patches, folder)
        plan.parameters["patches"] = [os.path.relpath(folder / copy, (cwd or folder).resolve()) for copy in copies]
    if plan.defect.script:
        plan.parameters = {"defect": plan.defect.id, "vllm": plan.defect.release} | plan.parameters
    with narrated(folder, prefix):
        notebook = read_notebook(plan.defect.notebook)
        if plan.tests:
            add_upstream_tests(notebook, plan.tests)
        return execute(notebook, plan.parameters, folder, blank, cwd)
