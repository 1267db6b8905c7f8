from ..catalogue.entries import UPSTREAM, defects
from ..catalogue.release_map import measured_defects, measured_verdicts
from ..inside.compat import release_of
from ..report.cards import Card, part, table


def catalogue(scripts: bool = False) -> Card:
    """The defects, with links to their notebooks.

    Args:
        scripts: List instead the defects that are only a script.
    """
    listed = [defect for defect in defects().values() if bool(defect.script) == scripts]
    text = "\n".join(f"{defect.id} (vLLM {defect.release}): {defect.title}" for defect in listed)
    return Card(text, part("catalogue", listed, UPSTREAM, "Script" if scripts else "Notebook"))


def release_map() -> Card:
    """Which releases have each defect, as last measured."""
    verdicts, names = measured_verdicts(), measured_defects()
    releases = sorted({release for _, release in verdicts}, key=release_of)
    rows = [{"": name} | {release: verdicts.get((name, release), "") for release in releases} for name in names]
    cells = {key: {"verdict": verdict, "why": verdict, "link": ""} for key, verdict in verdicts.items()}
    return Card(table(rows, "Verdicts by release").text, part("heat_map", names, releases, cells))
