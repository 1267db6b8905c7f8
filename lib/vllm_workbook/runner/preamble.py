"""The start of a script that a warm parent can run on its behalf."""

import ast
import re
from pathlib import Path

# Such a script looks at or changes how imports work, so it must find nothing imported.
ABOUT_IMPORTS = re.compile(r"\b(sys\.(modules|meta_path|path)|from sys import|import_module|reload\(|__import__)")
_SETS_A_VARIABLE = re.compile(r"os\.environ(\['\w+'\] = '[^'\\]*'|\.setdefault\('\w+', '[^'\\]*'\))")


def preamble(text: str, folder: Path) -> str | None:
    """Its leading imports of libraries and constant variables, in its own order. None if it must start cold."""
    try:
        body = ast.parse(text).body
    except (SyntaxError, ValueError):
        return None
    if ABOUT_IMPORTS.search(text):
        return None
    lines = []
    for node in body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""]
            tops = {name.partition(".")[0] for name in names} - {"vllm"}  # that one is always the build's
            if any((folder / top).exists() or (folder / f"{top}.py").exists() for top in tops):
                break
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        elif not _SETS_A_VARIABLE.fullmatch(ast.unparse(node)):
            break
        lines.append(ast.unparse(node))
    return "\n".join(lines)
