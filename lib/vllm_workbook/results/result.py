"""result.json. Stored results must open in every later release: only add fields, each with a default."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, PrivateAttr

from ..inside.words import counted
from ..spec.spec import Spec
from ..system.ownership import write_ours
from .failures import Failure

Role = Literal["control", "stock", "fixed"]
Level = Literal["engine", "component"]
Outcome = Literal["healthy", "symptom", "other-failure", "could-not-run"]
Verdict = Literal["fix-confirmed", "fix-failed", "reproduced", "not-reproduced", "inconclusive"]
# Why the workbook added a run of its own accord.
Purpose = Literal["reversal", "round", "control", "canary"]

FIX_DIFF = "patches/builds/fix.diff"

# The earliest results have no cause, and a matrix that it began needs this one.
_MISFIT_IN_WORDS = re.compile(r"does not fit this release's interface|a module is missing.*'vllm[.']")


class Survived(BaseModel):
    """An exception that did not end the run."""

    signature: str
    summary: str
    in_vllm: bool
    in_fix: bool = False  # an accident on one of the fix's own lines


class PathRecord(BaseModel):
    """The path that the user's own code took. A step is a file, a line and a column."""

    passed: list[str] = []  # the steps that it got past, or left by a refusal that it expected
    passed_over: list[str] = []  # in words, the checks that it should have made
    due: list[str] = []  # if it failed, the steps that a cured run must get past
    accusing: list[str] = []  # those that printed the symptom, and must not run again
    full_loops: list[str] = []  # they had items
    failing_loops: list[str] = []  # they always had items, and it failed in them
    empty_loops: dict[str, bool] = {}  # and whether they were always empty


class Exchange(BaseModel):
    """A request that a server took, and its response."""

    method: str
    path: str
    request: str
    status: int
    response: str


class ArmRecord(BaseModel):
    role: Role
    label: str
    outcome: Outcome
    detail: str
    warning: str = ""
    level: Level = "engine"
    device: str = ""
    vllm: str | None = None  # as seen inside the process
    build: str = ""  # the release's number, if it is the official wheel, and otherwise what it is
    log: str = ""
    trace: str = ""  # a relative path, if it was traced
    traced: bool = False  # whether a trace was asked for
    code: str = ""  # a hash of the scenario or script
    job: str = ""  # ...and of its arguments and variables
    inputs: str = ""  # ...and of what it was expected to give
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
    purpose: Purpose | None = None
    number: int = 0  # which repeat it is, from 0
    hash_seed: str = ""
    cause: str = ""  # a code from the table of causes
    named: bool | None = None  # whether it is the symptom that was named; None if any failure would do
    signature: str = ""  # equal for runs that failed in the same way
    called: bool = False  # vLLM's code ran, beyond being imported
    first_called: str = ""  # the file of the first such call
    lines: dict[str, list[int]] = {}  # where the fix's statements that ran start; 0 for a file that was only loaded
    borrowed: list[tuple[str, str]] = []  # files that it read and an earlier run wrote, each with a hash
    tests: list[tuple[str, str]] = []  # pytest's ids and results
    survived: list[Survived] = []
    left_out: list[str] = []
    skipped_check: str = ""  # only in older results, where `path` is empty
    path: PathRecord = PathRecord()
    doubts: list[str] = []  # the code of each rule that puts its failure in doubt
    refusals: list[str] = []  # the messages of the exceptions that the fix's own lines raised on purpose
    pool_blocks: int = 0  # of its last engine, if it chose that
    refused: list[str] = []  # what confinement kept from it
    has_no_check: bool = False
    checks_nothing: bool = False  # it has no check, and no symptom was named
    exchanges: list[Exchange] = []
    printed: list[str] | None = None  # the last lines that a Python script's own code printed
    miniatures: dict[str, str] = {}  # what stood in for each model

    @property
    def title(self) -> str:
        """Its label, and why it was run if the user did not ask for it."""
        why = {"reversal": ", again", "round": ", again", "control": ", the control"}.get(self.purpose or "", "")
        return self.label + why

    @property
    def shown_build(self) -> str:
        return (self.vllm and self.build) or self.vllm or "not seen"

    def read_log(self, folder: Path) -> str:
        path = folder / self.log
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


class PatchRecord(BaseModel):
    name: str
    sha256: str
    path: str  # of its copy in the result folder


class ScriptRecord(BaseModel):
    name: str = Field(pattern=r"^[^/]")  # its copy is in the result folder's script/
    arguments: list[str] = []
    symptom: str | None = None
    is_pytest: bool = False
    is_shell: bool = False
    control: list[str] | None = None  # the arguments of its control
    selection: str = Field("", pattern="^(::|$)")  # pytest's "::name"
    serve: str | None = None
    miniature: bool = False
    replies: list[str] = []
    packages: list[str] = []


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
        if self.cut_short:
            return f"Upstream tests: {text}. A run was cut short: {self.cut_short}."
        return f"Upstream tests: {text}."


class ChangedLine(BaseModel):
    """A line of the difference between stock and the fix."""

    file: str
    number: int  # in stock's file if it is deleted, and otherwise in the fixed one
    sign: str  # "+", "-" or " "
    text: str
    statement: int = 0  # the line that an arm reports when this one runs; 0 if it changes no code
    is_compiled: bool = False  # part of a kernel, of which only the definition can be seen to run


class Changes(BaseModel):
    lines: list[ChangedLine] = []
    whole_files: int = 0  # how many files were watched only for being loaded
    unwatched: str = ""  # why the fix may work without any watched line


class Rebuild(BaseModel):
    """What makes a build again on another machine."""

    release: str  # or the commit of one of upstream's wheels
    sha256: str = ""  # of a commit's wheel
    diffs: list[str] = []  # to lay over it in order, by their paths in the result folder; one may list requirements
    commit: str = ""  # of a checkout, in words
    subject: str = ""  # of that commit, if it is the whole fix
    untracked: list[str] = []  # the checkout's files in those diffs that git does not track
    missing: str = ""  # what these do not bring back


class Evidence(BaseModel):
    name: str
    claim: str
    seen: bool


class Result(BaseModel):
    format: Literal[1] = 1
    defect: str
    title: str = ""
    issue: int | None = None  # the vLLM issue that it is about
    verdict: Verdict = "inconclusive"
    reason: str = "The run ended before it reached a verdict."
    started: str = ""
    command: str = ""  # repeats the run
    spec: Spec | None = None
    arms: list[ArmRecord] = []
    extras: list[ArmRecord] = []  # rival fixes and sweeps, which have no say in the verdict
    patches: list[PatchRecord] = []
    script: ScriptRecord | None = None  # for `check`
    environment: dict[str, str] = {}
    lacks: str = ""  # the feature that the defect lives in, if the build has none
    upstream_tests: list[UpstreamRecord] = []
    build: str = ""  # stock's short name
    cause: str = ""  # a code from the table of causes, if the verdict is inconclusive
    evidence: list[Evidence] = []
    caveats: list[str] = []  # such as a release that the workbook was not tested on
    rechecks: list[ArmRecord] = []  # the runs that the workbook added, to prove what the arms suggest
    changes: Changes | None = None
    stock_build: Rebuild | None = None
    fixed_build: Rebuild | None = None  # if the fix is another build
    files: dict[str, str] = {}  # the SHA-256 of each file that the verdict rests on
    folders: list[tuple[str, str]] = []  # the user's own, each with its placeholder in what is shared
    _folder: Path = PrivateAttr(Path())

    @property
    def folder(self) -> Path:
        """Where it was loaded from."""
        return self._folder

    @property
    def seeks_a_regression(self) -> bool:
        return self.spec is not None and self.spec.regression

    @property
    def is_a_regression(self) -> bool:
        """Stock is healthy, and the patch is not."""
        return self.verdict == "fix-failed" and all(
            arm.outcome == "healthy" for arm in self.arms if arm.role == "stock"
        )

    def role_of(self, arm: ArmRecord) -> str:
        names = {"stock": "without your patch", "fixed": "with your patch"} if self.seeks_a_regression else {}
        return names.get(arm.role, arm.role)

    @property
    def rounds(self) -> str:
        """The further runs that are not listed, in words."""
        roles = Counter(run.role for run in self.rechecks if run.purpose == "round")
        return " and ".join(f"{role} ran {counted(count, 'more time')}" for role, count in roles.items()).capitalize()

    @property
    def devices(self) -> str:
        """What the arms ran on. On a box with one GPU, those that need two take the CPU."""
        chosen = self.environment.get("Device", "")
        on_cpu = [arm for arm in self.arms if arm.device == "cpu"]
        if not chosen.startswith("CUDA"):
            return "CPU"
        return f"{chosen}, with {len(on_cpu)} of {len(self.arms)} arms on CPU" if on_cpu else chosen

    def named_files(self) -> list[str]:
        """The logs, traces and patches, relative to the result's folder."""
        names = [name for arm in self.arms + self.rechecks + self.extras for name in (arm.log, arm.trace)]
        names += [log for record in self.upstream_tests for log in record.logs]
        return list(dict.fromkeys(filter(None, names + [patch.path for patch in self.patches] + self.build_diffs)))

    @property
    def build_diffs(self) -> list[str]:
        builds = filter(None, (self.stock_build, self.fixed_build))
        return list(dict.fromkeys(name for build in builds for name in build.diffs))

    @property
    def fix_diff(self) -> str:
        """The path of the diff from stock to the fixed build, if they are over one release."""
        return FIX_DIFF if FIX_DIFF in self.build_diffs else ""

    def save(self, folder: Path) -> None:
        write_ours(folder, "result.json", self.model_dump_json(indent=1) + "\n")

    @classmethod
    def load(cls, folder: Path) -> "Result":
        result = cls.model_validate_json((folder / "result.json").read_bytes())
        result._folder = folder
        if "cause" not in result.model_fields_set and _MISFIT_IN_WORDS.search(result.reason):
            result.cause = "interface"
        return result
