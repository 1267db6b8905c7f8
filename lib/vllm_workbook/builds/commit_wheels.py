"""Finds the wheel that upstream built for one commit of its `main`."""

import contextlib
import functools
import json
import os
import platform
import re
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import unquote, urljoin, urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, TypeAdapter, ValidationError

from ..errors import InputError, SetupError, WorkbookError
from ..system.http import download
from ..system.locations import cache_root
from .github import ask_github
from .releases import USE_A_CHECKOUT, Release, known_releases, nearest_release

WHEELS = "VLLM_WORKBOOK_WHEELS"
FACTS = "wheel.json"  # in the build's folder
FULL_COMMIT = re.compile(r"[0-9a-f]{40}")
_LARGEST_INDEX, _LARGEST_WHEEL = 2**24, 2**31


class Facts(BaseModel):
    """What is known of a wheel once it has been fetched."""

    stated: str  # its own version
    sha256: str
    nearest: str  # the release that it is most like


@dataclass(frozen=True)
class CommitWheel:
    commit: str
    stated: str = field(compare=False)
    address: str = field(default="", compare=False, repr=False)  # empty if it was found in the cache

    def __str__(self) -> str:
        return self.commit

    @property
    def label(self) -> str:
        return f"commit {self.commit[:12]}"

    @property
    def folder(self) -> Path:
        return _folder_of(self.commit)

    @property
    def facts(self) -> Facts:
        return Facts.model_validate_json((self.folder / FACTS).read_bytes())

    @property
    def version(self) -> str:
        """The release that the workbook takes it for. Until it is fetched, only its own version tells, which lags."""
        return self.facts.nearest if (self.folder / FACTS).exists() else str(nearest_release(Version(self.stated)))

    def fetch(self, folder: Path) -> Path:
        address = self.address or _listed(_base(), self.commit).address
        try:
            content = download(address, f"the wheel of {self.label}", _LARGEST_WHEEL)
        except HTTPError as error:
            raise SetupError(f"Could not download the wheel of {self.label}: {error}.") from None
        (path := folder / _file_name(address)).write_bytes(content)
        return path


class NoWheel(InputError):
    """Upstream built none for this commit and machine."""


def find_commit_wheel(text: str) -> CommitWheel | None:
    """For "nightly", a commit, or a development version. None for any other text."""
    if (key := _key_in(text)) is None:
        return None
    try:
        return _listed(_base(), key) if key == "nightly" else wheel_of_commit(_in_full(key))
    except WorkbookError as error:
        kind = InputError if isinstance(error, InputError) else SetupError
        raise kind(f"{error} The nearest release is {release_near(text)}. {USE_A_CHECKOUT}") from None


def _key_in(text: str) -> str | None:
    found = re.fullmatch(r"(nightly|[0-9a-f]{7,40})|\S*\d\+g([0-9a-f]{7,40})(\.[\w.]+)?", text.strip().lower())
    return found and (found[1] or found[2])


def wheel_of_commit(commit: str) -> CommitWheel:
    """One that is in the cache needs no network."""
    if (facts := _folder_of(commit) / FACTS).exists():
        return CommitWheel(commit, Facts.model_validate_json(facts.read_bytes()).stated)
    return _listed(_base(), commit)


def release_near(text: str) -> Release:
    """By the commit's date if GitHub gives it, and otherwise by the version's number."""
    releases = known_releases()
    if (key := _key_in(text)) and key != "nightly":
        with contextlib.suppress(WorkbookError):
            day = _on_github(key)[1]
            return max((release for release in releases if release.published <= day), default=releases[0])
    with contextlib.suppress(InvalidVersion):
        if "+" in text:
            return nearest_release(Version(text))
    return releases[-1]


def _base() -> str:
    return (os.environ.get(WHEELS) or "https://wheels.vllm.ai").rstrip("/")


def _folder_of(commit: str) -> Path:
    return cache_root() / "builds" / f"commit-{commit}"


def _file_name(address: str) -> str:
    return unquote(urlsplit(address).path).rpartition("/")[2]


def _in_full(start: str) -> str:
    if FULL_COMMIT.fullmatch(start):
        return start
    if len(cached := list(cache_root().glob(f"builds/commit-{start}*/{FACTS}"))) == 1:
        return cached[0].parent.name.removeprefix("commit-")
    return _on_github(start)[0]


def _on_github(start: str) -> tuple[str, date]:
    """A commit's full id and its date."""
    try:
        found = json.loads(ask_github(f"commits/{start}", f"commit {start} from GitHub", _LARGEST_INDEX))
        commit, day = found["sha"], date.fromisoformat(found["commit"]["committer"]["date"][:10])
        if not (FULL_COMMIT.fullmatch(commit) and commit.startswith(start)):
            raise ValueError(commit)
    except HTTPError as error:
        if error.code in (404, 422):
            raise NoWheel(f"There is no wheel for {start}: upstream has no such commit.") from None
        raise SetupError(
            f"GitHub answered {error.code} for {start}. Set GITHUB_TOKEN, or give all 40 digits."
        ) from None
    except (ValueError, KeyError, TypeError):
        raise SetupError(f"GitHub's answer for {start} is not that commit. Give all 40 digits of its id.") from None
    return commit, day


class _Entry(BaseModel):
    package_name: str
    platform_tag: str
    path: str


@functools.cache  # nightly moves, and one command or notebook must stay on one commit
def _listed(base: str, key: str) -> CommitWheel:
    what, index = "nightly" if key == "nightly" else f"commit {key[:12]}", f"{base}/{key}/vllm/metadata.json"
    if urlsplit(base).scheme not in ("http", "https"):
        raise InputError(f"{WHEELS} must be an address that starts with http:// or https://.")
    try:
        entries = TypeAdapter(list[_Entry]).validate_json(download(index, f"the index of {what}", _LARGEST_INDEX))
    except HTTPError as error:
        if error.code == 404:
            moved = f"Its index may have moved; {WHEELS} names another address."
            why = moved if key == "nightly" else "Upstream builds them only for commits of its main branch."
            raise NoWheel(f"There is no wheel for {what}. {why}") from None
        raise SetupError(f"Could not download the index of {what}: {error}.") from None
    except ValidationError:
        raise SetupError(f"The index of {what} is not a list of wheels. Check {WHEELS}.") from None
    ours = [each for each in entries if each.package_name == "vllm" and platform.machine() in each.platform_tag]
    if not ours:
        raise NoWheel(f"There is no wheel for {what} on {platform.machine()}.")
    address = urljoin(index, ours[0].path)
    commit = address.removeprefix(f"{base}/").partition("/")[0]
    if not FULL_COMMIT.fullmatch(commit) or key not in ("nightly", commit):
        raise SetupError(f"The index of {what} leads to a wheel that is not filed under that commit.")
    try:
        return CommitWheel(commit, str(parse_wheel_filename(_file_name(address))[1]), address)
    except InvalidWheelFilename:
        raise SetupError(f"The index of {what} leads to a file that is not a wheel.") from None
