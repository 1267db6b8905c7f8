"""The defects that are only a script."""

import ast

import pytest

from tests.support import outcomes, result_in, workbook
from vllm_workbook.builds.patches import read_patch
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.report.account import subject_of

pytestmark = pytest.mark.parametrize("name", [name for name, defect in defects().items() if defect.script])


def test_it_says_its_cause_and_its_fix(name):
    entry = defects()[name]
    assert entry.script.suffix != ".py" or ast.get_docstring(ast.parse(entry.script.read_text()))
    assert subject_of(read_patch(entry.patch("fix", entry.release)))


@pytest.mark.build
@pytest.mark.full
def test_its_fix_is_confirmed_with_a_control(tmp_path, name):
    done = workbook("run", name, cwd=tmp_path)
    result = result_in(tmp_path / "out" / name)
    assert (result["verdict"], outcomes(result, "control")) == ("fix-confirmed", ["healthy"]), done.stderr
