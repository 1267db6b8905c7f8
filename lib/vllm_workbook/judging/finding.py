"""What one run comes down to."""

from dataclasses import dataclass

from ..results.failures import Failure


@dataclass(frozen=True)
class Finding:
    cause: str
    detail: str
    failure: Failure | None = None
    named: bool | None = None  # whether it is the symptom that was named; None if any failure would do
    called: bool = False

    @property
    def signature(self) -> str:
        if self.failure:
            return self.failure.signature
        return self.detail.partition(" after: ")[0] if self.cause in ("own-check", "crash") else self.cause
