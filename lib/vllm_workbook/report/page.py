"""report.html: one file that opens offline."""

import re
from collections.abc import Callable
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter
from pygments.formatters import HtmlFormatter

from ..catalogue.entries import UPSTREAM
from ..results.redact import redact_tree
from ..results.result import Result
from ..results.secrets import redactor_for
from ..system.ownership import write_ours
from .account import account_of, catalogued
from .cards import environment_rows, render
from .reach import marked_fix

# The page travels alone, so the notebook's neighbours are not there.
_LINK_TO_A_FILE = re.compile(r'<a\b[^>]*\bhref="(?!https?:|#)[^"]*"[^>]*>(.*?)</a>', re.DOTALL)
_OF_THE_FAILURE, _OF_OUR_FIX = ("Stock", "Why", "Under load"), ("The fix",)  # sections of a catalogued notebook
_LOG_HEAD, _LOG_TAIL = 10_000, 40_000  # characters of each log on the page


def write_page(folder: Path, overview: str = "") -> None:
    write_ours(folder, "report.html", page_html(folder, overview))


def page_html(folder: Path, overview: str = "") -> str:
    stored = Result.load(folder)
    clean = redactor_for(folder, stored)
    result = Result.model_validate(redact_tree(stored.model_dump(), clean))
    logs = [arm.read_log(folder) for arm in stored.arms + stored.rechecks + stored.extras]
    account, entry = account_of(folder, stored), catalogued(stored)
    has_shown = any(arm.role == "stock" and arm.outcome == "symptom" for arm in result.arms)
    untrue: tuple[str, ...] = ()
    if entry and not entry.script:  # its text tells of a run in which stock fails, and our fix cures that
        is_as_told = account.is_our_fix and result.verdict == "fix-confirmed"
        untrue = () if is_as_told else _OF_OUR_FIX if has_shown else _OF_THE_FAILURE + _OF_OUR_FIX
    body = _notebook_html(folder / "notebook.ipynb", clean, result.script is None, untrue)
    return render(
        "page.html",
        result=result,
        body=body,
        cause=clean(account.cause),
        remedy=clean(account.remedy),
        upstream=UPSTREAM,
        upstream_fixes=entry.fixes if entry else [],
        overview=overview,
        has_shown=has_shown,
        where=clean(account.where),
        command=result.command,
        highlighting=HtmlFormatter().get_style_defs(".highlight").replace("background: #f8f8f8;", ""),
        on_cpu=any(arm.stand_ins for arm in result.arms),
        # A notebook that ran to its end has shown the environment itself.
        environment=None if ">Stand-ins</th>" in body else environment_rows(result),
        logs=zip(result.arms + result.rechecks + result.extras, map(clean, map(_shortened, logs)), strict=True),
        marked=marked_fix(result),
    )


def _notebook_html(path: Path, clean: Callable[[str], str], with_defaults: bool, untrue: tuple[str, ...]) -> str:
    if not path.exists():
        return ""
    notebook = nbformat.from_dict(redact_tree(nbformat.read(path, as_version=4), clean))  # type: ignore[no-untyped-call]
    is_injected = any("injected-parameters" in cell.metadata.get("tags", []) for cell in notebook.cells)
    if is_injected and not with_defaults:  # the real values follow them
        notebook.cells = [cell for cell in notebook.cells if "parameters" not in cell.metadata.get("tags", [])]
    section = ""
    for cell in (cell for cell in notebook.cells if cell.cell_type == "markdown"):
        heading = re.match(r"## (.*)", cell.source)
        section = heading[1] if heading else section
        if section in untrue:
            cell.source = heading[0] if heading else ""
    # nbconvert's "basic" template is a bare body; its others load scripts from the network.
    body = HTMLExporter(template_name="basic").from_notebook_node(notebook)[0]  # type: ignore[no-untyped-call]
    return _LINK_TO_A_FILE.sub(r"\1", body)


def _shortened(log: str) -> str:
    if len(log) <= _LOG_HEAD + _LOG_TAIL:
        return log
    # Whole lines only: half a secret would no longer be recognised.
    head, tail = log[:_LOG_HEAD].rpartition("\n")[0], log[-_LOG_TAIL:].partition("\n")[2]
    return f"{head}\n[... the log file has the rest ...]\n{tail}"
