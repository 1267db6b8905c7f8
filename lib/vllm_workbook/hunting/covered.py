"""Which lines of vLLM a hunt has run."""

from collections import defaultdict
from dataclasses import dataclass, field

from ..builds.build import Build
from ..experiment.changes import compare


@dataclass
class Covered:
    changed: dict[str, list[int]] = field(default_factory=dict)  # the lines of the user's patches, by file
    lines: dict[str, dict[int, bool]] = field(default_factory=lambda: defaultdict(dict))

    @classmethod
    def between(cls, stock: Build, patched: Build) -> "Covered":
        changed: dict[str, list[int]] = {name: [] for name in stock.differing(patched)}
        for line in compare(stock, patched).record.lines:
            if line.sign == "+" and line.statement:
                changed[line.file].append(line.number)
        return cls(changed)

    def add(self, stretches: list[tuple[str, list[int], bool]]) -> None:
        for file, lines, ran in stretches:
            for line in lines:
                self.lines[file][line] = ran or self.lines[file].get(line, False)

    def gaps(self, searched: tuple[str, ...]) -> list[str]:
        """What of the patches the hunt says nothing about."""
        gaps = []
        for file, changed in self.changed.items():
            if not file.startswith(searched):
                gaps.append(f"The search does not look at {file}, which the patch changes.")
            elif missed := [str(line) for line in changed if self.lines.get(file, {}).get(line) is False]:
                gaps.append(f"These lines of the patch never ran, in {file}: {', '.join(missed)}.")
        return gaps
