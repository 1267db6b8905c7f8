"""Sends a cell to another machine, and brings its result folder back. They need no shared disk."""

import contextlib
import tempfile
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from ..results.folders import claim
from ..results.result import Result
from ..system.ownership import LIST, write_ours
from .cells import Cell

_FILE_BYTES, _PARCEL_BYTES = 2**20, 2**24
Files = dict[str, bytes]


@dataclass(frozen=True)
class Parcel:
    cell: Cell
    files: Files  # a script or a notebook, and the small files beside it
    diff: bytes = b""  # what makes the cell's build from its release
    requirements: tuple[str, ...] = ()  # and what that needs besides

    def run(self) -> Files:
        """On the other machine. Its release is installed there if need be, and stays in that machine's cache."""
        subject = self.cell.subject
        with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
            inputs = Path(scratch, "in")
            inputs.mkdir()
            _unpack(self.files, inputs)
            if subject.file:
                verb, _, *options = subject.command
                subject = replace(subject, command=(verb, str(inputs / subject.file.name), *options))
            (diff := Path(scratch, "fork.diff")).write_bytes(self.diff)
            (requirements := Path(scratch, "requirements.txt")).write_text("\n".join(self.requirements))
            amendments = [str(file) for file in (requirements, diff) if file.stat().st_size]
            build = "+".join([str(self.cell.release), *amendments]) if amendments else ""
            cell = Cell(subject, self.cell.release, Path(scratch, "out"), build)
            with contextlib.chdir(inputs):
                cell.run()
            paths = [path for path in cell.folder.rglob("*") if path.is_file() and path.name != LIST]
            return {str(path.relative_to(cell.folder)): path.read_bytes() for path in paths}


def received(cell: Cell, parcel: Future[Files]) -> Result:
    """Write the cell's folder on this machine."""
    _unpack(parcel.result(), claim(cell.folder))
    return Result.load(cell.folder)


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


def _unpack(files: Files, folder: Path) -> None:
    for name, content in files.items():
        write_ours(folder, name, content)
