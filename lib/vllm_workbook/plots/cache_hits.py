from matplotlib.ticker import MaxNLocator

from ..inside.engine.invariants import Row
from ..report.arm import Arm
from ..report.cards import Card
from ..report.figure import Plot, layout, no_steps, traced_panels


def _admissions(rows: list[Row]) -> dict[str, int]:
    """The tokens that each request took from the cache, each time that it began to run."""
    hits, running = {}, set[int]()
    for row in rows:
        if row["preempted"]:
            running.discard(row["arrival"])
        elif row["scheduled"] and row["arrival"] not in running:
            running.add(row["arrival"])
            name = f"{row['request']}, resumed" if row["preemptions"] else row["request"]
            hits[name] = row["cache_hits"]
    return hits


def cache_hits(stock: Arm, fixed: Arm) -> Plot | Card:
    """Plot what each request takes from the prefix cache.

    Args:
        stock: The stock arm, which ran with `trace=True`.
        fixed: The fixed arm.
    """
    if not (shown := traced_panels(stock, {"fixed": fixed})):
        return no_steps()
    hits = [_admissions(panel.data) for panel in shown]
    names = list(dict.fromkeys(name for each in hits for name in each))[:24]
    title = f"Stock serves {sum(hits[0].values())} tokens from the prefix cache"
    if name := next((name for name in hits[0] if hits[-1].get(name, hits[0][name]) != hits[0][name]), None):
        title = f"Stock gives {name!r} {hits[0][name]} tokens from the cache, and the fix gives it {hits[-1][name]}"
    plot, columns = layout(title, shown, height=1.6 + 0.35 * len(names))
    for panel, found, [axes] in zip(shown, hits, columns, strict=True):
        axes.bar_label(axes.barh(names, [found.get(name, 0) for name in names], color=panel.colour), padding=3)
        axes.set(xlabel="taken from the prefix cache (tokens)", ylim=(len(names) - 0.4, -0.6), xmargin=0.1)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    columns[0][0].set_ylabel("request")
    return plot
