"""Keeps the warm parents that scenarios are forked from. Most of a cold arm's time goes into imports."""

import atexit
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from ..builds.build import Build
from ..inside.process.limits import available_memory
from ..inside.process.parent import PRELOADED
from ..system.files import write_atomically
from ..system.locations import cache_folder
from .devices import Device
from .parent import Parent

COLD = "VLLM_WORKBOOK_COLD"
MOST_PARENTS = 6
_ROOM_FOR_ANOTHER = 3 * 2**30  # a parent and its base take about 1 GB, and its arm needs room too

_parents: list[Parent] = []  # the most recently used comes last
_bases: list[Parent] = []


def must_start_cold() -> bool:
    return os.environ.get(COLD, "0") not in ("", "0")


def parent_for(build: Build, device: Device, environment: dict[str, str], timeout: float) -> Parent | None:
    """None where the arm must start cold."""
    if must_start_cold():
        return None
    for dead in [each for each in _parents + _bases if each.died_in_service]:
        _discard(dead)
    if parent := next((parent for parent in _parents if parent.suits(build, environment)), None):
        _parents.append(_parents.pop(_parents.index(parent)))
        return parent if parent.ready(timeout) else None
    while _parents and (len(_parents) >= MOST_PARENTS or available_memory() < _ROOM_FOR_ANOTHER):
        _discard(_parents[0])
    trail = _trail_file(build, device, environment)
    # We would lay one build's files inside a folder that another's confined processes can change.
    if not build.confinement and (base := _base_for(build, device, environment, trail, timeout)):
        parent = _start(_parents, Parent(build, device, environment, base=base), device, keep_trail=False)
        if parent.ready(timeout):
            return parent
        _discard(parent)
    keep_trail = build.release is not None and not (build.changes or build.confinement)
    parent = _start(_parents, Parent(build, device, environment), device, keep_trail=keep_trail)
    if not parent.ready(timeout):
        return None
    if keep_trail:
        write_atomically(trail, (parent.folder / "trail.json").read_bytes())
    return parent


def _trail_file(build: Build, device: Device, environment: dict[str, str]) -> Path:
    """Which libraries stock imports, in order. The first parent of a release finds that out."""
    depends_on = [PRELOADED[device.kind], environment.get("TRITON_INTERPRET")]
    return cache_folder("runtime", build.key) / f"trail-{hashlib.sha256(repr(depends_on).encode()).hexdigest()[:8]}"


def _base_for(build: Build, device: Device, environment: dict[str, str], trail: Path, timeout: float) -> Parent | None:
    stock = Build(build.python, build.package, build.version, build.release)
    base = next((base for base in _bases if base.suits(stock, environment)), None)
    if base is None and trail.exists():
        base = _start(_bases, Parent(stock, device, environment), device, libraries=json.loads(trail.read_text()))
    return base if base and base.ready(timeout) else None


def _start(among: list[Parent], parent: Parent, device: Device, **plan: Any) -> Parent:
    parent.start("process.parent", json.dumps({"device": device.kind, **plan}))
    among.append(parent)  # before it is ready, so that an interrupted wait can go on later
    return parent


def _discard(parent: Parent) -> None:
    for child in [child for child in _parents if child.base is parent]:
        _discard(child)
    for among in (_parents, _bases):
        if parent in among:
            among.remove(parent)
    parent.close()
    if parent.base in _bases and all(other.base is not parent.base for other in _parents):
        _discard(parent.base)


@atexit.register
def discard_all() -> None:
    while _parents + _bases:
        _discard((_parents + _bases)[0])
