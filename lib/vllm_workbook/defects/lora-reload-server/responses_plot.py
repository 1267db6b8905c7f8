import numpy

from vllm_workbook.report.arm import Arm
from vllm_workbook.report.cards import Card
from vllm_workbook.report.figure import Plot, layout, legend, nothing_to_plot, panels

_OTHER_COLOURS = {"404 while unloaded": "#cbd5e1", "no connection": "#6b7280", "200, wrong answer": "#a21caf"}


def _fate(arm: Arm) -> str:
    if "death" in arm.records:
        return f"dies at {arm.records['death'][0]:.0f} s"
    return f"is alive when stopped at {max(when for when, _ in arm.records['responses']):.0f} s"


def responses(stock: Arm, fixed: Arm) -> Plot | Card:
    """Plot responses by status over time, with the reloads and the server's death.

    Args:
        stock: The stock arm, whose scenario called `reload_under_load`.
        fixed: The fixed arm.
    """
    if not (shown := panels("responses", stock, {"fixed": fixed})):
        return nothing_to_plot(stock)
    arms = [stock, fixed][: len(shown)]
    fates = [f"{panel.name} {_fate(arm)}" for panel, arm in zip(shown, arms, strict=True)]
    plot, columns = layout(f"{stock.label[:1].upper()}{stock.label[1:]}: {', '.join(fates)}", shown, height=3.3)
    last = max(when for panel in shown for when, _ in panel.data)
    width = max(1, round(last / 60))
    edges = numpy.arange(0, last + width, width)
    for panel, arm, [axes] in zip(shown, arms, columns, strict=True):
        below = numpy.zeros(len(edges) - 1)
        for kind in sorted({kind for _, kind in panel.data}):
            rates = numpy.histogram([when for when, got in panel.data if got == kind], edges)[0] / width
            colour = panel.colour if kind == "200" else _OTHER_COLOURS.get(kind, "black")
            label = f"200, right ({panel.name})" if kind == "200" else kind
            axes.bar(edges[:-1], rates, width * 0.95, below, align="edge", color=colour, label=label)
            below += rates
        reloads, at_the_top = arm.records.get("reloads", []), axes.get_xaxis_transform()
        axes.plot(reloads, [0.98] * len(reloads), "|", color="#15803d", transform=at_the_top, label="reload")
        for death in arm.records.get("death", []):
            axes.axvline(death, color="black", ls=":")
            axes.annotate(f"  /health fails at {death:.1f} s", (death, 0.88), xycoords=at_the_top)
        axes.margins(y=0.2)
        axes.set_xlabel("time (s)")
    columns[0][0].set_ylabel("responses (per s)")
    legend(plot)
    return plot
