import pytest

from vllm_workbook.runner.shelf import imports_alike

BEFORE = """\
import os
import importlib.util
from vllm import envs

os.environ["OMP_NUM_THREADS"] = (
    "1"
)


def add(a, b):
    return a + b
"""


@pytest.mark.parametrize(
    ("old", "new", "is_alike"),
    [
        ("a + b", "a - b", True),
        ("import os\n", "import os\nimport numpy\n", True),
        ("from vllm import envs\n", "", True),
        ("importlib.util", "importlib", False),
        ('"1"', '"2"', False),
        ("    return", "    sys.modules['triton'] = None\n    return", False),
        ("a + b", "a +", False),
    ],
)
def test_a_change_that_libraries_could_notice_gets_no_shared_base(old, new, is_alike):
    assert imports_alike(BEFORE.encode(), BEFORE.replace(old, new).encode()) is is_alike
