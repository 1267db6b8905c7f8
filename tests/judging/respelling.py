"""Writes a script again with other comments, names and layout, which must not change its verdict."""

import ast
import re

MISLEADING = [
    "assert False",
    "no grep here",
    "torch.cuda.is_available()",
    "except Exception: pass",
    "num_scheduler_steps",
]
NAMES = ["check_it", "assert_that", "main", "fail", "abort", "has_gpu", "logger", "content", "spawn", "verify", "Pool"]


def respelled(text, random):
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return text
    _rename(tree, random)
    lines = []
    for line in ast.unparse(tree).split("\n"):
        indent = len(line) - len(line.lstrip())
        is_simple = not line.endswith(":") and not line.lstrip().startswith("@")
        if "\\n" in line or '"""' in text:
            lines.append(line)
        elif (
            is_simple and lines and re.fullmatch(rf" {{{indent}}}[^\s@][^#]*[^:]", lines[-1]) and random.random() < 0.4
        ):
            lines[-1] += f"; {line.lstrip()}"
        else:
            lines += random.choice([[], [""], [f"# {random.choice(MISLEADING)}"]])
            lines.append(line + random.choice(["", f"  # {random.choice(MISLEADING)}"]))
    return "\n".join(lines) + "\n"


def _rename(tree, random):
    """Its own variables and functions. pytest finds tests and fixtures by name, and strings may name things too."""
    nodes = list(ast.walk(tree))
    methods = {
        part.name for node in nodes if isinstance(node, ast.ClassDef) for part in node.body if hasattr(part, "name")
    }
    functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    variables = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    kept = {node.arg for node in nodes if isinstance(node, ast.arg)} | {
        node.attr for node in nodes if isinstance(node, ast.Attribute)
    }
    own = sorted(name for name in (functions | variables) - methods - kept - {"torch"} if not name.startswith("test"))
    free = [name for name in NAMES if name not in functions | variables]
    new = dict(zip(own, random.sample(free, len(free)), strict=False))
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = new.get(node.id, node.id)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.name = new.get(node.name, node.name)
