"""Takes a hunt through its three stages, and saves what it has after each step of them."""

import re
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Executor, Future, as_completed, wait
from typing import Any

from ..builds.sources import obtain
from ..builds.support import caveats_of
from ..errors import SetupError
from ..inside.words import counted
from ..results.hunt import NOT_REPLAYED, Hunt
from ..system.progress import progress
from .causes import by_cause, fixes_for
from .confirming import Replay
from .covered import Covered
from .examples import Example
from .page import write_hunt
from .rounds import Haul, Round, cured_by, play_round

_FIRST_ROUND, _ROUND = 1000, 2000  # workloads


class Hunter:
    def __init__(self, hunt: Hunt, replay: Replay) -> None:
        self._hunt, self._replay, self._build = hunt, replay, obtain(replay.source)
        self._covered = Covered.between(obtain(replay.stock), self._build) if replay.stock else Covered()
        self._examples: list[Example] = []
        self._not_searched: dict[str, str] = {}
        hunt.caveats = caveats_of(self._build)
        self.save()

    def search(self, executor: Executor, shards: int, seconds: float) -> None:
        """Each shard searches for `seconds`, a round at a time. Imports and shrinking are not counted."""
        hunt, spent, rounds = self._hunt, [0.0] * shards, [0] * shards
        running: dict[Future[Haul], int] = {}

        def begin(shard: int, state: Any) -> None:
            seed, size = f"{hunt.seed}/{shard}/{rounds[shard]}", _ROUND if rounds[shard] else _FIRST_ROUND
            source, stock, left = self._replay.source, self._replay.stock, seconds - spent[shard]
            plan = Round(self._replay.spec.trust, self._covered.changed, seed, size, left, state, list(self._examples))
            running[executor.submit(play_round, source, stock, plan)] = shard
            rounds[shard] += 1

        for shard in range(shards):
            begin(shard, None)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                shard, haul = running.pop(future), future.result()
                spent[shard] += haul.seconds
                hunt.seconds = round(min(seconds, sum(spent) / shards), 1)
                self._take(haul)
                progress.print(f"  {hunt.seconds:.0f} of {seconds:g} s: {hunt.workloads:,} workloads")
                if spent[shard] < seconds:
                    begin(shard, haul.state)
        if not (hunt.workloads or self._examples):
            why = next(iter(hunt.not_searched), "vLLM refused every engine that it tried to start.")
            raise SetupError(f"The search cannot run on vLLM {hunt.vllm}. {why}")

    def recognise(self, executor: Executor) -> None:
        """Find the examples that a catalogued fix cures."""
        examples = [each for each in self._examples if each.on_stock]
        if not examples:
            return
        fixes = dict(fixes_for(self._build))
        progress.print(f"Trying the catalogue's fixes on them: {', '.join(fixes) or 'none applies'}")
        cures = {
            name: executor.submit(cured_by, self._replay.source, fix, examples, self._replay.spec.trust)
            for name, fix in fixes.items()
        }
        for name, future in cures.items():
            for example, is_cured in zip(examples, future.result(), strict=True):
                if is_cured:
                    example.cured_by = example.cured_by or name

    def confirm(self, executor: Executor) -> None:
        groups = self.list_causes()
        if groups:
            progress.print(
                f"They come down to {counted(len(groups), 'cause')}. Each takes about half a minute to replay."
            )
        findings = self._hunt.findings
        running = {
            executor.submit(self._replay.confirm, group, finding.folder): place
            for place, (group, finding) in enumerate(zip(groups, findings, strict=True))
        }
        for future in as_completed(running):
            finding = findings[running[future]] = future.result()
            state = "confirmed" if finding.confirmed else "unconfirmed"
            progress.print(f"  {state}{self._whose(finding.on_stock)}: {finding.sentence}")
            self.save()
        self._hunt.finished = True
        self.save()

    def list_causes(self) -> list[list[Example]]:
        """Give each cause a folder with its script, once. It stays unconfirmed until it has been replayed."""
        groups = by_cause(self._examples)
        if not self._hunt.findings:
            for number, (first, *_) in enumerate(groups, 1):
                folder = f"finding-{number:02}-{re.sub('[^a-z]+', '-', first.kind.lower())}"
                self._hunt.findings.append(self._replay.leave_unconfirmed(first, folder, NOT_REPLAYED))
        self.save()
        return groups

    def save(self) -> None:
        write_hunt(self._replay.out, self._hunt, self._covered, self._build)

    def _whose(self, on_stock: bool) -> str:
        if not self._hunt.patches:
            return ""
        return ", and stock has it too" if on_stock else ", and new with the patch"

    def _take(self, haul: Haul) -> None:
        hunt, before = self._hunt, {group[0].sentence for group in by_cause(self._examples)}
        hunt.workloads += haul.workloads
        hunt.steps += haul.steps
        hunt.cpu_seconds = round(hunt.cpu_seconds + haul.cpu_seconds, 1)
        hunt.tried = dict(Counter(hunt.tried) + Counter(haul.tried))
        hunt.has_failed = hunt.has_failed or bool(haul.failures)
        lacking = dict.fromkeys(haul.lacking, "this build has no layer that saves checkpoints")
        self._not_searched = lacking | self._not_searched | haul.failures
        hunt.not_searched = [f"Not searched with {model}: {why}." for model, why in self._not_searched.items()]
        self._covered.add(haul.lines)
        self._examples += haul.examples
        for first, *_ in by_cause(self._examples):
            if first.sentence not in before:
                progress.print(f"  on the ledger{self._whose(first.on_stock)}: {first.sentence}")
        self.save()
