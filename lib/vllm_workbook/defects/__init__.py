"""A folder for each catalogued defect: its facts, patches and decoys, and the code that serves it alone."""

import importlib
from typing import Any


def module_of(defect: str, name: str) -> Any:
    """A folder is named by its defect's id, whose dashes an import statement cannot spell."""
    return importlib.import_module(f"{__name__}.{defect}.{name}")
