"""Compiles probes into a file of the user's, and lists its steps. A trace function would slow all of vLLM."""

import ast
import os
import re
from dataclasses import dataclass, replace
from typing import Any

from ..events import Step, TakenAway, TestReplaced, emit
from ..observe.lines import call_at, guarded, is_compiled, split_off_heading
from ..order import SYMPTOM, order
from .meaning import FUNCTIONS, Meaning, has, within

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_TRIES = (ast.Try, getattr(ast, "TryStar", ast.Try))
Span = tuple[tuple[int, int], tuple[int, int], str]  # where a statement starts and ends, and its key


@dataclass(frozen=True)
class _Place:
    """What the statements around a step say of it."""

    anchor: str | None = None  # as in `Step`; None while each step is its own
    branch: str = ""
    in_handler: bool = False
    loops: tuple[str, ...] = ()
    in_loop: bool = False
    retries: bool = False  # the nearest loop has a way out, so it may be waiting for something
    in_finally: bool = False


class Probes:
    def __init__(self, tree: ast.Module, name: str, is_the_script: bool) -> None:
        self.steps: list[Step] = []
        self.spans: list[Span] = []
        self.statuses: list[str] = []  # the steps that return a failing exit status
        self._name, self._is_the_script, self._meaning = name, is_the_script, Meaning(tree)
        self._report_what_never_runs(tree)
        self._body(tree)

    def _key(self, node: Any) -> str:
        return f"{self._name}:{node.lineno}:{node.col_offset}"

    def _body(self, node: Any) -> None:
        heading, rest = split_off_heading(node.body)
        if rest:
            anchor = "" if self._meaning.is_doomed(rest) and not has(rest, ast.Return) else None
            is_called = not isinstance(node, ast.Module)
            block = self._block(rest, _Place(anchor if is_called else None), "")
            node.body = [*heading, guarded(block, "__workbook_raised__", "")]

    def _block(self, statements: list[ast.stmt], place: _Place, owner: str) -> list[ast.stmt]:
        meaning, probed = self._meaning, []
        is_doomed = meaning.is_doomed(statements)
        if place.anchor is None and owner and is_doomed:
            place = replace(place, anchor=owner)
        for node in statements:
            key = self._key(node)
            anchor = key if place.anchor is None else place.anchor
            is_check = meaning.is_check(node)
            # A healthy run need not get past a way to success, the end of a wait, or another way of checking.
            is_a_way_out = (place.in_loop and has([node], ast.Break, ast.Return)) or (
                is_doomed and meaning.leaves([node])
            )
            is_a_way_out |= (
                hasattr(node, "body") and has([node], ast.Return) and meaning.holds_a_check([node]) and not is_check
            )
            step = Step(key, self._key(statements[0]), anchor, place.branch, place.in_handler, list(place.loops))
            step = step._replace(
                is_due=is_check and anchor == key and self._is_the_script,
                words=_words(node) if SYMPTOM in os.environ else [],
            )
            self.steps.append(step._replace(can_fail=is_check or meaning.gives_up(node), is_void=meaning.is_void(node)))
            self.spans.append(((node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0), key))
            self.statuses += [key] if isinstance(node, ast.Return) and meaning.is_a_status(node.value) else []
            probed.append(_at(ast.Expr(_probe(key)), node))
            if order.device == "cpu" and meaning.is_gpu_guard(node):
                probed.append(call_at(node, "__workbook_guarded__", node.lineno))
            if place.in_finally and isinstance(node, ast.Return | ast.Break | ast.Continue):
                probed.append(call_at(node, "__workbook_leaving__"))
            self._statement(node, step, place)
            probed += self._with_its_finding(node, key, place)
            if place.anchor is None and is_a_way_out:
                place = replace(place, anchor=key)
        return probed

    def _with_its_finding(self, node: Any, key: str, place: _Place) -> list[ast.stmt]:
        """A finding is lost if nothing takes it, or if the loop's next round writes over it."""
        if not self._is_the_script or place.retries:
            return [node]
        probe: Any
        if self._meaning.drops_a_finding(node):
            probe = call_at(node, "__workbook_dropped__", key)
            probe.value.args.append(node.value)
            return [probe]
        if name := self._meaning.believed_name(node):
            probe = call_at(node, "__workbook_believed__", key, isinstance(getattr(node, "test", None), ast.Name))
            probe.value.args.append(_at(ast.Name(name, ast.Load()), node))
            return [probe, node]
        if place.in_loop and (flag := self._meaning.overwritten_flag(node)):
            probe = call_at(node, "__workbook_flagged__", key, f"{place.loops[-1:]} {flag}")
            probe.value.args.append(_at(ast.Name(flag, ast.Load()), node))
            return [node, probe]
        return [node]

    def _statement(self, node: Any, step: Step, place: _Place) -> None:
        if isinstance(node, FUNCTIONS):
            if not is_compiled(node):
                self._body(node)
            return
        for member in node.body if isinstance(node, ast.ClassDef) else []:
            if isinstance(member, (*FUNCTIONS, ast.ClassDef)):
                self._statement(member, step, place)
        self._expressions(node, step)
        branch = replace(place, branch=step.key, in_handler=False)
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            self._loop(node, step, place)
            node.orelse = self._block(node.orelse, branch, step.key)
        elif isinstance(node, _TRIES):
            self._try(node, step, place)
        elif isinstance(node, ast.If) and self._meaning.is_main_guard(node):
            node.body = self._block(node.body, place, step.key)
        elif isinstance(node, ast.If):
            node.body, node.orelse = (self._block(block, branch, step.key) for block in (node.body, node.orelse))
        elif isinstance(node, ast.Match):
            for case in node.cases:
                case.body = self._block(case.body, branch, step.key)
        elif isinstance(node, ast.With | ast.AsyncWith):
            node.body = self._block(node.body, place, step.key)
            for item in node.items:
                self._expectation(node, item.context_expr, step, place)

    def _loop(self, node: Any, step: Step, place: _Place) -> None:
        outside_handlers = [each for each in within(*node.body) if not isinstance(each, ast.ExceptHandler)]
        in_handlers = list(within(*(each for each in within(*node.body) if isinstance(each, ast.ExceptHandler))))
        ways_out = [each for each in outside_handlers if isinstance(each, ast.Break | ast.Return)]
        inner = replace(place, in_loop=True, retries=any(each not in in_handlers for each in ways_out))
        if isinstance(node, ast.While):  # which may rightly have nothing to wait for
            inner = replace(inner, retries=True, anchor=step.anchor)
        elif not self._meaning.decides(node.body):
            inner = replace(inner, anchor=step.anchor) if self._meaning.lists_findings(node.iter) else inner
        else:
            is_due = step.anchor == step.key and self._meaning.holds_a_check(node.body)
            key = self._list_loop(node.iter, self._key(node.body[0]), is_due)
            inner = replace(inner, loops=(*place.loops, key))
            node.iter = _watched(node.iter, key, is_async=isinstance(node, ast.AsyncFor))
        node.body = self._block(node.body, inner, step.key)

    def _list_loop(self, items: ast.expr, first_round: str, is_due: bool) -> str:
        key = f"{self._key(items)}:loop"
        self.steps.append(Step(key, first_round=first_round or f"{key}+", is_due=is_due and self._is_the_script))
        return key

    def _try(self, node: Any, step: Step, place: _Place) -> None:
        handling = replace(place, anchor=step.anchor, branch=step.key, in_handler=True)
        for handler in node.handlers:
            facts = step.key, False, self._meaning.decides(handler.body), self._meaning.leaves(handler.body)
            probe: Any = call_at(handler, "__workbook_caught__", *facts)
            probe.value.args += [handler.type] if handler.type else []
            handler.body = [probe, *self._block(handler.body, handling, step.key)]
        node.body = [self._attempt(self._block(node.body, place, step.key), step, place)]
        node.orelse = self._block(node.orelse, place, step.key)
        node.finalbody = self._block(node.finalbody, replace(place, in_finally=True), step.key)

    def _attempt(self, block: list[ast.stmt], step: Step, place: _Place) -> ast.Try:
        attempt = guarded(block, "__workbook_raised__", step.key if place.retries else "")
        attempt.finalbody = [call_at(block[0], "__workbook_tried__", step.key)] if place.retries else []
        return attempt

    def _expectation(self, node: Any, context: Any, step: Step, place: _Place) -> None:
        """`pytest.raises` and its like are handlers too."""
        demands = self._meaning.demands_an_exception(context)
        if (demands or self._meaning.library_call(context) == "contextlib.suppress") and context.args:
            kinds = _at(ast.Tuple(context.args[: 1 if demands else None], ast.Load()), context)
            handler: Any = guarded([self._attempt(node.body, step, place)], "__workbook_offered__", step.key, demands)
            handler.handlers[0].body[0].value.args.append(kinds)
            node.body = [handler]

    def _expressions(self, statement: ast.stmt, step: Step) -> None:
        """Comprehensions are loops, and the two sides of `"PASS" if good else "FAIL"` are branches."""
        tested = list(within(statement.test)) if isinstance(statement, ast.Assert | ast.If) else []
        parts = list(within(*_own_parts(statement)))
        vacuous = [part.args[0] for part in tested if self._meaning.library_call(part) == "all" and part.args]  # type: ignore[attr-defined]
        for part in parts:
            if isinstance(part, _COMPREHENSIONS) and (
                part in tested or self._meaning.decides([part]) or part.generators[0].ifs
            ):
                first = part.generators[0]
                key = self._list_loop(first.iter, "", part in vacuous and step.is_due)
                step.loops.append(key)
                first.iter = first.iter if first.is_async else _watched(first.iter, key, is_async=False)
            elif isinstance(part, ast.IfExp):
                part.body, part.orelse = (self._side(side, step) for side in (part.body, part.orelse))

    def _side(self, side: ast.expr, step: Step) -> ast.expr:
        if not (SYMPTOM in os.environ and (words := _words(side))):
            return side
        key = f"{self._key(side)}:side"
        self.steps.append(Step(key, anchor=step.anchor, branch=step.key, words=words))
        return _at(ast.BoolOp(ast.And(), [_probe(key), side]), side)  # type: ignore[no-any-return]

    def _report_what_never_runs(self, tree: ast.Module) -> None:
        if not self._is_the_script:
            return
        for body in [tree.body, *(node.body for node in tree.body if isinstance(node, ast.ClassDef))]:
            names = [node.name for node in body if isinstance(node, FUNCTIONS)]
            for name in {name for name in names if name.startswith("test") and names.count(name) > 1}:
                emit(TestReplaced(name))
        # The engine cannot tell this from its default.
        keywords = [ast.unparse(node) for node in ast.walk(tree) if getattr(node, "arg", "") == "enforce_eager"]
        if order.device == "cpu" and "enforce_eager=False" in keywords:
            emit(TakenAway("enforce_eager=False"))


def _own_parts(node: ast.AST) -> list[ast.AST]:
    inner = (ast.stmt, ast.ExceptHandler, ast.match_case)
    return [part for part in ast.iter_child_nodes(node) if not isinstance(part, inner)]


def _words(node: ast.AST) -> list[str]:
    parts = within(*_own_parts(node)) if isinstance(node, ast.stmt) else within(node)
    texts = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    return re.findall(r"[^\W\d]{2,}|[^\x00-\x7f]", " ".join(texts))[:20]


def _probe(key: str) -> ast.expr:
    """It is always true. After the first time it makes no call, so that a hot loop stays quick."""
    has_run = ast.Compare(ast.Constant(key), [ast.In()], [ast.Name("__workbook_steps__", ast.Load())])
    return ast.BoolOp(ast.Or(), [has_run, ast.Call(ast.Name("__workbook_step__", ast.Load()), [ast.Constant(key)], [])])


def _watched(items: Any, key: str, is_async: bool) -> Any:
    if is_async:
        return _at(ast.BoolOp(ast.And(), [_probe(key), items]), items)
    is_a_zip = isinstance(items, ast.Call) and ast.unparse(items.func) == "zip" and items.args and not items.keywords
    # To pair a list with a slice of itself is meant.
    if is_a_zip and not (has(items.args, ast.Slice) or any(isinstance(each, ast.Starred) for each in items.args)):
        function, arguments = "__workbook_each_pair__", items.args
    else:
        function, arguments = "__workbook_each__", [items]
    return _at(ast.Call(ast.Name(function, ast.Load()), [ast.Constant(key), *arguments], []), items)


def _at(node: ast.AST, place: ast.AST) -> Any:
    return ast.fix_missing_locations(ast.copy_location(node, place))
