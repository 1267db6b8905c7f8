"""Sends a cell to another machine, and brings its result folder back. They need no shared disk."""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..builds.diffs import diff_between, wheel_of
from ..builds.releases import Release
from ..builds.sources import find, obtain
from ..catalogue.entries import defects
from ..errors import InputError
from ..execution.child import execute_apart
from ..results.folders import files_of
from ..spec.spec import Spec
from ..system.ownership import write_ours

_FILE_BYTES, _PARCEL_BYTES = 2**20, 2**24
Files = dict[str, bytes]


@dataclass(frozen=True)
class Parcel:
    spec: Spec  # its build is an official wheel
    files: Files  # a script or a notebook, and the small files beside it
    amendments: Files  # what makes the cell's build from that wheel


def pack(spec: Spec) -> Parcel:
    wheel, amendments = _over_a_wheel(str(spec.vllm))
    own = None if spec.defect in defects() else Path(spec.script or spec.defect)
    return Parcel(spec.but(vllm=wheel), files_beside(own), amendments)


@functools.cache
def _over_a_wheel(name: str) -> tuple[str, Files]:
    if isinstance(source := find(name), Release):
        return str(source), {}
    build = obtain(source)
    files = {
        "requirements.txt": "\n".join(build.requirements).encode(),
        "fork.diff": diff_between(wheel_of(build), build)[0],
    }
    return str(build.release), {name: content for name, content in files.items() if content}


def run_parcel(parcel: Parcel) -> Files:
    """On the other machine. Its release is installed there if need be, and stays in that machine's cache."""
    spec = parcel.spec
    with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
        inputs, out = Path(scratch, "in"), Path(scratch, "out")
        amendments = [str(write_ours(Path(scratch), name, content)) for name, content in parcel.amendments.items()]
        for name, content in parcel.files.items():
            write_ours(inputs, name, content)
        spec = spec.but(vllm="+".join([str(spec.vllm), *amendments]))
        if spec.script:
            spec = spec.but(script=inputs / Path(spec.script).name, cwd=inputs)
        elif parcel.files:
            spec = spec.but(defect=inputs / Path(spec.defect).name)
        execute_apart(spec, out)
        return files_of(out)


def files_beside(file: Path | None) -> Files:
    """Those in its own folder that are small and not hidden."""
    if file is None:
        return {}
    paths = [path for path in file.parent.iterdir() if path.is_file() and not path.name.startswith(".")]
    paths = [path for path in paths if path == file or path.stat().st_size <= _FILE_BYTES]
    if sum(path.stat().st_size for path in paths) > _PARCEL_BYTES:
        raise InputError(
            f"The files beside {file.name} go to the cluster with it, and they are over {_PARCEL_BYTES >> 20} MiB. "
            "Put it in a folder of its own."
        )
    return {path.name: path.read_bytes() for path in paths}
