from ..arm import Arm
from ..report.cards import Card
from .figure import Plot, layout, legend, nothing_to_plot, panels


def adapters(stock: Arm, fixed: Arm) -> Plot | Card:
    """The adapter ids in each batch against those activated, from `watch_adapters`."""
    if not (shown := panels("adapters", stock, {"fixed": fixed})):
        return nothing_to_plot(stock)
    missed = sorted({i for batch in shown[0].data for i in batch["used"] if i not in batch["active"]})
    title = "Stock activates every adapter in each batch"
    if missed:
        title = f"Stock puts adapter {', '.join(map(str, missed))} in a batch, but never activates it"
    plot, columns = layout(title, shown, height=2.7)
    ids = sorted({i for panel in shown for batch in panel.data for i in batch["used"]})
    for panel, [axes] in zip(shown, columns, strict=True):
        for step, batch in enumerate(panel.data, 1):
            for row, adapter in enumerate(ids):
                if adapter in batch["used"]:
                    axes.plot(step, row, "o", ms=22, mfc="none", mec="black", label="used by tokens in the batch")
                if adapter in batch["active"]:
                    axes.plot(step, row, "o", ms=14, color=panel.colour, label=f"activated ({panel.name})")
                elif adapter in batch["used"]:
                    axes.text(step + 0.25, row, "not activated", va="center", color=panel.colour)
        steps = max(2, *(len(panel.data) for panel in shown))
        axes.set(xlim=(0.5, steps + 0.5), ylim=(-0.6, len(ids) - 0.4), xlabel="engine step")
        axes.set_xticks(range(1, steps + 1, -(-steps // 12)))
        axes.set_yticks(range(len(ids)), map(str, ids))
    columns[0][0].set_ylabel("adapter id")
    legend(plot)
    return plot
