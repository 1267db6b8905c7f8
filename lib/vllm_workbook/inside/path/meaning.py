"""What a file's statements do. Names are followed to their definitions, so that no spelling matters."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_EXITS = ("sys.exit", "os._exit", "exit", "quit", "SystemExit")
_ASSERTING_LIBRARIES = ("numpy", "torch", "pandas", "unittest", "pytest")
_RAISING = ("raise_for_status", "check_call", "check_output", "check_returncode")
_ABOUT_GPUS = ("cuda.is_available", ".device_count", ".is_cuda", ".is_cuda_alike")
_CANNOT_JUDGE = 125  # as an exit status
_LOGGING = ("print", "debug", "info", "warn", "warning", "error")


def within(*nodes: ast.AST) -> list[ast.AST]:
    """These and all that is under them, without the bodies of the functions that they define."""
    found = list(nodes)
    for node in found:  # which grows
        if not isinstance(node, FUNCTIONS):
            found += ast.iter_child_nodes(node)
    return found


def has(nodes: Sequence[ast.AST], *kinds: type) -> bool:
    return any(isinstance(part, kinds) for part in within(*nodes))


class Meaning:
    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        self._imported: dict[str, str] = {}
        self._functions: dict[str, list[ast.stmt]] = {}
        self._values: dict[str, ast.expr] = {}
        self._known: dict[tuple[str, str], bool] = {}
        for node in self._nodes:
            if isinstance(node, ast.Import):
                self._imported |= {alias.asname: alias.name for alias in node.names if alias.asname}
            elif isinstance(node, ast.ImportFrom):
                self._imported |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, FUNCTIONS):
                self._functions[node.name] = node.body
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self._values[node.targets[0].id] = node.value

    def name_of(self, node: ast.AST) -> str:
        """The dotted name, as its library spells it."""
        if isinstance(node, ast.Attribute):
            return f"{self.name_of(node.value)}.{node.attr}"
        return self._imported.get(node.id, node.id) if isinstance(node, ast.Name) else ""

    def library_call(self, node: ast.AST) -> str:
        """The name of what it calls, unless the file defines that."""
        return self.name_of(node.func) if isinstance(node, ast.Call) and not self._own_function(node) else ""

    def gives_up(self, node: ast.stmt) -> bool:
        """Whether it always fails."""
        if isinstance(node, ast.If):
            return self.is_doomed(node.body) and self.is_doomed(node.orelse)
        if isinstance(node, ast.Assert):
            return isinstance(node.test, ast.Constant) and not node.test.value
        if isinstance(node, ast.Return):
            return isinstance(node.value, ast.Constant) and self.is_a_status(node.value)
        call = node.value if isinstance(node, ast.Expr) else node.exc if isinstance(node, ast.Raise) else None
        if isinstance(call, ast.Call) and self.library_call(call) in _EXITS:
            return any(
                isinstance(arg, ast.JoinedStr) or (isinstance(arg, ast.Constant) and arg.value) for arg in call.args
            )
        if isinstance(node, ast.Raise) or call is None:
            return isinstance(node, ast.Raise)
        always_fails = self._calls_one_that(
            call, "fails", lambda body: self.is_doomed(body) and not has(body, ast.Return)
        )
        return always_fails or self.library_call(call).endswith(".fail")

    def is_a_status(self, value: ast.expr | None) -> bool:
        """Whether it may be the exit status of a failure, as in `return 1 if wrong else 0`."""
        if isinstance(value, ast.IfExp):
            return self.is_a_status(value.body) or self.is_a_status(value.orelse)
        return isinstance(value, ast.Constant) and type(value.value) is int and value.value != 0

    def is_doomed(self, block: list[ast.stmt]) -> bool:
        """Whether a run that reaches the block's end has failed."""
        return bool(block) and self.gives_up(block[-1])

    def is_check(self, node: ast.AST) -> bool:
        """Whether the statement itself fails or passes by what it finds."""
        if not isinstance(node, ast.stmt) or self.gives_up(node):
            return False
        if isinstance(node, ast.Assert):
            return not isinstance(node.test, ast.Constant)
        if isinstance(node, ast.If):
            ends = [block[-1] for block in (node.body, node.orelse) if self.is_doomed(block)]
            fails = any(_CANNOT_JUDGE not in (getattr(part, "value", None) for part in within(end)) for end in ends)
            return fails and not self.is_main_guard(node)
        if isinstance(node, ast.With):
            return any(self.demands_an_exception(item.context_expr) for item in node.items)
        call = node.value if isinstance(node, ast.Expr) else node.exc if isinstance(node, ast.Raise) else None
        if not isinstance(call, ast.Call):
            return False
        if (name := self.library_call(call)) in _EXITS:
            return any(not isinstance(argument, ast.Constant) for argument in call.args)
        is_a_method = isinstance(call.func, ast.Attribute)
        last = name.rpartition(".")[2]
        asserts = last.startswith("assert") and (is_a_method or name.startswith(_ASSERTING_LIBRARIES))
        return (
            asserts
            or last in _RAISING
            or (name == "subprocess.run" and "check=True" in map(ast.unparse, call.keywords))
        )

    def holds_a_check(self, nodes: Sequence[ast.AST]) -> bool:
        parts = within(*nodes)
        return any(self.is_check(part) or self._calls_one_that(part, "checks", self.holds_a_check) for part in parts)

    def decides(self, nodes: Sequence[ast.AST]) -> bool:
        """Whether it looks at a value, and does not only pass it on or print it."""
        looks = has(nodes, ast.If, ast.IfExp, ast.Compare) or self.holds_a_check(nodes)
        return looks or any(self._calls_one_that(part, "decides", self.decides) for part in within(*nodes))

    def drops_a_finding(self, node: ast.stmt) -> bool:
        """A comparison, or a call of a function that looks at values, whose result nothing takes."""
        value = node.value if isinstance(node, ast.Expr) else None
        return isinstance(value, ast.Compare) or (
            value is not None and self._calls_one_that(value, "decides", self.decides)
        )

    def believed_name(self, node: ast.stmt) -> str:
        """The variable in `assert name`, or in a check's `all(name)`."""
        test: Any = getattr(node, "test", node)
        parts = within(test) if self.is_check(node) or isinstance(node, ast.Return) else ()
        found = [
            arg
            for part in parts
            if isinstance(part, ast.Call) and self.library_call(part) == "all"
            for arg in part.args
        ]
        found += [test] if isinstance(node, ast.Assert) else []
        return next((each.id for each in found if isinstance(each, ast.Name)), "")

    def is_void(self, node: ast.AST) -> bool:
        """`assert (x, "why")`, `assert (x for ...)` and `assert all([x] for ...)` are always true."""
        test: Any = node.test if isinstance(node, ast.Assert) else None
        if test and self.library_call(test) == "all" and test.args:
            test = getattr(test.args[0], "elt", None)
        return isinstance(test, ast.GeneratorExp) or (isinstance(test, ast.Tuple | ast.List) and bool(test.elts))

    def lists_findings(self, items: ast.expr) -> bool:
        """Whether the script put each of these there because of what it found."""
        if isinstance(items, ast.Await):
            return self.lists_findings(items.value)
        if isinstance(items, ast.Name):
            is_filled = f"{items.id}.append" in self._called_in_branches
            value = self._values.get(items.id)
            return is_filled or (value is not None and not isinstance(value, ast.Name) and self.lists_findings(value))
        is_filtered = any(part.ifs for part in within(items) if isinstance(part, ast.comprehension))
        return is_filtered or any(self._calls_one_that(part, "decides", self.decides) for part in within(items))

    @functools.cached_property
    def _called_in_branches(self) -> set[str]:
        branches = [node for node in self._nodes if isinstance(node, ast.If | ast.ExceptHandler)]
        return set(map(self.library_call, within(*(each for each in branches if not self.is_main_guard(each)))))

    def overwritten_flag(self, node: ast.stmt) -> str:
        """The variable that it sets afresh, if a check reads that."""
        if not (isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name)):
            return ""
        is_afresh = all(self.name_of(part) != target.id for part in within(node.value))
        return target.id if is_afresh and target.id in self._checked_after_a_loop else ""

    @functools.cached_property
    def _checked_after_a_loop(self) -> set[str]:
        loops = [node for node in self._nodes if isinstance(node, ast.For)]
        inside = {part for loop in loops for part in within(*loop.body)}
        ends = [node for node in self._nodes if self.is_check(node) or isinstance(node, ast.Return)]
        tests = [getattr(node, "test", node) for node in ends if node not in inside]
        return {part.id for part in within(*tests) if isinstance(part, ast.Name)}

    def leaves(self, nodes: Sequence[ast.AST]) -> bool:
        return has(nodes, ast.Raise, ast.Return) or any(self.library_call(part) in _EXITS for part in within(*nodes))

    def demands_an_exception(self, context: ast.expr) -> bool:
        return self.library_call(context).rpartition(".")[2].startswith(("raises", "assertRaises"))

    def is_main_guard(self, node: ast.AST) -> bool:
        return isinstance(node, ast.If) and any(self.name_of(part) == "__name__" for part in within(node.test))

    def is_gpu_guard(self, node: ast.stmt) -> bool:
        """Whether the lack of a GPU changes what is tried, and not only where a tensor goes or what is printed."""
        if not (isinstance(node, ast.If | ast.Assert) and self._asks_for_a_gpu([node.test])):
            return False
        for part in within(*node.body, *node.orelse) if isinstance(node, ast.If) else [node]:
            name = self.library_call(part)
            is_an_aside = name.startswith(("torch.", "gc.")) or name.rpartition(".")[2] in _LOGGING
            names_a_device = any(isinstance(getattr(each, "value", None), str) for each in within(part))
            if isinstance(part, ast.Raise | ast.Assert) or (isinstance(part, ast.Call) and not is_an_aside):
                return True
            if isinstance(part, ast.Return) and not names_a_device:
                return True
        return False

    def _asks_for_a_gpu(self, nodes: Sequence[ast.AST]) -> bool:
        for part in within(*nodes):
            if self.library_call(part).endswith(_ABOUT_GPUS) or self._calls_one_that(
                part, "asks", self._asks_for_a_gpu
            ):
                return True
            value = self._values.get(part.id) if isinstance(part, ast.Name) else None
            if value and self.library_call(value).endswith(_ABOUT_GPUS):
                return True
        return False

    def _own_function(self, call: ast.Call) -> str:
        if isinstance(call.func, ast.Name):
            return call.func.id if call.func.id in self._functions else ""
        if not isinstance(call.func, ast.Attribute) or self.name_of(call.func) in (*_EXITS, "pytest.fail"):
            return ""
        return call.func.attr if call.func.attr in self._functions else ""

    def _calls_one_that(self, node: ast.AST, question: str, test: Callable[[list[ast.stmt]], bool]) -> bool:
        if not (isinstance(node, ast.Call) and (name := self._own_function(node))):
            return False
        if (question, name) not in self._known:
            self._known[question, name] = False  # while a function that calls itself is looked at
            self._known[question, name] = test(self._functions[name])
        return self._known[question, name]
