"""Describes the public names. `python -m tests.released.surface` prints what a release's file holds."""

import dataclasses
import importlib
import inspect
import json

import vllm_workbook
from vllm_workbook import errors

MODULES = ["vllm_workbook", "vllm_workbook.plots", "vllm_workbook.tables", "vllm_workbook.inside"]


def parameters(thing):
    """Each as [name, kind, default]. None for what is not called, or takes what a built-in type takes."""
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[each.name, each.kind.name, describe_default(each.default)] for each in found]


def describe_default(default):
    if default is inspect.Parameter.empty:
        return None
    return repr(default) if isinstance(default, (str, int, float, tuple, type(None))) else "an object"


def members(owner):
    names = [name for name in vars(owner) if not name.startswith("_")]
    if dataclasses.is_dataclass(owner):
        names += [field.name for field in dataclasses.fields(owner) if not field.name.startswith("_")]
    return sorted(set(names))


def surface():
    things = {}
    for name in MODULES:
        module = importlib.import_module(name)
        things |= {f"{name}.{each}": getattr(module, each) for each in module.__all__}
    for name in ("WorkbookError", "InputError", "SetupError"):
        things[f"vllm_workbook.errors.{name}"] = getattr(errors, name)
    things["vllm_workbook.load_ipython_extension"] = vllm_workbook.load_ipython_extension
    for name, owner in list(things.items()):
        if inspect.isclass(owner):
            things |= {f"{name}.{each}": getattr(owner, each, None) for each in members(owner)}
    return {name: parameters(thing) for name, thing in sorted(things.items())}


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in surface().items()]
    print("{\n" + ",\n".join(lines) + "\n}")
