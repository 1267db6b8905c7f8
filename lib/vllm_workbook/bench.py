"""Where a case's arms run: a stock build, a device, and the result folder that records them."""

import importlib.metadata
import itertools
import os
import platform
import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from .builds.build import Build, find, obtain
from .builds.patches import Patch
from .folders import RESULT_FOLDER, claim
from .inside import settings
from .locations import cache_folder
from .report.redact import redact_tree, redactor
from .result import ArmRecord, Level, Outcome, PatchRecord, Result, Role, Verdict
from .runner.choice import choose_device
from .runner.devices import survey
from .runner.job import Job
from .runner.run import Run, run

_VALUE_IN_RESULT = 20_000  # characters


class Bench:
    def __init__(self, name: str, title: str, vllm: str, device: str, timeout: float) -> None:
        source = find(vllm)
        survey(device)  # refuses --device cuda before a slow install
        given = os.environ.get(RESULT_FOLDER)
        self.folder = Path(given) if given else claim(cache_folder("runs") / name)
        self.timeout = timeout
        self.result = Result(defect=name, title=title, started=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"))
        self.result.save(self.folder)
        self._numbers = itertools.count(1)
        self.stock = obtain(source)
        integrity = self.stock.check_integrity()
        self.device = choose_device(device, self.stock, self.folder / "logs/gpu-trial.log")
        self.result.environment = {
            "vLLM": f"{self.stock.version}: {self.stock.origin}",
            "Stock files": integrity,
            "Device": str(self.device),
            "Machine": f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, {platform.system()}",
            "Workbook": importlib.metadata.version("vllm-workbook"),
        }
        self.result.save(self.folder)

    def keep(self, patches: list[Patch], fixed: Build) -> None:
        """Copy the fix into the result folder."""
        for patch in patches:
            path = f"patches/{patch.name}"
            (self.folder / "patches").mkdir(exist_ok=True)
            (self.folder / path).write_bytes(patch.raw)
            self.result.patches.append(PatchRecord(name=patch.name, sha256=patch.sha256, path=path))
        if fixed.notes:
            self.result.environment["Patch notes"] = "; ".join(fixed.notes)

    def log_for(self, label: str) -> Path:
        slug = re.sub(r"[^a-z0-9]+", "-", label.lower()).strip("-")[:60]
        return self.folder / "logs" / f"{next(self._numbers):02}-{slug}.log"

    def hang_counts(self) -> bool:
        seconds = [arm.seconds for arm in self.result.arms if arm.outcome in ("healthy", "symptom")]
        return bool(seconds) and max(seconds) < self.timeout / 2

    def run(
        self, role: Role, label: str, level: Level, job: Job, build: Build, judge: Callable[[Run], tuple[Outcome, str]]
    ) -> tuple[ArmRecord, Run]:
        device, log = self.device.narrowed_to(job.gpus_needed), self.log_for(f"{role} {label}")
        ran = run(job, build, device, log, self.timeout)
        outcome, detail = judge(ran)
        preconditions: dict[str, bool] = {}
        for claim_, held in ran.events.get("precondition", []):
            preconditions[claim_] = preconditions.get(claim_, False) or held
        seen, clean = ran.identity, redactor()
        engines = [settings.engine_arguments(device.kind, build.version, engine) for engine in job.engines]
        record = ArmRecord(
            role=role,
            label=label,
            outcome=outcome,
            detail=" ".join(detail.split()),
            level=level,
            device=device.kind,
            device_note=device.reason if device.kind != self.device.kind else "",
            vllm=seen.get("vllm"),
            log=str(log.relative_to(self.folder)),
            inputs=job.fingerprint,
            preconditions=preconditions,
            value=ran.value if len(str(ran.value)) <= _VALUE_IN_RESULT else "(too long to store)",
            failure=ran.failure,
            seconds=round(ran.seconds, 1),
            warm=ran.warm,
            imported_from=clean(seen.get("package", "")),
            patched_files=seen.get("hashes", {}),
            versions=seen.get("versions", {}),
            stand_ins=sorted(set(ran.events.get("stand-in", []))),
            overrides=sorted(set(ran.events.get("override", []))),
            engine_args=redact_tree(engines, clean),
            env=redact_tree(settings.environment(device.kind, build.version, job.env), clean),
        )
        return record, ran

    def not_run(self, role: Role, label: str, level: Level, job: Job, why: str) -> tuple[ArmRecord, Run]:
        log = self.log_for(f"{role} {label}")
        log.parent.mkdir(exist_ok=True)
        log.write_text(f"Not run: {why}\n", encoding="utf-8")
        record = ArmRecord(
            role=role,
            label=label,
            outcome="could-not-run",
            detail=why,
            level=level,
            device=self.device.kind,
            log=str(log.relative_to(self.folder)),
            inputs=job.fingerprint,
        )
        return record, Run("aborted", why)

    def conclude(self, verdict: Verdict, reason: str) -> None:
        self.result.verdict, self.result.reason = verdict, reason
        self.result.save(self.folder)

    def reopen(self) -> None:
        """Save the arms so far. Any earlier verdict no longer speaks for them."""
        self.conclude("inconclusive", Result.model_fields["reason"].default)
