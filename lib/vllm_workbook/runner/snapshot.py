"""Gives each run the files that the first one found. Nothing of the user's is moved or removed for that."""

import os
import shutil
from collections import deque
from pathlib import Path

from ..system.locations import new_scratch
from ..system.ownership import LIST

_MOST_ENTRIES, _MOST_BYTES, _LARGEST_FILE = 2000, 2**26, 2**22
_LEVELS_ABOVE = 2  # so that "../data" still leads somewhere
_OURS = ("vw-", "vllm-workbook-", "__pycache__")


class Snapshot:
    """A copy of some folders, nearest files first. What is large, hidden or past the limits is a link."""

    def __init__(self, *folders: Path) -> None:
        self._scratch = new_scratch()
        self.copy = Path(self._scratch.name)
        self._states: dict[Path, object] = {}
        self._logs: set[Path] = set()
        self._entries, self._bytes = 0, 0
        self._roots = folders
        for folder in folders:
            self.place_of(folder, self.copy).mkdir(parents=True, exist_ok=True)
        waiting = deque(folders)
        while waiting:
            waiting += self._take(waiting.popleft())
        for folder in folders:
            for above in folder.parents[:_LEVELS_ABOVE]:
                for path in _entries_of(above)[:_MOST_ENTRIES]:
                    self._link(path)

    def place_of(self, path: Path, root: Path) -> Path:
        return root / path.relative_to("/")

    def share(self, logs: list[Path]) -> None:
        """A log that runs only append to stays one file."""
        for log in set(logs) - self._logs:
            if log.parent in self._states:
                self._logs.add(log)
                self.place_of(log, self.copy).unlink(missing_ok=True)
                self._link(log)

    def is_outdated(self) -> bool:
        return any(
            self._state_of(path) != self._without_logs(was)
            for path, was in self._states.items()
            if path not in self._logs
        )

    def _take(self, folder: Path) -> list[Path]:
        """Copy its files, and give the folders in it that are still to copy."""
        if folder in self._states:
            return []
        entries, inner = _entries_of(folder), []
        if folder not in self._roots and (self._entries + len(entries) > _MOST_ENTRIES or (folder / LIST).exists()):
            self._link(folder)
            return []
        self.place_of(folder, self.copy).mkdir(parents=True, exist_ok=True)
        self._states[folder], self._entries = set(entries), self._entries + len(entries)
        for path in entries:
            if path.is_dir() and not (path.is_symlink() or path.name.startswith(".")):
                inner.append(path)
            elif not self._copied(path):
                self._link(path)
        return inner

    def _copied(self, path: Path) -> bool:
        try:
            size = path.lstat().st_size
            if path.is_symlink() or not path.is_file() or size > min(_LARGEST_FILE, _MOST_BYTES - self._bytes):
                return False
            self._states[path], self._bytes = self._state_of(path), self._bytes + size
            shutil.copy2(path, self.place_of(path, self.copy))
        except OSError:  # the run will meet the same trouble
            return False
        return True

    def _link(self, path: Path) -> None:
        link = self.place_of(path, self.copy)
        if not os.path.lexists(link):
            link.symlink_to(path)

    def _state_of(self, path: Path) -> object:
        if path.is_dir():
            return self._without_logs(set(_entries_of(path)))
        return path.stat().st_ctime_ns if path.exists() else None

    def _without_logs(self, state: object) -> object:
        return state - self._logs if isinstance(state, set) else state


def _entries_of(folder: Path) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if not path.name.startswith(_OURS)]
    except OSError:
        return []
