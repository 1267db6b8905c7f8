"""Gives a finding's script to `check`. Only what the real vLLM then does can confirm the finding."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..builds.patches import Patch, stored_names
from ..builds.sources import Source, label_of, name_of
from ..bundle.write import contents_of, issue_of
from ..catalogue.entries import defects
from ..errors import WorkbookError
from ..execution.child import execute_apart, kill_children
from ..inside.hunt.target import Example, Seen
from ..inside.targets import targets
from ..judging.causes import Kind
from ..judging.rules import KINDS
from ..results.folders import ISSUE, MARK
from ..results.hunt import PAGE, Finding
from ..results.result import ArmRecord, Result
from ..spec.rendering import again
from ..spec.spec import Spec
from ..system.ownership import write_ours

SCRIPT, FIX = "repro.py", "fix.patch"
_MOST_EXAMPLES = 2  # of one cause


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
        return self._lay_out(example, folder, why)[0]

    def confirm(self, examples: list[Example], folder: str) -> Finding:
        for example in examples[:_MOST_EXAMPLES]:
            finding, spec = self._lay_out(example, folder, "")
            try:
                judge_replay(example, execute_apart(spec, self.out / folder), self.out / folder, finding)
                if finding.confirmed:
                    write_ours(self.out / folder, ISSUE, issue_of(self.out / folder, contents_of(self.out / folder)))
            except (WorkbookError, OSError) as error:
                finding.is_judged, finding.detail = False, f"The replay could not run: {error}"
            if finding.confirmed or self._is_stopped:
                break
        return finding

    def _lay_out(self, example: Example, name: str, why: str) -> tuple[Finding, Spec]:
        """The user's patches get the blame only if the build without them is healthy."""
        target, folder, stock = targets()[example.target], self.out / name, self.stock or self.source
        script, options, files = target.replay(example, label_of(self.source), str(stock.version))
        for file, text in (files | {SCRIPT: f"{MARK}\n{script}"}).items():
            write_ours(folder, file, text)
        if example.cured_by:
            patches = {FIX: defects()[example.cured_by].patch("fix", str(stock.version)).read_bytes()}
        else:
            names = stored_names(list(self.patches))
            patches = {f"your-{each}": patch.raw for each, patch in zip(names, self.patches, strict=True)}
        spec = self.spec.but(
            script=SCRIPT,
            cwd=folder,
            vllm=name_of(stock),
            patches=[write_ours(folder, file, raw) for file, raw in patches.items()],
            regression=bool(self.patches),
            title=target.sentence(example),
            overview=f"../{PAGE}",
            **options,
        )
        cells = target.cells(target.read(example.case))
        finding = Finding(
            target=target.name,
            kind=example.kind,
            on_stock=example.on_stock,
            folder=name,
            sentence=target.sentence(example),
            detail=why,
            row=cells[0] if cells else "",
            command=again(spec.but(title=None)),
            files=sorted(files),
        )
        return finding, spec


def judge_replay(example: Example, result: Result, folder: Path, finding: Finding) -> None:
    """The verdict is `check`'s. This only asks whether the failure is the one that the search predicted."""
    target, role = targets()[example.target], "fixed" if result.is_a_regression else "stock"
    first = next((arm for arm in result.arms if arm.role == role), None)
    finding.device = first.device if first else ""
    if result.verdict == "not-reproduced":
        finding.detail = "The replay was healthy."
    elif result.cause in ("declined", "control-failed"):
        finding.detail = "The control failed too, so the replay shows nothing."
    elif first is None or result.verdict == "inconclusive":
        finding.is_judged = first is not None and KINDS.get(result.cause) is not Kind.NOT_VLLMS
        finding.detail = f"The replay was inconclusive: {result.reason}"
    elif not target.was_predicted(example, seen := _seen_in(first, folder)):
        finding.detail = f"The replay failed in another way than the search predicted: {first.detail}"
    elif not example.on_stock and not result.is_a_regression:
        finding.on_stock, finding.detail = True, f"The replay failed without your patch too: {first.detail}"
    elif target.needs_a_control(example) and not (
        example.control or result.is_a_regression or result.verdict == "fix-confirmed"
    ):
        finding.detail = f"The replay failed, and there is no healthy control: {first.detail}"
    else:
        finding.confirmed, finding.detail = True, seen.check or first.detail
        finding.known = example.cured_by if result.verdict == "fix-confirmed" else None


def _seen_in(arm: ArmRecord, folder: Path) -> Seen:
    failure, log = arm.failure, (folder / arm.log).read_text(errors="replace") if arm.log else ""
    if failure and arm.cause == "own-check":
        return Seen(failure.message, "", "", arm.device, log)
    if failure and (frame := failure.vllm_frame):
        return Seen("", f"{failure.type} in {frame.function}", frame.file, arm.device, log)
    return Seen("", "", "", arm.device, log)
