"""`make test-full`: the notebooks' suggestions, made as a reader would make them.

Taking the trigger away must never give `not-reproduced` on a release that has the defect.
"""

import nbformat
import pytest

from tests.support import outcomes, result_in, workbook
from vllm_workbook import invariants, read_trace
from vllm_workbook.catalogue.entries import defects

pytestmark = [pytest.mark.build, pytest.mark.full]


def run_edited(folder, defect, edits, *options):
    notebook = nbformat.read(defects()[defect].notebook, as_version=4)
    for old, new in edits.items():
        cells = [cell for cell in notebook.cells if cell.cell_type == "code" and old in cell.source]
        assert cells, old
        for cell in cells:
            cell.source = cell.source.replace(old, new)
    nbformat.write(notebook, folder / "edited.ipynb")
    workbook("run", "edited.ipynb", *options, cwd=folder)
    return result_in(folder / "out/edited")


OWN_PATHS = {
    'adapters[1], "./live"': 'adapters[1], "./other"',
    "adapters[1], Path(way)": 'adapters[1], Path(f"{way}-2")',
}
WITHOUT_TRIGGER = {
    "lora-same-name": {'("animal", 3, meow), ("animal", 4, woof)': '("animal", 3, meow)], [("animal", 4, woof)'},
    "priority-preemption": {"num_gpu_blocks_override=6,": "num_gpu_blocks_override=7,"},
    "lora-reload-server": {'server.load("third", moo)': "pass"},
    "priority-poisons-cache": {"num_gpu_blocks_override=8,": "num_gpu_blocks_override=9,"},
    "lora-stale-kv": OWN_PATHS,
    "pool-partial-hit-stall": {'request("long", 255,': 'request("long", 224,'},
    "async-self-preemption": {"5 * block + 20": "4 * block"},
    "unused-stop-string": {'["Observation:"]': '["#"]'},
    "offload-window-deadlock": {"in range(20)]\nfirst": "in range(4)]\nfirst"},
}


@pytest.mark.parametrize("defect", WITHOUT_TRIGGER)
def test_without_the_trigger_stock_is_healthy_and_that_proves_nothing(tmp_path, defect):
    brief = ["-p", "stress_seconds", 1, "-p", "stress_adapters", 2] if defect == "lora-reload-server" else []
    result = run_edited(tmp_path, defect, WITHOUT_TRIGGER[defect], *brief)
    assert set(outcomes(result, "control") + outcomes(result, "stock")) == {"healthy"}
    assert (result["verdict"], "it was not seen that" in result["reason"]) == ("inconclusive", True)


def test_a_path_of_their_own_does_not_save_new_weights_on_an_earlier_release(tmp_path):
    result = run_edited(tmp_path, "lora-stale-kv", OWN_PATHS, "--vllm", "0.30.0", "--no-fix")
    assert outcomes(result, "stock") == ["symptom"] * 3


def test_a_real_model_crashes_and_breaks_the_invariant(tmp_path):
    result = run_edited(tmp_path, "priority-preemption", {}, "-p", "model", "HuggingFaceTB/SmolLM2-135M-Instruct")
    overflow, silent = [arm for arm in result["arms"] if arm["role"] == "stock"]
    assert (result["verdict"], overflow["failure"]["type"]) == ("fix-confirmed", "ValueError")
    broken = invariants(read_trace(tmp_path / "out/edited" / silent["trace"]))
    assert [each.invariant for each in broken] == ["a preempted request is not also scheduled"]


@pytest.mark.parametrize(
    ("defect", "edits"),
    [
        ("pp-hybrid-kv", {"= [3, 1]": "= [1, 3]", "[25, 23], 2,": "[25, 23], 30,"}),
        ("pool-minimum", {'tiny="lfm2"': 'tiny="llama"', 'progress("long answer"': 'progress("full prompt"'}),
    ],
)
def test_the_defect_shows_in_other_forms(tmp_path, defect, edits):
    result = run_edited(tmp_path, defect, edits)
    assert (result["verdict"], set(outcomes(result, "stock"))) == ("fix-confirmed", {"symptom"})
