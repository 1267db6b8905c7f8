"""The result folder of an experiment: what each run leaves there, and which of it still counts."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path

from ..builds.build import Build
from ..builds.patches import Patch, stored_names
from ..inside.events import (
    BuildSeen,
    Exchanged,
    MiniatureUsed,
    Overridden,
    Printed,
    Refused,
    StandInUsed,
    TraceFailed,
    UntrackedRead,
)
from ..judging.rules import with_next_step
from ..judging.verdict import Decision
from ..results.portable import portable
from ..results.redact import hide_own_secrets, redact_tree, redactor
from ..results.result import ArmRecord, Exchange, PatchRecord, Result
from ..results.run import Run
from ..system.files import sha256_of
from ..system.ownership import adopt, make_room, remove_ours, write_ours

_VALUE_IN_RESULT = 20_000  # characters


class Records:
    def __init__(self, folder: Path, result: Result) -> None:
        self.folder, self.result, self.clean = folder, result, redactor()
        self._numbers = itertools.count(1)
        self._digests: dict[str, str] = {}  # of each file as it was when it was used
        self._sources: list[str] = []
        self.untracked_read: set[str] = set()

    def new_log(self, label: str) -> Path:
        slug = re.sub(r"[^a-z0-9]+", "-", label.lower()).strip("-")[:60]
        return make_room(self.folder, f"logs/{next(self._numbers):02}-{slug}.log")

    def keep_log(self, log: Path) -> str:
        """Take the user's secrets out of it, and give its name in the folder."""
        text = log.read_bytes().decode(errors="surrogateescape") if log.exists() else ""
        if (hidden := hide_own_secrets(text)) != text or not log.exists():
            log.write_bytes(hidden.encode(errors="surrogateescape"))
        return self._seal(log)

    def keep_patches(self, patches: list[Patch]) -> None:
        self.result.patches = []
        for patch, name in zip(patches, stored_names(patches), strict=True):
            self.keep(name, patch.raw)
            self.result.patches.append(PatchRecord(name=patch.name, sha256=patch.sha256, path=name))

    def keep_sources(self, texts: dict[str, str]) -> None:
        """The script and its neighbours, or the scenario, in place of any earlier ones."""
        remove_ours(self.folder, *(set(self._sources) - texts.keys()))
        self._sources = list(texts)
        for name, text in texts.items():
            self.keep(name, text.encode())

    def describe(self, arm: ArmRecord, ran: Run, build: Build, trace: Path | None) -> None:
        """Fill in the facts that need no judging."""
        if seen := ran.first(BuildSeen):
            arm.vllm, arm.versions, arm.imported_from = seen.version, seen.versions, self.clean(seen.package)
            arm.patched_files = {name: sha for name, sha in seen.hashes.items() if name in build.patched_names}
        arm.seconds, arm.warm, arm.hash_seed = round(ran.seconds, 1), ran.warm, ran.hash_seed
        self.untracked_read.update(read.name for read in ran.all(UntrackedRead))
        arm.refused = [self.clean(each.what) for each in ran.all(Refused)]
        arm.stand_ins = sorted({used.name for used in ran.all(StandInUsed)})
        arm.overrides = sorted({change.what for change in ran.all(Overridden)})
        arm.exchanges = [Exchange(**each._asdict()) for each in ran.all(Exchanged)]
        if self.result.script and not self.result.script.is_shell:
            arm.printed = [each.line for each in ran.all(Printed)][-30:]
        arm.miniatures = {self.clean(model): what for model, what in ran.all(MiniatureUsed)}
        for model, what in arm.miniatures.items():
            if (caveat := f"In place of {model}, there ran {what}.") not in self.result.caveats:
                self.result.caveats.append(caveat)
        if self.result.script is None:
            arm.value = ran.value if len(str(ran.value)) <= _VALUE_IN_RESULT else "(too long to store)"
        if trace and trace.exists():
            name = self._seal(trace)
            arm.trace = "" if ran.has(TraceFailed) else name

    def conclude(self, decision: Decision) -> None:
        result = self.result
        result.verdict, result.reason, result.cause = decision.verdict, decision.reason, decision.cause
        result.evidence = decision.evidence
        self.save()

    def save(self) -> None:
        result = self.result
        result.files = {name: self._digests[name] for name in [*result.named_files(), *self._sources]}
        result.spec = portable(result)
        result.save(self.folder)

    def reopen(self) -> None:
        """Save the arms so far. Any earlier verdict no longer speaks for them."""
        reason = with_next_step("stopped", "The run ended before it reached a verdict.")
        self.conclude(Decision("inconclusive", reason, "stopped"))

    def keep(self, name: str, content: bytes) -> None:
        self._digests[name] = sha256_of(write_ours(self.folder, name, content))

    def _seal(self, path: Path) -> str:
        name = str(path.relative_to(self.folder))
        self._digests[name] = sha256_of(path)
        adopt(self.folder, {name: self._digests[name]})
        return name


def without_secrets(arm: ArmRecord, clean: Callable[[str], str]) -> ArmRecord:
    """Whoever makes the bundle may no longer have the variables that tell what is secret."""
    arm.engine_args, arm.env = redact_tree(arm.engine_args, clean), redact_tree(arm.env, clean)
    arm.borrowed = [(clean(name), digest) for name, digest in arm.borrowed]
    return ArmRecord.model_validate(redact_tree(arm.model_dump(), hide_own_secrets))
