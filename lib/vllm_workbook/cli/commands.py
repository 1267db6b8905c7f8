"""Each command's options. The module that does its work is imported only when it runs, for a quick start."""

import io
import shlex
import sys
import traceback
from pathlib import Path
from typing import Any

import click

from ..catalogue.entries import defects
from ..catalogue.release_map import measured_verdicts
from ..errors import InputError, WorkbookError
from ..system.imports import skip_slow_imports
from ..system.progress import short
from . import closing, options
from .options import BUILD, RELEASES, TakesPaths, spec_from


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
    rows = [
        (each.id, column[each.id], f"#{each.report}" if each.report else "none", each.title)
        for each in defects().values()
    ]
    closing.table(["Defect", heading, "Upstream", "What breaks"], rows)


@workbook.command(cls=TakesPaths)
@click.argument("names", nargs=-1, metavar="[DEFECT|NOTEBOOK]...")
@click.option("--all", "everything", is_flag=True, help="Run every catalogued notebook.")
@click.option("--scripts", is_flag=True, help="Also run the catalogued defects that are only a script.")
@click.option("--vllm", metavar="BUILD", help=BUILD)
@options.of_a_fix
@options.upstream_tests
@click.option(
    "--interpreter", multiple=True, metavar="RELEASE=PATH", help="Use it for the defects that pin that release."
)
@click.option("--no-fix", "fix", flag_value=False, default=True, help="Only find out whether the build has the defect.")
@click.option("-p", "given", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a notebook parameter.")
@options.jobs
@options.of_any_run
def run(names: tuple[str, ...], everything: bool, scripts: bool, out: Path, jobs: int | None, **rest: Any) -> None:
    """Execute catalogued defects' notebooks or your own, and write a page for each in DIR/<defect>/."""
    if (names and everything) or not (names or everything or scripts):
        raise InputError("Name one or more defects, or give --all. `vllm-workbook list` shows them.")
    from ..campaigns.several import run_several, specs_for

    names += tuple(name for name, defect in defects().items() if (scripts if defect.script else everything))
    given, interpreters, out = dict(rest.pop("given")), rest.pop("interpreter"), out.expanduser().resolve()
    entries, status = run_several(specs_for(names, spec_from(rest), given, interpreters), out, jobs)
    closing.of_several(out, entries)
    sys.exit(status)


@workbook.command(cls=TakesPaths)
@click.argument("script", required=False)
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENT...]")
@click.option("--vllm", required=True, metavar="BUILD", help=BUILD)
@options.of_a_fix
@click.option("--fixed", metavar="BUILD", help="Another build to take as the fix.")
@click.option("--regression", is_flag=True, help="If stock is healthy, find out whether the patch breaks the script.")
@click.option("--watch", is_flag=True, help="Stay, and judge again when the script, the patch or the checkout changes.")
@options.upstream_tests
@options.of_a_script
@options.of_any_run
def check(out: Path, watch: bool, **rest: Any) -> None:
    """Run a Python script, a shell script or a test on stock vLLM and on a fix.

    The script is healthy when it exits 0. Exit status 125 means that it could not judge.
    """
    from ..execution.execute import execute
    from ..judging.verdict import exit_status

    spec = spec_from(rest)
    if watch:
        from ..campaigns.watching.watch import watch as rounds_of

        return closing.of_each_round(rounds_of(spec, out))
    result = execute(spec, out)
    closing.of_a_result(result)
    sys.exit(exit_status(result.verdict, spec.has_own_fix))


@workbook.command()
@click.argument("names", nargs=-1, metavar="[DEFECT|SCRIPT]...")
@click.option("--releases", required=True, metavar="A..B", help=RELEASES)
@options.of_a_range
@options.jobs
@options.ray
def matrix(names: tuple[str, ...], releases: str, out: Path, disk: float, retry: bool, **rest: Any) -> None:
    """Run defects or scripts on each release of a range, with no fix. By default, every catalogued defect.

    Run it again to resume. It removes the builds that it installed, and no others.
    """
    from ..builds.releases import find_releases
    from ..campaigns.cells import read_subjects
    from ..campaigns.grid import Grid
    from ..campaigns.matrix import run_matrix
    from ..pool.pool import pool_for_runs
    from ..spec.rendering import command_line

    jobs, ray, columns = rest.pop("jobs"), rest.pop("ray"), find_releases(releases)
    subjects = read_subjects(names, spec := spec_from(rest))
    with pool_for_runs(len(subjects), spec.device, jobs, ray) as pool:
        grid = Grid(subjects, columns, out, disk, retry)
        run_matrix(grid, pool, command_line("matrix", names, spec, releases=releases))
    sys.exit(closing.of_a_matrix(grid))


@workbook.command()
@click.argument("name", metavar="DEFECT|SCRIPT")
@click.option("--releases", metavar="A..B", help=RELEASES)
@click.option("--commits", metavar="FOLDER@GOOD..BAD", help="A checkout's first-parent commits, in place of releases.")
@options.of_a_range
def bisect(name: str, releases: str | None, commits: str | None, out: Path, **rest: Any) -> None:
    """Find the release or the commit that brought a defect in, or fixed it."""
    from ..campaigns.bisection_text import FILES, bisect

    disk, retry = rest.pop("disk"), rest.pop("retry")
    text, status = bisect(name, spec_from(rest), releases, commits, out, disk, retry)
    print(f"\n{text}\nThis text is in {short(out / FILES[0])}.")
    sys.exit(status)


@workbook.command(cls=TakesPaths)
@click.option("--vllm", required=True, metavar="BUILD", help=BUILD)
@options.of_a_fix
@click.option("--target", "targets", multiple=True, metavar="NAME", help="scheduler, connectors, front-end or all.")
@click.option(
    "--parser", "only", multiple=True, metavar="NAME", help="Only the set-ups with this tool or reasoning parser."
)
@click.option("--seconds", type=float, default=60, metavar="N", help="How long each core searches (60).")
@click.option("--seed", type=int, default=0, metavar="N", help="Another seed tries other cases (0).")
@options.out
@options.jobs
@options.ray
@options.device
def hunt(out: Path, **rest: Any) -> None:
    """Search for defects, and confirm each on a real engine or server.

    It searches the scheduler, or with a patch the targets whose code that touches.

    It exits 1 if a finding is confirmed. With a patch, only one that stock lacks counts.
    """
    from ..hunting.hunt import Search, hunt

    search = Search(**{name: rest.pop(name) for name in Search.model_fields})
    record = hunt(spec_from(rest), search, out)
    closing.of_a_hunt(record, out)
    sys.exit(record.status)


@workbook.command()
@click.argument("folder", type=Path, metavar="RESULT_DIR")
@click.option("--newest", is_flag=True, help="First run stock on the newest release. Exit 1 if the defect is gone.")
def bundle(folder: Path, newest: bool) -> None:
    """Write pr-comment.md, repro.py and evidence.zip into a result folder, and issue.md if no fix was tried.

    Nothing is posted.

    The folder of a run of several defects gets one evidence.zip that holds them all.
    """
    from ..bundle.several import holds_several, write_one_archive
    from ..bundle.write import write_bundle
    from ..execution.newest import on_the_newest_release
    from ..results.folders import ISSUE
    from ..system.ownership import remove_ours

    if holds_several(folder):
        if newest:
            raise InputError(f"--newest takes the folder of one result, and {folder} holds several.")
        archive, notes = write_one_archive(folder)
        print("Read this before you share it:", archive, *notes, sep="\n")
        return
    also_on = ""
    if newest and (later := on_the_newest_release(folder)):
        if later.verdict != "reproduced":
            remove_ours(folder, ISSUE)
            sys.exit(closing.of_a_newer_release(later))
        also_on = str(later.arms[0].vllm)
    bundled = write_bundle(folder, also_on=also_on)
    print(f"{bundled.verdict}. Read these before you share them:", *bundled.files, *bundled.notes, sep="\n")


@workbook.command()
@click.argument("archive", type=Path, metavar="EVIDENCE.zip")
@options.out
@click.option("--device", metavar="auto|cpu|cuda", help="By default, the CPU for a bundle from a CPU.")
@options.timeout
@options.trust
def verify(archive: Path, out: Path, **rest: Any) -> None:
    """Run a bundle again, and say whether it agrees. The bundle's code runs confined.

    It exits 1 if the verdict differs.
    """
    from ..execution.verify import verify
    from ..spec.spec import Spec

    statuses = [closing.of_a_verification(each) for each in verify(archive, out, Spec.of(**rest))]
    sys.exit(next((status for status in (1, 125) if status in statuses), 0))


@workbook.command()
@click.argument("build", metavar="BUILD")
@click.argument("names", nargs=-1, metavar="[DEFECT]...")
@click.option("--before", metavar="BUILD", help="The build that you had. Only a fix lost since then is a failure.")
@click.option("--patches", "stack", type=Path, metavar="FOLDER", help="Your stack of patches, to try on BUILD.")
@options.out
@options.jobs
@options.ray
@options.device
@options.timeout
def audit(device: str | None, timeout: float | None, **rest: Any) -> None:
    """Say which known defects a fork has, which fixes it lost, and which of its patches can go."""
    from ..campaigns.auditing.auditor import audit

    found = audit(spec=spec_from({"device": device, "timeout": timeout}), **rest)
    closing.of_an_audit(found, rest["out"])
    sys.exit(found.status)


@workbook.command()
@click.argument("name", default="my-defect")
@click.option("--vllm", metavar="BUILD", help=f"{BUILD} By default, the report's or the newest.")
@click.option("--server", is_flag=True, help="Start from a server and a client, not from the scheduler.")
@click.option("--from", "report", type=Path, metavar="REPORT.md", help="Draft it from an issue's text. Nothing is run.")
def new(name: str, vllm: str | None, server: bool, report: Path | None) -> None:
    """Write NAME.ipynb: a working notebook to turn into a defect of your own. NAME may be a path."""
    from ..drafting.new import new_notebook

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
    skip_slow_imports()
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
