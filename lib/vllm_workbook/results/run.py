"""What happened in one run, before anyone has judged it."""

from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from ..inside.events import EngineStart, Fate, VllmCalled
from .failures import Failure

Event = TypeVar("Event", bound=tuple[Any, ...])


class Sighting(BaseModel):
    """An exception in one of a run's processes."""

    failure: Failure
    fate: Fate
    in_main: bool = False
    calls_before: int = 0  # how many of the run's `VllmCalled` events came first
    is_broad: bool = False  # caught by a handler that takes any exception
    is_refusal: bool = False  # vLLM or its server said no on purpose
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
    events: dict[str, list[list[Any]]] = {}  # the fields of each, by the name of its type
    seconds: float = 0.0
    warm: bool = False
    hash_seed: str = ""

    def all(self, kind: type[Event]) -> list[Event]:
        return [kind(*fields) for fields in self.events.get(kind.__name__, [])]

    def first(self, kind: type[Event]) -> Event | None:
        return next(iter(self.all(kind)), None)

    def has(self, kind: type[Event]) -> bool:
        return kind.__name__ in self.events

    @property
    def calls(self) -> int:
        return len(self.all(VllmCalled))

    @property
    def starting_engine(self) -> EngineStart | None:
        """The last engine, if it never finished starting."""
        starts = self.all(EngineStart)
        return starts[-1] if starts and not starts[-1].finished else None
