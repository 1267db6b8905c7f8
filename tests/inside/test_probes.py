"""Probes go into any valid Python, and change none of its answers."""

import ast
import builtins
import sysconfig
from pathlib import Path

import pytest

from vllm_workbook.inside.path import recording
from vllm_workbook.inside.path.probes import Probes

PROGRAM = """
"A docstring."
from __future__ import annotations
import contextlib, dataclasses, enum

@dataclasses.dataclass
class Row:
    "Its own."
    size: int = 3
    def halves(self):
        for each in range(self.size):
            if each % 2 == 0:
                yield each / 2

def search(rows):
    for row, limit in zip(rows, [1, 5, 9]):
        try:
            assert row.size < limit
        except AssertionError:
            continue
        else:
            break
        finally:
            seen.append("tried")
    else:
        return None
    return row

seen = []
with contextlib.suppress(KeyError):
    {}[1]
match search([Row(), Row(4)]):
    case Row(size=4) as found:
        seen += [each for each in found.halves() if each >= 0]
answer = __doc__, Row.__doc__, seen, "some" if seen else "none", Row.__annotations__
"""


def probed(text):
    Probes(tree := ast.parse(text), "a.py", is_the_script=True)
    return compile(tree, "a.py", "exec", dont_inherit=True)


def test_a_program_gives_the_same_answer(monkeypatch):
    for name, probe in recording.PROBES.items():
        monkeypatch.setattr(builtins, f"__workbook_{name}__", probe, raising=False)
    exec(PROGRAM, plain := {"__name__": "builtins"})
    exec(probed(PROGRAM), watched := {"__name__": "builtins"})
    assert watched["answer"] == plain["answer"] and plain["answer"][2] == ["tried", "tried", 0, 1]


@pytest.mark.parametrize("name", ["argparse.py", "asyncio/base_events.py", "tarfile.py", "unittest/case.py"])
def test_large_files_compile(name):
    assert "__workbook_step__" in probed(Path(sysconfig.get_path("stdlib"), name).read_text()).co_names
