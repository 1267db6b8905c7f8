"""Errors whose message is the whole story, so the command line shows them without a traceback."""

import difflib
from collections.abc import Iterable


class WorkbookError(Exception):
    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of our frames."""
        return [f"{type(self).__name__}: {self}"]


class InputError(WorkbookError):
    """What the user asked for is wrong."""


class SetupError(WorkbookError):
    """The request is fine, but this machine could not be made ready for it."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    choices = list(known)
    close = difflib.get_close_matches(name, choices, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."
    return InputError(f"There is no {kind} {name!r}. {hint}")
