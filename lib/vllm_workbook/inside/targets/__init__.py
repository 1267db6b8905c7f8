"""What a hunt can search. Each folder here is one target, and has a `TARGET`."""

import functools
import importlib
import pkgutil
from typing import Any

from ..hunt.target import Target


@functools.cache
def targets() -> dict[str, Target[Any]]:
    """By name, the default first."""
    found = [importlib.import_module(f"{__name__}.{each.name}").TARGET for each in pkgutil.iter_modules(__path__)]
    return {target.name: target for target in sorted(found, key=lambda target: not target.is_default)}
