"""What the plots share: one panel for each arm, in its role's colour."""

import base64
import io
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

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, str], dict[str, Any]]:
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
    """The plot, and for each panel its column of axes."""
    figure = Figure(figsize=(10, height), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold", fontsize=12)
    grid = figure.subplots(rows, len(shown), sharex=True, sharey="row", squeeze=False, height_ratios=ratios)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    for axes, panel in zip(grid[0], shown, strict=True):
        axes.set_title(panel.name, color=panel.colour, fontweight="bold", loc="left", fontsize=11)
    return Plot(title, figure), [list(column) for column in grid.T]


def legend(plot: Plot) -> None:
    entries: dict[str, Any] = {}
    for axes in plot.figure.axes:
        entries |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    if entries:
        plot.figure.legend(
            list(entries.values()), list(entries), loc="outside lower center", ncols=min(5, len(entries)), frameon=False
        )
