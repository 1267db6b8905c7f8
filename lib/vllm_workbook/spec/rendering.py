"""A spec as the command that runs it again, and as a notebook's parameters."""

import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .spec import Spec

_FLAGS = {"patches": "--patch", "pull_requests": "--pr", "replies": "--reply", "packages": "--with", "fix": "--no-fix"}
# The subject has no flag, and the rest belong to this machine or this moment.
_UNFLAGGED = ("defect", "parameters", "script", "arguments", "is_bundled", "overview", "verdict_only")
_LOCAL = ("cwd", "device", "trust", "files", "variables", "seeds")


def chosen(spec: Spec, names: Iterable[str]) -> dict[str, Any]:
    """Those of these fields that are not at their defaults, as JSON data."""
    values = spec.model_dump(mode="json", exclude_defaults=True)
    return {name: values[name] for name in names if name in values}


def again(spec: Spec) -> str:
    subject = spec.defect or spec.script
    return command_line("run" if spec.defect else "check", [subject] if subject else [], spec)


def command_line(verb: str, subjects: Sequence[str], spec: Spec, **more: Any) -> str:
    """`more` are the command's own options. An empty one is left out."""
    options = chosen(spec, (name for name in Spec.model_fields if name not in _UNFLAGGED + _LOCAL))
    options |= {"patches": [_shown(path, spec) for path in spec.patches]} | {name: v for name, v in more.items() if v}
    if spec.control is not None:
        options["control"] = shlex.join(spec.control)
    words = ["vllm-workbook", verb, *(_shown(subject, spec) for subject in subjects)]
    for name, value in options.items():
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        for each in value if isinstance(value, list) else [value]:
            words += [flag] if isinstance(each, bool) else [flag, f"{each:g}" if isinstance(each, float) else str(each)]
    for name, text in spec.parameters.items():
        words += ["-p", name, text]
    return shlex.join([*words, "--", *spec.arguments] if spec.arguments else words)


def _shown(path: str, spec: Spec) -> str:
    """No folder outside the current one is named."""
    relative = os.path.relpath(Path(spec.cwd, Path(path).expanduser()), spec.cwd)
    return Path(path).name if relative.startswith("..") else relative
