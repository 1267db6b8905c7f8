"""Stock's first runs of a script, which later rounds of a watch take in place of new ones."""

from dataclasses import dataclass

from ..builds.build import Build
from ..results.run import Run
from .run import Setting

KEPT_STOCK = "Stock's first run"  # the row of a result's environment that says so


@dataclass(frozen=True)
class _Kept:
    ran: Run
    log: bytes
    trace: bytes


class Memory:
    """Each serves once a round. So a run that checks stock again is always a new one."""

    def __init__(self) -> None:
        self.stock: Build | None = None
        self.was_used = False
        self._runs: dict[int, _Kept] = {}  # by the number of the repeat
        self._unspent: dict[int, _Kept] = {}

    def begin_round(self) -> None:
        self._unspent, self.was_used = dict(self._runs), False

    def recall(self, setting: Setting) -> Run | None:
        kept = self._unspent.pop(setting.number, None) if setting.build == self.stock else None
        if kept is None:
            return None
        setting.log.write_bytes(kept.log)
        if setting.trace:
            setting.trace.write_bytes(kept.trace)
        self.was_used = True
        return kept.ran.model_copy(deep=True)

    def note(self, setting: Setting, ran: Run) -> None:
        self.stock = self.stock or setting.build
        if setting.build == self.stock and setting.number not in self._runs:
            trace = setting.trace.read_bytes() if setting.trace else b""
            self._runs[setting.number] = _Kept(ran.model_copy(deep=True), setting.log.read_bytes(), trace)
