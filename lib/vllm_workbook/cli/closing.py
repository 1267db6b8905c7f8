"""How `run` ends: a table, and for several defects a summary and a page."""

import contextlib
from pathlib import Path

from rich.console import Console
from rich.table import Table

from ..errors import InputError
from ..report.index import write_index
from ..results.summary import FILE, PAGE, Entry, caveats_in, load_summary
from ..runner.devices import has_gpu
from .narration import short


def close(out: Path, entries: list[Entry]) -> None:
    table = Table("Defect", "vLLM", "Verdict", "Device", "Page", box=None, pad_edge=False)
    for entry in entries:
        page = short(out / entry.folder / "report.html") if entry.folder else ""
        table.add_row(entry.defect, entry.vllm, entry.verdict, entry.device, page)
    console = Console(width=1000, markup=False, highlight=False)
    console.print("", table)
    for caveat in caveats_in(entries):
        console.print(f"Warning: {caveat}")
    on_cpu = [entry for entry in entries if entry.why_cpu]
    if on_cpu and has_gpu():
        for entry in on_cpu:
            what = entry.defect if entry.device == "cpu" else f"part of {entry.defect}"
            console.print(f"This machine has a GPU, but {what} ran on CPU: {entry.why_cpu}.")
    if len(entries) > 1:
        write_index(out, entries)
        console.print(f"All of them: {short(out / PAGE)}")
    elif (out / FILE).exists():  # an earlier summary must not speak for a folder that was just replaced
        [new] = entries
        with contextlib.suppress(InputError):  # it is someone else's file
            write_index(out, [new if old.folder == new.folder else old for old in load_summary(out)])
