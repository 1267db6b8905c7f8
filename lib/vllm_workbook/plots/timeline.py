from typing import Any

from matplotlib.ticker import MaxNLocator

from ..inside.engine.invariants import Row, Violation, by_step, find_violations
from ..inside.words import counted
from ..report.cards import Card
from ..report.figure import Panel, Plot, layout, legend, no_steps, traced_panels

_MOST_REQUESTS = 24
_SHADES = {"runs": None, "holds blocks, but does not run": "#94a3b8", "waits": "#e2e8f0", "waits, preempted": "#fde68a"}
_SAYINGS = dict(zip(_SHADES, ["runs", "idles", "waits", "is preempted"], strict=True))


def _identity(row: Row) -> tuple[int, int]:
    return row["engine"], row["arrival"]


def _doing(row: Row) -> str:
    if row["scheduled"]:
        return "runs"
    return {"running": "holds blocks, but does not run", "preempted": "waits, preempted"}.get(row["state"], "waits")


def _spans(rows: list[Row]) -> dict[str, list[tuple[float, int]]]:
    """For each activity, where its runs of steps start and how long they are."""
    spans: dict[str, list[tuple[float, int]]] = {}
    for row in rows:
        runs = spans.setdefault(_doing(row), [])
        start, length = runs.pop() if runs and sum(runs[-1]) == row["step"] - 0.5 else (row["step"] - 0.5, 0)
        runs.append((start, length + 1))
    return spans


def _title(shown: list[Panel], broken: list[list[Violation]]) -> str:
    """What stock does that the other run does not. A defect need not break an invariant."""
    rules = [{violation.invariant for violation in each} for each in broken]
    for ours, name in ((0, "stock"), (-1, "the patched build")):
        if first := next(
            (each for each in broken[ours] if len(shown) == 1 or each.invariant not in rules[-1 - ours]), None
        ):
            return f"At step {first.step}, {name} breaks the rule that {first.invariant}"
    if broken[0]:
        return f"Both runs break the rule that {broken[0][0].invariant}"
    if len(shown) == 1:
        steps = len({row["step"] for row in shown[0].data})
        return f"Stock takes {counted(steps, 'step')} for {counted(len(set(map(_identity, shown[0].data))), 'request')}"
    stock, fixed = ({(row["step"], _identity(row)): row for row in panel.data} for panel in shown)
    for key in sorted(stock.keys() | fixed.keys()):
        was, now = (_SAYINGS[_doing(rows[key])] if key in rows else "has ended" for rows in (stock, fixed))
        if was != now:
            request = (stock | fixed)[key]["request"]
            return f"At step {key[0]}, {request!r} {was} on stock, and {now} with the patch"
    return "Each request runs at the same steps on stock and with the patch"


def timeline(stock: Any, fixed: Any = None) -> Plot | Card:
    """Plot what each request does at each step, and the free blocks.

    Args:
        stock: An arm that ran with `trace=True`, or its trace.
        fixed: Another, to show beside it.
    """
    if not (shown := traced_panels(stock, {} if fixed is None else {"fixed": fixed})):
        return no_steps()
    broken = [find_violations(panel.data) for panel in shown]
    title = _title(shown, broken)
    names = {_identity(row): row["request"] for panel in reversed(shown) for row in panel.data}
    lanes = {arrival: lane for lane, arrival in enumerate(sorted(names)[:_MOST_REQUESTS])}
    plot, columns = layout(title, shown, rows=2, height=3.2 + 0.22 * len(lanes), ratios=[1 + len(lanes) / 5, 1])
    for panel, violations, (above, below) in zip(shown, broken, columns, strict=True):
        for arrival, lane in lanes.items():
            rows = [row for row in panel.data if _identity(row) == arrival]
            for doing, spans in _spans(rows).items():
                label = f"runs ({panel.name})" if doing == "runs" else doing
                above.broken_barh(spans, (lane - 0.35, 0.7), color=_SHADES[doing] or panel.colour, lw=0, label=label)
            if steps := [row["step"] for row in rows if row["preempted"]]:
                above.plot(steps, [lane] * len(steps), "X", color="black", mec="white", ms=9, label="preempted")
        firsts = [step[0] for step in by_step(panel.data)]
        below.step([r["step"] for r in firsts], [r["free_blocks"] for r in firsts], where="mid", color=panel.colour)
        for violation in violations[:20]:
            for axes in (above, below):
                axes.axvline(violation.step, color="black", ls=":", label="an invariant breaks")
        below.set_xlabel("scheduler step")
        below.xaxis.set_major_locator(MaxNLocator(integer=True))
        below.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    columns[0][0].set_yticks(list(lanes.values()), [names[arrival][:24] for arrival in lanes])
    label = f"request (of {len(names)})" if len(names) > len(lanes) else "request"
    columns[0][0].set(ylim=(len(lanes) - 0.4, -0.6), ylabel=label)
    columns[0][1].set_ylabel("free (blocks)")
    legend(plot)
    return plot
