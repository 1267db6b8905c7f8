"""Runs the text of a `%%vllm` cell."""

import ast
import json
import linecache
import sys
from typing import Any

_FILE = "<cell>"


def run_cell(text: str, wanted: list[str], names: list[str], *values: Any) -> dict[str, Any]:
    """Print the last expression, as a notebook would, and give the wanted variables."""
    linecache.cache[_FILE] = (len(text), None, text.splitlines(True), _FILE)
    variables = vars(sys.modules["scenario"])
    variables.update(zip(names, values, strict=True))
    tree = ast.parse(text, _FILE)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, _FILE, "exec"), variables)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), _FILE, "eval"), variables)
        if value is not None and not text.rstrip().endswith(";"):
            print(repr(value))
    for name in wanted:
        if name not in variables:
            raise NameError(f"the cell did not set {name}, which --out names")
        try:
            json.dumps(variables[name])
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} cannot travel to the notebook, because it is not JSON data: {error}") from None
    return {name: variables[name] for name in wanted}
