"""Each command's options. The module that does its work is imported only when it runs, for a quick start."""

import io
import math
import os
import re
import shlex
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from ..catalogue.entries import defects
from ..catalogue.release_map import measured_verdicts
from ..errors import InputError, WorkbookError


def _positive(_context: click.Context, _option: click.Parameter, seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"--timeout must be a number of seconds above 0, not {seconds:g}.")
    return seconds


def _issue_number(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if found := re.fullmatch(r"(?:#|.*vllm-project/vllm(?:#|/issues/|/pull/))?([1-9]\d{0,8})(?:[/#].*)?", text.strip()):
        return int(found[1])
    raise InputError(f"--issue takes the number or the address of a vLLM issue, not {text!r}.")


_patch = click.option("--patch", "patches", multiple=True, metavar="FILE", help="A fix to try. May be repeated.")
_pull_request = click.option(
    "--pr",
    "pull_requests",
    multiple=True,
    metavar="NUMBER",
    help="Try a vLLM pull request's diff from GitHub. Its code runs confined.",
)
_trust = click.option("--trust", is_flag=True, help="Run a stranger's code with your rights, and not confined.")
_BUILD = "A release, 'latest', 'nightly', a commit, a checkout as FOLDER or FOLDER@REF, or an interpreter with vLLM."
_RELEASES = "Both ends count. Commas join ranges."
_device = click.option("--device", metavar="auto|cpu|cuda", help="auto, the default, takes CUDA if it works here.")
_timeout = click.option(
    "--timeout", type=float, callback=_positive, metavar="SECONDS", help="The time limit of each arm (600)."
)
_jobs = click.option(
    "--jobs",
    "-j",
    type=int,
    metavar="N",
    help="How many run side by side. By default, as cores, memory and GPUs allow.",
)
_ray = click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster, given as HOST:PORT or auto.")
_cold = click.option(
    "--cold",
    is_flag=True,
    expose_value=False,
    callback=lambda _context, _option, cold: cold and os.environ.update(VLLM_WORKBOOK_COLD="1"),
    help="Start each arm in a new interpreter, not forked from one that has imported vLLM.",
)
_symptom = click.option(
    "--symptom", metavar="REGEX", help="What a script prints on the defect, or 'timeout'. By default, any failure."
)
_upstream_tests = click.option(
    "--upstream-tests",
    multiple=True,
    metavar="PATH...",
    help="Run these of vLLM's own tests on stock and on the fix, such as tests/v1/core/test_scheduler.py.",
)


def _over_releases(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        _symptom,
        click.option("--disk", type=float, default=25, metavar="GB", help="The most that installs may take (25)."),
        click.option("--retry", is_flag=True, help="Run again what an earlier run left inconclusive."),
        click.option("--out", type=Path, default="out", metavar="DIR", help="Where the results go (out)."),
        *(_device, _timeout, _cold),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _is_one_more(option: str, word: str) -> bool:
    if option == "--patch":
        return word.lower().endswith((".patch", ".diff"))
    return option == "--upstream-tests" and word not in defects()


class _TakesPaths(click.Command):
    """click gives an option one value. --upstream-tests takes all up to the next option, and --patch all patches."""

    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        spread: list[str] = []
        for position, word in enumerate(words):
            if word == "--":
                return super().parse_args(context, spread + words[position:])
            option = spread[-2] if len(spread) > 1 and not word.startswith("-") else None
            if word.startswith(("--upstream-tests=", "--patch=")):
                spread += word.split("=", 1)
            elif option is not None and _is_one_more(option, word):
                spread += [option, word]
            else:
                spread.append(word)
        return super().parse_args(context, spread)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="vllm-workbook")
def workbook() -> None:
    """Prove a vLLM defect on a stock release, and prove its fix."""


@workbook.command("list")
@click.option("--vllm", metavar="RELEASE", help="Say which of them this release has, from the published map.")
def list_defects(vllm: str | None) -> None:
    """List the catalogued defects."""
    heading, column = "vLLM", {defect.id: defect.release for defect in defects().values()}
    if vllm is not None:
        from ..builds.releases import find_release

        if Path(vllm).expanduser().exists() and not vllm[:1].isdigit():
            raise InputError(f"The map has only releases. To try that build: audit {vllm}")
        release, verdicts = str(find_release(vllm)), measured_verdicts()
        heading, column = f"On {release}", {name: verdicts.get((name, release), "not measured") for name in column}
    table = Table("Defect", heading, "Upstream", "What breaks", box=None, pad_edge=False)
    for defect in defects().values():
        table.add_row(defect.id, column[defect.id], f"#{defect.report}" if defect.report else "none", defect.title)
    Console(width=1000, highlight=False).print(table)


@workbook.command(cls=_TakesPaths)
@click.argument("names", nargs=-1, metavar="[DEFECT|NOTEBOOK]...")
@click.option("--all", "everything", is_flag=True, help="Run every catalogued notebook.")
@click.option("--scripts", is_flag=True, help="Also run the catalogued defects that are only a script.")
@click.option("--vllm", metavar="BUILD", help=_BUILD)
@_patch
@_pull_request
@_trust
@_upstream_tests
@click.option(
    "--interpreter",
    "interpreters",
    multiple=True,
    metavar="RELEASE=PATH",
    help="Use this interpreter for the defects that pin that release. May be repeated.",
)
@click.option("--no-fix", is_flag=True, help="Only find out whether the build has the defect.")
@click.option("-p", "parameters", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a notebook parameter.")
@click.option("--out", type=Path, default="out", metavar="DIR", help="Results go to DIR/<defect>/ (out).")
@_jobs
@_device
@_timeout
@_cold
def run(
    names: tuple[str, ...],
    everything: bool,
    scripts: bool,
    vllm: str | None,
    patches: tuple[str, ...],
    pull_requests: tuple[str, ...],
    trust: bool,
    upstream_tests: tuple[str, ...],
    interpreters: tuple[str, ...],
    no_fix: bool,
    parameters: tuple[tuple[str, str], ...],
    out: Path,
    jobs: int | None,
    device: str | None,
    timeout: float | None,
) -> None:
    """Execute catalogued defects' notebooks or your own, and write a page for each."""
    if (names and everything) or not (names or everything or scripts):
        raise InputError("Name one or more defects, or give --all. `vllm-workbook list` shows them.")
    from ..confining.confinement import UNTRUSTED
    from ..confining.kernel import require_a_kernel_that_confines
    from .run import run_defects

    if pull_requests and not trust:
        require_a_kernel_that_confines()
        os.environ[UNTRUSTED] = "1"

    names += tuple(name for name, defect in defects().items() if (scripts if defect.script else everything))
    flags = {
        "vllm": vllm,
        "patches": list(patches) or None,
        "fix": False if no_fix else None,
        "device": device,
        "timeout": timeout,
    }
    options = {name: value for name, value in flags.items() if value is not None}
    sys.exit(
        run_defects(
            list(names),
            options | ({"trust": True} if trust else {}),
            list(parameters),
            pull_requests,
            upstream_tests,
            out,
            jobs,
            interpreters,
        )
    )


@workbook.command(cls=_TakesPaths)
@click.argument("script", type=Path, required=False)
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENT...]")
@click.option("--vllm", required=True, metavar="BUILD", help=_BUILD)
@_patch
@_pull_request
@_trust
@click.option("--fixed", metavar="BUILD", help="Another build to take as the fix.")
@_upstream_tests
@_symptom
@click.option("--serve", metavar="COMMAND", help="Start this `vllm serve` command first. The script is its client.")
@click.option("--miniature", is_flag=True, help="Stand a small model with random weights in for each one named.")
@click.option("--reply", "replies", multiple=True, metavar="TEXT", help="What the model says. May be repeated.")
@click.option("--with", "packages", multiple=True, metavar="PACKAGE", help="Add a package, or one of vLLM's extras.")
@click.option("--title", metavar="TEXT", help="The headline of the page and the comment.")
@click.option("--issue", callback=_issue_number, metavar="NUMBER", help="The vLLM issue to link to.")
@click.option("--repeat", type=int, default=1, metavar="N", help="Run each arm N times, for a race.")
@click.option("--trace", is_flag=True, help="Record each scheduler step, and check the invariants.")
@click.option("--out", type=Path, default="out", metavar="DIR", help="Where the results go (out).")
@_device
@_timeout
@_cold
def check(**options: Any) -> None:
    """Run a Python script, a shell script or a test on stock vLLM and on a fix.

    The script is healthy when it exits 0. Exit status 125 means that it could not judge.
    """
    from .check import CheckOptions, check_script

    sys.exit(check_script(CheckOptions(**options)))


@workbook.command()
@click.argument("names", nargs=-1, metavar="[DEFECT|SCRIPT]...")
@click.option("--releases", required=True, metavar="A..B", help=_RELEASES)
@_over_releases
@_jobs
@_ray
def matrix(releases: str, jobs: int | None, ray: str | None, **options: Any) -> None:
    """Run defects or scripts on each release of a range, with no fix. By default, every catalogued defect.

    Run it again to resume. It removes the builds that it installed, and no others.
    """
    from . import matrix, ranges

    sys.exit(matrix.matrix(ranges.RangeOptions(**options), releases, jobs, ray))


@workbook.command()
@click.argument("name", metavar="DEFECT|SCRIPT")
@click.option("--releases", metavar="A..B", help=_RELEASES)
@click.option("--commits", metavar="FOLDER@GOOD..BAD", help="A checkout's first-parent commits, in place of releases.")
@_over_releases
def bisect(name: str, releases: str | None, commits: str | None, **options: Any) -> None:
    """Find the release or the commit that brought a defect in, or fixed it."""
    from . import bisect, ranges

    sys.exit(bisect.bisect(ranges.RangeOptions((name,), **options), releases, commits))


@workbook.command(cls=_TakesPaths)
@click.option("--vllm", required=True, metavar="BUILD", help=_BUILD)
@click.option("--patch", "patches", multiple=True, metavar="FILE", help="A change to search with. May be repeated.")
@_pull_request
@_trust
@click.option("--seconds", type=float, default=60, metavar="N", help="How long each core searches (60).")
@click.option("--seed", type=int, default=0, metavar="N", help="Another seed tries other workloads (0).")
@click.option("--out", type=Path, default="out", metavar="DIR", help="Where the results go (out).")
@_jobs
@_ray
@_device
def hunt(**options: Any) -> None:
    """Search for scheduler and cache defects, and confirm each on the real engine.

    It exits 1 if a finding is confirmed. With a patch, only one that stock lacks counts.
    """
    from . import hunt

    sys.exit(hunt.hunt(hunt.HuntOptions(**options)))


@workbook.command()
@click.argument("folder", type=Path, metavar="RESULT_DIR")
def bundle(folder: Path) -> None:
    """Write pr-comment.md, repro.py and evidence.zip into a result folder. Nothing is posted.

    The folder of a run of several defects gets one evidence.zip that holds them all.
    """
    from ..bundle.several import holds_several, write_one_archive
    from ..bundle.write import write_bundle

    if holds_several(folder):
        archive, notes = write_one_archive(folder)
        print("Read this before you share it:", archive, *notes, sep="\n")
        return
    bundled = write_bundle(folder)
    print(f"{bundled.verdict}. Read these before you share them:", *bundled.files, *bundled.notes, sep="\n")


@workbook.command()
@click.argument("archive", type=Path, metavar="EVIDENCE.zip")
@click.option("--out", type=Path, default="out", metavar="DIR", help="Where the results go (out).")
@click.option("--device", metavar="auto|cpu|cuda", help="By default, the CPU for a bundle from a CPU.")
@_timeout
@_trust
def verify(archive: Path, out: Path, device: str | None, timeout: float | None, trust: bool) -> None:
    """Run a bundle again, and say whether it agrees. The bundle's code runs confined.

    It exits 1 if the verdict differs.
    """
    from . import verify

    sys.exit(verify.verify(archive, out, device, timeout, trust))


@workbook.command()
@click.argument("build", metavar="BUILD")
@click.argument("names", nargs=-1, metavar="[DEFECT]...")
@click.option("--before", metavar="BUILD", help="The build that you had. Only a fix lost since then is a failure.")
@click.option("--patches", type=Path, metavar="FOLDER", help="Your stack of patches, to try on BUILD.")
@click.option("--out", type=Path, default="out", metavar="DIR", help="Where the results go (out).")
@_jobs
@_ray
@_device
@_timeout
def audit(**options: Any) -> None:
    """Say which known defects a fork has, which fixes it lost, and which of its patches can go."""
    from . import audit

    sys.exit(audit.audit(audit.AuditOptions(**options)))


@workbook.command()
@click.argument("name", default="my-defect")
@click.option("--vllm", metavar="BUILD", help=f"{_BUILD} By default, the report's or the newest.")
@click.option("--server", is_flag=True, help="Start from a server and a client, not from the scheduler.")
@click.option("--from", "report", type=Path, metavar="REPORT.md", help="Draft it from an issue's text. Nothing is run.")
def new(name: str, vllm: str | None, server: bool, report: Path | None) -> None:
    """Write NAME.ipynb: a working notebook to turn into a defect of your own. NAME may be a path."""
    from .new import new_notebook

    written, gaps = new_notebook(name, vllm, server, report)
    path = shlex.quote(str(written))
    for gap in gaps:
        print(f"TODO: {gap}")
    print(f"Wrote {path}. Edit it with `jupyter lab {path}`, and run it with `vllm-workbook run {path}`.")


@workbook.command()
@click.option("--model", metavar="MODEL", help="Say instead whether this Hub id, folder or architecture can run here.")
@click.option("--vllm", metavar="BUILD", help="Try instead each part of CPU mode and of the hunt on this build.")
def doctor(model: str | None, vllm: str | None) -> None:
    """Say what this machine can run, and why not."""
    from .doctor import diagnose, try_build
    from .models import answer_for

    if vllm is not None:
        if model is not None:
            raise InputError("--model and --vllm are two questions. Ask one at a time.")
        sys.exit(try_build(vllm))
    sys.exit(diagnose() if model is None else answer_for(model))


@workbook.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--all", "everything", is_flag=True, help="Remove everything that is not in use.")
def clean(names: tuple[str, ...], everything: bool) -> None:
    """List the cache with sizes, or remove the named entries."""
    from . import clean

    sys.exit(clean.clean(list(names), everything))


def main() -> None:
    """Status 1 means a definite verdict, so nothing else may end with it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an exception's message may not fit the locale
    try:
        sys.exit(workbook(standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        print("Interrupted. Finished results are kept.", file=sys.stderr)
        sys.exit(130)
    except (WorkbookError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 125)
    except Exception:
        traceback.print_exc()
        sys.exit(125)
