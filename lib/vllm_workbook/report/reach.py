"""The fix's lines, each marked with whether it ran."""

from dataclasses import dataclass

from ..inside.words import counted
from ..results.result import ChangedLine, Result

_MOST_ROWS = 600


@dataclass(frozen=True)
class MarkedFix:
    summary: str
    rows: list[tuple[str, str]]  # the text, and how to tint it


def marked_fix(result: Result) -> MarkedFix | None:
    """None until the fix has been tried."""
    runs, changes = result.arms + result.rechecks, result.changes
    if changes is None or all(run.role != "fixed" for run in runs):
        return None
    ran = {
        ("+" if run.role == "fixed" else "-", name, line)
        for run in runs
        for name, lines in run.lines.items()
        for line in lines
    }

    def has_run(line: ChangedLine) -> bool:
        return bool(line.statement) and (line.sign, line.file, line.statement) in ran

    rows: list[tuple[str, str]] = []
    previous = None
    for line in changes.lines:
        if previous is None or line.file != previous.file:
            rows.append((line.file, "mark"))
        elif line.sign == previous.sign == " " and line.number > previous.number + 1:
            rows.append(("", ""))
        mark, tint = "", "remove" if line.sign == "-" else ""
        if has_run(line):
            mark, tint = "defined" if line.is_compiled else "ran", tint or "add"
        elif line.sign == "+" and line.statement:
            mark, tint = "NOT RUN", "idle"
        rows.append((f"{mark:<7} {line.number:>4} {line.sign} {line.text}".rstrip(), tint))
        previous = line
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS:] = [(f"... and {len(rows) - _MOST_ROWS} more lines", "")]

    added = [line for line in changes.lines if line.sign == "+" and line.statement]
    watched = [line for line in added if not line.is_compiled]
    count = sum(map(has_run, watched))
    whose = "patch" if result.seeks_a_regression else "fix"
    parts = [
        f"Of the {whose}'s {counted(len(watched), 'new line')} of code, {count} ran and {len(watched) - count} did not."
    ]
    if len(watched) < len(added):
        parts.append(f"Another {len(added) - len(watched)} are in compiled kernels, where they cannot be watched.")
    if any(sign == "-" for sign, _, _ in ran):
        parts.append("Stock ran lines that it deletes.")
    if changes.whole_files:
        whole = f"Of {counted(changes.whole_files, 'changed file')}, only the loading was watched."
        parts = [*parts, whole] if changes.lines else [whole]
    if changes.unwatched:
        parts.append(f"Note that {changes.unwatched}.")
    return MarkedFix(" ".join(parts), rows)
