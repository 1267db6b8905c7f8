"""The one way to run a spec. Every command comes through here."""

import os
from pathlib import Path
from typing import Any

from ..builds.patches import stored_names
from ..builds.sources import label_of, obtain
from ..builds.support import caveats_of
from ..errors import SetupError
from ..notebook.templating import notebook_from
from ..report.page import write_page
from ..results.folders import claim, refuse_to_replace
from ..results.result import Result
from ..spec.rendering import again, chosen
from ..spec.spec import CHECK_OPTIONS, NOTEBOOK_OPTIONS, Spec
from ..system.ownership import write_ours
from ..system.progress import progress
from .kernel import finish, read_notebook, run_notebook, with_parameters
from .narration import narrated
from .own_kernel import Kernel
from .plan import Plan
from .strangers import run_confined
from .upstream_cell import add_upstream_tests

_TEMPLATE = Path(__file__).parent / "templates/check.md.jinja"


def execute(spec: Spec, out: Path, prefix: str = "", kernel: Kernel | None = None) -> Result:
    """Leave result.json, notebook.ipynb and report.html in `out`, however the run ends.

    `prefix` marks its progress. `kernel` is one that is kept from run to run.
    """
    plan = Plan(spec)
    spec, script, defect = plan.spec, plan.script, plan.defect
    if script:
        refuse_to_replace(script.path, out)
    name = defect.id if defect else script.name + script.selection if script and script.has_client else "the server"
    title = spec.title or (defect.title if defect else name)
    blank = Result(defect=defect.id if defect else "check", title=title, command=again(spec), spec=spec)
    folder = claim(out, spared=script.path if script else None)
    blank.save(folder)
    progress.print(f"{name} on vLLM {label_of(plan.patched.source)}")
    try:
        _carry_out(plan, folder, blank, prefix, kernel)
    finally:
        has_something = (folder / "notebook.ipynb").exists() or Result.load(folder).cause
        if has_something and not (kernel and kernel.is_called_off):
            write_page(folder, spec.overview)
    return Result.load(folder)


def _carry_out(plan: Plan, folder: Path, blank: Result, prefix: str, kernel: Kernel | None) -> None:
    try:
        build = plan.patched.stock()
        if plan.other:
            obtain(plan.other)
    except SetupError as error:
        return finish(folder, blank, str(error))
    if plan.defect and (feature := plan.defect.missing_from(build)):
        blank.lacks, blank.caveats = feature, caveats_of(build)
        blank.save(folder)
        return finish(folder, blank, f"vLLM {build.label} has no {feature}, so there is nothing to try.")
    own = plan.defect and plan.defect.own_notebook
    cwd = own.parent if own else folder  # it may name files beside it
    notebook = _notebook_for(plan, _copy_patches(plan, folder, cwd))
    if plan.spec.upstream_tests:
        add_upstream_tests(notebook, list(plan.spec.upstream_tests))
    if plan.spec.is_bundled and not plan.spec.trust:
        return run_confined(notebook, folder, blank, cwd, build)
    with narrated(folder, prefix):
        return run_notebook(notebook, folder, blank, cwd, kernel)


def _copy_patches(plan: Plan, folder: Path, cwd: Path) -> list[str]:
    """The notebook reads the copies, so it runs again from its folder and holds none of the user's paths."""
    patches = plan.patched.patches
    home = cwd if plan.spec.is_bundled else folder
    copies = [write_ours(home, name, patch.raw) for patch, name in zip(patches, stored_names(patches), strict=True)]
    return [os.path.relpath(copy, cwd.resolve()) for copy in copies]


def _notebook_for(plan: Plan, patches: list[str]) -> Any:
    spec, defect = plan.spec.but(patches=patches, pull_requests=()), plan.defect
    if defect is None:
        spec = spec.but(cwd=Path(spec.cwd).absolute())
        always: dict[str, Any] = {"script": spec.script, "vllm": spec.vllm, "patches": [], "symptom": None}
        parameters = always | chosen(spec, CHECK_OPTIONS)
    elif defect.script:
        parameters = {"defect": defect.id} | chosen(spec, ["fix", *CHECK_OPTIONS])
    else:
        given = chosen(spec.but(trust=spec.trust or spec.is_bundled), NOTEBOOK_OPTIONS) | plan.parameters
        if spec.vllm == defect.release and not spec.is_bundled:
            del given["vllm"]
        return with_parameters(read_notebook(defect.notebook), given)
    has_control = defect is not None or spec.control is not None
    return notebook_from(_TEMPLATE, parameters=parameters, has_control=has_control, spec=spec)
