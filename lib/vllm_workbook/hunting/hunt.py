"""Searches a build for scheduler and cache defects, and has the real engine confirm them."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import BaseModel

from ..builds.patches import Patch
from ..builds.sources import Amended, Source, label_of, name_of
from ..errors import InputError
from ..execution.plan import Patched
from ..inside.compat import CAN_BE_SEARCHED, at_least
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
from .confirming import FIX, SCRIPT, Replay
from .hunter import Hunter

_PATCHES = "hunt-patches"


class Search(BaseModel, frozen=True):
    seconds: float = 60
    seed: int = 0
    jobs: int | None = None
    ray: str | None = None


def hunt(spec: Spec, search: Search, out: Path) -> Hunt:
    if not 0 < search.seconds < math.inf:
        raise InputError(f"--seconds must be a number above 0, not {search.seconds:g}.")
    if search.jobs is not None and search.jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {search.jobs}.")
    device, patched = survey(spec.device or "auto"), Patched(spec)
    stock, patches = patched.source, patched.patches
    if not at_least(str(stock.version), CAN_BE_SEARCHED):
        raise InputError(f"hunt needs vLLM {CAN_BE_SEARCHED} or later, and this is {stock.version}.")
    if search.ray:
        refuse_local_build(stock)
    out = take_alone(out)
    earlier = _earlier_folders(out)
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(pool_for_a_search(search.jobs, search.ray))
        patched.stock()
        for folder in earlier:
            _remove_finding(folder)
        source = _with_patches(stock, patches, out)
        replay = Replay(source, stock if patches else None, Spec(device=spec.device, trust=spec.trust), out, patches)
        command = command_line("hunt", [], spec.but(vllm=name_of(stock)), **search.model_dump(exclude={"ray"}))
        record = Hunt(
            vllm=label_of(source), patches=[patch.name for patch in patches], command=command, seed=search.seed
        )
        hunter = Hunter(record, replay)
        progress.print(f"Searching vLLM {record.vllm} for {search.seconds:g} s, {pool.size} at a time")
        try:
            hunter.search(pool.executor, pool.size, search.seconds)
            hunter.recognise(pool.executor)
            stack.close()  # the warm parents' memory is needed for the real engines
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


def _with_patches(source: Source, patches: list[Patch], out: Path) -> Source:
    """The search reads the copies, so the user may go on editing."""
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
    remove_ours(folder, SCRIPT, FIX, "your-patches")
    with contextlib.suppress(OSError):
        folder.rmdir()
