"""All that can be checked of a spec before anything is installed or run."""

import os
import re
from pathlib import Path
from typing import Any

from ..builds.apply import apply_patches
from ..builds.build import Build
from ..builds.patches import Patch, patch_files, read_patch
from ..builds.pull_request import fetch_pull_request, pull_request_number
from ..builds.sources import find, is_at_hand, name_of, obtain
from ..builds.support import caveats_of, untested
from ..builds.upstream_tree import check_tests, tidy_paths
from ..catalogue.entries import Defect, find_defect_or_notebook
from ..catalogue.parameters import declared, parse
from ..confining.kernel import require_a_kernel_that_confines
from ..errors import InputError
from ..experiment.fix import SAME_BUILDS
from ..experiment.locating import Located
from ..notebook.models import MINIATURE, chosen_adapters, chosen_model
from ..runner.devices import survey
from ..runner.given import named_in
from ..spec.rendering import chosen
from ..spec.spec import NOTEBOOK_OPTIONS, Spec
from ..system.git import require_git
from ..system.progress import progress
from .kernel import read_notebook


class Patched:
    """A spec's build and its patches. Those that do not apply are refused as early as that can be known."""

    def __init__(self, spec: Spec, default: str = "") -> None:
        if not spec.trust:
            require_a_kernel_that_confines()
        numbers = [pull_request_number(text) for text in spec.pull_requests]
        own = [read_patch(file) for file in patch_files(spec.patches)]
        self.source = find(default if spec.vllm is None else spec.vllm)
        self.patches: list[Patch] = [*map(fetch_pull_request, numbers), *own]
        if self.patches:
            require_git()
        self._tried = bool(self.patches) and is_at_hand(self.source)
        if self._tried:
            apply_patches(obtain(self.source), self.patches)

    def stock(self) -> Build:
        """Install it if need be, and say what the workbook cannot vouch for."""
        for caveat in (early := untested(str(self.source.version))):
            progress.print(f"Warning: {caveat}")
        build = obtain(self.source)
        for caveat in (each for each in caveats_of(build) if each not in early):
            progress.print(f"Warning: {caveat}")
        if not self._tried:
            apply_patches(build, self.patches)
        return build


class Plan:
    def __init__(self, spec: Spec) -> None:
        survey(spec.device or "auto")
        self.defect = defect = find_defect_or_notebook(spec.defect) if spec.defect else None
        if spec.has_own_fix and not spec.fix:
            raise InputError("--patch gives a fix to try and --no-fix forbids one. Choose one of them.")
        if spec.regression and not spec.has_own_fix:
            raise InputError("--regression asks whether a change breaks the script. Give it with --patch or --fixed.")
        located = None if defect else Located(spec)
        self.parameters = notebook_parameters(spec, defect) if defect and not defect.script else {}
        self.patched = Patched(spec, defect.release if defect else "")
        source, patches = self.patched.source, self.patched.patches
        self.other = find(spec.fixed, beside=source) if spec.fixed else None
        if self.other == source:
            raise InputError(SAME_BUILDS)
        self.script = located.read(self.other or source, patches) if located else None
        if defect and spec.fix:
            require_git()
            if defect.is_catalogued and not patches:
                patches = [read_patch(defect.patch("fix", str(source.version)))]
        tests = tidy_paths(spec.upstream_tests) if spec.upstream_tests else []
        if tests:
            if not (spec.fix if defect else spec.has_own_fix):
                raise InputError("--upstream-tests compares stock with a fix, and no fix is in play.")
            check_tests(self.other or source, patches, tests)
        self.spec = spec.but(vllm=name_of(source), fixed=self.other and name_of(self.other), upstream_tests=tests)
        if self.script and spec.pull_requests and not spec.trust:  # the script is the user's, and names what it needs
            words = [*spec.arguments, *(spec.control or ()), self.script.text, spec.serve or ""]
            self.spec = self.spec.but(files=named_in(words, self.script.cwd), variables=_own_variables())


def notebook_parameters(spec: Spec, defect: Defect) -> dict[str, Any]:
    """The notebook's own, by their declared types. It must also have each that the spec sets."""
    types = declared(defect.notebook)
    needed = {*chosen(spec, NOTEBOOK_OPTIONS), *spec.parameters, *(["patches"] if spec.pull_requests else [])}
    if lacking := needed - types.keys() - {"trust"}:
        raise InputError(
            f"{defect.notebook.name} has no parameter {min(lacking)}, so it cannot be set. Add it to its cell."
        )
    if defect.own_notebook:
        read_notebook(defect.own_notebook)
    parameters = {name: parse(name, types[name][0], text) for name, text in spec.parameters.items()}
    if spec.is_bundled:
        return parameters
    # Models are fetched here, where a bad name is bad input and progress can be seen.
    model = parameters.get("model", "tiny")
    chosen_model(model, defect)
    chosen_adapters(parameters.get("adapters", []), model, defect)
    if "model" in parameters:
        parameters["model"] = _anchored(model)
    if "adapters" in parameters:
        parameters["adapters"] = [_anchored(name) for name in parameters["adapters"]]
    return parameters


def _anchored(name: str) -> str:
    """The notebook runs in another folder."""
    prefix = MINIATURE if name.startswith(MINIATURE) else ""
    folder = Path(name.removeprefix(prefix)).expanduser()
    return f"{prefix}{folder.absolute()}" if name not in ("tiny", "upstream") and folder.is_dir() else name


def _own_variables() -> dict[str, str]:
    """Those for vLLM may be part of the reproduction, and every report shows them anyway."""
    ours = {name: value for name, value in os.environ.items() if re.match("VLLM_(?!WORKBOOK_)", name)}
    return {name: value for name, value in ours.items() if not re.search("(KEY|TOKEN|SECRET|PASSWORD)$", name)}
