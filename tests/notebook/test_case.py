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
COUNT = """
def count(name):
    from vllm.lora.request import LoRARequest
    return len({LoRARequest("pet", 1, "/a"), LoRARequest(name, 2, "/b")})
"""


def test_the_verdict_follows_the_cells_as_they_are_run_changed_and_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_RESULT", str(tmp_path))
    with run_kernel() as kernel:

        def execute(cell, code, **more):
            content = {"code": code, "silent": False, "store_history": True}
            kernel.shell_channel.send(kernel.session.msg("execute_request", content, metadata={"cellId": cell} | more))
            assert kernel.get_shell_msg(timeout=900)["content"]["status"] == "ok"
            result = result_in(tmp_path)
            return result["verdict"], [arm["value"] for arm in result["arms"]]

        execute("a", SET_UP)
        execute("b", "case.control(echo, 1, expect=2)")
        assert execute("c", "case.stock(echo, 3, expect=2); case.verdict()") == ("inconclusive", [1, 3])
        assert execute("b", "case.control(echo, 2, expect=2); case.verdict()") == ("reproduced", [3, 2])
        assert execute("c", "case.stock(echo, 3, expect=2)") == ("inconclusive", [3, 2, 3])
        assert execute("d", "case.control(echo, 4, expect=2)")[1] == [3, 2, 3, 4]
        assert execute("d", "pass")[1] == [3, 2, 3]
        execute("d", "case.control(echo, 4, expect=2)")
        assert execute("e", "case.verdict()", deletedCells=["d"]) == ("reproduced", [3, 2, 3])
        execute("c", "case.stock(echo, 2, expect=2)")
        assert execute("e", "case.verdict()") == ("inconclusive", [2, 2])

        execute("a", SET_UP.replace("fix=False", "fix=True") + COUNT)
        execute("b", "case.control(count, 'toy', expect=2)")
        execute("c", "case.stock(count, 'pet', expect=2)")
        execute("d", "case.fixed(count, 'pet', expect=2)")
        assert execute("e", "case.verdict()")[0] == "fix-confirmed"
        assert any(run["role"] == "fixed" and run["purpose"] == "round" for run in result_in(tmp_path)["rechecks"])
        execute("d", "case.fixed(count, 'cat', expect=2)")
        assert execute("e", "case.verdict()")[0] == "inconclusive"
