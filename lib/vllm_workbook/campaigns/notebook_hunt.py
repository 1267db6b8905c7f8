"""`hunt` for a notebook."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..execution.child import call_apart
from ..report import cards
from ..results.hunt import PAGE, Finding, Hunt
from ..spec.spec import Spec


@dataclass(frozen=True, repr=False)
class Hunted(cards.Card):
    findings: list[Finding]
    workloads: int
    folder: Path


def hunt(
    vllm: str,
    *,
    patches: Sequence[str | Path] = (),
    targets: str | Sequence[str] = (),
    parsers: str | Sequence[str] = (),
    seconds: float = 60,
    seed: int = 0,
    jobs: int | None = None,
    device: str = "auto",
    out: str | Path = "hunt",
) -> Hunted:
    """Search a build for defects. Interrupting the kernel keeps what was found.

    Args:
        vllm: A release from "0.28.0" on, "latest", a checkout, or the path of an interpreter.
        patches: Files with a change of yours. Only what stock gets right is then a finding.
        targets: "scheduler", "connectors", "front-end" or "all". By default the first, or those that a patch touches.
        parsers: Only the front end's set-ups that use these tool or reasoning parsers.
        seconds: How long each core searches.
        seed: Another seed tries other cases.
        jobs: How many cores search. By default, all.
        device: Where the real vLLM confirms the findings: "auto", "cpu" or "cuda".
        out: The folder for hunt.html and the findings' notebooks.

    Returns:
        What shows as a table. It has `findings`, with the fields of hunt.json, `workloads` and `folder`.
    """
    folder = Path(out).expanduser()
    spec = Spec.of(vllm=vllm, patches=patches, device=device)
    search = {"seconds": seconds, "seed": seed, "jobs": jobs, "targets": _names(targets), "only": _names(parsers)}
    call_apart("hunting.hunt:hunt", spec, search, folder, tell=print)  # a kernel's threads make it unsafe to fork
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


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
