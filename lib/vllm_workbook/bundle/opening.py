"""Unpacks someone else's evidence.zip, and checks it against its hashes."""

import json
import stat
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from pydantic import ValidationError

from ..errors import InputError
from ..results.result import Result
from ..system.files import sha256_of
from .write import HASHES

MOST_BYTES, MOST_FILES = 2**30, 10_000  # once unpacked


def unpack(archive: Path, into: Path) -> list[Path]:
    """The result folders that it holds."""
    try:
        with zipfile.ZipFile(archive) as opened:
            members = [member for member in opened.infolist() if not member.is_dir()]
            _check_members(archive, members)
            # zipfile stops at the size that a member states.
            opened.extractall(into, [member for member in members if not _is_litter(member.filename)])
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError) as error:
        raise InputError(f"{archive} is not a zip file that can be read: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot unpack {archive}: {error.strerror}.") from None
    while len(inner := list(into.iterdir())) == 1 and inner[0].is_dir():  # it was unpacked and zipped again
        into = inner[0]
    folders = [into] if (into / "result.json").exists() else sorted(path.parent for path in into.glob("*/result.json"))
    if not folders:
        raise InputError(f"{archive} has no result.json, so `vllm-workbook bundle` did not write it.")
    results = [_load(archive, folder) for folder in folders]
    if (into / HASHES).exists():
        _check_hashes(archive, into)
    else:
        for folder, result in zip(folders, results, strict=True):
            _check_older(archive, folder, result)
    return folders


def _is_litter(name: str) -> bool:
    return name.startswith("__MACOSX/") or name.endswith(".DS_Store")


def _check_members(archive: Path, members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MOST_FILES or sum(member.file_size for member in members) > MOST_BYTES:
        raise InputError(f"{archive} unpacks to more than the limit of {MOST_BYTES >> 30} GiB or {MOST_FILES:,} files.")
    for member in members:
        if _leaves(member.filename) or stat.S_ISLNK(member.external_attr >> 16):
            raise InputError(f"{archive} holds {member.filename!r}, which is a link or lies outside its folder.")


def _leaves(name: str) -> bool:
    path = PurePosixPath(name.replace("\\", "/"))
    return path.is_absolute() or ".." in path.parts


def _load(archive: Path, folder: Path) -> Result:
    try:
        result = Result.load(folder)
    except ValidationError as error:
        is_newer = error.errors()[0]["loc"] == ("format",)
        why = "a newer vllm-workbook wrote it" if is_newer else "it is damaged"
        raise InputError(f"Cannot read the result.json in {archive}: {why}.") from None
    needed = [patch.path for patch in result.patches] + result.build_diffs
    for name in needed + ([f"script/{result.script.name}"] if result.script else []):
        if _leaves(name) or "//" in name or not (folder / name).is_file():
            raise InputError(f"{archive} lacks {name}, which its verdict rests on.")
    return result


def _check_hashes(archive: Path, folder: Path) -> None:
    try:
        stated = dict(json.loads((folder / HASHES).read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"The {HASHES} in {archive} is damaged.") from None
    found = {str(path.relative_to(folder)): sha256_of(path) for path in folder.rglob("*") if path.is_file()}
    for name in sorted((stated.keys() | found.keys()) - {HASHES}):
        if stated.get(name) != found.get(name):
            what = "was added to" if name not in stated else "has changed in" if name in found else "is missing from"
            raise InputError(f"{name} {what} {archive} since it was bundled, so its hash does not match.")


def _check_older(archive: Path, folder: Path, result: Result) -> None:
    """The first bundles have hashes of their patches alone."""
    if result.stock_build:
        raise InputError(f"{HASHES} is missing from {archive}.")
    for patch in result.patches:
        if sha256_of(folder / patch.path) != patch.sha256:
            raise InputError(f"{patch.path} in {archive} does not have the hash of the patch that was tested.")
