"""The block pool at one step: a slider in a live notebook, and a still picture everywhere else."""

from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from ..inside.engine.invariants import Row, Violation, by_step, find_violations
from ..inside.words import counted
from ..report.cards import Card, part
from ..report.figure import OWNERS, no_steps
from ..report.stills import POOL_TITLE, WIDGET
from ..report.trace import rows_in

_FEWEST_BLOCKS, _MOST_BLOCKS = 80, 512


@dataclass
class Pool:
    steps: dict[int, list[Row]]
    violations: list[Violation]
    start: int
    highest: int  # of the blocks that any step uses

    def picture(self, number: int) -> Card:
        step = self.steps[number]
        blocks: dict[int, dict[str, Any]] = {}
        for row in step:
            for block in {*row["blocks"], *row["writes"]}:
                cell = blocks.setdefault(block, {"owners": [], "colour": None, "written": False})
                cell["written"] |= block in row["writes"]
                if block in row["blocks"]:
                    cell["owners"].append(row["request"])
                    cell["colour"] = OWNERS[row["arrival"] % len(OWNERS)]
        size = step[0]["pool_blocks"]
        end = min(size, max(self.highest, _FEWEST_BLOCKS) + 1)
        ids = range(1, end) if end <= _MOST_BLOCKS else sorted(blocks)[:_MOST_BLOCKS]
        title = f"{POOL_TITLE} {number}: {step[0]['free_blocks']} of {size - 1} blocks are free"
        broken = [violation.detail for violation in self.violations if violation.step == number]
        requests = [row | {"colour": OWNERS[row["arrival"] % len(OWNERS)]} for row in step]
        lines = [f"{row['request']}: {row['state']}, {counted(len(row['blocks']), 'block')}" for row in step]
        html = part("pool", title, [(block, blocks.get(block)) for block in ids], requests, broken, len(ids) < size - 1)
        return Card("\n".join([title, *lines, *broken]), html)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        import ipywidgets

        numbers, still = list(self.steps), self.picture(self.start)
        wide = ipywidgets.Layout(width="90%")
        slider = ipywidgets.IntSlider(self.start, numbers[0], numbers[-1], description="Step", layout=wide)
        view = ipywidgets.HTML(still.html)

        def show(change: Any) -> None:
            view.value = self.picture(max(number for number in numbers if number <= change["new"])).html

        slider.observe(show, "value")
        live = ipywidgets.VBox([slider, view])._repr_mimebundle_()
        return {**still._repr_mimebundle_(), WIDGET: live[WIDGET]}


def pool(trace: Any, step: int | None = None) -> Pool | Card:
    """Show who owns each block. In JupyterLab, a slider moves through the steps.

    Args:
        trace: An arm that ran with `trace=True`, or its trace.
        step: Where to open; -1 is the last. By default, the first step that breaks an invariant, or else the fullest.
    """
    if not (rows := rows_in(trace)):
        return no_steps()
    steps, violations = {each[0]["step"]: each for each in by_step(rows)}, find_violations(rows)
    if step is None:
        step = violations[0].step if violations else min(steps, key=lambda number: steps[number][0]["free_blocks"])
    if -len(steps) <= step < 0:
        step = list(steps)[step]
    if step not in steps:
        raise InputError(f"The trace has steps {min(steps)} to {max(steps)}, and no step {step}.")
    return Pool(steps, violations, step, max(max(row["blocks"], default=0) for row in rows))
