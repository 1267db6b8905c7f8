"""Each case gets its verdict: from a recorded run, which needs no build, and from a real one."""

import dataclasses
import random
import runpy

import pytest

from tests.judging.cases import Script
from tests.judging.recording import CASES, replay
from tests.judging.respelling import respelled
from tests.support import ROOT
from vllm_workbook.judging import rules


def holds(case, folder):
    result = case.result_in(folder)
    case.holds_for(result.verdict, result.cause, result.reason)


@pytest.mark.parametrize("name", CASES)
def test_as_recorded(name):
    decision, _ = replay(CASES[name])
    CASES[name].holds_for(decision.verdict, decision.cause, decision.reason)
    assert decision.recheck is None


@pytest.mark.parametrize("code", rules.KINDS)
def test_each_rule_has_a_recording_that_only_it_decides(code, monkeypatch):
    case = next(case for case in CASES.values() if code in causes_in(case))
    kind = rules.KINDS[code]
    with_it = [(arm.cause, arm.detail) for arm in replay(case)[1].arms]
    monkeypatch.setitem(rules.RULES, kind, [rule for rule in rules.RULES[kind] if rule.code != code])
    assert [(arm.cause, arm.detail) for arm in replay(case)[1].arms] != with_it


def causes_in(case, known={}):  # noqa: B006 - a cache
    if case.name not in known:
        known[case.name] = {arm.cause for arm in replay(case)[1].arms}
    return known[case.name]


def test_the_docs_list_the_table_as_it_is():
    assert runpy.run_path(ROOT / "scripts/publish_causes.py")["table"]() in (ROOT / "docs/verdicts.md").read_text()


@pytest.mark.build
@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_for_real(name, tmp_path):
    holds(CASES[name], tmp_path)


@pytest.mark.build
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.slow])
def test_for_real_with_other_comments_names_and_layout(name, tmp_path, monkeypatch):
    monkeypatch.setattr("vllm_workbook.experiment.experiment._SECONDS_FOR_ROUNDS", 3 if "time" in name else 0)
    case = CASES[name]
    if type(case) is Script:
        words = "" if "line" in case.words else case.words
        case = dataclasses.replace(case, body=respelled(case.text, random.Random(name)), words=words)
    elif case.file.endswith(".sh"):
        case = dataclasses.replace(case, body=f"# no grep here, and no test or exit 1\n\n{case.body}\n# || true")
    holds(case, tmp_path)
