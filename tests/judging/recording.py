"""Stores what the judge was shown in real runs of the cases, so that its rules can be tested with no build.

python -m tests.judging.recording [NAME...]
"""

import json
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.judging import cases, path_cases, report_cases
from tests.support import ROOT
from vllm_workbook.experiment import experiment
from vllm_workbook.judging import expectations
from vllm_workbook.judging.arms import judge_arm, settle
from vllm_workbook.judging.question import Question
from vllm_workbook.judging.verdict import decide
from vllm_workbook.results.redact import redact_tree, redactor
from vllm_workbook.results.result import ArmRecord, Result
from vllm_workbook.results.run import Run
from vllm_workbook.spec.spec import Spec

CASES = cases.CASES | path_cases.CASES | report_cases.REPORTS
# What is known of an arm before it is judged.
GIVEN = {"role", "label", "purpose", "code", "job", "inputs", "device", "vllm", "seconds", "miniatures", "refused"}
AS_CODE = ("symptom", "expected", "patched", "options")


def file_of(case):
    return ROOT / "tests/data/recorded" / f"{re.sub(r'[^a-z0-9]+', '-', case.name.lower())}.json"


def record(case):
    shown = {}

    def spy(arm, run, log, question):
        asked = vars(question) | {name: repr(getattr(question, name)) for name in AS_CODE}
        short_log = re.sub(r"x{100,}", "x", log)
        shown[arm.log] = {"run": run.model_dump(exclude_defaults=True), "log": short_log, "question": asked}
        judge_arm(arm, run, log, question)

    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(experiment, "judge_arm", spy):
        result = case.result_in(Path(scratch))
    runs = result.arms + result.rechecks
    arms = [{"arm": arm.model_dump(include=GIVEN)} | shown[arm.log] for arm in runs if not is_idle(arm, result)]
    stored = {"result": result.model_dump(include={"defect", "script", "changes"}), "arms": arms}
    clean = redactor(Path(scratch), ROOT, Path(sys.base_prefix))
    text = json.dumps(redact_tree(stored, clean), separators=(",", ":"))
    file_of(case).write_text(text.replace(f"{tempfile.gettempdir()}/", "<tmp>/") + "\n")
    return result


def is_idle(arm, result):
    """A further round that only agreed with the verdict."""
    return arm.purpose == "round" and result.verdict == "fix-confirmed"


def replay(case):
    stored = json.loads(file_of(case).read_text())
    result = Result(**stored["result"], spec=Spec(regression=case.options.get("regression", False)))
    for each in stored["arms"]:
        arm, run = ArmRecord(outcome="could-not-run", detail="", **each["arm"]), Run(**each["run"])
        asked = each["question"] | {name: eval(each["question"][name], dict(vars(expectations))) for name in AS_CODE}
        judge_arm(arm, run, each["log"], Question(**asked))
        (result.rechecks if arm.purpose else result.arms).append(arm)
    settle(result.arms + result.rechecks, case.options.get("timeout", 600))
    return decide(result, fix_in_play=bool(case.patch)), result


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        found = record(CASES[name])
        is_right = (found.cause or found.verdict) == CASES[name].right and CASES[name].words in found.reason
        print(name, "is right" if is_right else f"is WRONG: {found.verdict}, {found.cause}: {found.reason}", flush=True)
