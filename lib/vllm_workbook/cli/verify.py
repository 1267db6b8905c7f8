"""`verify`: run a bundle again, with nothing else at hand."""

import ast
import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from ..builds.commit_wheels import FULL_COMMIT
from ..builds.releases import find_release
from ..bundle.opening import unpack
from ..catalogue.parameters import declared
from ..confining.kernel import require_a_kernel_that_confines
from ..errors import InputError
from ..results.folders import REPLACED, claim
from ..results.result import Rebuild, Result, ScriptRecord
from ..runner.devices import survey
from ..runner.source import NO_CLIENT
from ..system.progress import progress
from .check import CheckOptions, carry_out
from .execute import execute, read_notebook
from .narration import narrated, short
from .strangers import execute_confined

# The workbook sets these for itself, by the device.
_OUR_VARIABLES = re.compile(r"VLLM_(TARGET_DEVICE|HOST_IP|NO_USAGE_STATS|CPU_\w+|WORKBOOK_.*|USE_FLASHINFER_SAMPLER)")


def verify(archive: Path, out: Path, device: str | None, timeout: float | None, trust: bool) -> int:
    if not trust:
        require_a_kernel_that_confines()
    progress.print(f"This runs the code in {archive}, {'with your rights' if trust else 'confined'}.")
    survey(device or "auto")
    out = out.expanduser().absolute()
    if any(archive.resolve().is_relative_to(out.resolve() / name) for name in REPLACED):
        raise InputError(f"{archive} is part of the results that this run would replace. Choose another --out.")
    statuses = []
    with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
        folders = unpack(archive, Path(scratch))
        for folder in folders:
            claimed = Result.load(folder)
            wanted = device or ("cpu" if claimed.devices == "CPU" else "auto")
            where = out / folder.name if len(folders) > 1 else out
            found, where = _run_again(folder, claimed, where, wanted, timeout or _timeout_of(claimed), trust)
            print(f"{found.verdict}: {found.reason}")
            statuses.append(_compare(claimed, found))
            print(short(where / "report.html"))
    return next((status for status in (1, 125) if status in statuses), 0)


def _compare(claimed: Result, found: Result) -> int:
    gaps = [
        f"the bundle lacks {each.missing}"
        for each in (claimed.stock_build, claimed.fixed_build)
        if each and each.missing
    ]
    for theirs, ours in [(claimed.stock_build, found.stock_build), (claimed.fixed_build, found.fixed_build)]:
        if theirs and ours and theirs.sha256 != ours.sha256:
            gaps.append(f"the wheel of commit {ours.release[:12]} differs from the bundle's")
    if claimed.upstream_tests and not found.upstream_tests:
        gaps.append("the upstream tests did not run")
    for gap in dict.fromkeys(gaps):
        print(f"This is not quite the author's run: {gap}.")
    devices = f"on {claimed.devices}, and this run was on {found.devices}"
    if found.verdict == claimed.verdict:
        print(f"This agrees with the bundle. It says {claimed.verdict} {devices}.")
        return 0
    if found.verdict == "inconclusive" or gaps:
        print(f"This run could not check the bundle. It says {claimed.verdict} {devices}.")
        return 125
    print(f"This differs from the bundle. It says {claimed.verdict} {devices}.")
    return 1


def _timeout_of(claimed: Result) -> float | None:
    found = re.search(r" --timeout (\d+\.?\d*)", claimed.command)
    return float(found[1]) or None if found else None


def _build(folder: Path, rebuild: Rebuild | None, described: str) -> str:
    """What --vllm would be given. A bundle from the first release has only a description."""
    if rebuild is None:
        release, _, origin = described.partition(": ")
        if not origin.startswith("the official wheel"):
            raise InputError(
                f"This bundle is too old to hold what rebuilds its vLLM, which was {described or 'not named'}."
            )
        rebuild = Rebuild(release=release)
    wheel = rebuild.release if FULL_COMMIT.fullmatch(rebuild.release) else str(find_release(rebuild.release))
    return "+".join([wheel, *(str(folder / diff) for diff in rebuild.diffs)])


def _run_again(
    folder: Path, claimed: Result, out: Path, device: str, timeout: float | None, trust: bool
) -> tuple[Result, Path]:
    stock = _build(folder, claimed.stock_build, claimed.environment.get("vLLM", ""))
    patches = [str(folder / patch.path) for patch in claimed.patches]
    notebook = folder / "notebook.ipynb"
    if claimed.script is None and notebook.exists() and {"vllm", "patches"} <= declared(notebook).keys():
        given = {"vllm": stock, "patches": patches, "fix": bool(patches), "device": device, "timeout": timeout}
        given["trust"] = True  # its arms are confined with it, or not at all
        return _run_notebook(notebook, claimed, given, out, trust)
    script, cwd = claimed.script, folder / "script"
    if script is None:
        if not (folder / "repro.py").exists():
            raise InputError("This bundle has neither a notebook with parameters nor a script, so nothing can run.")
        progress.print("The bundle has no notebook to execute, so its repro.py runs, without the controls.")
        script, cwd = ScriptRecord(name="repro.py"), folder
    fixed = claimed.environment.get("Fixed build")
    tests = [path for record in claimed.upstream_tests for path in record.paths]
    if tests and (fixed or claimed.build_diffs):
        tests = []  # they came from a checkout
    # The author's own variables may be part of the reproduction.
    theirs = claimed.arms[0].env if claimed.script and claimed.arms else {}
    variables = {k: v for k, v in theirs.items() if k.startswith("VLLM_") and not _OUR_VARIABLES.fullmatch(k)}
    options = CheckOptions(
        script=None if script.name == NO_CLIENT else Path(script.name + script.selection),
        arguments=tuple(script.arguments),
        vllm=stock,
        patches=tuple(patches),
        pull_requests=(),
        upstream_tests=tuple(tests),
        fixed=_build(folder, claimed.fixed_build, fixed) if fixed else None,
        symptom=script.symptom,
        repeat=max(1, sum(arm.role == "stock" for arm in claimed.arms)) if claimed.script else 1,
        trace=any(arm.trace for arm in claimed.arms) and claimed.script is not None,
        serve=script.serve,
        miniature=script.miniature,
        replies=tuple(script.replies),
        packages=tuple(script.packages),
        out=out,
        device=device,
        timeout=timeout,
        title=claimed.title,
        issue=claimed.issue,
        control=None if script.control is None else tuple(script.control),
        trust=trust,
        is_strangers=True,
        variables=variables,
        files=tuple(str(path.relative_to(cwd)) for path in cwd.rglob("*") if path.is_file()),
        seeds=tuple(arm.hash_seed for arm in claimed.arms if arm.role == "stock" and arm.hash_seed.isdecimal()),
    )
    if trust:
        os.environ |= variables
    with contextlib.chdir(cwd):
        return carry_out(options)


def _run_notebook(path: Path, claimed: Result, given: dict[str, Any], out: Path, trust: bool) -> tuple[Result, Path]:
    notebook, known = read_notebook(path), declared(path)
    parameters = _injected(notebook) | {name: value for name, value in given.items() if value is not None}
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    blank, folder = Result(defect=claimed.defect, title=claimed.title, command=claimed.command), claim(out)
    progress.print(f"{claimed.defect}, from the bundle's notebook")
    wanted = {name: value for name, value in parameters.items() if name in known}
    if not trust:
        return execute_confined(notebook, wanted, folder, blank, path.parent, claimed), folder
    os.environ["PYTHONHASHSEED"] = next((arm.hash_seed for arm in claimed.arms if arm.hash_seed.isdecimal()), "")
    with narrated(folder):
        return execute(notebook, wanted, folder, blank, path.parent), folder


def _injected(notebook: Any) -> dict[str, Any]:
    """The parameters that the author's run was given."""
    cells = [cell for cell in notebook.cells if "injected-parameters" in cell.metadata.get("tags", [])]
    try:
        lines = [line for cell in cells for line in ast.parse(cell.source).body if isinstance(line, ast.Assign)]
        return {ast.unparse(line.targets[0]): ast.literal_eval(line.value) for line in lines}
    except (SyntaxError, ValueError):
        raise InputError("The parameters in the bundle's notebook are not plain values.") from None
