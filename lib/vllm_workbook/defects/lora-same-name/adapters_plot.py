from dataclasses import replace
from typing import Any

from vllm_workbook.inside.engine.invariants import Row, by_step
from vllm_workbook.report.arm import Arm
from vllm_workbook.report.cards import Card
from vllm_workbook.report.figure import Plot, layout, legend, no_steps, traced_panels


def _batches(rows: list[Row]) -> list[dict[str, Any]]:
    return [
        {"used": {row["adapter"] for row in step if row["scheduled"]} - {0}, "active": step[0]["active_adapters"]}
        for step in by_step(rows)
        if step[0]["active_adapters"] is not None
    ]


def adapters(stock: Arm, fixed: Arm) -> Plot | Card:
    """Plot the adapter ids in each batch against those that were activated.

    Args:
        stock: The stock arm, which ran with `trace=True`.
        fixed: The fixed arm.
    """
    shown = [replace(panel, data=_batches(panel.data)) for panel in traced_panels(stock, {"fixed": fixed})]
    if not (shown and shown[0].data):
        return no_steps()
    missed = sorted({i for batch in shown[0].data for i in batch["used"] if i not in batch["active"]})
    title = "Stock activates every adapter in each batch"
    if missed:
        title = f"Stock puts adapter {', '.join(map(str, missed))} in a batch, but does not activate it"
    plot, columns = layout(title, shown, height=2.7)
    ids = sorted({i for panel in shown for batch in panel.data for i in batch["used"]})
    for panel, [axes] in zip(shown, columns, strict=True):
        for step, batch in enumerate(panel.data):
            for row, adapter in enumerate(ids):
                if adapter in batch["used"]:
                    axes.plot(step, row, "o", ms=22, mfc="none", mec="black", label="used by tokens in the batch")
                if adapter in batch["active"]:
                    axes.plot(step, row, "o", ms=14, color=panel.colour, label=f"activated ({panel.name})")
                elif adapter in batch["used"]:
                    axes.text(step + 0.25, row, "not activated", va="center", color=panel.colour)
        steps = max(2, *(len(panel.data) for panel in shown))
        axes.set(xlim=(-0.5, steps - 0.5), ylim=(-0.6, len(ids) - 0.4), xlabel="scheduler step")
        axes.set_xticks(range(0, steps, -(-steps // 12)))
        axes.set_yticks(range(len(ids)), map(str, ids))
    columns[0][0].set_ylabel("adapter id")
    legend(plot)
    return plot
