"""The fix in play: edits, patches, the catalogued patch, or another build."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..builds.apply import apply_patches
from ..builds.build import Build
from ..builds.edits import Edits
from ..builds.patches import Patch, read_patch
from ..catalogue.entries import Defect
from ..errors import InputError
from ..system.ownership import write_ours
from .changes import Comparison, compare

MISFIT = "the catalogued fix does not apply to this build, so none was tried; give your own with --patch"
SAME_BUILDS = "--vllm and --fixed name the same build, so there is no fix to try."


class Fix:
    """Its files are read afresh each time, so that a verdict speaks for them as they are now."""

    def __init__(
        self,
        stock: Build,
        *,
        files: Sequence[Path] = (),
        other: Build | None = None,
        defect: Defect | None = None,
        wanted: bool = True,
    ) -> None:
        self._stock, self._files, self._defect, self._wanted = stock, files, defect, wanted
        self._edits: Edits | None = None
        self.other = other
        self.differing = frozenset(stock.differing(other) if other else ())
        self.applied: list[Patch] = []
        self.comparison: Comparison | None = compare(stock, other) if other else None
        self.misfit = ""  # why the catalogued patch does not apply

    @property
    def in_play(self) -> bool:
        return self.other is not None or bool(self.patches())

    @property
    def is_edited(self) -> bool:
        return bool(self._edits and self._edits.patch())

    @property
    def why_none(self) -> str:
        if self._wanted and self._edits:
            return "the editable copies have no change yet"
        return MISFIT if self.misfit else "no fix is in play"

    def patches(self) -> list[Patch]:
        if not self._wanted:
            return []
        if self._edits:
            return [patch] if (patch := self._edits.patch()) else []
        if self._files or self.misfit or not (self._defect and self._defect.is_catalogued):
            return [read_patch(path) for path in self._files]
        return [read_patch(self._defect.patch("fix", self._stock.version))]

    def apply(self, patches: list[Patch]) -> None:
        self.applied, self.comparison = [], None
        try:
            if patches:
                self.comparison = compare(self._stock, apply_patches(self._stock, patches))
                self.applied = patches
        except InputError as error:
            if self._files or self._edits:
                raise
            self.misfit = str(error)

    def edit(self, file: str) -> Path:
        if self._files:
            raise InputError("Edits take the place of a patch, and this case was given one. Leave `patches` empty.")
        assert self._defect is not None
        stock = self._stock
        # A copy of another build's file would turn all that differs between the two into edits.
        name = stock.version if stock.label == stock.version else f"{stock.version}-{stock.content_hash}"
        edits = Edits(stock, Path("edits", f"{self._defect.id}-{name}").absolute())
        path = edits.copy(file)
        self._edits, self.misfit = edits, ""
        return Path(os.path.relpath(path))

    def save(self, path: Path) -> Patch:
        if not (self._edits and (patch := self._edits.patch(path.name))):
            raise InputError("There is no edit to save. Get a copy with case.edit(FILE), change it, and save the file.")
        try:
            if path.exists() and path.read_bytes() and not path.read_bytes().startswith(b"diff --git "):
                raise InputError(f"{path} is not a saved patch, and would be replaced. Choose another name.")
            write_ours(path.parent, path.name, patch.raw)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None
        return patch


def refuse_same_builds(stock: Build, other: Build) -> None:
    names = stock.changes.keys() | other.changes.keys()
    is_same_base = (stock.package, stock.requirements) == (other.package, other.requirements)
    if is_same_base and all(stock.read(name) == other.read(name) for name in names):
        raise InputError(SAME_BUILDS)
