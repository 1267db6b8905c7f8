"""Writes docs/architectures.md from the sweep in data/architectures.csv."""

import csv
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
METHOD = """\
`make architectures` measures this. It takes each text architecture that both vLLM and transformers know, and makes
[a miniature](reports.md#miniatures) of transformers' default config. It then asks vLLM for three tokens.
To save time, the vocabulary is cut to 512. Where the default config lacks a field that released models have,
`scripts/architectures.json` gives a likely value. So a released model's config may still behave differently.
The sweep does not check the tokens. The families in [CPU mode's table](scripts.md#what-cpu-mode-covers) are held to
transformers.
"""


def page() -> str:
    with (ROOT / "data/architectures.csv").open() as table:
        rows = list(csv.DictReader(table))
    working = [f"`{row['model_type']}`" for row in rows if row["generates"] == "yes"]
    failing = [row for row in rows if row["generates"] != "yes"]
    lines = [
        "# Architectures\n",
        f"On CPU with vLLM {rows[0]['vllm']}, {len(working)} of {len(rows)} text architectures generate as miniatures.",
        "`vllm-workbook doctor --model MODEL` answers for one model.\n",
        METHOD,
        "## These generate\n",
        textwrap.fill(", ".join(working), 120) + "\n",
        "## These do not\n",
        "Each reason is the error that stopped it. The sweep has no tokenizer and only default configs, which",
        "may itself be the cause.\n",
        "| Model type | Why not |\n|---|---|",
        *(f"| `{row['model_type']}` | {_as_code(row['why_not'])} |" for row in failing),
    ]
    return "\n".join(lines) + "\n"


def _as_code(error: str) -> str:
    return "`" + error.replace("`", "'").replace("|", "\\|") + "`"


if __name__ == "__main__":
    (ROOT / "docs/architectures.md").write_text(page())
