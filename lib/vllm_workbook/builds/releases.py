"""Turns what people type into a vLLM release."""

import contextlib
import csv
import functools
import re
import tomllib
from dataclasses import dataclass
from datetime import date
from typing import Any

from packaging.version import InvalidVersion, Version

from ..errors import InputError, SetupError
from ..inside.compat import at_least
from ..system.locations import DATA
from .uv import uv

USE_A_CHECKOUT = "To run that very commit, clone vLLM and give --vllm FOLDER@COMMIT."


@dataclass(frozen=True, order=True)
class Release:
    version: Version
    published: date

    def __str__(self) -> str:
        return str(self.version)


@functools.cache
def known_releases() -> list[Release]:
    with (DATA / "releases.csv").open() as table:
        return sorted(
            Release(Version(row["version"]), date.fromisoformat(row["date"])) for row in csv.DictReader(table)
        )


def find_release(text: str) -> Release:
    """Releases in the shipped table need no network. Newer ones and backports are looked up in the package index."""
    if text.strip().lower() == "latest":
        return _ask_index("vllm") or known_releases()[-1]
    if text.strip().lower() in ("nightly", "main"):
        raise InputError(
            f"{text} is not a release. The nearest is {known_releases()[-1]}. "
            "For today's main, give --vllm nightly to check, run, hunt or audit."
        )
    try:
        version = Version(re.sub(r"^\s*vllm\s*(==|[-@ ])\s*", "", text, flags=re.IGNORECASE))
    except InvalidVersion:
        raise InputError(
            f"{text!r} is not a vLLM release, a commit, a checkout or an interpreter. Give a number such as 0.30.0, "
            "'latest', 'nightly', a commit, FOLDER, FOLDER@REF, or the path of an interpreter that has vLLM."
        ) from None
    releases = known_releases()
    if version.is_prerelease:
        raise InputError(f"{version} is not a release. The nearest is {nearest_release(version)}. {USE_A_CHECKOUT}")
    version = Version(version.public)  # "+cu129" only names another wheel of it
    for release in releases:
        if release.version == version:
            return release
    if version > releases[-1].version and (release_in_index := _ask_index(f"vllm=={version}")):
        return release_in_index
    if any(each.version.release[:2] == version.release[:2] and each.version < version for each in releases):
        with contextlib.suppress(SetupError):  # with no network, a slip of the finger is likelier than a backport
            if backport := _ask_index(f"vllm=={version}"):
                return backport
    earlier = [str(release) for release in releases if release.version < version]
    later = [str(release) for release in releases if release.version > version]
    raise InputError(f"There is no vLLM release {version}. The nearest are {', '.join(earlier[-2:] + later[:2])}.")


def nearest_release(version: Version) -> Release:
    """The last one that is not after this version."""
    releases = known_releases()
    if version < Version("0.2"):  # a build from a clone with no tags
        return releases[-1]
    return max((release for release in releases if release.version <= version), default=releases[0])


def find_releases(text: str) -> list[Release]:
    """Those in "A..B", both included. Several ranges or single releases may be joined with commas."""
    found = set()
    for part in text.split(","):
        ends = [end.strip() for end in re.split(r"\.{2,3}", part)]
        if len(ends) > 2 or not all(re.fullmatch(r"(?i)latest|v?\d[\w.]*", end) for end in ends):
            raise InputError(f"--releases takes a range such as 0.28.0..0.36.0, and {text!r} is not one.")
        first, last = min(given := [find_release(end) for end in ends]), max(given)
        found |= {*given, *(release for release in known_releases() if first <= release <= last)}
        found |= set(_between(max(first, known_releases()[-1]), last))
    return sorted(found)


def _between(first: Release, last: Release) -> list[Release]:
    """For releases that are newer than the table. The index names one at a time."""
    before = _ask_index(f"vllm<{last}") if last.version > first.version else None
    return [*_between(first, before), before] if before and before.version > first.version else []


@functools.cache  # each question takes seconds
def _ask_index(requirement: str) -> Release | None:
    if (package := index_entry(requirement, "--only-binary", "vllm")) is None:
        return None
    uploaded = package["wheels"][0].get("upload-time")
    return Release(Version(package["version"]), uploaded.date() if uploaded else date.today())


def has_upload_times(release: Release) -> bool:
    """Many mirrors give none, and uv then takes every file for too new."""
    package = index_entry(f"vllm=={release}", "--only-binary", "vllm")
    return bool(package and package["wheels"][0].get("upload-time"))


def index_entry(requirement: str, *more: str) -> dict[str, Any] | None:
    """The package's files and their hashes, in the form of pylock.toml."""
    options = ["--quiet", "--no-deps", "--python-version", "3.12", "--format", "pylock.toml", *more]
    try:
        return dict(tomllib.loads(uv("pip", "compile", "-", *options, stdin=requirement))["packages"][0])
    except SetupError as error:
        if "no version of vllm" in " ".join(str(error).split()):
            return None
        raise SetupError(f"Could not ask the package index for {requirement}: {error}") from None


def newer_release(version: str | None) -> str:
    """The newest one that the workbook knows, if it is later than this version."""
    newest = str(known_releases()[-1])
    return "" if version is None or at_least(version, newest) else newest
