"""The command line."""

from .commands import main, workbook

__all__ = ["main", "workbook"]
