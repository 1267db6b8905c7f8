"""A widget needs its kernel. A stored notebook keeps the still picture that came with it."""

from typing import Any

WIDGET = "application/vnd.jupyter.widget-view+json"
POOL_TITLE = "The block pool at step"


def keep_stills(notebook: Any) -> None:
    """Other widgets are the user's own business."""
    for cell in notebook["cells"]:
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if "".join(data.get("text/plain", "")).startswith(POOL_TITLE):
                data.pop(WIDGET, None)
