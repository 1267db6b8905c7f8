"""`hunt`: search a build for scheduler and cache defects."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ..builds.patches import Patch
from ..builds.sources import Amended, Source, find, label_of, name_of
from ..errors import InputError
from ..hunting.confirming import SCRIPT, Replay
from ..hunting.hunter import Hunter
from ..inside.compat import CAN_BE_SEARCHED, at_least
from ..results.folders import remove_result, take_alone
from ..results.hunt import FILE, PAGE, Hunt
from ..runner.devices import Device, survey
from ..system.ownership import remove_ours, write_ours
from ..system.progress import progress
from .again import Option, command_line
from .cluster import cluster, refuse_local_build
from .inputs import Patched, gather_patches, must_confine
from .narration import short
from .workers import MEMORY_OF_A_SEARCH, job_count, search_job_count, workers

_PATCHES = "hunt-patches"


@dataclass(frozen=True)
class HuntOptions:
    vllm: str
    patches: tuple[str, ...]
    pull_requests: tuple[str, ...]
    trust: bool
    seconds: float
    seed: int
    jobs: int | None
    ray: str | None
    out: Path
    device: str | None


def hunt(options: HuntOptions) -> int:
    if not 0 < options.seconds < math.inf:
        raise InputError(f"--seconds must be a number above 0, not {options.seconds:g}.")
    device, shards = survey(options.device or "auto"), search_job_count(options.jobs)
    stock = find(options.vllm)
    if not at_least(str(stock.version), CAN_BE_SEARCHED):
        raise InputError(f"hunt needs vLLM {CAN_BE_SEARCHED} or later, and this is {stock.version}.")
    if options.ray:
        refuse_local_build(stock)
    is_confined = must_confine(bool(options.pull_requests), options.trust)
    patches = gather_patches(options.patches, options.pull_requests)
    patched, out = Patched(stock, patches), take_alone(options.out)
    earlier = _earlier_folders(out)

    with contextlib.ExitStack() as stack:
        if options.ray:
            executor, cores = stack.enter_context(cluster(options.ray, MEMORY_OF_A_SEARCH))
            shards = options.jobs or cores
        patched.stock()
        for folder in earlier:
            _remove_finding(folder)
        source = _with_patches(stock, patches, out)
        replay = Replay(source, stock if patches else None, options.device or "auto", out, not is_confined)
        record = _blank_record(options, stock, source, patches)
        hunter = Hunter(record, replay)
        progress.print(f"Searching vLLM {record.vllm} for {options.seconds:g} s, {shards} at a time")
        try:
            if not options.ray:
                executor = stack.enter_context(workers(shards, Device("cpu"), in_processes=True))
            hunter.search(executor, shards, options.seconds)
            hunter.recognise(executor)
            stack.close()  # the warm parents' memory is needed for the real engines
            replays = ThreadPoolExecutor(job_count(None, shards, device, all_tiny=True))
            stack.callback(replays.shutdown, wait=False, cancel_futures=True)
            stack.callback(replay.stop)
            hunter.confirm(replays)
        except BaseException:
            hunter.list_causes()
            _warn(record)
            progress.print(f"What was found so far is in {short(out / PAGE)}")
            raise
    _say_how_it_ended(Hunt.load(out), out)
    return record.status


def _blank_record(options: HuntOptions, stock: Source, source: Source, patches: list[Patch]) -> Hunt:
    again: list[Option] = [
        ("--vllm", name_of(stock)),
        *(("--patch", patch.name) for patch in patches),
        ("--seconds", f"{options.seconds:g}"),
        ("--seed", options.seed),
        ("--jobs", options.jobs),
    ]
    return Hunt(
        vllm=label_of(source),
        patches=[patch.name for patch in patches],
        command=command_line("hunt", [], again),
        seed=options.seed,
    )


def _with_patches(source: Source, patches: list[Patch], out: Path) -> Source:
    """The findings' notebooks read the copies, so they still run when the user's own file has changed."""
    remove_ours(out, _PATCHES)
    for number, patch in enumerate(patches, 1):
        path = write_ours(out, f"{_PATCHES}/{number}/{patch.name}", patch.raw)
        source = Amended(source, path, patch)
    return source


def _earlier_folders(out: Path) -> list[Path]:
    if (out / FILE).exists():
        listed = {finding.folder for finding in Hunt.load(out).findings}
        return [folder for folder in out.glob("finding-*") if folder.name in listed]
    for path in (out / PAGE, out / _PATCHES, *out.glob("finding-*")):
        if path.exists():
            raise InputError(f"{path} is not from an earlier hunt, and would be replaced. Choose another --out.")
    return []


def _remove_finding(folder: Path) -> None:
    remove_result(folder)
    remove_ours(folder, SCRIPT)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _say_how_it_ended(record: Hunt, out: Path) -> None:
    print()
    for finding in record.findings:
        notes = ["confirmed" if finding.confirmed else "unconfirmed"]
        if finding.known:
            notes.append(f"known as {finding.known}")
        if record.patches:
            notes.append("stock has it too" if finding.on_stock else "stock does not have it")
        print(f"{short(out / finding.folder)} ({', '.join(notes)})\n  {finding.sentence}")
    _warn(record)
    print(f"{record.headline}, in {record.workloads:,} workloads.\n{short(out / PAGE)}")


def _warn(record: Hunt) -> None:
    for caveat in record.caveats + record.not_searched:
        print(f"Warning: {caveat}")
