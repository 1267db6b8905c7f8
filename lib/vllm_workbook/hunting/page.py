"""hunt.html and hunt.json."""

from pathlib import Path
from typing import Any

from ..builds.build import Build
from ..inside.targets import targets
from ..report.cards import render
from ..results.hunt import PAGE, Hunt
from ..results.redact import redactor
from ..system.ownership import write_ours
from .covered import Covered


def write_hunt(out: Path, hunt: Hunt, covered: Covered, build: Build) -> None:
    clean, shared = redactor(out), hunt.model_copy(deep=True)
    searched = [targets()[name] for name in hunt.targets]
    shared.command, shared.caveats = (
        clean(hunt.command),
        hunt.caveats + covered.gaps(sum((target.code for target in searched), ())),
    )
    shared.not_searched = list(map(clean, hunt.not_searched))
    for finding in shared.findings:
        finding.detail, finding.command = clean(finding.detail), clean(finding.command)
    shared.save(out)
    page = render(
        "hunt.html",
        hunt=shared,
        has_page=lambda finding: (out / finding.folder / "report.html").exists(),
        targets=searched,
        files=[
            _file(build, name, covered) for name in sorted(covered.lines, key=lambda name: name not in covered.changed)
        ],
    )
    write_ours(out, PAGE, page)


def _file(build: Build, name: str, covered: Covered) -> dict[str, Any]:
    ran, texts = covered.lines[name], (build.read(name) or b"").decode(errors="replace").split("\n")
    lines = [(number, text, ran.get(number)) for number, text in enumerate(texts, 1)]
    return {"name": name, "ran": sum(ran.values()), "total": len(ran), "lines": lines if any(ran.values()) else []}
