"""Takes out of a scenario what only reads the trace for its preconditions. The tracer would double repro.py."""

import ast

_TRACE = "trace_so_far"


def without_traced_preconditions(source: str) -> str | None:
    """None if the trace is not used, or if anything else needs it."""
    tree = ast.parse(source)
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
    traced, dropped = {_TRACE}, list[ast.stmt]()
    for node in sorted(statements, key=lambda node: node.lineno):
        if not traced & _names(node):
            continue
        if isinstance(node, ast.Assign):
            traced |= {name for target in node.targets for name in _names(target)}
            dropped.append(node)
        elif isinstance(node, ast.Expr) and ast.unparse(node).startswith("precondition("):
            dropped.append(node)
    gone = {number for node in dropped for number in range(node.lineno, (node.end_lineno or node.lineno) + 1)}
    sliced = "\n".join(line for number, line in enumerate(source.split("\n"), 1) if number not in gone)
    try:
        is_enough = not traced & _names(ast.parse(sliced))
    except SyntaxError:  # a block is left empty
        return None
    # An assignment that also does the work, such as driving the engine, must stay.
    only_reads = all(not _calls(node) & {"drive", "step", "generate", "add_request"} for node in dropped)
    return sliced if dropped and is_enough and only_reads else None


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _calls(node: ast.AST) -> set[str]:
    return {ast.unparse(each.func).rpartition(".")[2] for each in ast.walk(node) if isinstance(each, ast.Call)}
