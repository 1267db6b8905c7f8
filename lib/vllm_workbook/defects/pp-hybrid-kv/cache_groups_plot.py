from vllm_workbook.report.arm import Arm
from vllm_workbook.report.cards import STOCK_COLOUR, Card
from vllm_workbook.report.figure import Panel, Plot, layout, nothing_to_plot


def cache_groups(arm: Arm) -> Plot | Card:
    """Plot how many layers each stage has in each KV cache group.

    Args:
        arm: A stock arm whose scenario called `watch_cache_groups` or `plan_cache`.
    """
    if not (stages := arm.records.get("groups")):
        return nothing_to_plot(arm)
    empty = [
        f"stage {s} has no layer in group {g}" for s, sizes in enumerate(stages) for g, n in enumerate(sizes) if not n
    ]
    shown = [Panel(f"stage {stage}", STOCK_COLOUR, sizes) for stage, sizes in enumerate(stages)]
    finding = empty[0] if empty else "every stage has layers in every group"
    plot, columns = layout(f"{arm.label[:1].upper()}{arm.label[1:]}: {finding}", shown, height=2.6)
    for panel, [axes] in zip(shown, columns, strict=True):
        bars = axes.bar(range(len(panel.data)), panel.data, color=panel.colour, width=0.6)
        axes.bar_label(bars, [str(size or "empty") for size in panel.data], padding=2)
        axes.set(xlabel="KV cache group", xticks=range(len(panel.data)), ylim=(0, max(map(max, stages)) * 1.2))
        axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    columns[0][0].set_ylabel("layer caches (count)")
    return plot
