"""issue.md: a bug report, in the order of vLLM's own form."""

import datetime
import functools
import shlex
import socket
from collections.abc import Callable
from pathlib import Path

import psutil
from uv import find_uv_bin

from ..builds.commit_wheels import FULL_COMMIT
from ..builds.patches import Patch
from ..builds.releases import find_release, newer_release
from ..builds.sources import find, is_at_hand, obtain
from ..catalogue.entries import Defect, defects
from ..errors import SetupError, WorkbookError
from ..inside.environment import collect_env
from ..report.account import account_of
from ..report.cards import render
from ..results.folders import MARK
from ..results.portable import NO_CLIENT
from ..results.redact import redact_patch
from ..results.result import ArmRecord, Result
from ..runner.devices import survey
from ..runner.job import Job
from ..runner.run import run
from ..system.files import made_once
from . import markdown
from .comment import GITHUB_LIMIT
from .telling import output, telling

_SECONDS = 180
_LONGEST_TITLE = 240  # GitHub takes 256 characters


def issue(folder: Path, result: Result, files: dict[str, str], clean: Callable[[str], str], also_on: str = "") -> str:
    """`files` are the script and what it reads, as they are shared. `also_on` is a newer release that has it too."""
    arm = telling(result.arms, "fixed" if result.is_a_regression else "stock")
    assert arm is not None
    script, account = result.script, account_of(folder, result)
    main = script.name if script else "repro.py"
    files = {
        name: text.removeprefix(f"{MARK}\n") for name, text in sorted(files.items(), key=lambda each: each[0] != main)
    }
    files.pop(NO_CLIENT, None)
    has_own_title = result.title and not (script and " on vLLM " in result.title)
    title = result.title if has_own_title else arm.detail if account.is_made_up else clean(account.cause)
    cures = account.fixes if result.verdict == "fix-confirmed" else []
    values = {
        "title": " ".join(title.split())[:_LONGEST_TITLE].rstrip("."),
        "story": "" if account.is_made_up else clean(account.motivation),
        "result": result,
        "arm": arm,
        "environment": clean(
            _environment(result.stock_build.release if result.stock_build else str(arm.vllm), arm.device)
        ),
        "controls": [each for each in result.arms if each.role == "control" and each.outcome == "healthy"],
        "files": files,
        "command": shlex.join(_command(result)) if files else "",
        "output": output(arm, clean(arm.read_log(folder))),
        "not_stock": _not_stock(result, arm),
        "patches": {each.name: redact_patch(each.text, clean) for each in account.fixes if result.is_a_regression},
        "cures": {each.name: redact_patch(each.text, clean) for each in cures},
        "known": _catalogued_with(cures, str(arm.vllm)),
        "also_on": also_on,
        "newer": not also_on and newer_release(arm.vllm),
        "prose": markdown.prose,
        "code": markdown.code,
    }
    room = 30_000  # for each block
    while True:
        block = functools.partial(markdown.block, room=max(room, 200))
        text = render("issue.md.jinja", __package__, block=block, **values)
        if len(text.encode()) <= GITHUB_LIMIT or room == 0:
            return text.encode()[:GITHUB_LIMIT].decode(errors="ignore")
        room //= 2


def _catalogued_with(cures: list[Patch], version: str) -> Defect | None:
    texts = [each.raw for each in cures]
    return next((each for each in defects().values() if texts == [each.patch("fix", version).read_bytes()]), None)


def _command(result: Result) -> list[str]:
    if (script := result.script) is None:
        return ["python", "repro.py"]
    program = "bash" if script.is_shell else "pytest" if script.is_pytest else "python"
    return [program, script.name + script.selection, *script.arguments]


def _not_stock(result: Result, arm: ArmRecord) -> list[str]:
    things = []
    if arm.device == "cpu":
        things.append(
            "It ran on CPU, with vLLM's own CPU platform from the CUDA wheel. It has not been tried on a GPU."
        )
    if arm.stand_ins:
        things.append(
            f"Plain PyTorch stood in for these compiled kernels: {', '.join(f'`{name}`' for name in arm.stand_ins)}."
        )
    if result.stock_build and (result.stock_build.commit or result.stock_build.diffs):
        things.append(
            f"The build was {result.stock_build.commit or 'a changed copy'}, over the wheel that is described above."
        )
    return things + result.caveats


def _environment(release: str, device: str) -> str:
    """From the official wheel, since a result may be a stranger's. It is slow, so it is kept for the day."""

    def collect(folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        job, chosen = (
            Job.of(collect_env, Path(find_uv_bin()).parent, uses_vllm=False),
            survey("cpu" if device == "cpu" else "auto"),
        )
        ran = run(job, obtain(wheel), chosen, folder / "log", _SECONDS)
        if ran.ending != "returned":
            raise SetupError(ran.detail)
        (folder / "output").write_text(ran.value, encoding="utf-8")

    try:
        wheel = find(release) if FULL_COMMIT.fullmatch(release) else find_release(release)
        if not is_at_hand(wheel):
            raise SetupError("its wheel is not in the cache")
        occasion = [release, device, socket.gethostname(), psutil.boot_time(), str(datetime.date.today())]
        return (made_once("environments", occasion, collect) / "output").read_text(encoding="utf-8")
    except WorkbookError as error:
        return f"vLLM Version: {release}\ncollect_env could not run: {error}"
