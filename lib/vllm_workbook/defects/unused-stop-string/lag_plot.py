from vllm_workbook.inside.words import counted
from vllm_workbook.report.arm import Arm
from vllm_workbook.report.cards import Card
from vllm_workbook.report.figure import Plot, layout, nothing_to_plot, panels


def lag(stock: Arm, fixed: Arm) -> Plot | Card:
    """Plot how many characters the engine has decoded and not yet passed on, after each token.

    Args:
        stock: A stock arm that recorded "lag": each token, with that number.
        fixed: The same with the fix.
    """
    if not (shown := panels("lag", stock, {"fixed": fixed})):
        return nothing_to_plot(stock)
    worst = [f"{panel.name} by up to {counted(max(held for _, held in panel.data), 'character')}" for panel in shown]
    plot, columns = layout(f"Text lags behind its tokens: {', '.join(worst)}", shown, height=3.3)
    for panel, [axes] in zip(shown, columns, strict=True):
        tokens, held = zip(*panel.data, strict=True)
        axes.bar_label(axes.bar(range(len(held)), held, color=panel.colour), fontsize=8)
        axes.set_xticks(range(len(tokens)), tokens, rotation=40, ha="right", fontsize=8)
        axes.set_ylabel("held back\n(characters)")
        axes.margins(y=0.2)
    columns[-1][0].set_xlabel("the token of each step")
    return plot
