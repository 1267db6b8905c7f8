"""Writes the table of causes in docs/verdicts.md from the judge's own."""

import re
from pathlib import Path

from vllm_workbook.judging.causes import MISSING_EVIDENCE, Kind
from vllm_workbook.judging.rules import RULES

PAGE = Path(__file__).parents[1] / "docs/verdicts.md"


def table() -> str:
    rows = ["| Kind | Codes |", "|---|---|"]
    for kind, causes in (RULES | {Kind.NO_EVIDENCE: MISSING_EVIDENCE}).items():
        rows.append(f"| {kind.value} | {'; '.join(f'`{cause.code}`: {cause.meaning}' for cause in causes)} |")
    return "".join(f"{row}\n" for row in rows)


if __name__ == "__main__":
    PAGE.write_text(re.sub(r"\| Kind \| Codes.*\n(\|.*\n)+", lambda _: table(), PAGE.read_text()))
