"""The spec that a result stores. It runs on any machine, and its paths are those of the result's folder."""

import re
from pathlib import PurePosixPath

from ..spec.spec import Spec
from .result import Rebuild, Result

NO_CLIENT = "no-client.sh"
# The workbook sets these for itself.
_OUR_VARIABLES = re.compile(r"VLLM_(TARGET_DEVICE|HOST_IP|NO_USAGE_STATS|CPU_\w+|WORKBOOK_.*|USE_FLASHINFER_SAMPLER)")


def portable(result: Result) -> Spec:
    """A stranger may have written the stored spec, so whatever names a file is made again from checked fields."""
    spec, script = result.spec or _as_an_earlier_release_ran(result), result.script
    fixed = _name_of(result.fixed_build, result.environment.get("Fixed build", ""))
    tests = [path for record in result.upstream_tests for path in record.paths]
    theirs = result.arms[0].env if script and result.arms else {}
    name = script and script.name != NO_CLIENT and script.name + script.selection
    changes = {
        "defect": "" if script else "notebook.ipynb",
        "parameters": {} if script else spec.parameters,
        "script": name or None,
        "cwd": "script" if script else ".",
        "files": tuple(name.removeprefix("script/") for name in result.files if name.startswith("script/")),
        "vllm": _name_of(result.stock_build, result.environment.get("vLLM", "")),
        "fixed": fixed,
        "patches": tuple(patch.path for patch in result.patches),
        "pull_requests": (),
        "fix": bool(script or result.patches),
        # A notebook has the cell that runs them, and a checkout's tests are not in the folder.
        "upstream_tests": tuple(tests) if script and not (fixed or result.build_diffs) else (),
        "variables": {k: v for k, v in theirs.items() if k.startswith("VLLM_") and not _OUR_VARIABLES.fullmatch(k)},
        "seeds": tuple(arm.hash_seed for arm in result.arms if arm.role == "stock" and arm.hash_seed.isdecimal()),
        "title": result.title,
        "issue": result.issue,
    }
    return spec.model_copy(update=changes)


def _name_of(rebuild: Rebuild | None, described: str) -> str | None:
    """What --vllm would be given. A result with no `Rebuild` has only a description."""
    release, _, origin = described.partition(": ")
    if rebuild is None:
        return release if origin.startswith("the official wheel") else None
    return "+".join([rebuild.release, *(f"patches/builds/{PurePosixPath(diff).name}" for diff in rebuild.diffs)])


def _as_an_earlier_release_ran(result: Result) -> Spec:
    timeout = re.search(r" --timeout (\d+\.?\d*)", result.command)
    spec = Spec(timeout=(float(timeout[1]) or None) if timeout else None)
    if result.script is None:
        return spec
    stock = [arm for arm in result.arms if arm.role == "stock"]
    told = {"repeat": len(stock) or 1, "trace": any(arm.trace for arm in stock)}
    told["cold"] = len(stock) > 1 and not any(arm.warm for arm in stock)
    return Spec.model_validate(dict(spec) | dict(result.script) | told)
