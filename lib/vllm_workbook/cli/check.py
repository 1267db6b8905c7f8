"""`check`: a user's script on stock and on a fix."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..builds.sources import find, label_of, name_of, obtain
from ..errors import InputError, SetupError
from ..experiment.fix import SAME_BUILDS
from ..experiment.locating import Located
from ..judging.verdict import exit_status
from ..notebook.check import check_options
from ..results.folders import REPLACED, claim
from ..results.result import Result
from ..runner.devices import survey
from ..runner.given import named_in
from ..runner.staging import Staging
from ..system.locations import PACKAGE
from ..system.progress import progress
from .again import Option, command_line
from .inputs import Patched, copy_patches, gather_patches, gather_tests, must_confine, own_variables
from .narration import narrated, short
from .upstream_cell import add_upstream_tests


@dataclass(frozen=True)
class CheckOptions:
    script: Path | None
    arguments: tuple[str, ...]
    vllm: str
    patches: tuple[str, ...]
    pull_requests: tuple[str, ...]
    upstream_tests: tuple[str, ...]
    fixed: str | None
    symptom: str | None
    repeat: int
    trace: bool
    serve: str | None
    miniature: bool
    replies: tuple[str, ...]
    packages: tuple[str, ...]
    out: Path
    device: str | None
    timeout: float | None
    title: str | None = None
    issue: int | None = None
    control: tuple[str, ...] | None = None  # `verify` brings a catalogued script's
    trust: bool = False
    is_strangers: bool = False
    variables: dict[str, str] | None = None
    files: tuple[str, ...] = ()
    seeds: tuple[str, ...] = ()


def check_script(options: CheckOptions) -> int:
    result, folder = carry_out(options)
    print(f"{result.verdict}: {result.reason}\n{short(folder / 'report.html')}")
    return exit_status(result.verdict, own_fix=bool(options.patches or options.pull_requests or options.fixed))


def carry_out(options: CheckOptions) -> tuple[Result, Path]:
    check_options(options.symptom, options.repeat, options.patches + options.pull_requests, options.fixed)
    is_confined = must_confine(options.is_strangers or bool(options.pull_requests), options.trust)
    staging = Staging(options.serve, options.miniature, options.replies, options.packages)
    located = Located(options.script, options.arguments, Path.cwd(), staging)
    survey(options.device or "auto")
    source = find(options.vllm)
    other = find(options.fixed, beside=source) if options.fixed else None
    patches = gather_patches(options.patches, options.pull_requests)
    script = located.read(other or source, patches)
    if any(script.path.resolve().is_relative_to(options.out.resolve() / name) for name in REPLACED):
        raise InputError(f"{options.script} is part of the results that this run would replace. Choose another --out.")
    patched = Patched(source, patches)
    if other is not None and other == source:
        raise InputError(SAME_BUILDS)
    tests = gather_tests(options.upstream_tests, other or source, patches, has_fix=bool(patches or other))

    again: list[Option] = [
        ("--vllm", name_of(source)),
        *(("--patch", patch.name) for patch in patches),
        ("--fixed", other and name_of(other)),
        ("--serve", options.serve),
        ("--miniature", options.miniature),
        *(("--reply", [reply]) for reply in options.replies),
        *(("--with", package) for package in options.packages),
        ("--symptom", options.symptom),
        ("--timeout", options.timeout),
        ("--repeat", options.repeat if options.repeat > 1 else None),
        ("--trace", options.trace),
        ("--upstream-tests", tests),
    ]
    name = script.name + script.selection if script.has_client else "the server"
    command = command_line("check", [name] if script.has_client else [], again, script.arguments)
    blank = Result(defect="check", title=options.title or name, command=command)

    from .execute import execute, finish, read_notebook

    folder = claim(options.out, spared=script.path)
    blank.save(folder)
    progress.print(f"{name} on vLLM {label_of(source)}")
    try:
        patched.stock()
        if other:
            obtain(other)
    except SetupError as error:
        result = finish(folder, blank, str(error))
    else:
        parameters: dict[str, Any] = {
            "script": options.script and str(options.script),
            "arguments": list(script.arguments),
            "cwd": str(Path.cwd()),
            "vllm": name_of(source),
            "patches": copy_patches(patches, folder),
            "fixed": other and name_of(other),
            "symptom": options.symptom,
            "repeat": options.repeat,
            "trace": options.trace,
        }
        optional = (
            "device",
            "timeout",
            "serve",
            "miniature",
            "replies",
            "packages",
            "control",
            "title",
            "issue",
            "seeds",
        )
        given = {name: value for name in optional if (value := getattr(options, name))}
        parameters |= {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}
        if is_confined:
            own = named_in([*script.arguments, script.text, options.serve or ""], Path.cwd())
            variables = options.variables if options.is_strangers else own_variables()
            parameters |= {"trust": False, "variables": variables, "files": list(options.files or own)}
        notebook = read_notebook(PACKAGE / "cli/templates/check.ipynb")
        unwanted = {tag for tag in ("trace", "control") if not getattr(options, tag)}
        notebook.cells = [cell for cell in notebook.cells if not unwanted & set(cell.metadata.get("tags", []))]
        if tests:
            add_upstream_tests(notebook, tests)
        with narrated(folder):
            result = execute(notebook, parameters, folder, blank)
    for warning in dict.fromkeys(f"Warning: on {arm.role}, {arm.warning}." for arm in result.arms if arm.warning):
        progress.print(warning)
    return result, folder
