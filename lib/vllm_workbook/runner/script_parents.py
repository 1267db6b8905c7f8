"""The warm parents of one script's runs."""

import json
import weakref
from collections.abc import Callable
from typing import Any

from ..builds.build import Build
from ..inside.events import LibrariesImported, VariableSet
from ..inside.process.imports import as_trail
from ..results.run import Run
from .devices import Device
from .parent import Parent
from .shelf import shelf


class ScriptParents:
    """Each has done the script's leading imports.

    A build's first run thus imports everything in the order that a new interpreter would. Its parent then imports the
    libraries that this run went on to import. vLLM's own modules wait, since a script may patch what they take up.
    """

    def __init__(self) -> None:
        self.may_share = True  # whether a parent from the shelf will do
        self._own: list[Parent] = []
        self._followed: list[Parent] = []
        self._has_run = False
        weakref.finalize(self, _close_all, self._own)

    def get(self, build: Build, device: Device, environment: dict[str, str], job: dict[str, Any]) -> Parent:
        """A new one starts its imports, which go on while other arms run."""
        parent = next((parent for parent in self._own if parent.suits(build, environment)), None)
        if parent is None and self.may_share:
            parent = shelf.parent_for(build, device, environment, job)
        if parent is None:
            self._own.append(parent := Parent(build, device, environment, for_script=True))
            parent.start("script", json.dumps(job))
        return parent

    def learn(self, parent: Parent, device: Device, environment: dict[str, str], ran: Run) -> None:
        """Only vLLM reads its own variables. A library may read any other when it is imported."""
        if any(not each.name.startswith("VLLM_") for each in ran.all(VariableSet)):
            self.may_share = False
        imported = ran.first(LibrariesImported)
        ran.events.pop(LibrariesImported.__name__, None)  # long, and no evidence
        if imported is None:
            return
        trail = as_trail(imported.trail)
        if parent in self._own and parent not in self._followed and parent.ready(0):
            self._followed.append(parent)
            parent.follow(trail)
        if self.may_share:
            # A base pays only if other builds are to come: a watch's edits, or one patch after another.
            may_found = not self._has_run if parent in self._own else bool(parent.build.patched_names)
            shelf.learn(parent.build, device, environment, trail, may_found)
        self._has_run = True

    def is_borrowed(self, parent: Parent) -> bool:
        return parent not in self._own

    def close(self, is_done: Callable[[Parent], bool] = lambda _: True) -> None:
        for parent in list(filter(is_done, self._own)):
            self._own.remove(parent)
            parent.close()
        self._followed = [parent for parent in self._followed if parent in self._own]


def _close_all(parents: list[Parent]) -> None:
    while parents:
        parents.pop().close()
