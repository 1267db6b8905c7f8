"""Compares two runs of vLLM's tests, and says what that does to a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..results.result import UpstreamRecord
from .evidence import Gap


@dataclass(frozen=True)
class Results:
    """One run. A test that it collected and never reached is in none of these."""

    passed: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)  # with the exception
    # Failures that would be the tests' own if stock had them, such as a missing import. A fix can cause them too.
    misfit: dict[str, str] = field(default_factory=dict)
    excused: dict[str, str] = field(default_factory=dict)  # skipped, or stopped by the machine or CPU mode


def _about(test: str, reasons: dict[str, str]) -> str | None:
    """A file or folder that could not be collected speaks for each of its tests."""
    return next(
        (why for name, why in reasons.items() if test == name or test.startswith((f"{name}::", f"{name}/"))), None
    )


def compare(stock: Results, fixed: Results, record: UpstreamRecord) -> UpstreamRecord:
    lost = sorted(stock.passed - fixed.passed)
    broken = [test for test in lost if _about(test, fixed.failed | fixed.misfit) is not None]
    mended = sorted(test for test in fixed.passed if _about(test, stock.failed | stock.misfit) is not None)
    failing = sorted(stock.failed.keys() & (fixed.failed | fixed.misfit).keys())
    counted = stock.passed | set(mended) | set(failing)
    reasons = dict.fromkeys([*stock.failed, *fixed.passed, *fixed.failed], "it ran on only one of the two builds")
    reasons |= fixed.misfit | fixed.excused | stock.misfit | stock.excused
    files = {test.partition("::")[0] for test in counted}
    return record.model_copy(
        update={
            "broken": broken,
            "undecided": [test for test in lost if test not in broken],
            "mended": mended,
            "passing": len(stock.passed & fixed.passed),
            "failing": failing,
            "could_not_run": {test: reasons[test] for test in sorted(reasons.keys() - counted - files)},
        }
    )


def weigh(records: Sequence[UpstreamRecord]) -> Gap | None:
    """Tests can take `fix-confirmed` away, and never give it."""
    cures = "The fix cures the symptom, but"
    if broken := [test for record in records for test in record.broken]:
        more = f" and {len(broken) - 1} more" if len(broken) > 1 else ""
        return Gap("", f"{cures} breaks vLLM's own {broken[0]}{more}.", condemns=True)
    for record in records:
        if record.undecided or record.cut_short:
            why = record.cut_short or f"{record.undecided[0]} passes on stock, and the fixed runs do not tell"
            return Gap("upstream-undecided", f"{cures} vLLM's own tests could not be compared: {why}.")
        if not (record.passing or record.mended):
            return Gap("upstream-undecided", f"{cures} no test passes in {', '.join(record.paths)}.")
    return None
