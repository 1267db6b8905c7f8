"""repro.py: needs only vLLM, and exits non-zero on the defect."""

import ast
import os
import pprint
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..judging.question import TIMEOUT
from ..report.cards import render
from ..results.folders import MARK
from ..results.redact import shield_names
from ..results.result import Result, ScriptRecord
from ..results.scenario import FILE, Scenario
from ..results.stored import script_files
from ..runner.serve_line import read_serve_line
from .flatten import helpers, strip_workbook_imports
from .slicing import without_traced_preconditions

_ALWAYS = [
    ("vllm_workbook.inside.events", "Precondition"),
    ("vllm_workbook.inside.events", "Stalled"),
    ("vllm_workbook.judging.expectations", "mismatches"),
    ("vllm_workbook.inside.settings", "engine_arguments"),
    ("vllm_workbook.inside.settings", "environment"),
]


def repro_script(folder: Path, result: Result, clean: Callable[[str], str]) -> str:
    if result.script:
        return _from_script(
            folder, result.script, script_files(folder, result), clean, "Confinement" in result.environment
        )
    if not (folder / FILE).exists():
        raise InputError(f"There is nothing to bundle in {folder}: no stock arm ran.")
    return _from_scenario(Scenario.model_validate_json((folder / FILE).read_bytes()), result)


def _from_script(
    folder: Path, script: ScriptRecord, names: list[str], clean: Callable[[str], str], is_confined: bool
) -> str:
    files = {name.removeprefix("script/"): (folder / name).read_text(encoding="utf-8") for name in names}
    if script.name not in files:
        raise InputError(f"There is nothing to bundle in {folder}: the script never ran.")
    symptom = None if script.symptom == TIMEOUT else script.symptom
    needs_more = script.arguments or symptom or script.is_pytest or script.is_shell or script.serve
    if len(files) == 1 and not (needs_more or script.miniature or script.replies):
        text = re.sub(r"\A(#!.*\n)?(#.*coding[:=].*\n)?", "", files[script.name])  # it is UTF-8 now
        return text if text.startswith(MARK) else f"{MARK}\n{text}"
    # The script does not stand alone, or does not exit non-zero by itself: wrap it with what it needs.
    quoted = {
        name: _quoted(shield_names(text, clean) if name.endswith(".py") else text) for name, text in files.items()
    }
    serve = read_serve_line(script.serve, {} if is_confined else os.environ) if script.serve else None
    return render(
        "repro_script.py.jinja", __package__, mark=MARK, script=script, symptom=symptom, files=quoted, serve=serve
    )


def _quoted(text: str) -> str:
    return (
        '"""\\\n'
        + text.replace("\\", "\\\\").replace('"""', r"\"\"\"")
        + ("" if text.endswith("\n") else "\\\n")
        + '"""'
    )


def _from_scenario(scenario: Scenario, result: Result) -> str:
    if not scenario.follows_gpu_defaults:
        for index in scenario.engines:
            scenario.arguments[index].setdefault("async_scheduling", False)
    source, wanted = strip_workbook_imports(scenario.source)
    if sliced := without_traced_preconditions(source):
        source, wanted = sliced, [(module, name) for module, name in wanted if re.search(rf"\b{name}\b", sliced)]
    own = {node.name for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}
    arguments = repr(scenario.arguments)
    models = _needed_models(scenario, arguments)
    traced = any(name == "trace_so_far" for _, name in wanted)
    if traced:
        wanted.append(("vllm_workbook.inside.engine.tracer", "trace_if_asked"))
    wanted += _ALWAYS + [(recipe.module, recipe.builder) for recipe in models.values() if recipe.builder]
    imports, bodies = helpers(wanted, provided={"emit"}, taken=own)
    names = {folder: f"models/{number}" for number, folder in enumerate(models)}

    def literal(value: Any) -> str:
        text = pprint.pformat(value, width=110, compact=True, sort_dicts=False)
        for folder, name in names.items():
            text = text.replace(folder, name)
        return text

    return render(
        "repro_scenario.py.jinja",
        __package__,
        mark=MARK,
        result=result,
        scenario=scenario,
        source=source,
        traced=traced,
        is_sliced=bool(sliced),
        imports=imports,
        helpers=bodies,
        models={names[folder]: recipe for folder, recipe in models.items()},
        literal=literal,
    )


def _needed_models(scenario: Scenario, mentions: str) -> dict[str, Any]:
    needed = {}
    for folder, recipe in reversed(scenario.models.items()):  # adapters name the model that they were made for
        if folder in mentions:
            needed[folder] = recipe
            mentions += repr(recipe.arguments)
    return dict(reversed(needed.items()))
