"""A catalogued fix as a commit, in the form that `git format-patch` writes."""

import email.utils
import re
from pathlib import Path

from ..builds.diffs import diff_of
from ..builds.patches import read_patch
from ..catalogue.entries import Defect
from ..results.result import Result

_LICENCE = (
    "# SPDX-License-Identifier: Apache-2.0\n# SPDX-FileCopyrightText: Copyright contributors to the vLLM project\n"
)
_AS_A_TEST = """\
@pytest.mark.parametrize("arguments", [[], ["control"]], ids=["trigger", "control"])
def test_regression(monkeypatch: pytest.MonkeyPatch, arguments: list[str]) -> None:
    monkeypatch.setattr(sys, "argv", [__file__, *arguments])"""


def as_a_commit(folder: Path, result: Result, entry: Defect) -> str:
    patch = read_patch(folder / result.patches[0].path)
    message, mark, diffs = patch.text.partition("diff --git ")
    subject, _, body = message.strip().partition("\n")
    paragraphs = [body.strip(), "A model wrote this change."]
    if entry.report and f"#{entry.report}" not in body:
        paragraphs.insert(1, f"Fixes vllm-project/vllm#{entry.report}.")
    head = [
        f"From {'0' * 40} Mon Sep 17 00:00:00 2001",
        "From: vllm-workbook <vllm-workbook@localhost>",
        f"Date: {email.utils.formatdate()}",
        f"Subject: [PATCH] [Bugfix] {subject}",
    ]
    test = "" if patch.tests else _regression_test(entry)
    return "\n".join([*head, "", "\n\n".join(filter(None, paragraphs)), "---", mark + diffs + test])


def _regression_test(entry: Defect) -> str:
    """A script's main block becomes the test. A notebook's fix that has no test of its own gets none."""
    if entry.script is None or entry.script.suffix != ".py":
        return ""
    text = entry.script.read_text(encoding="utf-8").replace('if __name__ == "__main__":', _AS_A_TEST)
    text = re.sub(r"(?m)^import sys\n(\S.*\n)*\n", r"\g<0>import pytest\n", text, count=1)
    name = f"tests/regressions/test_{entry.id.replace('-', '_')}.py"
    return diff_of({}, {name: (_LICENCE + text).encode()}).decode()
