"""The defects that are only a script."""

import ast

import pytest

from vllm_workbook.builds.patches import read_patch
from vllm_workbook.campaigns.auditing.sharing import execute_sharing
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.report.account import subject_of
from vllm_workbook.spec.spec import Spec

BY_RELEASE = sorted(defects().values(), key=lambda defect: defect.release)  # so that they share warm parents
pytestmark = pytest.mark.parametrize("name", [defect.id for defect in BY_RELEASE if defect.script])


def test_it_says_its_cause_and_its_fix(name):
    entry = defects()[name]
    assert entry.script.suffix != ".py" or ast.get_docstring(ast.parse(entry.script.read_text()))
    assert subject_of(read_patch(entry.patch("fix", entry.release)))


@pytest.mark.build
@pytest.mark.full
def test_its_fix_is_confirmed_with_a_control(tmp_path, name):
    result = execute_sharing(Spec.of(defect=name, verdict_only=True), tmp_path)
    controls = [arm.outcome for arm in result.arms if arm.role == "control"]
    assert (result.verdict, controls) == ("fix-confirmed", ["healthy"]), result.reason
