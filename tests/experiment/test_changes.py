"""Which lines count as changed, and the probes that see them run."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from vllm_workbook.builds.build import Build
from vllm_workbook.experiment.changes import compare
from vllm_workbook.inside.events import LineRan
from vllm_workbook.report.reach import marked_fix
from vllm_workbook.results.result import ArmRecord, Result
from vllm_workbook.runner.devices import Device
from vllm_workbook.runner.job import Job
from vllm_workbook.runner.run import run

OLD = """\
"A module."
from __future__ import annotations

def f(x):
    "What it does."
    if x:
        return g(1, 2)
    try:
        y = 3
    except KeyError:
        y = 4
    return y

def g(a, b):
    return a + b
"""


@pytest.fixture
def changed(tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/a.py").write_text(OLD)
    stock = Build(Path(sys.executable), tmp_path / "vllm", "0.30.0")
    return lambda text: compare(stock, replace(stock, changes={"vllm/a.py": text.encode()}))


@pytest.mark.parametrize(
    ("old", "new", "added", "deleted"),
    [
        ("return y", "return y  # why", [], []),
        ("What it does", "What it really does", [], []),
        ("g(1, 2)", "g(\n            1,\n            2,\n        )", [], []),
        ("g(1, 2)", "g(1, 3)", [7], [7]),
        ("if x:", "if not x:", [6], [6]),
        ("KeyError", "ValueError", [11], [11]),
        ("    return y", "        return y", [12], [12]),
        ("    if x:\n        return g(1, 2)\n", "", [], [6, 7]),
    ],
)
def test_only_code_is_a_change(changed, old, new, added, deleted):
    found = changed(OLD.replace(old, new))
    lines = [[line for line, _ in build.watched_statements["vllm/a.py"]] for build in (found.fixed, found.stock)]
    assert lines == [added, deleted]


def test_no_probe_goes_into_a_compiled_kernel(changed):
    found = changed(OLD.replace("def g(a, b):\n    return a + b", "@numba.njit\ndef g(a, b):\n    return a - b"))
    assert {line for line, _ in found.fixed.watched_statements["vllm/a.py"]} == {15}


def calls_f():
    from vllm.a import f

    return [f(1), f.__doc__]


def test_the_page_marks_the_lines_that_ran(changed, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path / "cache"))
    (tmp_path / "vllm/__init__.py").touch()
    found = changed(OLD.replace("g(1, 2)", "g(1, 5)").replace("y = 3", "y = 5"))
    ran = run(Job.of(calls_f, uses_vllm=False), found.fixed, Device("cpu"), tmp_path / "log", 60)
    assert (ran.value, ran.all(LineRan)) == ([6, "What it does."], [("vllm/a.py", 7)])

    arm = ArmRecord(role="fixed", label="", outcome="healthy", detail="", lines={"vllm/a.py": [7]})
    marked = marked_fix(Result(defect="", arms=[arm], changes=found.record))
    assert marked.summary == "Of the fix's 2 new lines of code, 1 ran and 1 did not."
    assert [text.split()[0] for text, _ in marked.rows if " + " in text] == ["ran", "NOT"]
