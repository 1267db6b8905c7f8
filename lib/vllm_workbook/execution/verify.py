"""Runs a bundle again, with nothing else at hand."""

import ast
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..builds.commit_wheels import FULL_COMMIT
from ..builds.releases import find_release
from ..bundle.opening import unpack
from ..catalogue.parameters import declared
from ..errors import InputError
from ..results.folders import REPLACED
from ..results.portable import portable
from ..results.result import Result
from ..spec.spec import NOTEBOOK_OPTIONS, Spec
from ..system.progress import progress
from .execute import execute
from .kernel import INJECTED, read_notebook


@dataclass(frozen=True)
class Verified:
    claimed: Result
    found: Result

    @property
    def gaps(self) -> list[str]:
        """How this run was not the author's."""
        gaps, claimed, found = [], self.claimed, self.found
        for theirs, ours in [(claimed.stock_build, found.stock_build), (claimed.fixed_build, found.fixed_build)]:
            if theirs and theirs.missing:
                gaps.append(f"the bundle lacks {theirs.missing}")
            if theirs and ours and theirs.sha256 != ours.sha256:
                gaps.append(f"the wheel of commit {ours.release[:12]} differs from the bundle's")
        if claimed.upstream_tests and not found.upstream_tests:
            gaps.append("the upstream tests did not run")
        return list(dict.fromkeys(gaps))

    @property
    def status(self) -> int:
        if self.found.verdict == self.claimed.verdict:
            return 0
        return 125 if self.found.verdict == "inconclusive" or self.gaps else 1


def verify(archive: Path, out: Path, ours: Spec) -> Iterator[Verified]:
    """Each result that it holds. `ours` has the reviewer's trust, and perhaps a device and a time limit."""
    progress.print(f"This runs the code in {archive}, {'with your rights' if ours.trust else 'confined'}.")
    out = out.expanduser().absolute()
    if any(archive.resolve().is_relative_to(out.resolve() / name) for name in REPLACED):
        raise InputError(f"{archive} is part of the results that this run would replace. Choose another --out.")
    with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
        folders = unpack(archive, Path(scratch))
        for folder in folders:
            claimed = Result.load(folder)
            spec = anchored(claimed, folder, ours)
            yield Verified(claimed, execute(spec, out / folder.name if len(folders) > 1 else out))


def anchored(claimed: Result, folder: Path, ours: Spec, vllm: str | None = None) -> Spec:
    """What runs a stored result again. `vllm` takes the place of its builds."""
    stored = portable(claimed)
    if vllm:
        stored = stored.but(vllm=vllm, fixed=None)
    if stored.vllm is None or (stored.fixed is None and "Fixed build" in claimed.environment and not vllm):
        raise InputError("This bundle is too old to hold what rebuilds its vLLM, which was not an official wheel.")
    cwd = folder / stored.cwd
    spec = stored.but(
        vllm=_build(stored.vllm, folder),
        fixed=stored.fixed and _build(stored.fixed, folder),
        patches=[folder / patch for patch in stored.patches],
        cwd=cwd,
        script=stored.script and f"{cwd}/{stored.script}",
        files=[str(path.relative_to(cwd)) for path in cwd.rglob("*") if path.is_file() and claimed.script],
        device=ours.device or ("cpu" if claimed.devices == "CPU" else None),
        timeout=ours.timeout or stored.timeout,
        trust=ours.trust,
        is_bundled=False,
        overview="",
        verdict_only=False,
    )
    return spec if claimed.script else _as_a_notebook(spec, folder)


def _build(name: str, folder: Path) -> str:
    """Only an official wheel, and never a program or a folder that the bundle names."""
    wheel, *diffs = name.replace("+patches/", "\0patches/").split("\0")
    wheel = wheel if FULL_COMMIT.fullmatch(wheel) else str(find_release(wheel))
    if not all((folder / diff).resolve().is_relative_to(folder.resolve()) and "+" not in diff for diff in diffs):
        raise InputError(f"The bundle's build {name} names a file outside the bundle.")
    return "+".join([wheel, *(str(folder / diff) for diff in diffs)])


def _as_a_notebook(spec: Spec, folder: Path) -> Spec:
    path = folder / spec.defect
    known = declared(path).keys() if path.exists() else set()
    if {"vllm", "patches"} <= known:
        own = {name: text for name, text in (spec.parameters or _injected(path)).items() if name in known}
        parameters = {name: text for name, text in own.items() if name not in NOTEBOOK_OPTIONS}
        unknown = {name: Spec.model_fields[name].default for name in {"fix", "device", "timeout"} - known}
        return spec.but(defect=path, parameters=parameters, is_bundled=True, **unknown)
    if not (folder / "repro.py").exists():
        raise InputError("This bundle has neither a notebook with parameters nor a script, so nothing can run.")
    progress.print("The bundle has no notebook to execute, so its repro.py runs, without the controls.")
    return spec.but(defect="", parameters={}, fix=True, script=folder / "repro.py")


def _injected(notebook: Path) -> dict[str, str]:
    """The parameters that the author's run was given, for a result that stores no spec."""
    cells = [cell for cell in read_notebook(notebook).cells if INJECTED in cell.metadata.get("tags", [])]
    try:
        lines = [line for cell in cells for line in ast.parse(cell.source).body if isinstance(line, ast.Assign)]
        return {ast.unparse(line.targets[0]): str(ast.literal_eval(line.value)) for line in lines}
    except (SyntaxError, ValueError):
        raise InputError("The parameters in the bundle's notebook are not plain values.") from None
