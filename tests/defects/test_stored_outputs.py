"""What the notebooks show to someone who only reads them."""

import re

import nbformat
import pytest

from tests.support import ROOT
from vllm_workbook.system.locations import NOTEBOOKS

PATHS = sorted([*NOTEBOOKS.glob("*.ipynb"), *NOTEBOOKS.glob("appendix/*.ipynb")])
pytestmark = pytest.mark.parametrize("path", PATHS, ids=lambda path: str(path.relative_to(NOTEBOOKS)))


def code_cells(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def shown(cells):
    outputs = [out.get("data") or {"text": out.text} for cell in cells for out in cell.outputs]
    return "\n".join(part for output in outputs for kind, part in output.items() if "text" in kind)


def test_every_cell_ran_and_has_something_to_show(path):
    cells = code_cells(path)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not re.search(r"nothing to (show|plot)|is skipped:|\b1 (step|token|block)s\b", shown(cells))
    assert not re.search(r"/(home|root|tmp|work)/", shown(cells))


def test_nbval_is_blind_to_no_result_but_that_of_the_stress_run(path):
    cells = code_cells(path)
    assert not any("NBVAL" in cell.source for cell in cells)
    for position, cell in enumerate(cells):
        is_a_list = cell.source == "tables.catalogue(scripts=True)"  # a new entry must not fail it
        if any("nbval" in tag for tag in cell.metadata.get("tags", [])) and not is_a_list:
            assert path.name == "05_lora_reload_server.ipynb" and "fix-confirmed" in shown(cells[:position])
    [pattern] = re.findall("^regex: (.*)$", (ROOT / "tests/nbval.cfg").read_text(), re.MULTILINE)
    hidden = " ".join(re.findall(pattern, shown(cells)))
    assert not re.search("Error|StopIteration|healthy|symptom|confirmed|Meow|Woof", hidden)
