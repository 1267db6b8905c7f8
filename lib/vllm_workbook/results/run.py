"""What happened in one run, before anyone has judged it."""

from typing import Any, Literal

from pydantic import BaseModel

from ..inside.observe.errors import Fate
from .failures import Failure


class Sighting(BaseModel):
    """An exception in one of a run's processes."""

    failure: Failure
    fate: Fate
    in_main: bool = False
    calls_before: int = 0  # how many of the run's "called" events came first
    is_broad: bool = False  # caught by a handler that takes any exception
    test: str = ""
    in_fixture: bool = False
    key: str = ""  # of a future


class Run(BaseModel):
    # "aborted": the workbook could not carry the run out. "wrong-build": it cannot vouch for the vLLM that ran.
    ending: Literal["returned", "raised", "hung", "died", "aborted", "wrong-build"]
    detail: str = ""
    value: Any = None  # a scenario's answer, or a script's exit status
    failure: Failure | None = None  # what a scenario raised
    status: int | None = None  # of a process that died
    errors: list[Sighting] = []
    events: dict[str, list[Any]] = {}
    seconds: float = 0.0
    warm: bool = False
    hash_seed: str = ""

    @property
    def identity(self) -> dict[str, Any]:
        return dict(self.events.get("identity", [{}])[0])

    @property
    def calls(self) -> int:
        return len(self.events.get("called", []))

    @property
    def starting_engine(self) -> dict[str, Any] | None:
        """The last engine, if it never finished starting."""
        last = self.events.get("engine", [None])[-1]
        return last if last and not last["started"] else None
