"""Notebook outputs, as HTML and as plain text.

nbval compares both. So the plain text holds nothing that depends on the machine, and the HTML holds such
things only in `<span class="varies">`, which is all that the tests pass over.
"""

import functools
import html
from collections import Counter
from dataclasses import dataclass
from typing import Any

import jinja2

from ..judging.expectations import AllDifferent, Prefix, mismatches
from ..results.output import tidy
from ..results.result import ArmRecord, Exchange, Result, UpstreamRecord
from .reach import marked_fix

ONLY_AT_FULL_DEPTH = "it runs at full depth only"
_MOST_EXCHANGES = 20
STOCK_COLOUR, FIXED_COLOUR = "#c2410c", "#0369a1"
_GOOD, _BAD, _UNSURE = "#15803d", "#b91c1c", "#6b7280"
COLOURS = {
    "healthy": _GOOD,
    "symptom": STOCK_COLOUR,
    "other-failure": _BAD,
    "could-not-run": _UNSURE,
    "fix-confirmed": _GOOD,
    "not-reproduced": FIXED_COLOUR,
    "reproduced": STOCK_COLOUR,
    "fix-failed": _BAD,
    "inconclusive": _UNSURE,
    "lacks-feature": "#e5e7eb",
}


@dataclass(frozen=True)
class Card:
    text: str
    html: str

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": self.text, "text/html": self.html}

    def __repr__(self) -> str:
        return self.text


class Measured(str):
    """A table cell that holds a time, or a count that depends on the machine's speed."""

    def __html__(self) -> str:
        return f'<span class="varies">{html.escape(self)}</span>'


@functools.cache
def templates(package: str = __package__) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=jinja2.select_autoescape(["html"]),
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals["colours"] = COLOURS
    return environment


def render(template: str, package: str = __package__, /, **values: Any) -> str:
    return templates(package).get_template(template).render(**values)


def part(name: str, *arguments: Any) -> str:
    return str(getattr(templates().get_template("parts.html").module, name)(*arguments)).strip()


def show(card: Card) -> None:
    from IPython.display import display

    display(card)  # type: ignore[no-untyped-call]


def note(text: str) -> Card:
    return Card(text, part("note", text))


def link(text: str, path: str) -> Card:
    """JupyterLab opens a link in its editor, so an archive's link downloads instead."""
    return Card(f"{text} {path}", part("link", text, path, path.endswith(".zip")))


def table(rows: list[dict[str, Any]], caption: str, why_empty: str = "the arms did not get that far") -> Card:
    if not rows:
        return note(f"{caption}: nothing to show, because {why_empty}.")
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [[row.get(column, "") for column in columns] for row in rows]
    plain = [["*" if isinstance(cell, Measured) else str(cell) for cell in line] for line in cells]
    text = "\n".join([caption, *(" | ".join(line) for line in [columns, *plain])])
    return Card(text, part("table", columns, cells, caption))


def arm(record: ArmRecord, expected: Any, role: str = "") -> Card:
    rows = _answer_rows(record.value, expected) if record.value is not None else []
    frame = record.failure and record.failure.vllm_frame
    lines = [f"{role or record.role}, {record.label}: {record.outcome}", f"  {record.detail}"]
    if frame:
        lines += [f"  {frame}", f"    {frame.code}"]
    lines += [f"  {name}: {got}" + (f", expected {want}" if want else "") for name, got, want in rows]
    preconditions = {} if record.role == "control" else record.preconditions  # a control avoids the trigger
    lines += [f"  {'seen' if held else 'not seen'}: {claim}" for claim, held in preconditions.items()]
    return Card("\n".join(lines), part("arm", record, role or record.role, frame, rows, preconditions))


def script_arms(result: Result, arms: list[tuple[ArmRecord, str]]) -> Card:
    """The runs of a script in one role, each with its log: the counts, and the first run of each outcome."""
    firsts = {record.outcome: (record, log) for record, log in reversed(arms)}
    counts = Counter(record.outcome for record, _ in arms)
    shown = []
    if len(arms) > 1:
        shown.append(note(f"Of {len(arms)} runs: {', '.join(f'{n} {outcome}' for outcome, n in counts.items())}."))
    for record, log in firsts.values():
        shown.append(arm(record, None, result.role_of(record)))
        if record.warning:
            shown.append(note(f"Warning: {record.warning}."))
        if record.exchanges:
            shown.append(exchanges(record.exchanges))
        if lines := tidy(log)[-25:]:
            shown.append(
                Card("\n".join(lines), part("listing", "end of the output", [(line, "") for line in lines], False))
            )
    return joined(shown)


def exchanges(all_of_them: list[Exchange]) -> Card:
    """The failed ones come first, and are open."""
    shown = sorted(all_of_them, key=lambda each: each.status < 400)[:_MOST_EXCHANGES]
    text = "\n".join(f"{each.method} {each.path}: {each.status}" for each in shown)
    return Card(text, part("exchanges", shown, len(all_of_them) - len(shown)))


def joined(cards: list[Card]) -> Card:
    return Card("\n".join(card.text for card in cards), "\n".join(card.html for card in cards))


def verdict(result: Result) -> Card:
    lines = [f"{result.verdict}: {result.reason}", f"  on {result.build}"]
    lines += [f"  warning: {caveat}" for caveat in result.caveats]
    lines += [f"  {'seen' if each.seen else 'not seen'}: {each.claim}" for each in result.evidence]
    return Card("\n".join(lines), part("verdict", result) + part("marked_fix", marked_fix(result), True))


def upstream_tests(found: UpstreamRecord) -> Card:
    return Card(found.summary, part("upstream_tests", found))


def environment(result: Result) -> Card:
    rows = environment_rows(result)
    return Card(f"Environment of {result.defect}", part("environment", rows))


def environment_rows(result: Result) -> dict[str, str]:
    arms = result.arms + result.rechecks + result.extras
    versions = next((arm.versions for arm in arms if arm.versions), {})
    patched = {name: digest for arm in result.arms for name, digest in arm.patched_files.items()}
    variables = {"Variables": " ".join(f"{k}={v}" for k, v in arms[0].env.items())} if result.script and arms else {}
    no_patch = "see the fixed build" if "Fixed build" in result.environment else "none"
    seeds = ", ".join(dict.fromkeys(arm.hash_seed for arm in result.arms if arm.hash_seed))
    return (
        result.environment
        | variables
        | ({"PYTHONHASHSEED": seeds} if seeds else {})
        | {
            "In the build": ", ".join(f"{name} {version}" for name, version in versions.items()) or "not seen",
            "Stand-ins": ", ".join(sorted({name for arm in arms for name in arm.stand_ins})) or "none",
            "Overrides": "; ".join(sorted({name for arm in arms for name in arm.overrides})) or "none",
            "Patches": "; ".join(f"{patch.name}, SHA-256 {patch.sha256}" for patch in result.patches) or no_patch,
            "Patched files": "; ".join(f"{name}, SHA-256 {digest}" for name, digest in patched.items()) or no_patch,
        }
    )


def _answer_rows(value: Any, expected: Any) -> list[tuple[str, str, str]]:
    """Name, answer, and the expected answer where that differs."""
    if isinstance(value, dict) and isinstance(expected, dict):
        parts = [(name, got, expected.get(name)) for name, got in value.items()]
    else:
        parts = [("answer", value, expected)]
    return [(name, brief(got), brief(want) if mismatches(want, got) else "") for name, got, want in parts[:30]]


def brief(value: Any) -> str:
    if isinstance(value, Prefix):
        return f"at least {value.at_least} of {brief(value.items)}"
    if isinstance(value, AllDifferent):
        return "answers that all differ"
    if isinstance(value, dict) and value.keys() == {"tokens", "finish"}:  # from `inside.drive`
        if value["finish"] == "length":
            return brief(value["tokens"])
        return f"{brief(value['tokens'])}, {value['finish'] or 'unfinished'}"
    text = repr(value)
    return text if len(text) <= 400 else f"{text[:400]}..."
