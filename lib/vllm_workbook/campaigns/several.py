"""Runs several defects side by side, and keeps the summary of them all."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path

from ..builds.releases import find_release
from ..builds.sources import find, label_of, name_of
from ..catalogue.entries import Defect, find_defect_or_notebook
from ..catalogue.parameters import declared, parse
from ..errors import InputError, unknown
from ..execution.execute import execute
from ..execution.plan import Plan
from ..inside.compat import release_of
from ..judging.verdict import exit_status
from ..pool.pool import pool_for_runs
from ..report.index import write_index
from ..results.folders import reserve
from ..results.result import Result
from ..results.summary import FILE, PAGE, Entry, load_summary, refuse_foreign_summary
from ..spec.rendering import chosen
from ..spec.spec import Spec
from ..system.progress import progress, short
from .installing import installed_ahead

_WITH_FLAGS = {"vllm": str, "patches": list[str], "fix": bool, "device": str, "timeout": float, "trust": bool}


def specs_for(names: Sequence[str], common: Spec, given: dict[str, str], interpreters: Sequence[str]) -> list[Spec]:
    """`given` are the parameters from -p. Each goes to the defects that have it."""
    entries = list({(d.id, d.own_notebook): d for d in map(find_defect_or_notebook, names)}.values())
    if len({defect.id for defect in entries}) < len(entries):
        raise InputError("Two of these notebooks have one name, and would share a result folder. Run them apart.")
    known = {name for defect in entries for name in _parameters_of(defect)} | _WITH_FLAGS.keys()
    if strange := given.keys() - known:
        raise unknown("parameter", min(strange), sorted(known))
    if twice := chosen(common, given.keys() & _WITH_FLAGS.keys()):
        raise InputError(f"{min(twice)} is given twice, with its own flag and with -p.")
    common = common.but(**{name: parse(name, kind, given[name]) for name, kind in _WITH_FLAGS.items() if name in given})
    if interpreters and common.vllm:
        raise InputError("--vllm names one build for every defect, and --interpreter one for each release. Choose one.")
    own_builds = dict(map(_interpreter_for, interpreters))
    return [
        common.but(
            defect=defect.own_notebook or defect.id,
            vllm=own_builds.get(defect.release, common.vllm),
            parameters={name: text for name, text in given.items() if name in _parameters_of(defect)},
        )
        for defect in entries
    ]


def run_several(specs: list[Spec], out: Path, jobs: int | None) -> tuple[list[Entry], int]:
    """An entry for each, and the exit status."""
    plans = [Plan(spec) for spec in specs]
    defects = [plan.defect for plan in plans if plan.defect]
    all_tiny = all(
        d.is_catalogued and not d.script and s.parameters.get("model", "tiny") == "tiny"
        for d, s in zip(defects, specs, strict=True)
    )
    if len(specs) > 1:
        refuse_foreign_summary(out)
    folders = [reserve(out / defect.id) for defect in defects]
    sources = [plan.patched.source for plan in plans]
    order = sorted(range(len(specs)), key=lambda at: (-sources.count(sources[at]), sources.index(sources[at])))
    entries: dict[int, Entry] = {}
    statuses = []
    with (
        installed_ahead([sources[at] for at in order]),
        pool_for_runs(len(specs), specs[0].device, jobs, all_tiny=all_tiny) as pool,
    ):
        specs = [spec.but(overview=f"../{PAGE}") for spec in specs] if len(specs) > 1 else specs
        prefixes = [f"{defect.id}:" if pool.size > 1 else "" for defect in defects]
        for at, future in pool.as_they_end((at, _attempt, (specs[at], folders[at], prefixes[at])) for at in order):
            try:
                result = future.result()
            except (InputError, OSError, BrokenExecutor) as error:
                if len(specs) == 1:
                    raise
                progress.print(f"{defects[at].id}: Error: {error}")
                result = Result(defect=defects[at].id, title=defects[at].title, reason=str(error))
                statuses.append(2 if isinstance(error, InputError) else 125)
            entries[at] = Entry.of(result, label_of(sources[at]))
            entries[at].defect = defects[at].id  # a notebook that checks a script calls its result "check"
            statuses.append(exit_status(result.verdict, plans[at].spec.has_own_fix))
            if to_come := [defects[other].id for other in order if other not in entries]:
                write_index(out, [entries[other] for other in sorted(entries)], to_come)
                if len(entries) == 1:
                    progress.print(f"The pages so far: {short(out / PAGE)}")
    keep_summary(out, whole := [entries[at] for at in sorted(entries)])
    # A definite failure outranks a defect that could not be judged.
    return whole, next((status for status in (2, 1, 125) if status in statuses), 0)


def keep_summary(out: Path, entries: list[Entry]) -> None:
    if len(entries) > 1:
        write_index(out, entries)
    elif (out / FILE).exists():  # an earlier summary must not speak for a folder that was just replaced
        [new] = entries
        with contextlib.suppress(InputError):  # it is someone else's file
            write_index(out, [new if old.folder == new.folder else old for old in load_summary(out)])


def _attempt(spec: Spec, folder: Path, prefix: str) -> Result:
    result = execute(spec, folder, prefix)
    progress.print(f"{prefix}  {result.verdict}: {result.reason}")
    return result


def _parameters_of(defect: Defect) -> set[str]:
    return set() if defect.script else declared(defect.notebook).keys() - _WITH_FLAGS.keys()


def _interpreter_for(text: str) -> tuple[str, str]:
    release, _, path = text.partition("=")
    if not path:
        raise InputError(f"--interpreter takes RELEASE=PATH, such as 0.30.0=/opt/venv/bin/python, not {text!r}.")
    build, wanted = find(path), str(find_release(release))
    if release_of(str(build.version)) != release_of(wanted):
        raise InputError(f"{path} has vLLM {build.version}, not {wanted}. To run the defects on it anyway, use --vllm.")
    return wanted, name_of(build)
