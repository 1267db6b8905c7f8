"""A fault that the ledger showed, once it has been shrunk."""

from typing import Any

from pydantic import BaseModel

from ..inside.hunt.workloads import Workload

_SYMPTOMS = {
    "wrong slot": "attention reads keys and values that are not those of its own tokens",
    "wrong state": "a request goes on from a recurrent state that is not its own",
    "wrong tokens": "a request gets wrong tokens",
    "wrong length": "a request gets too many or too few tokens",
    "stall": "a request waits for ever",
    "livelock": "a request is computed again and again, and never ends",
    "endless step": "a step of the engine never ends",
    "leak": "blocks are still held when every request has ended",
    "foreign hit": "a request hits blocks that were cached under another salt",
    "bad order": "the scheduler orders a step that the model runner cannot carry out",
    "broken invariant": "a step breaks an invariant of the trace",
}


class Example(BaseModel):
    kind: str  # for a crash, the exception's type and the function that raised it
    detail: str
    needs: list[str]
    workload: Workload
    control: Workload | None  # its nearest neighbour that is healthy
    engine_arguments: dict[str, Any]
    smallest_pool: int | None
    on_stock: bool = True
    cured_by: str | None = None  # a catalogued defect, whose fix cures it on the ledger

    @property
    def is_a_crash(self) -> bool:
        return self.kind not in _SYMPTOMS

    @property
    def sentence(self) -> str:
        symptom = _SYMPTOMS.get(self.kind, f"the engine raises {self.kind}")
        *others, last = self.needs or ["ordinary requests"]
        return f"With {', '.join(others)}{' and ' if others else ''}{last}, {symptom}."

    @property
    def case(self) -> tuple[str, Workload, int | None]:
        """What another build needs in order to try it."""
        return self.kind, self.workload, self.smallest_pool

    @property
    def size(self) -> tuple[int, int, int]:
        requests = self.workload.requests
        return len(self.needs), len(requests), sum(each.length + each.max_tokens for each in requests)
