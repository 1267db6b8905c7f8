"""What was written against commit ed692b5 must keep working. Names and options may be added, and never taken away."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.released.surface import surface
from vllm_workbook.cli.commands import workbook

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "ed692b5.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(scope="module")
def today():
    return surface()


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_takes_every_call_that_it_took(today, name):
    assert name in today
    before, now = RELEASED[name] or [], today[name] or []
    assert [each for each in before if each not in now] == []
    positional = [each for each in before if each[1] in POSITIONAL]
    assert now[: len(positional)] == positional
    added = [each for each in now if each not in before]
    assert [name for name, kind, default in added if default is None and not kind.startswith("VAR_")] == []


def offered(text):
    """The options with what they take, and the commands."""
    return set(re.findall(r"^  (\S+(?: \S+)*)(?:  |$)", text.partition("\nOptions:")[2], re.MULTILINE))


@pytest.mark.parametrize("snapshot", sorted(HERE.glob("help/*.txt")), ids=lambda path: path.stem)
def test_help_still_offers_all_that_it_offered(snapshot):
    words = [] if snapshot.stem == "vllm-workbook" else [snapshot.stem]
    now = CliRunner().invoke(workbook, [*words, "--help"], prog_name="vllm-workbook", terminal_width=100).output
    before = snapshot.read_text()
    usage = now.splitlines()[0].replace("[SCRIPT]", "SCRIPT")  # a server needs no client
    assert usage == before.splitlines()[0]
    assert {"-h, --help"} <= offered(before) <= offered(now)
