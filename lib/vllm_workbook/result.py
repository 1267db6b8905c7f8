"""result.json. Stored results must open in every later release: only add fields, each with a default."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from .runner.failures import Failure

Role = Literal["control", "stock", "fixed"]
Level = Literal["engine", "component"]
Outcome = Literal["healthy", "symptom", "other-failure", "could-not-run"]
Verdict = Literal["fix-confirmed", "fix-failed", "reproduced", "not-reproduced", "inconclusive"]


class ArmRecord(BaseModel):
    role: Role
    label: str
    outcome: Outcome
    detail: str
    warning: str = ""
    level: Level = "engine"
    device: str = ""
    vllm: str | None = None  # as seen inside the process
    log: str = ""
    trace: str = ""  # a relative path, if it was traced
    inputs: str = ""  # a hash of the scenario, its arguments and its variables
    preconditions: dict[str, bool] = {}
    value: Any = None
    failure: Failure | None = None
    seconds: float = 0.0
    warm: bool = False  # forked from a process that had imported vLLM
    device_note: str = ""
    imported_from: str = ""
    patched_files: dict[str, str | None] = {}
    versions: dict[str, str] = {}
    stand_ins: list[str] = []
    overrides: list[str] = []
    engine_args: list[dict[str, Any]] = []
    env: dict[str, str] = {}

    def read_log(self, folder: Path) -> str:
        path = folder / self.log
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


class PatchRecord(BaseModel):
    name: str
    sha256: str
    path: str  # of its copy in the result folder


class ScriptRecord(BaseModel):
    name: str  # its copy is in the result folder's script/
    arguments: list[str] = []
    symptom: str | None = None
    is_pytest: bool = False


class UpstreamRecord(BaseModel):
    """vLLM's own tests, on stock and on the fix. Each list holds pytest's ids."""

    paths: list[str]
    origin: str
    changed_files: dict[str, bool] = {}  # test files that the fix changes, and whether that applied
    cut_short: str = ""  # why a run did not get through its tests
    logs: list[str] = []
    mended: list[str] = []
    broken: list[str] = []
    undecided: list[str] = []  # they pass on stock, and the fixed run does not tell
    passing: int = 0  # on both
    failing: list[str] = []  # on both
    could_not_run: dict[str, str] = {}  # with the reason

    @property
    def summary(self) -> str:
        counts = {
            "broken by the fix": len(self.broken),
            "mended by it": len(self.mended),
            "passing on both": self.passing,
            "failing on both": len(self.failing),
            "that could not run": len(self.could_not_run) + len(self.undecided),
        }
        text = ", ".join(f"{count} {what}" for what, count in counts.items())
        return f"Upstream tests: {text}." + f" A run was cut short: {self.cut_short}." * bool(self.cut_short)


class Result(BaseModel):
    format: Literal[1] = 1
    defect: str
    title: str = ""
    verdict: Verdict = "inconclusive"
    reason: str = "The run ended before it reached a verdict."
    started: str = ""
    command: str = ""  # repeats the run
    arms: list[ArmRecord] = []
    extras: list[ArmRecord] = []  # rival fixes and sweeps, which have no say in the verdict
    patches: list[PatchRecord] = []
    script: ScriptRecord | None = None  # for `check`
    environment: dict[str, str] = {}
    lacks: str = ""  # the feature that the defect lives in, if the build has none
    upstream_tests: list[UpstreamRecord] = []

    def save(self, folder: Path) -> None:
        partial = folder / "result.json.part"
        partial.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")
        partial.replace(folder / "result.json")

    @classmethod
    def load(cls, folder: Path) -> "Result":
        return cls.model_validate_json((folder / "result.json").read_bytes())
