"""Gives a finding's script to `check`. Only what the real engine then does can confirm the finding."""

from dataclasses import dataclass
from pathlib import Path

from ..builds.sources import Source, label_of, name_of
from ..catalogue.entries import defects
from ..errors import WorkbookError
from ..execution.child import execute_apart, kill_children
from ..judging.causes import CAUSES, Kind
from ..results.hunt import Finding
from ..results.result import ArmRecord, Result
from ..spec.spec import Spec
from ..system.ownership import write_ours
from .examples import Example
from .script import script_for

SCRIPT, FIX = "repro.py", "fix.patch"
_MOST_EXAMPLES = 2  # of one cause
# How the script words the check that must fail, if not "wrong answer".
_CHECKS = {
    "stall": "stall",
    "livelock": "stall",
    "endless step": "stall",
    "leak": "leak",
    "foreign hit": "foreign hit",
}


@dataclass
class Replay:
    source: Source
    stock: Source | None  # if the source has the user's patches
    spec: Spec  # what every replay has in common
    out: Path
    _is_stopped: bool = False

    def stop(self) -> None:
        self._is_stopped = True
        kill_children()

    def leave_unconfirmed(self, example: Example, folder: str, why: str) -> Finding:
        write_ours(self.out / folder, SCRIPT, script_for(example, label_of(self.source)))
        return Finding(
            kind=example.kind, on_stock=example.on_stock, folder=folder, sentence=example.sentence, detail=why
        )

    def confirm(self, examples: list[Example], folder: str) -> Finding:
        for example in examples[:_MOST_EXAMPLES]:
            finding = self.leave_unconfirmed(example, folder, "")
            self._replay(example, finding)
            if finding.confirmed or self._is_stopped:
                break
        return finding

    def _replay(self, example: Example, finding: Finding) -> None:
        folder = self.out / finding.folder
        spec = self.spec.but(script=SCRIPT, cwd=folder, vllm=name_of(self.source), trace=True)
        if example.cured_by:
            fix = defects()[example.cured_by].patch("fix", str(self.source.version))
            spec = spec.but(patches=write_ours(folder, FIX, fix.read_bytes()))
        elif self.stock and not example.on_stock:
            spec = spec.but(fixed=name_of(self.stock))
        try:
            judge_replay(example, execute_apart(spec, folder), finding)
        except (WorkbookError, OSError) as error:
            finding.is_judged, finding.detail = False, f"The replay could not run: {error}"


def judge_replay(example: Example, result: Result, finding: Finding) -> None:
    """Fill in the finding from `check`'s verdict."""
    first = next((arm for arm in result.arms if arm.role == "stock"), None)
    is_cured = result.verdict == "fix-confirmed"
    finding.device = first.device if first else ""
    if result.verdict == "not-reproduced":
        finding.detail = "The real engine was healthy."
    elif first and first.cause == "declined":
        finding.detail = "The control failed on the real engine, so the replay shows nothing."
    elif first is None or first.outcome != "symptom" or result.verdict == "inconclusive":
        finding.is_judged = first is not None and CAUSES[first.cause].kind is not Kind.NOT_VLLMS
        finding.detail = f"The replay was inconclusive: {result.reason}"
    elif not _is_the_same_fault(example, first):
        finding.detail = f"The real engine failed in another way: {first.detail}"
    elif not (example.is_a_crash or is_cured or (example.control and example.on_stock)):
        finding.on_stock = True
        finding.detail = f"The real engine failed, and there is no healthy control: {first.detail}"
    else:
        finding.confirmed, finding.detail = True, first.detail.removeprefix("AssertionError: ")
        finding.known = example.cured_by if is_cured else None
        finding.on_stock = example.on_stock or not is_cured


def _is_the_same_fault(example: Example, arm: ArmRecord) -> bool:
    failure = arm.failure
    if failure is None:
        return False
    if arm.cause == "own-check":
        return not example.is_a_crash and failure.message.startswith(_CHECKS.get(example.kind, "wrong answer"))
    frame = failure.vllm_frame
    if frame is None:
        return False
    # Where the ledger notices a bad step, a real runner may raise. On CPU, other crashes there may be CPU mode's.
    if frame.file.startswith(("vllm/v1/worker/", "vllm/lora/")) and example.kind not in _CHECKS:
        return example.kind == "bad order" or (arm.device == "cuda" and not example.is_a_crash)
    return example.kind == f"{failure.type} in {frame.function}"
