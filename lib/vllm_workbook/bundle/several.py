"""One archive for a run of several defects."""

import json
from pathlib import Path

from ..errors import InputError
from ..report.index import index_html
from ..results import scenario, summary
from ..system.ownership import write_ours
from .write import archive_of, contents_of


def holds_several(out: Path) -> bool:
    """`check` writes into the same folder by default, so the later of the two runs counts."""
    several, single = out / summary.FILE, out / "result.json"
    return several.exists() and (not single.exists() or several.stat().st_mtime > single.stat().st_mtime)


def write_one_archive(out: Path) -> tuple[Path, list[str]]:
    """Its path, and notes on where it had to differ from what was tested."""
    entries = summary.load_summary(out)
    whole: dict[str, str | bytes] = {
        summary.PAGE: index_html(entries),
        summary.FILE: json.dumps([entry.model_dump() for entry in entries], indent=1),
    }
    logs: dict[str, str] = {}
    notes = []
    for entry in entries:
        if not entry.folder:
            continue
        folder = out / entry.folder
        contents = contents_of(folder, with_script=(folder / scenario.FILE).exists())
        if contents.verdict != entry.verdict:
            raise InputError(f"{folder} has changed since the summary was written. Run the defects again.")
        whole |= {f"{entry.folder}/{name}": content for name, content in contents.whole.items()}
        logs |= {f"{entry.folder}/{name}": text for name, text in contents.logs.items()}
        notes += [f"{entry.defect}: {note}" for note in contents.notes]
    write_ours(out, "evidence.zip", archive_of(whole, logs))
    return out / "evidence.zip", notes
