from ..catalogue.entries import UPSTREAM, defects
from ..catalogue.release_map import measured_verdicts
from ..inside.compat import release_of
from ..report.cards import Card, part, table


def catalogue() -> Card:
    """The defects, with links to their notebooks. `vllm-workbook run` makes a page for those that have none."""
    listed = list(defects().values())
    text = "\n".join(f"{defect.id} (vLLM {defect.release}): {defect.title}" for defect in listed)
    return Card(text, part("catalogue", listed, UPSTREAM))


def release_map() -> Card:
    """Which releases have each defect, as last measured."""
    verdicts = measured_verdicts()
    releases = sorted({release for _, release in verdicts}, key=release_of)
    rows = [{"": name} | {release: verdicts.get((name, release), "") for release in releases} for name in defects()]
    cells = {key: {"verdict": verdict, "why": verdict, "link": ""} for key, verdict in verdicts.items()}
    return Card(table(rows, "Verdicts by release").text, part("heat_map", list(defects()), releases, cells))
