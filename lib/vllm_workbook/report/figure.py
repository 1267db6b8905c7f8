"""What the plots share: one panel for each arm, in its role's colour."""

import base64
import io
import itertools
import textwrap
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .arm import Arm
from .cards import FIXED_COLOUR, STOCK_COLOUR, Card, note
from .trace import rows_in

_DPI = 144
OWNERS = ["#cbd5e1", "#7dd3c0", "#fcd34d", "#d8b4fe", "#fda4af", "#a3b18a"]


@dataclass(frozen=True)
class Plot:
    title: str
    figure: Figure
    rows: int  # of axes, in each panel

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
        for axes, first in zip(self.figure.axes, itertools.cycle(self.figure.axes[: self.rows]), strict=False):
            axes.set_ylabel(first.get_ylabel())
        png = io.BytesIO()
        self.figure.savefig(png, format="png", dpi=_DPI)
        data = {"text/plain": f"Plot: {self.title}", "image/png": base64.b64encode(png.getvalue()).decode()}
        return data, {"image/png": {"width": round(self.figure.get_figwidth() * 96), "alt": self.title}}


@dataclass(frozen=True)
class Panel:
    name: str
    colour: str
    data: list[Any]


def panels(record: str, stock: Arm, fixed: dict[str, Arm]) -> list[Panel]:
    """Stock first, then each fixed arm that recorded something. None at all without stock."""
    if not stock.records.get(record):
        return []
    arms = [("stock", STOCK_COLOUR, stock), *((name, FIXED_COLOUR, arm) for name, arm in fixed.items())]
    return [Panel(name, colour, arm.records[record]) for name, colour, arm in arms if arm.records.get(record)]


def traced_panels(stock: Any, fixed: dict[str, Any]) -> list[Panel]:
    """The same for traces, with their rows as the data."""
    arms = [("stock", STOCK_COLOUR, stock), *((name, FIXED_COLOUR, arm) for name, arm in fixed.items())]
    found = [Panel(name, colour, rows_in(arm)) for name, colour, arm in arms]
    return [panel for panel in found if panel.data and found[0].data]


def no_steps() -> Card:
    return note("There is nothing to plot: no scheduler step was traced.")


def nothing_to_plot(stock: Arm) -> Card:
    return note(f"There is nothing to plot: the arm {stock.label!r} did not get that far.")


def layout(
    title: str, shown: list[Panel], rows: int = 1, height: float = 3.0, ratios: list[float] | None = None
) -> tuple[Plot, list[list[Axes]]]:
    """The plot, and each panel's axes. The panels lie one above another, so that a phone shows them all."""
    figure = Figure(figsize=(6.4, 0.9 + 0.72 * height * len(shown)), layout="constrained")
    figure.suptitle(textwrap.fill(title, 58), x=0.01, ha="left", fontweight="bold", fontsize=12)
    grid = figure.subplots(rows * len(shown), squeeze=False, height_ratios=ratios and ratios * len(shown))
    panels = [list(grid.flat[start : start + rows]) for start in range(0, grid.size, rows)]
    for own, panel in zip(panels, shown, strict=True):
        own[0].set_title(panel.name, color=panel.colour, fontweight="bold", loc="left", fontsize=11)
        for axes, first in zip(own, panels[0], strict=True):
            axes.spines[["top", "right"]].set_visible(False)
            if axes is not panels[0][0]:
                axes.sharex(panels[0][0])
            if axes is not first:
                axes.sharey(first)
    return Plot(title, figure, rows), panels


def legend(plot: Plot) -> None:
    entries: dict[str, Any] = {}
    for axes in plot.figure.axes:
        entries |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    if entries:
        plot.figure.legend(
            list(entries.values()),
            list(entries),
            loc="outside lower center",
            ncols=min(3, len(entries)),
            frameon=False,
            fontsize=9,
        )
