"""The files that a check depends on, and which of them have changed since its round began."""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ...builds.build import Build
from ...builds.checkout import Checkout, commit_of
from ...builds.patches import patch_files
from ...builds.record import file_states
from ...builds.sources import Amended, Source, find
from ...errors import InputError
from ...runner.run import file_clock
from ...spec.spec import Spec
from ...system.locations import is_scratch

State = tuple[int, int] | str | None  # a file's inode and change time, or a digest. None if there is no such file
States = dict[Path, State]
_MOST_RESTARTS = 3
_PARTS = ("vllm", "requirements", "tests")  # of a checkout


class Inputs:
    """`listing` is where the runs say which files they use."""

    def __init__(self, spec: Spec, listing: Path) -> None:
        self._spec, self._listing, self._cwd = spec, listing, Path(spec.cwd).absolute()
        self.script = self._cwd / Path(spec.script.partition("::")[0]).expanduser() if spec.script else None
        self._stock = find(str(spec.vllm))
        self._fixed = find(spec.fixed, beside=self._stock) if spec.fixed else None
        self._used: dict[str, set[Path]] = defaultdict(set)
        self._restarts: dict[Path, int] = {}
        self._restless: set[Path] = set()
        self._began = 0
        self._sources: States = {}  # as the round found them
        self._fix: States = {}
        self._around: States = {}
        self._ours: set[Path] = set()

    def begin_round(self) -> bool:
        """Whether all that stock's runs could have read is as it was when the last round began."""
        self._read_listing()
        began, sources, fix, around = file_clock(), self._of_stock(), self._of_the_fix(), self._of_the_surroundings()
        changed = set(self._changed(self._sources, sources) + self._changed(self._around, around))
        only_of_the_fix = (fix.keys() | self._fix.keys()) - sources.keys()
        has_left_files = any(path.parent.exists() for path in self._used["written"])
        self._began, self._sources, self._fix, self._around = began, sources, fix, around
        return not (changed - only_of_the_fix - self._ours or has_left_files)

    def saved(self) -> list[Path]:
        """The changes that call for a new round, and that no run can have made."""
        self._read_listing()
        changed = self._changed(self._sources, self._of_stock()) + self._changed(self._fix, self._of_the_fix())
        return [path for path in changed if path not in self._used["written"] | self._restless or path == self.script]

    def others(self) -> States:
        """Files that a run may write too. A change counts only while none runs."""
        states = _states_of([*self._used["written"], *self._used["new"], *self._restless, *self._named()])
        return states | {folder: repr(sorted(_entries_of(folder))) for folder in self._used["listed"]}

    def note_restart(self, causes: list[Path]) -> Path | None:
        """Gives a data file that has stopped several rounds in a row. A program that the script starts may write it."""
        data = [path for path in causes if path in self._used["read"] and path.suffix != ".py"]
        self._restarts = {path: self._restarts.get(path, 0) + 1 for path in data}
        own = [path for path, count in self._restarts.items() if count == _MOST_RESTARTS]
        self._restless.update(own)
        return next(iter(own), None)

    def note_save(self, paths: list[Path]) -> None:
        """These changed while nothing ran, so the user edits them after all."""
        self._restless.difference_update(paths)

    def accept(self, paths: Iterable[Path]) -> None:
        """We have just written these."""
        self._ours = set(paths)
        for states in (self._sources, self._fix):
            states.update(_states_of(self._ours & states.keys()))

    def folders(self) -> list[Path]:
        parents = {path.parent for path in [*self._sources, *self._fix, *self.others()]}
        trees = [path for path in self._sources | self._fix if path.name in _PARTS]
        inner = {Path(folder) for tree in trees for folder, _, _ in os.walk(tree) if "__pycache__" not in folder}
        return [folder for folder in parents | inner | {self._cwd} if folder.is_dir()]

    def _changed(self, before: States, now: States) -> list[Path]:
        """A file that was not known when the round began is judged by its time."""
        for path, state in now.items():
            if path not in before and (not isinstance(state, tuple) or state[1] < self._began):
                before[path] = state
        return sorted(path for path in before.keys() | now.keys() if before.get(path) != now.get(path))

    def _named(self) -> list[Path]:
        """The files that the script or its options name. Compiled code and other programs read unseen."""
        text = " ".join([*self._spec.arguments, self._spec.serve or ""])
        with contextlib.suppress(OSError):
            text += f" {self.script.read_text(errors='replace')}" if self.script else ""
        names = set(re.findall(r"[\w./-]{1,200}\.\w{1,20}", text))
        folders = {self._cwd, self.script.parent if self.script else self._cwd}
        return [folder / name for folder in folders for name in names if (folder / name).is_file()]

    def _of_stock(self) -> States:
        beside = self.script.parent.glob("[!.]*.py") if self.script and self.script.suffix == ".py" else []
        states = _states_of([*filter(None, [self.script]), *beside, *self._used["read"]])
        return states | self._of_build(self._stock)

    def _of_the_fix(self) -> States:
        files = [Path(name).expanduser() for name in self._spec.patches]
        with contextlib.suppress(InputError):  # the round says what is wrong
            files = patch_files(self._spec.patches)
        return _states_of(file.absolute() for file in files) | self._of_build(self._fixed)

    def _of_the_surroundings(self) -> States:
        """Compiled code and other programs read unseen, but mostly beside what Python reads."""
        files = [*filter(None, [self.script]), *self._used["read"], *self._used["new"], *self._named()]
        folders = {self._cwd, *(path.parent for path in files), *self._used["listed"]}
        return _states_of(path for folder in folders for path in _entries_of(folder))

    def _of_build(self, source: Source | None) -> States:
        if isinstance(source, Amended):
            return self._of_build(source.base) | _states_of([source.path])
        if isinstance(source, Build):
            return _states_under(source.package)
        if not isinstance(source, Checkout):
            return {}
        ref = source.ref or "HEAD"
        states: States = {source.folder / ".git" / ref: commit_of(source.folder, ref)}
        # One of vLLM's own tests runs in a copy of that folder, so we do not see what it reads there.
        is_its_test = self.script and (self.script.is_relative_to(source.folder / "tests") or not self.script.exists())
        for part in () if source.ref else _PARTS:
            if part != "tests" or is_its_test:
                states |= _states_under(source.folder / part)
        return states

    def _read_listing(self) -> None:
        for line in self._listing.read_text().split("\n")[:-1]:
            name, how = json.loads(line)
            if not is_scratch(Path(name)):
                self._used[how].add(Path(name))


def _is_an_editors(name: str) -> bool:
    return name.startswith((".", "#")) or name.endswith("~") or name.isdigit()


def _entries_of(folder: Path) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if not _is_an_editors(path.name)]
    except OSError:
        return []


def _states_under(folder: Path) -> States:
    """One for all, since a package has thousands of files."""
    states = [each for each in file_states(folder).items() if not _is_an_editors(each[0].rpartition("/")[2])]
    return {folder: str(hash(tuple(states)))}


def _states_of(paths: Iterable[Path]) -> States:
    return {path: _state_of(path) for path in paths}


def _state_of(path: Path) -> State:
    try:
        stat = path.stat()
    except OSError:
        return None
    return "a folder" if path.is_dir() else (stat.st_ino, stat.st_ctime_ns)
