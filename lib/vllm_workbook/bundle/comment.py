"""pr-comment.md, under the headings of vLLM's pull request template."""

import re
from collections.abc import Callable
from pathlib import Path

from ..builds.patches import read_patch
from ..report.cards import environment_rows, templates
from ..report.reach import marked_fix
from ..results.output import tidy
from ..results.result import ArmRecord, Result

GITHUB_LIMIT = 65_536  # characters


def comment(folder: Path, result: Result, clean: Callable[[str], str], notes: list[str]) -> str:
    shown = result.arms + [run for run in result.rechecks if run.purpose != "round"]
    stock = _telling(result.arms, "stock")
    fixed = _telling(
        [
            arm
            for arm in result.arms + result.rechecks
            if arm.outcome != "healthy" or (stock and arm.inputs == stock.inputs)
        ],
        "fixed",
    )
    patches = {patch.name: clean(read_patch(folder / patch.path).text) for patch in result.patches}
    outputs = {
        title: (arm, "\n".join(_once(tidy(clean(arm.read_log(folder))))[-40:]))
        for title, arm in (("Before", stock), ("After", fixed))
        if arm
    }
    room = 20_000  # for each patch and output, and for the table of arms
    while True:
        text = (
            templates(__package__)
            .get_template("pr-comment.md.jinja")
            .render(
                result=result,
                patches=patches,
                outputs=outputs,
                arms=shown[: max(2, room // 200)],
                runs=len(result.arms + result.rechecks),
                marked=marked_fix(result),
                notes=notes,
                environment=environment_rows(result),
                code=lambda text, room=room: _code(text[:room]),
                block=lambda text, kind, end=False, room=room: _block(text, kind, room, end),
            )
        )
        # GitHub counts characters; counting bytes is safe whichever way it counts them.
        if len(text.encode()) <= GITHUB_LIMIT or room == 0:
            return text.encode()[:GITHUB_LIMIT].decode(errors="ignore")
        room //= 2


def _once(lines: list[str]) -> list[str]:
    """Each engine that an arm starts gives the same warnings again."""
    first = {line: number for number, line in reversed(list(enumerate(lines)))}
    return [line for number, line in enumerate(lines) if first[line] == number or not line.startswith("WARNING")]


def _telling(arms: list[ArmRecord], role: str) -> ArmRecord | None:
    """The arm of this role that the verdict most rests on."""
    order = ["symptom", "other-failure", "could-not-run", "healthy"]
    return min((arm for arm in arms if arm.role == role), key=lambda arm: order.index(arm.outcome), default=None)


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """Inline code, in which nothing is markup and nobody is mentioned."""
    line = " ".join(text.split())
    fence = _fence(line, 1)
    gap = " " if "`" in line else ""
    return f"{fence}{gap}{line}{gap}{fence}" if line else ""


def _block(text: str, kind: str, room: int, keep_end: bool) -> str:
    if len(text) > room:
        cut = "[... evidence.zip has the rest ...]"
        text = f"{cut}\n{text[len(text) - room :]}" if keep_end else f"{text[:room]}\n{cut}"
    return f"{_fence(text, 3)}{kind}\n{text.rstrip()}\n{_fence(text, 3)}"
