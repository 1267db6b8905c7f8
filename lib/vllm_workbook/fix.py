"""The fix that a case has in play: the user's edits, their patches, or the catalogued one."""

import os
from collections.abc import Sequence
from pathlib import Path

from .bench import Bench
from .builds.apply import apply_patches
from .builds.build import Build
from .builds.edits import Edits
from .builds.patches import Patch, read_patch
from .catalogue import Defect
from .errors import InputError

MISFIT = "the catalogued fix does not apply to this build, so none was tried; give your own with --patch"


class Fix:
    """Files are read afresh for each arm. When they have changed, the earlier fixed arms no longer count."""

    def __init__(self, bench: Bench, defect: Defect, own: Sequence[Path], wanted: bool) -> None:
        self._bench, self._defect, self._own, self._wanted = bench, defect, own, wanted
        self._edits: Edits | None = None
        self._applied: list[Patch] = []
        self._build: Build | None = None
        self.misfit = False

    def patches(self) -> list[Patch]:
        if not self._wanted:
            return []
        if self._edits:
            return [patch] if (patch := self._edits.patch()) else []
        if self._own or self.misfit or not self._defect.is_catalogued:
            return [read_patch(path) for path in self._own]
        return [read_patch(self._defect.patch("fix", self._bench.stock.version))]

    @property
    def why_none(self) -> str:
        if self._wanted and self._edits:
            return "the editable copies have no change yet"
        return MISFIT if self.misfit else "no fix is in play"

    def build(self) -> Build | None:
        if (patches := self.patches()) != self._applied:
            self.forget_if_changed()
            try:
                self._build = apply_patches(self._bench.stock, patches) if patches else None
            except InputError as error:
                if self._own or self._edits:
                    raise
                self._bench.result.environment["Patch notes"] = str(error)
                self.misfit = True
                return None
            self._applied = patches
            if self._build:
                self._bench.keep(patches, self._build)
        return self._build

    def forget_if_changed(self) -> None:
        if self._applied and self.patches() != self._applied:
            result = self._bench.result
            result.arms, result.patches = [arm for arm in result.arms if arm.role != "fixed"], []
            result.upstream_tests = []
            self._applied, self._build = [], None
            self._bench.reopen()

    def edit(self, file: str) -> Path:
        if self._own:
            raise InputError("Edits take the place of a patch, and this case was given one. Leave `patches` empty.")
        stock = self._bench.stock
        # A copy of another build's file would turn all that differs between the two into edits.
        name = stock.version if stock.release and not stock.checkout else f"{stock.version}-{stock.content_hash}"
        edits = Edits(stock, Path("edits", f"{self._defect.id}-{name}").absolute())
        path = edits.copy(file)
        self._edits, self.misfit = edits, False
        return Path(os.path.relpath(path))

    def save(self, path: Path) -> Patch:
        if not (self._edits and (patch := self._edits.patch(path.name))):
            raise InputError("There is no edit to save. Get a copy with case.edit(FILE), change it, and save the file.")
        try:
            if path.exists() and path.read_bytes() and not path.read_bytes().startswith(b"diff --git "):
                raise InputError(f"{path} is not a saved patch, and would be replaced. Choose another name.")
            path.write_bytes(patch.raw)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None
        return patch
