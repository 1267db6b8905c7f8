from vllm_workbook.inside.words import counted
from vllm_workbook.report.arm import Arm
from vllm_workbook.report.cards import Card
from vllm_workbook.report.figure import Plot, layout, legend, no_steps, traced_panels
from vllm_workbook.report.trace import is_stuck, rows_for

_STEPS_SHOWN = 36


def progress(request: str, stock: Arm, fixed: dict[str, Arm]) -> Plot | Card:
    """Plot one request's computed tokens and the pool's free blocks at each step.

    Args:
        request: Its name.
        stock: The stock arm, which ran with `trace=True`.
        fixed: The arms to show beside it, by the titles of their panels.
    """
    shown = traced_panels(stock, fixed)
    if not shown or not (on_stock := rows_for(shown[0].data, request)):
        return no_steps()
    peak = max(step["computed"] for step in on_stock)
    title = f"Stock finishes {request!r} in {counted(len(on_stock), 'step')}"
    if is_stuck(on_stock):
        title = f"Stock drops {request!r} at {peak} tokens, then idles with {on_stock[-1]['free_blocks']} blocks free"
    plot, columns = layout(title, shown, rows=2, height=4.4)
    for panel, (above, below) in zip(shown, columns, strict=True):
        every = rows_for(panel.data, request)
        steps = every[:_STEPS_SHOWN]
        numbers, computed = range(1, len(steps) + 1), [step["computed"] for step in steps]
        above.plot(numbers, computed, ".-", color=panel.colour)
        below.plot(numbers, [step["free_blocks"] for step in steps], ".-", color=panel.colour)
        for number, step in zip(numbers, steps, strict=True):
            if step["preempted"]:
                above.axvline(number, color="black", ls=":", label="preempted")
        if every:
            answer = "never ends" if is_stuck(every) else f"ends at step {len(every)}"
            above.text(0.98, 0.45, answer, transform=above.transAxes, ha="right", color=panel.colour)
        below.set_xlabel("scheduler step, from its arrival")
    columns[0][0].set_ylabel("computed (tokens)")
    columns[0][1].set_ylabel("free (blocks)")
    legend(plot)
    return plot
