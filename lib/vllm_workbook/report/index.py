"""index.html: one page for a run of several defects."""

from pathlib import Path

from ..results.redact import redact_tree, redactor
from ..results.summary import PAGE, Entry, caveats_in, save_summary
from ..system.ownership import write_ours
from .cards import render


def write_index(out: Path, entries: list[Entry]) -> None:
    clean = redactor(out)
    # The folder's name is a link's target, so it stays as it is.
    shared = [Entry(**redact_tree(entry.model_dump(), clean) | {"folder": entry.folder}) for entry in entries]
    save_summary(out, shared)
    write_ours(out, PAGE, index_html(shared))


def index_html(entries: list[Entry]) -> str:
    return render("index.html", entries=entries, caveats=caveats_in(entries))
