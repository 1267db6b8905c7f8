from collections import Counter
from typing import Any

from vllm_workbook.report.arm import Arm, briefly, table_of
from vllm_workbook.report.cards import Card, Measured


def stress(arms: list[tuple[str, Arm]]) -> Card:
    """A table of what `reload_under_load` counted.

    Args:
        arms: For each row, a build's name and an arm.
    """
    rows = [_row(build, arm) for build, arm in arms if "responses" in arm.records]
    return table_of((arm for _, arm in arms), rows, "The stress runs")


def _row(build: str, arm: Arm) -> dict[str, Any]:
    kinds = Counter(kind for _, kind in arm.records["responses"])
    death = arm.records.get("death")
    return {
        "Run": arm.label,
        "Build": build,
        "Server": f"dies of {briefly(arm)}" if death else "alive when stopped",
        "Lasted (s)": Measured(f"{death[0] if death else max(when for when, _ in arm.records['responses']):.1f}"),
        "Reloads": Measured(len(arm.records.get("reloads", []))),
        "Right answers": Measured(kinds.pop("200", 0)),
        "Wrong answers": kinds.pop("200, wrong answer", 0),
        "404 while unloaded": Measured(kinds.pop("404 while unloaded", 0)),
        "Errors": Measured(kinds.total()),
    }
