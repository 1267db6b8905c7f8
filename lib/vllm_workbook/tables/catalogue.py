from ..catalogue import UPSTREAM, defects
from ..report.cards import Card, part


def catalogue() -> Card:
    """The defects, with links to their notebooks."""
    listed = list(defects().values())
    text = "\n".join(f"{defect.id} (vLLM {defect.release}): {defect.title}" for defect in listed)
    return Card(text, part("catalogue", listed, UPSTREAM))
