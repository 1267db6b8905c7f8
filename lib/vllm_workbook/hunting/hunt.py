"""Searches a build for defects, and has the real vLLM confirm them."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import BaseModel

from ..builds.build import Build
from ..builds.patches import Patch
from ..builds.sources import Amended, Source, label_of, name_of
from ..errors import InputError, unknown
from ..execution.plan import Patched
from ..inside.compat import CAN_BE_SEARCHED, at_least
from ..inside.targets import targets
from ..pool.cluster import refuse_local_build
from ..pool.local import job_count
from ..pool.pool import pool_for_a_search
from ..results.folders import remove_result, take_alone
from ..results.hunt import FILE, PAGE, Hunt
from ..runner.devices import survey
from ..spec.rendering import command_line
from ..spec.spec import Spec
from ..system.ownership import remove_ours, write_ours
from ..system.progress import progress, short
from .causes import touches
from .confirming import FIX, SCRIPT, Replay
from .hunter import Hunter

_PATCHES, _ALL = "hunt-patches", "all"


class Search(BaseModel, frozen=True):
    seconds: float = 60
    seed: int = 0
    jobs: int | None = None
    ray: str | None = None
    targets: tuple[str, ...] = ()
    only: tuple[str, ...] = ()  # parts of the target that has an option for that


def hunt(spec: Spec, search: Search, out: Path) -> Hunt:
    if not 0 < search.seconds < math.inf:
        raise InputError(f"--seconds must be a number above 0, not {search.seconds:g}.")
    if search.jobs is not None and search.jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {search.jobs}.")
    device, patched = survey(spec.device or "auto"), Patched(spec)
    stock, patches = patched.source, patched.patches
    if not at_least(str(stock.version), CAN_BE_SEARCHED):
        raise InputError(f"hunt needs vLLM {CAN_BE_SEARCHED} or later, and this is {stock.version}.")
    names = chosen_targets(search, patches)
    if search.ray:
        refuse_local_build(stock)
    out = take_alone(out)
    earlier = _earlier_folders(out)
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(pool_for_a_search(search.jobs, search.ray))
        _refuse_unknown_parts(search.only, names, patched.stock(), patches)
        for folder, files in earlier.items():
            _remove_finding(folder, files)
        source = _with_patches(stock, patches, out)
        replay = Replay(source, stock if patches else None, Spec(device=spec.device, trust=spec.trust), out, patches)
        options = search.model_dump(include={"seconds", "seed", "jobs"}) | {"target": list(search.targets)}
        options |= {targets()[name].option: list(search.only) for name in names if targets()[name].option}
        record = Hunt(
            vllm=label_of(source),
            patches=[patch.name for patch in patches],
            command=command_line("hunt", [], spec.but(vllm=name_of(stock)), **options),
            seed=search.seed,
            targets=names,
        )
        hunter = Hunter(record, replay)
        progress.print(
            f"Searching vLLM {record.vllm} ({', '.join(names)}) for {search.seconds:g} s, {pool.size} at a time"
        )
        progress.print("  Imports add about half a minute, and the replay of each finding up to a minute.")
        try:
            hunter.search(pool.executor, pool.size, search.seconds, search.only)
            hunter.recognise(pool.executor)
            stack.close()  # the warm parents' memory is needed for the replays
            replays = ThreadPoolExecutor(job_count(None, pool.size, device, all_tiny=True))
            stack.callback(replays.shutdown, wait=False, cancel_futures=True)
            stack.callback(replay.stop)
            hunter.confirm(replays)
        except BaseException:
            hunter.list_causes()
            for caveat in record.caveats + record.not_searched:
                progress.print(f"Warning: {caveat}")
            progress.print(f"What was found so far is in {short(out / PAGE)}")
            raise
    return Hunt.load(out)


def chosen_targets(search: Search, patches: list[Patch]) -> list[str]:
    for name in search.targets:
        if name not in (*targets(), _ALL):
            raise unknown("target", name, [*targets(), _ALL])
    asked = [name for name in targets() if {name, _ALL} & set(search.targets)]
    with_parts = [name for name, target in targets().items() if target.option]
    if search.only and asked and not set(with_parts) & set(asked):
        raise InputError(f"--{targets()[with_parts[0]].option} needs --target {with_parts[0]}.")
    touched = [name for name, target in targets().items() if any(touches(patch, target) for patch in patches)]
    return asked or (with_parts if search.only else touched) or [next(iter(targets()))]


def _refuse_unknown_parts(only: tuple[str, ...], names: list[str], build: Build, patches: list[Patch]) -> None:
    for target in (targets()[name] for name in names if targets()[name].option):
        parts = target.parts(build.read)
        for part in only:
            if part not in parts and not any(f'"{part}"'.encode() in patch.raw for patch in patches):
                raise unknown(target.option, part, sorted(parts))


def _with_patches(source: Source, patches: list[Patch], out: Path) -> Source:
    """The search reads the copies, so the user may go on editing."""
    remove_ours(out, _PATCHES)
    for number, patch in enumerate(patches, 1):
        path = write_ours(out, f"{_PATCHES}/{number}/{patch.name}", patch.raw)
        source = Amended(source, path, patch)
    return source


def _earlier_folders(out: Path) -> dict[Path, list[str]]:
    """Each with the files that its script came with."""
    if (out / FILE).exists():
        listed = {finding.folder: finding.files for finding in Hunt.load(out).findings}
        return {folder: listed[folder.name] for folder in out.glob("finding-*") if folder.name in listed}
    for path in (out / PAGE, out / _PATCHES, *out.glob("finding-*")):
        if path.exists():
            raise InputError(f"{path} is not from an earlier hunt, and would be replaced. Choose another --out.")
    return {}


def _remove_finding(folder: Path, files: list[str]) -> None:
    remove_result(folder)
    tops = {Path(file).parts[0] for file in files} & {path.name for path in folder.iterdir()}
    remove_ours(folder, SCRIPT, FIX, "your-patches", *tops)
    with contextlib.suppress(OSError):
        folder.rmdir()
