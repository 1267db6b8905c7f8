from vllm_workbook.inside.engine.invariants import Row, by_step
from vllm_workbook.inside.words import counted
from vllm_workbook.report.arm import Arm
from vllm_workbook.report.cards import Card
from vllm_workbook.report.figure import Plot, layout, legend, no_steps, traced_panels


def _last_wave(rows: list[Row]) -> list[list[Row]]:
    """The steps from the arrival of the last request on."""
    steps, last = list(by_step(rows)), max(row["arrival"] for row in rows)
    return steps[next(at for at, step in enumerate(steps) if any(row["arrival"] == last for row in step)) :]


def _holders(step: list[Row]) -> int:
    return sum(bool(row["blocks"]) and not row["scheduled"] for row in step)


def waiting(stock: Arm, fixed: Arm) -> Plot | Card:
    """Plot how many requests run, hold blocks and wait, or wait with none, once the last one has arrived.

    Args:
        stock: A stock arm that ran with `trace=True`.
        fixed: The fixed arm.
    """
    if not (shown := traced_panels(stock, {"fixed": fixed})):
        return no_steps()
    waves = [_last_wave(panel.data) for panel in shown]
    ends = [
        f"{panel.name} has {counted(_holders(steps[-1]), 'request')}" for panel, steps in zip(shown, waves, strict=True)
    ]
    plot, columns = layout(f"Holding blocks and waiting at the last step: {', '.join(ends)}", shown)
    for panel, steps, [axes] in zip(shown, waves, columns, strict=True):
        running = [sum(bool(row["scheduled"]) for row in step) for step in steps]
        holding = [*map(_holders, steps)]
        busy = [runs + holds for runs, holds in zip(running, holding, strict=True)]
        rest = [step[0]["unfinished"] - count for step, count in zip(steps, busy, strict=True)]
        axes.bar(range(len(steps)), running, color="#15803d", label="runs")
        axes.bar(
            range(len(steps)), holding, bottom=running, color=panel.colour, label=f"holds blocks, waits ({panel.name})"
        )
        axes.bar(range(len(steps)), rest, bottom=busy, color="#cbd5e1", label="waits with none")
        axes.set_ylabel("requests")
    columns[-1][0].set_xlabel("steps since the last arrival")
    legend(plot)
    return plot
