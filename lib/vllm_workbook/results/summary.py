"""summary.json: what a run of several defects found. Users store it, so only add fields."""

from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from ..errors import InputError
from ..system.ownership import write_ours
from .caveats import gathered
from .result import Result, Verdict

FILE, PAGE = "summary.json", "index.html"


class Entry(BaseModel):
    defect: str
    vllm: str  # a bare release number only for the official wheel
    device: str  # "cpu", "cuda", "cuda and cpu", or "none" if no arm ran
    verdict: Verdict
    reason: str = ""
    title: str = ""
    why_cpu: str = ""
    folder: str = ""  # beside this file; empty if the run left none
    caveats: list[str] = []

    @classmethod
    def of(cls, result: Result, vllm: str) -> "Entry":
        kinds = sorted({arm.device for arm in result.arms}, reverse=True)
        chosen = result.environment.get("Device", "")
        notes = [arm.device_note for arm in result.arms if arm.device_note]
        why_cpu = next(iter(notes), chosen.removeprefix("CPU (").removesuffix(")")) if "cpu" in kinds else ""
        return cls(
            defect=result.defect,
            vllm=vllm,
            device=" and ".join(kinds) or "none",
            verdict=result.verdict,
            reason=result.reason,
            title=result.title,
            why_cpu=why_cpu,
            folder=result.folder.name,
            caveats=result.caveats,
        )


def caveats_in(entries: list[Entry]) -> list[str]:
    return gathered((entry.defect, entry.caveats) for entry in entries)


_ENTRIES = TypeAdapter(list[Entry])


def save_summary(out: Path, entries: list[Entry]) -> None:
    write_ours(out, FILE, _ENTRIES.dump_json(entries, indent=1) + b"\n")


def load_summary(out: Path) -> list[Entry]:
    try:
        entries = _ENTRIES.validate_json((out / FILE).read_bytes())
    except ValueError:
        raise InputError(f"{out / FILE} is not the summary of a run, or is damaged.") from None
    for entry in entries:
        if "/" in entry.folder or entry.folder == "..":
            raise InputError(f"{out / FILE} names {entry.folder}, which is outside its folder.")
    return entries


def refuse_foreign_summary(out: Path) -> None:
    if (out / FILE).exists():
        load_summary(out)
    elif (out / PAGE).exists():
        raise InputError(f"{out / PAGE} is not from an earlier run, and would be replaced. Choose another --out.")
