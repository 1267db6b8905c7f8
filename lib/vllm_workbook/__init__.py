"""Reproduce a vLLM defect on a stock release, apply the fix, and run again.

The public interface is the names below, `plots`, `tables`, and `inside.__all__`. docs/notebooks.md
describes them.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .case import Case
    from .check import Check
    from .judging.expectations import AllDifferent, Prefix, Raises, Stalls, WrongAnswer
    from .models import request
    from .runner.job import Engine
    from .trace import first_difference, invariants, read_trace

__all__ = [
    "AllDifferent",
    "Case",
    "Check",
    "Engine",
    "Prefix",
    "Raises",
    "Stalls",
    "WrongAnswer",
    "first_difference",
    "invariants",
    "read_trace",
    "request",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Case": "case",
    "Check": "check",
    "Engine": "runner.job",
    "request": "models",
} | dict.fromkeys(["AllDifferent", "Prefix", "Raises", "Stalls", "WrongAnswer"], "judging.expectations")
_HOMES |= dict.fromkeys(["first_difference", "invariants", "read_trace"], "trace")


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext vllm_workbook` adds `%%vllm`."""
    from . import magic

    def vllm(line: str, cell: str) -> None:
        """Run the cell in a vLLM build.

        %%vllm BUILD|CASE [-i NAMES] [-o NAMES] [-q] [--patch FILE] [--fixed] [--trace NAME]
               [--env NAME=VALUE] [--device auto|cpu|cuda] [--timeout SECONDS]
        """
        magic.vllm(line, cell, shell.user_ns)

    shell.register_magic_function(vllm, "cell")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
