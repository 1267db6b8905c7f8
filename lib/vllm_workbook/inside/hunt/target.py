"""What a hunt asks of a target. The host imports targets too, so they import vLLM only inside functions."""

import abc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, Generic, NamedTuple, TypeVar

from .faults import Fault

Case = TypeVar("Case")  # one thing to try, as a named tuple of JSON data
State = tuple[int, ...]


@dataclass(frozen=True)
class Round:
    """A part of the search. The same seed and state give the same cases."""

    target: str
    seed: str
    cases: int
    seconds: float
    only: Sequence[str] = ()  # the parts of the target to search, if not all
    shard: int = 0
    shards: int = 1
    focus: dict[str, list[int]] = field(default_factory=dict)  # the lines that a patch changes
    state: Any = None  # what the last round gave
    known: Sequence[Any] = ()  # the cases of the examples so far


@dataclass
class Example:
    """A fault that the search met, once it has been shrunk."""

    target: str
    kind: str
    needs: list[str]  # its case's features
    case: Any
    control: Any  # its nearest neighbour that is healthy, or None
    facts: dict[str, Any]  # the target's own
    on_stock: bool = True
    cured_by: str | None = None  # a catalogued defect, whose fix cures it in the search


@dataclass
class Gaps:
    """What a target cannot search in a build, each with the reason."""

    failures: dict[str, str] = field(default_factory=dict)  # these should have worked
    limits: dict[str, str] = field(default_factory=dict)


class Reproducer(NamedTuple):
    script: str
    options: dict[str, Any]  # of `check`
    files: dict[str, str]  # beside the script


class Seen(NamedTuple):
    """How a reproducer failed on the real thing."""

    check: str  # the message of the script's own check, if that failed
    crash: str  # or else "TYPE in FUNCTION"
    file: str  # of that function
    device: str
    log: str


class Target(abc.ABC, Generic[Case]):
    name: str
    summary: str  # for the page: what it tries, and what it does not
    since: str  # the first release that it can search
    code: tuple[str, ...]  # how the names of the files that it runs begin
    watched: tuple[str, ...] = ()  # packages whose rare lines it seeks. A patch's files are always watched
    columns: tuple[str, ...] = ()  # of its table, if it has one
    option = ""  # of `hunt`, that picks some of its parts
    is_default = False
    shrinks_at_once = False  # for cheap cases, where a common fault would hide the others
    cases_of_a_round = 2000

    def __init__(self) -> None:
        self.played = self.steps = 0
        self.states: set[State] = set()  # that the last case reached, and that are worth steering for

    @abc.abstractmethod
    def read(self, fields: Any) -> Case:
        """A case that has been through JSON."""

    # In a build

    @abc.abstractmethod
    def prepare(self, after_start: Callable[[], None]) -> None:
        """This comes first. `play` calls `after_start` once it has started what a case runs on."""

    @abc.abstractmethod
    def gaps(self, only: Sequence[str]) -> Gaps: ...

    @abc.abstractmethod
    def draw(self, rng: Random, plan: Round) -> Iterator[Iterator[Case]]:
        """Bursts of new cases, without end. Those of one burst share a start."""

    @abc.abstractmethod
    def vary(self, rng: Random, case: Case) -> Iterator[Case]:
        """A burst of its near neighbours."""

    @abc.abstractmethod
    def play(self, case: Case, kind: str | None = None) -> Fault | None:
        """Counts it in `played`, unless it cannot be tried. `kind` is the fault that is being looked for, if any.

        The detail of a fault of our own begins with the part that cannot be searched, and a colon.
        """

    @abc.abstractmethod
    def smaller(self, case: Case) -> Iterator[Case]:
        """Those that are one edit smaller, the boldest edits first."""

    @abc.abstractmethod
    def controls(self, case: Case) -> Iterator[Case]:
        """Those that could serve as its control, the best first."""

    @abc.abstractmethod
    def features(self, case: Case) -> list[str]: ...

    @abc.abstractmethod
    def facts(self, case: Case, control: Case | None) -> dict[str, Any]:
        """What the host cannot work out without vLLM."""

    def tried_by(self, case: Case) -> list[str]:
        """What the page counts."""
        return self.features(case)

    def is_like(self, kind: str, other: str) -> bool:
        """Whether a smaller case that fails in the other way still shows the fault."""
        return kind == other

    def avoid(self, case: Case) -> None:
        """Draw no more cases that have all that this one has."""

    def retry(self, kind: str, case: Case, facts: dict[str, Any]) -> str | None:
        """The kind of fault, if any, that this build has on another build's case."""
        fault = self.play(case, kind)
        return fault.kind if fault else None

    # On the host

    @abc.abstractmethod
    def size(self, case: Case) -> tuple[int, int, int]:
        """How many features it has, how many pieces such as requests, and how much there is in those."""

    @abc.abstractmethod
    def sentence(self, example: Example) -> str: ...

    @abc.abstractmethod
    def has_the_cause_of(self, example: Example, first: Example) -> bool:
        """For two examples that no catalogued fix cures. `first` is the smaller."""

    @abc.abstractmethod
    def replay(self, example: Example, label: str, version: str) -> Reproducer: ...

    @abc.abstractmethod
    def was_predicted(self, example: Example, seen: Seen) -> bool: ...

    def needs_a_control(self, example: Example) -> bool:
        return True

    def is_touched_by(self, file: str, hunks: str) -> bool:
        return file.startswith(self.code)

    def parts(self, read: Callable[[str], bytes | None]) -> set[str]:
        """The names that its option takes, in the build whose files `read` gives."""
        return set()

    def cells(self, case: Case) -> tuple[str, list[str]] | None:
        """Its row and columns in the table. A shrunk case's fault belongs to the last of them."""
        return None
