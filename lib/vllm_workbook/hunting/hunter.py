"""Takes a hunt through its three stages, and saves what it has after each step of them."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, as_completed, wait
from typing import Any

from ..builds.sources import obtain
from ..builds.support import caveats_of
from ..errors import SetupError
from ..inside.compat import at_least
from ..inside.hunt.target import Example, Gaps, Round, Target
from ..inside.targets import targets
from ..inside.words import counted, listed
from ..results.hunt import NOT_REPLAYED, Cell, Hunt
from ..system.progress import progress
from .causes import by_cause, fixes_for
from .confirming import Replay
from .covered import Covered
from .page import write_hunt
from .rounds import Haul, cured_by, play_round


class Hunter:
    def __init__(self, hunt: Hunt, replay: Replay) -> None:
        self._hunt, self._replay, self._build = hunt, replay, obtain(replay.source)
        self._covered = Covered.between(obtain(replay.stock), self._build) if replay.stock else Covered()
        self._examples: list[Example] = []
        self._gaps: dict[str, str] = {}
        hunt.caveats = caveats_of(self._build)
        self.save()

    def search(self, executor: Executor, shards: int, seconds: float, only: Sequence[str]) -> None:
        """The targets share the time."""
        hunt = self._hunt
        for name in hunt.targets:
            target, cases = targets()[name], hunt.workloads
            plan = Round(name, "", 0, seconds / len(hunt.targets), only, 0, shards, self._covered.changed)
            if at_least(self._build.version, target.since):
                self._search(executor, target, plan)
                why = "none of its cases could be tried" if hunt.workloads == cases else ""
            else:
                why = f"it needs vLLM {target.since} or later"
            if why:
                self._note(Gaps(failures={f"the target {name}": why}))
        if not (hunt.workloads or self._examples):
            raise SetupError(f"The search cannot run on vLLM {hunt.vllm}. {hunt.not_searched[0]}")

    def recognise(self, executor: Executor) -> None:
        """Find the examples that a catalogued fix cures."""
        source, trust = self._replay.source, self._replay.spec.trust
        for name in self._hunt.targets:
            examples = [each for each in self._reported() if each.on_stock and each.target == name]
            if not examples:
                continue
            fixes = dict(fixes_for(self._build, targets()[name]))
            progress.print(f"Trying the catalogue's fixes on them: {', '.join(fixes) or 'none applies'}")
            cures = {defect: executor.submit(cured_by, source, fix, examples, trust) for defect, fix in fixes.items()}
            for defect, future in cures.items():
                for example, is_cured in zip(examples, future.result(), strict=True):
                    if is_cured:
                        example.cured_by = example.cured_by or defect

    def confirm(self, executor: Executor) -> None:
        groups = self.list_causes()
        if groups:
            progress.print(f"They come down to {counted(len(groups), 'cause')}. Each takes up to a minute to replay.")
        findings = self._hunt.findings
        running = {
            executor.submit(self._replay.confirm, group, finding.folder): place
            for place, (group, finding) in enumerate(zip(groups, findings, strict=True))
        }
        for number, future in enumerate(as_completed(running), 1):
            finding = findings[running[future]] = future.result()
            state = "confirmed" if finding.confirmed else "unconfirmed"
            progress.print(f"  {number} of {len(groups)}, {state}: {finding.sentence}")
            self.save()
        self._hunt.finished = True
        self.save()

    def list_causes(self) -> list[list[Example]]:
        """Give each cause a folder with its script, once. It stays unconfirmed until it has been replayed."""
        groups = by_cause(self._reported())
        if not self._hunt.findings:
            for number, group in enumerate(groups, 1):
                folder = f"finding-{number:02}-{re.sub('[^a-z]+', '-', group[0].kind.lower())}"
                self._hunt.findings.append(self._replay.leave_unconfirmed(group[0], folder, NOT_REPLAYED))
                for cell in filter(None, map(self._cell_of, group)):
                    cell.findings = sorted({*cell.findings, folder})
        self.save()
        return groups

    def save(self) -> None:
        write_hunt(self._replay.out, self._hunt, self._covered, self._build)

    def _search(self, executor: Executor, target: Target[Any], whole: Round) -> None:
        """Each shard searches a round at a time. Imports are not counted."""
        hunt, replay, before = self._hunt, self._replay, self._hunt.seconds
        spent, rounds = [0.0] * whole.shards, [0] * whole.shards
        running: dict[Future[Haul], int] = {}

        def begin(shard: int, state: Any) -> None:
            plan = dataclasses.replace(
                whole,
                seed=f"{hunt.seed}/{shard}/{rounds[shard]}",
                cases=target.cases_of_a_round // (1 if rounds[shard] else 2),
                seconds=whole.seconds - spent[shard],
                shard=shard,
                state=state,
            )
            known = [example for example in self._examples if example.target == target.name]
            running[executor.submit(play_round, replay.source, replay.stock, plan, known, replay.spec.trust)] = shard
            rounds[shard] += 1

        for shard in range(whole.shards):
            begin(shard, None)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                shard, haul = running.pop(future), future.result()
                spent[shard] += haul.seconds
                mean = min(whole.seconds, sum(spent) / whole.shards)
                hunt.seconds = round(before + mean, 1)
                self._take(target, haul)
                progress.print(f"  {target.name}, {mean:.0f} of {whole.seconds:.0f} s: {hunt.workloads:,} cases")
                if spent[shard] < whole.seconds and haul.cases:
                    begin(shard, haul.state)

    def _reported(self) -> list[Example]:
        """With a patch, stock's own faults are only counted."""
        return [example for example in self._examples if not (self._hunt.patches and example.on_stock)]

    def _cell_of(self, example: Example) -> Cell | None:
        target = targets()[example.target]
        cells = target.cells(target.read(example.case))
        return self._hunt.cell(target.name, cells[0], cells[1][-1]) if cells else None

    def _note(self, gaps: Gaps) -> None:
        self._hunt.has_failed = self._hunt.has_failed or bool(gaps.failures)
        self._gaps = gaps.failures | gaps.limits | self._gaps | gaps.failures
        parts: dict[str, list[str]] = {}
        for part, why in self._gaps.items():
            parts.setdefault(why, []).append(part)
        self._hunt.not_searched = [f"Not searched with {listed(some)}: {why}." for why, some in parts.items()]

    def _take(self, target: Target[Any], haul: Haul) -> None:
        hunt, before = self._hunt, {target.sentence(each) for each in self._reported() if each.target == target.name}
        hunt.workloads += haul.cases
        hunt.steps += haul.steps
        hunt.stocks_faults += haul.on_stock
        hunt.cpu_seconds = round(hunt.cpu_seconds + haul.cpu_seconds, 1)
        hunt.tried = dict(Counter(hunt.tried) + Counter(haul.tried))
        for row, columns in haul.passed.items():
            for column, count in columns.items():
                hunt.cell(target.name, row, column).passed += count
        for cell in filter(None, map(self._cell_of, haul.examples)):
            cell.failed += 1
        self._note(haul.gaps)
        self._covered.add(haul.lines)
        self._examples += haul.examples
        for first, *_ in by_cause(self._reported()):
            if first.target == target.name and target.sentence(first) not in before:
                progress.print(f"  in the search: {target.sentence(first)}")
        self.save()
