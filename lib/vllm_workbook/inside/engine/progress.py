"""The one meaning of progress. A stall is a run of steps without any."""

from collections import defaultdict
from collections.abc import Hashable


class Progress:
    """A request makes progress when it gets further than it has ever been.

    So one that computes the same tokens again after each preemption makes none, however busy the engine is.
    """

    def __init__(self) -> None:
        self.furthest: dict[Hashable, int] = defaultdict(int)

    def advance(self, computed: dict[Hashable, int]) -> bool:
        """Take each request's computed tokens after a step, and say whether any made progress."""
        further = {request: count for request, count in computed.items() if count > self.furthest[request]}
        self.furthest.update(further)
        return bool(further)
