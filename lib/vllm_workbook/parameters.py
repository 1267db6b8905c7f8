"""Reads `-p NAME VALUE` by the types that a notebook's parameters cell declares.

papermill would guess instead: 0.30 would arrive as 0.3, "false" as true, and a misspelt name would only warn.
"""

import ast
import json
from pathlib import Path
from typing import Any, Literal, get_origin

from pydantic import ConfigDict, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from .errors import InputError

_TYPES = {
    "Literal": Literal,
    "NonNegativeInt": NonNegativeInt,
    "PositiveFloat": PositiveFloat,
    "PositiveInt": PositiveInt,
}


def declared(notebook: Path) -> dict[str, tuple[Any, Any]]:
    """Each parameter's type and default."""
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    source = "\n".join("".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", []))
    return {
        ast.unparse(line.target): (eval(ast.unparse(line.annotation), dict(_TYPES)), ast.literal_eval(line.value))
        for line in ast.parse(source).body
        if isinstance(line, ast.AnnAssign) and line.value
    }


def parse(name: str, kind: Any, text: str) -> Any:
    value: Any = text
    if get_origin(kind) is list:
        try:
            value = ast.literal_eval(text) if text.lstrip().startswith("[") else [p.strip() for p in text.split(",")]
        except (ValueError, SyntaxError):
            raise InputError(
                f"The parameter {name} takes a list, such as a,b or [1, 2]; {text!r} is not one."
            ) from None
    try:
        return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python(value)
    except ValidationError as error:
        raise InputError(f"The parameter {name} cannot be {text!r}: {error.errors()[0]['msg'].lower()}.") from None
