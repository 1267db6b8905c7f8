"""Finds the script that `check` is given. One of vLLM's own tests runs in a copy of its tests/ folder."""

import shutil
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path

from ..builds.patches import Patch
from ..builds.sources import Source
from ..builds.upstream_tree import lay_tests, tidy_paths
from ..errors import InputError
from ..runner.source import Script
from ..runner.staging import Staging
from ..spec.spec import Spec

TEST_PACKAGES = ("pytest", "pytest-asyncio", "tblib")  # what vLLM's conftest.py needs


class Located:
    """`source` is the build whose tests these are, unless the file is in a checkout of its own."""

    def __init__(self, spec: Spec) -> None:
        if spec.script is None and not spec.serve:
            raise InputError("Name a script to run, or give a server's command with --serve.")
        given, cwd = None if spec.script is None else Path(spec.script), Path(spec.cwd).expanduser().absolute()
        self._given, self._arguments, self._cwd = given, spec.arguments, cwd
        self._staging = Staging(spec.serve, spec.miniature, spec.replies, spec.packages, spec.files)
        file = cwd / Path(str(given).partition("::")[0]).expanduser()
        self._checkout = next((folder for folder in file.parents if _holds_vllms_tests(folder, file)), None)
        is_from_a_build = given is not None and given.parts[:1] == ("tests",) and not file.exists()
        self.is_vllms_test = file.suffix == ".py" and (is_from_a_build or self._checkout is not None)
        self._tree: Path | None = None

    def read(self, source: Source, patches: list[Patch]) -> Script:
        if self._given is None:
            return replace(Script.without_client(self._cwd), staging=self._staging)
        if not self.is_vllms_test:
            return replace(Script.read(self._given, self._arguments, self._cwd), staging=self._staging)
        [test] = tidy_paths([str(self._cwd / self._given if self._checkout else self._given)])
        if self._tree is None:
            self._tree = Path(tempfile.mkdtemp(prefix="vllm-workbook-"))
            weakref.finalize(self, shutil.rmtree, self._tree, ignore_errors=True)
            lay_tests(self._checkout or source, patches, [test], self._tree)
        script = Script.read(Path(test), self._arguments, self._tree)
        return replace(script, staging=self._staging, test_packages=TEST_PACKAGES, tree=self._tree)

    def forget(self) -> None:
        """The next read copies the tests again, with any edits."""
        self._tree = None


def _holds_vllms_tests(folder: Path, file: Path) -> bool:
    conftest = folder / "tests/conftest.py"
    if not (file.is_relative_to(folder / "tests") and conftest.is_file()):
        return False
    return (folder / "vllm/__init__.py").exists() or b"class VllmRunner" in conftest.read_bytes()
