"""Where a case's arms run: a stock build, a device, and the result folder that records them."""

import importlib.metadata
import itertools
import os
import platform
import re
from datetime import UTC, datetime
from pathlib import Path

from .builds.build import Build
from .builds.patches import Patch
from .builds.sources import find, obtain
from .errors import InputError, SetupError
from .folders import RESULT_FOLDER, claim
from .inside import settings
from .locations import cache_folder, hold
from .report.redact import hide_own_secrets, redact_tree, redactor
from .result import ArmRecord, PatchRecord, Result, Role, Verdict
from .runner.choice import choose_device
from .runner.devices import Device, survey
from .runner.failures import Failure
from .runner.job import Job
from .runner.run import Run, run
from .upstream.compare import weigh
from .verdict import decide

_VALUE_IN_RESULT = 20_000  # characters


class Bench:
    def __init__(
        self, name: str, title: str, vllm: str, device: str, timeout: float, most_gpus: int | None = 2
    ) -> None:
        if not isinstance(vllm, str):
            raise InputError(f"Give the release as a string, such as '0.30.0': as a number it arrived as {vllm}.")
        if not timeout > 0:
            raise InputError(f"The time limit must be above 0 seconds, not {timeout}.")
        self.source = find(vllm)
        survey(device)  # refuses --device cuda before a slow install
        hold()
        given = os.environ.get(RESULT_FOLDER)
        self.folder = Path(given) if given else claim(cache_folder("runs") / name)
        self.timeout, self.clean = timeout, redactor()
        self.result = Result(defect=name, title=title, started=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"))
        self.result.save(self.folder)
        self._numbers = itertools.count(1)
        self.stock = obtain(self.source)
        integrity = self.stock.check_integrity()
        self.device = choose_device(device, self.stock, self.folder / "logs/gpu-trial.log", most_gpus)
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
        self.result.patches = []
        self.result.environment.pop("Patch notes", None)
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

    @staticmethod
    def trace_beside(log: Path) -> Path:
        return log.with_suffix(".trace.jsonl")

    def hang_counts(self) -> bool:
        seconds = [arm.seconds for arm in self.result.arms if arm.outcome in ("healthy", "symptom")]
        return bool(seconds) and max(seconds) < self.timeout / 2

    def compare_with(self, fixed: Build) -> Build:
        """Take another build as the fix. It must be as sound as stock, and able to use the same device."""
        fixed.check_integrity()
        if self.device.kind == "cuda" and fixed.python != self.stock.python:
            choose_device("cuda", fixed, self.folder / "logs/gpu-trial-fixed.log", most_gpus=None)
        self.result.environment["Fixed build"] = f"{fixed.version}: {fixed.origin}"
        return fixed

    def record(
        self, role: Role, label: str, ran: Run, build: Build, device: Device, log: Path, inputs: str
    ) -> ArmRecord:
        """The facts of a run. Its outcome is "could-not-run" until someone judges it."""
        _hide_secrets(ran, log)
        preconditions: dict[str, bool] = {}
        for what, held in ran.events.get("precondition", []):
            preconditions[what] = preconditions.get(what, False) or held
        seen, trace, trace_errors = ran.identity, self.trace_beside(log), ran.events.get("trace-error")
        return ArmRecord(
            role=role,
            label=label,
            outcome="could-not-run",
            detail=ran.detail,
            device=device.kind,
            device_note=device.reason if device.kind != self.device.kind else "",
            vllm=seen.get("vllm"),
            log=str(log.relative_to(self.folder)),
            trace=str(trace.relative_to(self.folder)) if trace.exists() and not trace_errors else "",
            warning=f"it could not be traced ({trace_errors[0]})" if trace_errors else "",
            inputs=inputs,
            preconditions=preconditions,
            value=ran.value if len(str(ran.value)) <= _VALUE_IN_RESULT else "(too long to store)",
            failure=ran.failure,
            seconds=round(ran.seconds, 1),
            warm=ran.warm,
            imported_from=self.clean(seen.get("package", "")),
            patched_files={
                name: digest for name, digest in seen.get("hashes", {}).items() if name in build.patched_names
            },
            versions=seen.get("versions", {}),
            stand_ins=sorted(set(ran.events.get("stand-in", []))),
            overrides=sorted(set(ran.events.get("override", []))),
        )

    def run(self, role: Role, label: str, job: Job, build: Build, trace: bool = False) -> tuple[ArmRecord, Run]:
        device, log = self.device.narrowed_to(job.gpus_needed), self.log_for(f"{role} {label}")
        ran = run(job, build, device, log, self.timeout, self.trace_beside(log) if trace else None)
        record = self.record(role, label, ran, build, device, log, job.fingerprint)
        engines = [settings.engine_arguments(device.kind, build.version, engine) for engine in job.engines]
        record.engine_args = redact_tree(engines, self.clean)
        record.env = redact_tree(settings.environment(device.kind, build.version, job.env), self.clean)
        return record, ran

    def not_run(self, role: Role, label: str, job: Job, why: str) -> tuple[ArmRecord, Run]:
        log, ran = self.log_for(f"{role} {label}"), Run("aborted", why)
        log.parent.mkdir(exist_ok=True)
        log.write_text(f"Not run: {why}\n", encoding="utf-8")
        return self.record(role, label, ran, self.stock, self.device, log, job.fingerprint), ran

    def decide(self, fix_in_play: bool, needs_control: bool = True, also_check: Build | None = None) -> None:
        """Reach the verdict, unless a cached build was edited while the arms ran."""
        try:
            for build in {build.package: build for build in (self.stock, also_check) if build}.values():
                build.check_integrity()
        except SetupError as error:
            self.conclude("inconclusive", str(error))
        else:
            self.conclude(*weigh(*decide(self.result.arms, fix_in_play, needs_control), self.result.upstream_tests))

    def conclude(self, verdict: Verdict, reason: str) -> None:
        self.result.verdict, self.result.reason = verdict, reason
        self.result.save(self.folder)

    def reopen(self) -> None:
        """Save the arms so far. Any earlier verdict no longer speaks for them."""
        self.conclude("inconclusive", Result.model_fields["reason"].default)


def _hide_secrets(ran: Run, log: Path) -> None:
    ran.detail = hide_own_secrets(ran.detail)
    ran.failure = ran.failure and Failure(**redact_tree(ran.failure.model_dump(), hide_own_secrets))
    ran.events["error"] = redact_tree(ran.events.get("error", []), hide_own_secrets)
    text = log.read_bytes().decode(errors="surrogateescape") if log.exists() else ""
    if (hidden := hide_own_secrets(text)) != text:
        log.write_bytes(hidden.encode(errors="surrogateescape"))
