"""Is a file a script, or tests? pytest is asked whenever it could find a test that the file does not call itself."""

import ast

from ..inside.events import TestEnded, TestReturned, TestsCollected
from ..results.run import Run

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def _parse(text: str) -> list[ast.stmt]:
    try:
        return ast.parse(text).body
    except (SyntaxError, ValueError):
        return []


def _names(nodes: list[ast.stmt]) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


def _test_functions(body: list[ast.stmt]) -> set[str]:
    parts = [part for node in body for part in ast.walk(node)]
    return {part.name for part in parts if isinstance(part, _FUNCTIONS) and part.name.startswith("test")}


def _has_main_guard(body: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.If) and "__main__" in ast.unparse(node.test) for node in body)


def _calls_every_test(body: list[ast.stmt]) -> bool:
    functions = {node.name: node for node in body if isinstance(node, _FUNCTIONS)}
    reached = _names([node for node in body if not isinstance(node, (*_FUNCTIONS, ast.ClassDef))])
    while more := _names([functions[name] for name in reached & functions.keys()]) - reached:
        reached |= more
    return _test_functions(body) <= reached


def is_for_pytest_to_decide(name: str, text: str) -> bool:
    body = _parse(text)
    if any(ast.unparse(node).startswith("unittest.main(") for node in body):  # it would end pytest's import of it
        return False
    if _test_functions(body):
        return not _calls_every_test(body)
    # Tests may also be inherited, imported or generated.
    return bool(body) and (name.startswith("test_") or name.endswith("_test.py")) and not _does_work(body)


def _does_work(body: list[ast.stmt]) -> bool:
    """Whether merely collecting it would run its checks."""
    return any(isinstance(node, ast.Assert) for node in body)


def is_a_script_after_all(text: str, under_pytest: Run) -> bool:
    body = _parse(text)
    if not any(collected.number for collected in under_pytest.all(TestsCollected)):
        is_broken_test_file = under_pytest.value != 5 and _test_functions(body) and not _has_main_guard(body)
        return not (is_broken_test_file or under_pytest.has(TestEnded))
    lacks_fixtures = any(error.failure.type == "FixtureLookupError" for error in under_pytest.errors)
    return _has_main_guard(body) and (lacks_fixtures or under_pytest.has(TestReturned))
