"""`hunt` for a notebook."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, SetupError
from ..report import cards
from ..results.hunt import PAGE, Finding, Hunt
from ..system.lifetime import dies_with_us


@dataclass(frozen=True, repr=False)
class Hunted(cards.Card):
    findings: list[Finding]
    workloads: int
    folder: Path


def hunt(
    vllm: str,
    *,
    patches: Sequence[str | Path] = (),
    seconds: float = 60,
    seed: int = 0,
    jobs: int | None = None,
    device: str = "auto",
    out: str | Path = "hunt",
) -> Hunted:
    """Search a build for scheduler and cache defects. Interrupting the kernel keeps what was found.

    Args:
        vllm: A release from "0.28.0" on, "latest", a checkout, or the path of an interpreter.
        patches: Files with a change of yours. Each finding then says whether stock has it too.
        seconds: How long each core searches.
        seed: Another seed tries other workloads.
        jobs: How many cores search. By default, all.
        device: Where the real engine confirms the findings: "auto", "cpu" or "cuda".
        out: The folder for hunt.html and the findings' notebooks.

    Returns:
        What shows as a table. It has `findings`, with the fields of hunt.json, `workloads` and `folder`.
    """
    folder = Path(out).expanduser()
    words = [f"--vllm={vllm}", f"--seconds={seconds}", f"--seed={seed}", f"--device={device}", f"--out={folder}"]
    words += [f"--patch={path}" for path in ([patches] if isinstance(patches, str | Path) else patches)]
    if jobs is not None:
        words.append(f"--jobs={jobs}")
    _run(words)
    record = Hunt.load(folder)
    rows = [
        {
            "Finding": each.sentence,
            "Confirmed": "yes" if each.confirmed else "no",
            "Known as": each.known or "",
            "On stock": "yes" if each.on_stock else "no",
            "Folder": each.folder,
        }
        for each in record.findings
    ]
    shown = [cards.table(rows, record.headline) if rows else cards.note(f"{record.headline}.")]
    shown += map(cards.note, record.caveats + record.not_searched)
    card = cards.joined([*shown, cards.link("Open", os.path.relpath(folder / PAGE))])
    return Hunted(card.text, card.html, record.findings, record.workloads, folder)


def _run(words: list[str]) -> None:
    """In a process of its own, because a kernel's threads make it unsafe to fork."""
    with subprocess.Popen(
        [sys.executable, "-m", "vllm_workbook", "hunt", *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
        preexec_fn=dies_with_us(),
        process_group=0,
    ) as command:
        assert command.stderr is not None
        line, has_error = "", False
        try:
            for line in command.stderr:
                print(line, end="")
                has_error = has_error or line.startswith(("Error: ", "Traceback"))
        except KeyboardInterrupt:
            command.send_signal(signal.SIGINT)
            command.communicate()
            raise
    # 125 with no error is a hunt that ended, and whose result says what it could not do.
    if command.returncode not in (0, 1, 125) or has_error:
        raise (InputError if command.returncode == 2 else SetupError)(line.strip().removeprefix("Error: "))
