"""One vLLM to run."""

import hashlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..confining.confinement import Confinement
from ..errors import SetupError
from ..system.files import sha256_of
from ..system.locations import OWN_CACHE, cache_folder
from .commit_wheels import CommitWheel
from .install import NEWEST_DEPENDENCIES, Official, lock_file
from .record import differences


@dataclass(frozen=True)
class Build:
    python: Path
    package: Path
    version: str  # the release that the workbook takes it for
    release: Official | None = None  # None for the user's own interpreter
    # Laid over the package: new contents, a file to link to, or None to delete one.
    changes: dict[str, bytes | Path | None] = field(default_factory=dict)
    patched_names: frozenset[str] = frozenset()  # the changes that come from patches, not from a checkout
    notes: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    checkout: str = ""
    stated: str = ""  # its own version, if that is a development one
    requirements: tuple[str, ...] = ()  # what it needs beyond its interpreter's packages
    amendments: tuple[str, ...] = ()  # the patches that are part of the build, and not a fix for it
    # What its processes report on: the line and column of statements by file, and files for being loaded at all.
    watched_statements: dict[str, list[list[int]]] = field(default_factory=dict)
    watched_files: tuple[str, ...] = ()
    untracked: frozenset[str] = frozenset()  # the changes that a checkout's git does not know
    confinement: Confinement | None = None  # of its processes, if it or what runs in it is a stranger's

    @property
    def name(self) -> str:
        if self.checkout:
            return f"a checkout of vLLM {self.version}{self._amended}"
        kind = "official wheel" if self.release else "existing interpreter"
        return f"vLLM {self._identity}, {kind}{self._amended}"

    @property
    def label(self) -> str:
        """For tables. Only the official wheel goes by a bare release number."""
        if self.checkout:
            return f"{self.version}-based checkout{self._amended}"
        return (self._identity if self.release else f"{self._identity} (own install)") + self._amended

    @property
    def _identity(self) -> str:
        return self.release.label if isinstance(self.release, CommitWheel) else self.stated or self.version

    @property
    def _amended(self) -> str:
        return f" with {', '.join(self.amendments)}" if self.amendments else ""

    @property
    def key(self) -> str:
        return f"{self.version}-{hashlib.sha256(bytes(self.python)).hexdigest()[:8]}"

    @property
    def hashes(self) -> dict[str, str | None]:
        return {
            name: None if content is None else hashlib.sha256(content).hexdigest()
            for name, content in self.changes.items()
            if not isinstance(content, Path)
        }

    @property
    def content_hash(self) -> str:
        """Of its Python files."""
        digest = hashlib.sha256()
        for name in self.sources():
            digest.update(name.encode() + b"\0" + (self.read(name) or b""))
        return digest.hexdigest()[:8]

    @property
    def origin(self) -> str:
        if self.checkout:
            return self.checkout
        if self.release is None:
            return "an existing interpreter"
        if isinstance(self.release, CommitWheel):
            wheel = f"the official wheel {self.stated} of commit {self.release} (SHA-256 {self.release.facts.sha256})"
            lock = None
        else:
            wheel, lock = "the official wheel", lock_file(self.release)
        if (self.python.parents[1] / NEWEST_DEPENDENCIES).exists():
            return f"{wheel}, with the newest dependencies that it allowed when it was installed"
        if lock is None:
            return f"{wheel}, with dependencies as of a week after its release"
        return f"{wheel}, from the lock file with SHA-256 {sha256_of(lock)}"

    @property
    def is_confined(self) -> bool:
        """By itself, or because the notebook that runs it is."""
        return self.confinement is not None or OWN_CACHE in os.environ

    def confined(self, confinement: Confinement | None) -> "Build":
        if confinement:
            confinement.allow_interpreter(self.python)
            confinement.allow(self.package, *(file for file in self.changes.values() if isinstance(file, Path)))
            confinement.allow(cache_folder("extras"))
        return replace(self, confinement=confinement)

    def without(self, names: frozenset[str]) -> "Build":
        return replace(self, changes={name: file for name, file in self.changes.items() if name not in names})

    def package_in(self, site: Path) -> Path:
        """Where an arm with this import folder must find vLLM."""
        return site / "vllm" if self.changes else self.package

    def read(self, name: str) -> bytes | None:
        content = self.changes.get(name, self.package.parent / name)
        if isinstance(content, Path):
            return content.read_bytes() if content.is_file() else None
        return content

    def sources(self) -> list[str]:
        """The names of its Python files, from "vllm/"."""
        names = {
            str(path.relative_to(self.package.parent)) for path in self.package.rglob("*.py")
        } | self.changes.keys()
        return sorted(name for name in names if name.endswith(".py") and self.changes.get(name, b"") is not None)

    def differing(self, other: "Build") -> list[str]:
        """The Python files that are not the same in the two builds."""
        same_base = self.package == other.package
        names = {*self.changes, *other.changes} if same_base else {*self.sources(), *other.sources()}
        return sorted(name for name in names if name.endswith(".py") and self.read(name) != other.read(name))

    def check_integrity(self) -> str:
        """Compare the files with the wheel's RECORD. A cached release must match; the user's own may not."""
        changed = differences(self.package)
        if changed == []:
            return (
                f"{len(self.changes)} differ from the release's wheel"
                if self.checkout or self.amendments
                else "every file matches the wheel's RECORD"
            )
        listed = ", ".join(changed[:5]) if changed else ""
        if changed and len(changed) > 5:
            listed += f" and {len(changed) - 5} more"
        if self.release is None:
            return f"differs from the wheel's RECORD in {listed}" if changed else "not checked: it has no RECORD"
        raise SetupError(
            f"The cached vLLM {self._identity} is no longer stock: {listed or 'its RECORD'} changed. "
            f"Save any edits from {self.package}, and run `vllm-workbook clean {self.release}`."
        )
