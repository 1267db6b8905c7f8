from typing import Any

from matplotlib.ticker import MaxNLocator

from ..arm import Arm
from ..report.cards import STOCK_COLOUR, Card
from .figure import Plot, layout, legend, nothing_to_plot, panels

_OWNERS = ["#cbd5e1", "#475569", "#a3b18a", "#d8b4fe", "#fde68a"]


def _runs_without_blocks(steps: list[Any]) -> list[tuple[int, str]]:
    return [
        (number, name)
        for number, step in enumerate(steps)
        for name, request in step["requests"].items()
        if request["scheduled"] and not request["blocks"]
    ]


def blocks(stock: Arm, fixed: Arm) -> Plot | Card:
    """Which request owns each block at each step, from `watch_scheduler`."""
    if not (shown := panels("steps", stock, {"fixed": fixed})):
        return nothing_to_plot(stock)
    title = "On stock, every request that runs owns its blocks"
    for number, name in _runs_without_blocks(shown[0].data)[:1]:
        title = f"At step {number}, stock runs {name!r} in blocks that it no longer owns"
    plot, columns = layout(title, shown, height=3.3)
    names = list(dict.fromkeys(name for panel in shown for step in panel.data for name in step["requests"]))
    for panel, [axes] in zip(shown, columns, strict=True):
        for number, step in enumerate(panel.data):
            for name, request in step["requests"].items():
                if owned := request["blocks"]:
                    colour, bottoms = _OWNERS[names.index(name) % len(_OWNERS)], [block - 0.45 for block in owned]
                    axes.bar(number, 0.9, 0.9, bottoms, color=colour, label=f"owned by {name!r}")
        for number, name in _runs_without_blocks(panel.data):
            stale = panel.data[number - 1]["requests"][name]["blocks"]
            label = f"still in the runner's table for {name!r}"
            axes.plot([number] * len(stale), stale, "X", ms=11, color=STOCK_COLOUR, mec="white", label=label)
        axes.set_xlabel("scheduler step")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    columns[0][0].set_ylabel("KV cache block (id)")
    legend(plot)
    return plot
