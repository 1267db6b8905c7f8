"""Each case gets its verdict: from a recorded run, which needs no build, and from a real one."""

import pytest

from tests.judging.recording import CASES, replay
from tests.support import result_in


@pytest.mark.parametrize("name", CASES)
def test_as_recorded(name):
    decision = replay(CASES[name])
    CASES[name].holds_for(decision.verdict, decision.cause, decision.reason)
    assert decision.recheck is None


@pytest.mark.build
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] if case.slow else []) for name, case in CASES.items()]
)
def test_for_real(name, tmp_path, monkeypatch):
    (out := tmp_path / "out").mkdir()
    monkeypatch.setenv("VLLM_WORKBOOK_RESULT", str(out))
    CASES[name].check_in(tmp_path)
    result = result_in(out)
    CASES[name].holds_for(result["verdict"], result["cause"], result["reason"])
