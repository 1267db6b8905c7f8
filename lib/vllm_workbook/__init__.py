"""Reproduce a vLLM defect on a stock release, apply the fix, and run again.

The public interface is the names below, `plots`, `tables`, and `inside.__all__`. docs/python.md
describes them.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .hunting.in_notebook import hunt
    from .judging.expectations import AllDifferent, Prefix, Raises, Stalls, WrongAnswer
    from .notebook.case import Case
    from .notebook.check import Check
    from .notebook.models import request
    from .report.trace import first_difference, invariants, read_trace
    from .runner.job import Engine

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
    "hunt",
    "invariants",
    "read_trace",
    "request",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "AllDifferent": "judging.expectations",
    "Case": "notebook.case",
    "Check": "notebook.check",
    "Engine": "runner.job",
    "Prefix": "judging.expectations",
    "Raises": "judging.expectations",
    "Stalls": "judging.expectations",
    "WrongAnswer": "judging.expectations",
    "first_difference": "report.trace",
    "hunt": "hunting.in_notebook",
    "invariants": "report.trace",
    "read_trace": "report.trace",
    "request": "notebook.models",
}


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext vllm_workbook` adds `%%vllm`."""
    from .notebook import magic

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
