"""Gives a finding's script to `check`. Only what the real engine then does can confirm the finding."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..builds.patches import Patch, stored_names
from ..builds.sources import Source, label_of, name_of
from ..catalogue.entries import defects
from ..errors import WorkbookError
from ..execution.child import execute_apart, kill_children
from ..judging.causes import Kind
from ..judging.rules import KINDS
from ..results.hunt import PAGE, Finding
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
    patches: Sequence[Patch] = ()
    _is_stopped: bool = False

    def stop(self) -> None:
        self._is_stopped = True
        kill_children()

    def leave_unconfirmed(self, example: Example, folder: str, why: str) -> Finding:
        write_ours(
            self.out / folder,
            SCRIPT,
            script_for(example, label_of(self.stock if self.stock and example.on_stock else self.source)),
        )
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
        """On the build without the user's patches first. Only if that is healthy can they get the blame."""
        folder, stock = self.out / finding.folder, self.stock or self.source
        spec = self.spec.but(script=SCRIPT, cwd=folder, vllm=name_of(stock), trace=True, overview=f"../{PAGE}")
        try:
            if example.on_stock:
                fix = example.cured_by and defects()[example.cured_by].patch("fix", str(stock.version))
                patches = [write_ours(folder, FIX, fix.read_bytes())] if fix else []
                result = execute_apart(spec.but(patches=patches), folder)
            if self.patches and (not example.on_stock or result.verdict == "not-reproduced"):
                names = stored_names(list(self.patches))
                copies = [
                    write_ours(folder, f"your-{name}", patch.raw)
                    for name, patch in zip(names, self.patches, strict=True)
                ]
                result = execute_apart(spec.but(patches=copies, regression=True), folder)
            judge_replay(example, result, finding)
        except (WorkbookError, OSError) as error:
            finding.is_judged, finding.detail = False, f"The replay could not run: {error}"


def judge_replay(example: Example, result: Result, finding: Finding) -> None:
    """The verdict is `check`'s. This only asks whether the failure is the one that the ledger predicted."""
    role = "fixed" if result.is_a_regression else "stock"
    first = next((arm for arm in result.arms if arm.role == role), None)
    finding.device = first.device if first else ""
    if result.verdict == "not-reproduced":
        finding.detail = "The real engine was healthy."
    elif result.cause == "declined":
        finding.detail = "The control failed on the real engine, so the replay shows nothing."
    elif first is None or result.verdict == "inconclusive":
        finding.is_judged = first is not None and KINDS.get(result.cause) is not Kind.NOT_VLLMS
        finding.detail = f"The replay was inconclusive: {result.reason}"
    elif not _is_the_same_fault(example, first):
        finding.detail = f"The real engine failed in another way: {first.detail}"
    elif not (
        example.is_a_crash
        or result.is_a_regression
        or (example.control and example.on_stock)
        or result.verdict == "fix-confirmed"
    ):
        finding.on_stock = True
        finding.detail = f"The real engine failed, and there is no healthy control: {first.detail}"
    else:
        finding.confirmed, finding.detail = True, first.detail.removeprefix("AssertionError: ")
        finding.known = example.cured_by if result.verdict == "fix-confirmed" else None
        finding.on_stock = not result.is_a_regression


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
