import pytest

from vllm_workbook.runner.preamble import preamble


@pytest.mark.parametrize(
    ("script", "start"),
    [
        ('"""Doc."""\nimport os\nos.environ["A"] = "1"\nimport vllm\nx = 1\nimport torch', 3),
        ("import os\nos.environ['A'] = input()\nimport vllm", 1),
        ("import os\nimport beside\nimport vllm", 1),
        ("import sys\nimport vllm\nassert 'xgrammar' not in sys.modules", None),
        ("import (", None),
    ],
)
def test_a_parent_runs_only_leading_imports_and_constants(tmp_path, script, start):
    (tmp_path / "beside.py").touch()
    found = preamble(script, tmp_path)
    assert (found and len(found.splitlines())) == start
