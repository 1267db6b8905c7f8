"""Gives a finding's script to `check`. Only what the real engine then does can confirm the finding."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ..builds.sources import Source, label_of, name_of
from ..catalogue.entries import defects
from ..confining.confinement import UNTRUSTED
from ..judging.causes import CAUSES, Kind
from ..results.hunt import Finding
from ..results.result import ArmRecord, Result
from ..system.lifetime import dies_with_us
from ..system.ownership import write_ours
from .examples import Example
from .script import script_for

SCRIPT = "repro.py"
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
    device: str
    out: Path
    trust: bool = True
    _checks: list[subprocess.Popen[str]] = field(default_factory=list)
    _is_stopped: bool = False

    def stop(self) -> None:
        self._is_stopped = True
        for check in self._checks:
            check.kill()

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
        folder, version = self.out / finding.folder, str(self.source.version)
        command = ["check", SCRIPT, "--vllm", name_of(self.source), "--trace", "--device", self.device, "--out", "."]
        if example.cured_by:
            command += ["--patch", str(defects()[example.cured_by].patch("fix", version))]
        elif self.stock and not example.on_stock:
            command += ["--fixed", name_of(self.stock)]
        check = subprocess.Popen(
            [sys.executable, "-m", "vllm_workbook", *command],
            cwd=folder,
            env=os.environ | ({} if self.trust else {UNTRUSTED: "1"}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            preexec_fn=dies_with_us(),
            process_group=0,  # Ctrl-C is for the hunt, which then stops this
        )
        self._checks.append(check)
        if self._is_stopped:
            check.kill()
        said, _ = check.communicate()
        if check.returncode not in (0, 1, 125) or not (folder / "result.json").exists():
            finding.is_judged = False
            finding.detail = "The replay could not run: " + "".join(said.strip().splitlines()[-1:])
        else:
            judge_replay(example, Result.load(folder), finding)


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
