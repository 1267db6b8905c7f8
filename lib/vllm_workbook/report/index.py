"""index.html: one page for a run of several defects."""

from collections.abc import Sequence
from pathlib import Path

from ..results.redact import redact_tree, redactor
from ..results.summary import PAGE, Entry, caveats_in, save_summary
from ..system.ownership import write_ours
from .cards import render


def write_index(out: Path, entries: list[Entry], to_come: Sequence[str] = ()) -> None:
    clean = redactor(out)
    # The folder's name is a link's target, so it stays as it is.
    shared = [Entry(**redact_tree(entry.model_dump(), clean) | {"folder": entry.folder}) for entry in entries]
    save_summary(out, shared)
    write_ours(out, PAGE, index_html(shared, to_come))


def index_html(entries: list[Entry], to_come: Sequence[str] = ()) -> str:
    return render("index.html", entries=entries, caveats=caveats_in(entries), to_come=to_come)
