"""`%%vllm`: run a cell in a build."""

import argparse
import codecs
import contextlib
import functools
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from ..builds.apply import apply_patches
from ..builds.build import Build
from ..builds.patches import read_patch
from ..builds.sources import find, obtain
from ..errors import InputError, WorkbookError
from ..inside.events import TraceFailed
from ..inside.process.cell import run_cell
from ..report.trace import read_trace
from ..runner.choice import choose_device
from ..runner.devices import Device
from ..runner.job import Engine, Job, as_json
from ..runner.run import run
from ..system.progress import every
from .case import Case


class CellFailed(WorkbookError):
    """The cell raised, hung or died in the build. Its output has the traceback."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\n{self.format_usage().strip()}")


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names or not all(name.isidentifier() for name in names):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of variable names, such as a,b")
    return names


@functools.cache
def _parser() -> _Parser:
    parser = _Parser("%%vllm", add_help=False)
    parser.add_argument("build", metavar="BUILD|CASE")
    parser.add_argument("-i", "--in", dest="given", type=_names, action="extend", default=[], metavar="NAMES")
    parser.add_argument("-o", "--out", dest="wanted", type=_names, action="extend", default=[], metavar="NAMES")
    parser.add_argument("-q", "--quiet", action="store_true")
    parser.add_argument("--patch", action="append", default=[], metavar="FILE")
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--trace", metavar="NAME")
    parser.add_argument("--env", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--device", metavar="auto|cpu|cuda")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS")
    return parser


def vllm(line: str, cell: str, variables: dict[str, Any]) -> None:
    try:
        options = _parser().parse_args(shlex.split(line, comments=True))
    except ValueError as error:
        raise InputError(f"Cannot read the line {line!r}: {error}.") from None
    job = _job(options, cell, variables)
    for name in [*options.wanted, options.trace]:  # an earlier run's values must not pass for this one's
        if name not in options.given:
            variables.pop(name, None)
    with tempfile.TemporaryDirectory(prefix="vllm-workbook-") as scratch:
        log, trace = Path(scratch, "log"), Path(scratch, "trace") if options.trace else None
        build, device = _where(options, variables, Path(scratch, "gpu-trial.log"))
        with contextlib.nullcontext() if options.quiet else _streamed(log):
            ran = run(job, build, device.narrowed_to(job.gpus_needed), log, options.timeout, trace)
        if options.quiet and ran.ending != "returned" and log.exists():
            print(log.read_text(errors="replace"), end="")
        if trace and trace.exists() and not ran.has(TraceFailed):
            variables[options.trace] = read_trace(trace)
    if ran.ending != "returned":
        raise CellFailed(f"in vLLM {build.version}: {ran.detail}")
    variables.update(ran.value)
    if failed := ran.first(TraceFailed):
        raise CellFailed(f"the cell ran, but could not be traced: {failed.detail}")


def _job(options: argparse.Namespace, cell: str, variables: dict[str, Any]) -> Job:
    if not 0 < options.timeout < float("inf"):
        raise InputError(f"--timeout must be a number of seconds above 0, not {options.timeout:g}.")
    if options.trace and not options.trace.isidentifier():
        raise InputError(f"--trace takes the name of a variable to put the trace in, not {options.trace!r}.")
    for setting in options.env:
        if "=" not in setting[1:]:
            raise InputError(f"--env takes NAME=VALUE, not {setting!r}.")
    values = []
    for name in options.given:
        if name not in variables:
            raise InputError(f"The notebook has no variable {name}, which --in names.")
        try:
            values.append(variables[name] if isinstance(variables[name], Engine) else as_json(variables[name]))
        except InputError as error:
            raise InputError(f"{name} cannot go in. {error}") from None
    env = dict(setting.split("=", 1) for setting in options.env)
    return Job.of(run_cell, cell, options.wanted, options.given, *values, env=env)


def _where(options: argparse.Namespace, variables: dict[str, Any], log: Path) -> tuple[Build, Device]:
    patches = [read_patch(Path(path)) for path in options.patch]
    named = variables.get(options.build, options.build)
    if isinstance(named, Case):
        build = named._experiment.fixed_build() if options.fixed else named._experiment.stock
        if build is None:
            raise InputError(f"--fixed cannot be used: {named._experiment.fix.why_none}.")
        device = choose_device(options.device, build, log) if options.device else named._experiment.device
    elif options.fixed:
        raise InputError("--fixed takes the fix of a Case, so name one. For a build, give --patch.")
    else:
        build = obtain(find(str(named)))
        device = _chosen(options.device or "auto", build, log)
    return apply_patches(build, patches), device


_devices: dict[tuple[str, str], Device] = {}


def _chosen(wanted: str, build: Build, log: Path) -> Device:
    if (wanted, build.key) not in _devices:  # the trial on a GPU takes seconds
        _devices[wanted, build.key] = choose_device(wanted, build, log)
    return _devices[wanted, build.key]


@contextlib.contextmanager
def _streamed(log: Path) -> Iterator[None]:
    log.touch()
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with log.open("rb", buffering=0) as source:

        def copy() -> None:
            if data := source.readall():
                sys.stdout.write(decoder.decode(data))
                sys.stdout.flush()

        with every(0.1, copy):
            yield
