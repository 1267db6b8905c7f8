"""Running cells again, through a real kernel and with the cell ids that JupyterLab sends."""

import pytest
from jupyter_client.manager import run_kernel

from tests.support import result_in

pytestmark = pytest.mark.build
SET_UP = """
from vllm_workbook import Case, WrongAnswer
case = Case("lora-same-name", symptom=WrongAnswer(), fix=False)
def echo(value):
    from vllm import SamplingParams
    SamplingParams()
    return value
"""


def test_an_edited_cell_replaces_its_arms_and_an_unchanged_one_repeats_them(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_RESULT", str(tmp_path))
    with run_kernel() as kernel:

        def execute(cell, code):
            content = {"code": code, "silent": False, "store_history": True}
            kernel.shell_channel.send(kernel.session.msg("execute_request", content, metadata={"cellId": cell}))
            assert kernel.get_shell_msg(timeout=900)["content"]["status"] == "ok"
            result = result_in(tmp_path)
            return result["verdict"], [arm["value"] for arm in result["arms"]]

        execute("a", SET_UP)
        execute("b", "case.control(echo, 1, expect=2)")
        assert execute("c", "case.stock(echo, 3, expect=2); case.verdict()") == ("inconclusive", [1, 3])
        assert execute("b", "case.control(echo, 2, expect=2); case.verdict()") == ("reproduced", [3, 2])
        assert execute("c", "case.stock(echo, 3, expect=2)") == ("inconclusive", [3, 2, 3])
