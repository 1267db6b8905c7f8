"""The options that several commands share. Each that has a field of its name in the spec goes there."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..catalogue.entries import defects
from ..errors import InputError

if TYPE_CHECKING:
    from ..spec.spec import Spec

Decorator = Callable[[Any], Any]
BUILD = "A release, 'latest', 'nightly', a commit, a checkout as FOLDER or FOLDER@REF, or an interpreter with vLLM."
RELEASES = "Both ends count. Commas join ranges."


def spec_from(options: dict[str, Any]) -> "Spec":
    from ..spec.spec import Spec

    return Spec.of(**options | {"trust": options.get("trust") or not options.get("pull_requests")})


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _issue_number(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if found := re.fullmatch(r"(?:#|.*vllm-project/vllm(?:#|/issues/|/pull/))?([1-9]\d{0,8})(?:[/#].*)?", text.strip()):
        return int(found[1])
    raise InputError(f"--issue takes the number or the address of a vLLM issue, not {text!r}.")


def _at_least_one(_context: click.Context, _option: click.Parameter, count: int | None) -> int | None:
    if count is not None and count < 1:
        raise InputError(f"--jobs must be at least 1, not {count}.")
    return count


def _words(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str] | None:
    try:
        return None if text is None else shlex.split(text)
    except ValueError as error:
        raise InputError(f"--control cannot be read: {str(error).lower()}.") from None


out = click.option("--out", type=Path, default="out", metavar="DIR", help="Where the results go (out).")
device = click.option("--device", metavar="auto|cpu|cuda", help="auto, the default, takes CUDA if it works here.")
timeout = click.option("--timeout", type=float, metavar="SECONDS", help="The time limit of each arm (600).")
trust = click.option("--trust", is_flag=True, help="Run a stranger's code with your rights, and not confined.")
jobs = click.option("--jobs", "-j", type=int, callback=_at_least_one, metavar="N", help="How many run side by side.")
ray = click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster, given as HOST:PORT or auto.")
upstream_tests = click.option(
    "--upstream-tests", multiple=True, metavar="PATH...", help="Run these of vLLM's own tests on stock and on the fix."
)
of_any_run = _together(
    out,
    device,
    timeout,
    click.option("--cold", is_flag=True, help="Start each arm in a new interpreter, not a warm one."),
)
of_a_fix = _together(
    click.option("--patch", "patches", multiple=True, metavar="FILE", help="A change to try. May be repeated."),
    click.option(
        "--pr", "pull_requests", multiple=True, metavar="NUMBER", help="A vLLM pull request. It runs confined."
    ),
    trust,
)
of_a_script = _together(
    click.option("--symptom", metavar="REGEX", help="What a script prints on the defect, or 'timeout'."),
    click.option(
        "--control", callback=_words, metavar="'ARGUMENTS'", help="The script's arguments without the trigger."
    ),
    click.option("--serve", metavar="COMMAND", help="Start this `vllm serve` command first. The script is its client."),
    click.option("--miniature", is_flag=True, help="Stand a small model with random weights in for each one named."),
    click.option("--reply", "replies", multiple=True, metavar="TEXT", help="What the model says. May be repeated."),
    click.option(
        "--with", "packages", multiple=True, metavar="PACKAGE", help="Add a package, or one of vLLM's extras."
    ),
    click.option("--title", metavar="TEXT", help="The headline of the page and the comment."),
    click.option("--issue", callback=_issue_number, metavar="NUMBER", help="The vLLM issue to link to."),
    click.option("--repeat", type=int, default=1, metavar="N", help="Run each arm N times, for a race."),
    click.option("--trace", is_flag=True, help="Record each scheduler step, and check the invariants."),
)
of_a_range = _together(
    click.option("--disk", type=float, default=25, metavar="GB", help="The most that installs may take (25)."),
    click.option("--retry", is_flag=True, help="Run again what an earlier run left inconclusive."),
    of_a_script,
    of_any_run,
)


def _is_one_more(option: str, word: str) -> bool:
    if option == "--patch":
        return word.lower().endswith((".patch", ".diff"))
    return option == "--upstream-tests" and word not in defects()


class TakesPaths(click.Command):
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
