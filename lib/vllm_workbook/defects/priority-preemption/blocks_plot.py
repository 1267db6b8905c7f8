from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from vllm_workbook.inside.engine.invariants import Row
from vllm_workbook.report.arm import Arm
from vllm_workbook.report.cards import STOCK_COLOUR, Card
from vllm_workbook.report.figure import OWNERS, Plot, layout, legend, no_steps, traced_panels

_CORNERS = [(-0.45, -0.45), (0.45, -0.45), (0.45, 0.45), (-0.45, 0.45)]


def _without_blocks(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["scheduled"] and not row["blocks"]]


def blocks(stock: Arm, fixed: Arm) -> Plot | Card:
    """Plot which request owns each block at each step.

    Args:
        stock: The stock arm, which ran with `trace=True`.
        fixed: The fixed arm.
    """
    if not (shown := traced_panels(stock, {"fixed": fixed})):
        return no_steps()
    title = "On stock, every request that runs owns its blocks"
    if row := next(iter(_without_blocks(shown[0].data)), None):
        title = f"At step {row['step']}, stock runs {row['request']!r} in a block that it no longer owns"
    plot, columns = layout(title, shown, height=3.3)
    names = dict.fromkeys(row["request"] for panel in shown for row in panel.data)
    for panel, [axes] in zip(shown, columns, strict=True):
        for number, name in enumerate(names):
            owned = [(row["step"], block) for row in panel.data if row["request"] == name for block in row["blocks"]]
            squares = [[(step + x, block + y) for x, y in _CORNERS] for step, block in owned]
            axes.add_collection(PolyCollection(squares, fc=OWNERS[number % len(OWNERS)], label=f"owned by {name!r}"))
        for row in _without_blocks(panel.data):
            label, steps = f"written by {row['request']!r}, which has lost it", [row["step"]] * len(row["writes"])
            axes.plot(steps, row["writes"], "X", ms=11, color=STOCK_COLOUR, mec="white", label=label)
        axes.autoscale_view()
        axes.set_xlabel("scheduler step")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    columns[0][0].set_ylabel("KV cache block (id)")
    legend(plot)
    return plot
