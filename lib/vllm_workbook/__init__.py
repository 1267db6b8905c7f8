"""Reproduce a vLLM defect on a stock release, apply the fix, and run again.

The public interface is the names below, `plots`, `tables`, and `inside.__all__`. docs/python.md
describes them.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .campaigns.notebook_hunt import hunt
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
    "judging.expectations": ("AllDifferent", "Prefix", "Raises", "Stalls", "WrongAnswer"),
    "notebook.case": ("Case",),
    "notebook.check": ("Check",),
    "notebook.models": ("request",),
    "runner.job": ("Engine",),
    "report.trace": ("first_difference", "invariants", "read_trace"),
    "campaigns.notebook_hunt": ("hunt",),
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
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{home}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
