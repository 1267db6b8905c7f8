import re

import pytest

from vllm_workbook.builds.patches import read_patch
from vllm_workbook.errors import InputError
from vllm_workbook.hunting.hunt import Search, chosen_targets
from vllm_workbook.inside.targets import targets
from vllm_workbook.system.locations import PACKAGE


def test_the_hunt_has_no_word_of_any_target():
    words = re.compile("scheduler|ledger|connector|offload|parser|front.end", re.IGNORECASE)
    files = [*PACKAGE.glob("hunting/*.py"), *PACKAGE.glob("inside/hunt/*.py")]
    assert [file.name for file in files if words.search(file.read_text())] == []
    assert len(targets()) == len(list(PACKAGE.glob("inside/targets/*/__init__.py")))


@pytest.mark.parametrize(
    ("asked", "file", "line", "chosen"),
    [
        ({}, None, "", ["scheduler"]),
        ({"targets": ["all"]}, None, "", ["scheduler", "connectors", "front-end"]),
        ({"only": ["hermes"]}, "vllm/v1/core/block_pool.py", "x", ["front-end"]),
        ({}, "vllm/tool_parsers/utils.py", "x", ["front-end"]),
        ({}, "vllm/v1/kv_offload/cpu/manager.py", "x", ["connectors"]),
        ({}, "vllm/v1/core/sched/scheduler.py", "x", ["scheduler"]),
        ({}, "vllm/v1/core/sched/scheduler.py", "load_kv_async", ["scheduler", "connectors"]),
        ({}, "vllm/lora/request.py", "x", ["scheduler"]),
        ({"targets": ["connectors"]}, "vllm/tool_parsers/utils.py", "x", ["connectors"]),
    ],
)
def test_which_targets_are_searched(tmp_path, asked, file, line, chosen):
    (patch := tmp_path / "a.diff").write_text(f"--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-old\n+{line}\n")
    assert chosen_targets(Search(**asked), [read_patch(patch)] if file else []) == chosen


@pytest.mark.parametrize(
    ("asked", "said"),
    [({"targets": ["frontend"]}, "front-end"), ({"targets": ["scheduler"], "only": ["a"]}, "--parser needs")],
)
def test_a_wrong_choice_is_refused(asked, said):
    with pytest.raises(InputError, match=said):
        chosen_targets(Search(**asked), [])
