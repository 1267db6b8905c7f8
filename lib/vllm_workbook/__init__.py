"""Reproduce a vLLM defect on a stock release, apply the fix, and run again.

The public interface is the names below, `plots`, `tables`, and `inside.__all__`. docs/notebooks.md
describes them.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .case import Case
    from .check import Check
    from .expectations import AllDifferent, Prefix, Raises, Stalls, WrongAnswer
    from .models import request
    from .runner.job import Engine

__all__ = ["AllDifferent", "Case", "Check", "Engine", "Prefix", "Raises", "Stalls", "WrongAnswer", "request"]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Case": "case",
    "Check": "check",
    "Engine": "runner.job",
    "request": "models",
} | dict.fromkeys(["AllDifferent", "Prefix", "Raises", "Stalls", "WrongAnswer"], "expectations")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
