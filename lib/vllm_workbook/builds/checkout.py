"""A vLLM checkout as a build: its Python files laid over a release's wheel. The checkout is only read."""

import functools
import io
import re
import tarfile
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from packaging.requirements import Requirement

from ..errors import InputError
from ..inside.compat import release_of
from ..system.git import git
from .compiled import Blobs, committed_blobs, differing, working_blobs
from .gains import read_requirements
from .install import is_installed
from .likeness import GENERATED, fingerprint, most_like, record_digest
from .record import file_states
from .releases import Release, known_releases

_REQUIREMENTS = ["requirements/common.txt", "requirements/cuda.txt"]


@dataclass(frozen=True)
class Checkout:
    folder: Path
    ref: str | None  # None: the working tree, with its uncommitted changes
    files: dict[str, bytes]
    extensions: dict[str, Path]
    commit: str
    release: Release  # lends its dependencies, and any compiled extension that the checkout lacks
    requirements: tuple[str, ...] = ()
    compiled: Blobs = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.folder}@{self.ref}" if self.ref else str(self.folder)

    @property
    def version(self) -> str:
        return str(self.release)

    def describe(self) -> str:
        borrowed = "dependencies" if self.extensions else "dependencies and compiled extensions"
        return f"the checkout {self.folder.name} ({self.commit}), with the {borrowed} of release {self.release}"

    def not_built(self) -> str:
        """What of its compiled code the lender's takes the place of."""
        if self.extensions or not self.compiled:
            return ""
        if not commit_of(self.folder, tag := f"v{self.release}"):
            return f"all of csrc/; the checkout has no tag {tag} to compare that with"
        return differing(self.compiled, committed_blobs(self.folder, tag))

    def untracked(self) -> list[str]:
        if self.ref or not commit_of(self.folder, "HEAD"):
            return []
        names = ask_git(self.folder, "ls-files", "-z", "--others", "--", "vllm").split("\0")
        return [name for name in names if name in self.files and not GENERATED.match(name)]

    def subject_after(self, other: "Checkout") -> str:
        """Its commit's subject, if that one commit is all that lies between the two."""
        if not re.fullmatch(r"commit \w+", self.commit):
            return ""
        commit = self.commit.removeprefix("commit ")
        if other.commit != f"commit {commit_of(self.folder, f'{commit}^')}":
            return ""
        return ask_git(self.folder, "show", "--no-patch", "--no-show-signature", "--format=%s", commit)

    def changes_to(self, package: Path) -> dict[str, bytes | Path | None]:
        site = package.parent
        theirs = {name for name in file_states(package) if name.endswith(".py")}
        deleted = {name: None for name in theirs - self.files.keys() if not GENERATED.match(name)}
        changed = {name: content for name, content in self.files.items() if not _holds(site / name, content)}
        return {**deleted, **changed, **self.extensions}


def is_checkout(folder: Path) -> bool:
    return (folder / "vllm/__init__.py").is_file()


def read_checkout(folder: Path, ref: str | None, preferred: object = None) -> Checkout:
    commit = commit_of(folder, ref or "HEAD")
    state = f"commit {commit}" if commit else "not under git"
    if ref is None:
        files, extensions = _working_tree(folder)
        compiled = working_blobs(folder, is_under_git=bool(commit))
        lists = {name: (folder / name).read_bytes() for name in _REQUIREMENTS if (folder / name).is_file()}
        if commit and ask_git(folder, "status", "--porcelain", "--", "vllm", *_REQUIREMENTS):
            state += " with uncommitted changes"
    elif commit and ref:
        files, extensions = _committed_package(folder, commit), {}
        compiled = committed_blobs(folder, commit)
        lists = committed_files(folder, commit, _REQUIREMENTS)
    else:
        raise InputError(f"The repository {folder} has no branch, tag or commit {ref!r}.")
    if "vllm/__init__.py" not in files:
        raise InputError(f"{folder} has no vllm package at {ref}.")
    requirements = read_requirements(lists)
    lender = _by_content(files, requirements, preferred) or _by_history(folder, commit, files)
    return Checkout(folder, ref, files, extensions, state, lender, tuple(map(str, requirements)), compiled)


def ask_git(folder: Path, *arguments: str, statuses: tuple[int, ...] = (0,)) -> str:
    return git(folder, *arguments, statuses=statuses, in_repository=True).stdout.decode(errors="replace").strip()


def commit_of(folder: Path, ref: str) -> str:
    """Empty if there is no such commit, or no repository."""
    if not any((each / ".git").exists() for each in (folder, *folder.parents)):
        return ""
    options = ["--quiet", "--short=12", "--verify", "--end-of-options"]
    return ask_git(folder, "rev-parse", *options, f"{ref}^{{commit}}", statuses=(0, 1))


def _working_tree(folder: Path) -> tuple[dict[str, bytes], dict[str, Path]]:
    files, extensions = {}, {}
    for name in file_states(folder / "vllm"):
        path = folder / name
        if name.endswith(".so") or path.stat().st_size > 2**24:
            extensions[name] = path
        elif path.is_file():
            files[name] = path.read_bytes()
    return files, extensions


@functools.lru_cache(maxsize=2)  # one run asks several times, and a watch in each round
def _committed_package(folder: Path, commit: str) -> dict[str, bytes]:
    return committed_files(folder, commit, ["vllm"])


def committed_files(folder: Path, ref: str, parts: list[str]) -> dict[str, bytes]:
    """The plain files under those of `parts` that the commit has."""
    if not (present := ask_git(folder, "ls-tree", "--name-only", ref, *parts).split()):
        return {}
    archive = git(folder, "archive", ref, *present, in_repository=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        members = [member for member in tar if member.isfile() and "__pycache__" not in member.name]
        return {member.name: file.read() for member in members if (file := tar.extractfile(member))}


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def _by_content(files: dict[str, bytes], requirements: list[Requirement], preferred: object) -> Release | None:
    # Git may have written Windows line ends.
    sources = fingerprint(files, lambda name: record_digest(files[name].replace(b"\r\n", b"\n")), requirements)
    return most_like(sources, preference=lambda release: (release == preferred, is_installed(release)))


def _by_history(folder: Path, commit: str, files: dict[str, bytes]) -> Release:
    """For a checkout that is older than the fingerprints: by its tag, its version file, or else its date."""
    releases = known_releases()
    # Status 128 means that no release's tag comes before the commit.
    tag = commit and ask_git(folder, "describe", "--tags", "--abbrev=0", "--match=v0.*", commit, statuses=(0, 128))
    stated = re.search(rb"__version__ = (?:version = )?['\"](.*?)['\"]", files.get("vllm/_version.py", b""))
    # A fork's tags are often stale, and so is a version file from an old build. Neither is ever too new.
    known = max(release_of(tag), release_of(stated[1].decode() if stated else ""))
    earlier = [release for release in releases if release_of(str(release)) <= known]
    if earlier and known >= (0, 2):
        return earlier[-1]
    day = date.fromisoformat(ask_git(folder, "show", "-s", "--format=%cs", commit)) if commit else date.today()
    return max((release for release in releases if release.published <= day), default=releases[0])
