"""Reads `-p NAME VALUE` by the types that a notebook's parameters cell declares.

papermill would guess instead: 0.30 would arrive as 0.3, "false" as true, and a misspelt name would only warn.
"""

import ast
import contextlib
import json
from pathlib import Path
from typing import Any, Literal, get_origin

from ..errors import InputError

_IN_A_TYPE = (ast.Name, ast.Load, ast.Subscript, ast.Tuple, ast.Constant, ast.BinOp, ast.BitOr)


def declared(notebook: Path) -> dict[str, tuple[Any, Any]]:
    """Each parameter's type and default. One with no annotation has the type of its default."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        tagged = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", [])]
        lines = ast.parse("\n".join("".join(cell["source"]) for cell in tagged)).body
    except OSError as error:
        raise InputError(f"Cannot read the notebook {notebook}: {error.strerror}.") from None
    except SyntaxError as error:
        raise InputError(f"The parameters cell of {notebook} is not plain Python: {error.msg}.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{notebook} is not a Jupyter notebook.") from None
    found = {}
    for line in lines:
        if isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            name = ast.unparse(line.target if isinstance(line, ast.AnnAssign) else line.targets[0])
            try:
                default = ast.literal_eval(line.value)
            except ValueError:  # worked out from others
                default = None
            found[name] = _type_of(line, default), default
    return found


def _type_of(line: ast.Assign | ast.AnnAssign, default: Any) -> Any:
    import pydantic

    names = {name: getattr(pydantic, name) for name in ("NonNegativeInt", "PositiveFloat", "PositiveInt")}
    names |= {kind.__name__: kind for kind in (bool, dict, float, int, list, str, tuple)} | {"Literal": Literal}
    # The notebook may be a stranger's, so its annotation may only name these types.
    if isinstance(line, ast.AnnAssign) and all(isinstance(part, _IN_A_TYPE) for part in ast.walk(line.annotation)):
        with contextlib.suppress(NameError, TypeError):  # a type that only the notebook knows
            return eval(ast.unparse(line.annotation), names | {"__builtins__": {}})
    return {list: list[Any], type(None): str}.get(type(default), type(default))


def parse(name: str, kind: Any, text: str) -> Any:
    from pydantic import ConfigDict, TypeAdapter, ValidationError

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
