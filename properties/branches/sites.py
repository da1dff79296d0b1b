"""The branches of a source file, and the same source with a probe on some of them.

A branch is a statement, each outcome of an `if` or a `while`, and each part of an expression that
may be skipped: an arm of a conditional, a later operand of `and` or `or`, the element of a
comprehension, the body of a lambda.
"""

import ast
from collections.abc import Callable, Collection, Iterator, Set
from functools import partial
from types import CodeType
from typing import Any, Literal, NamedTuple

PROBE = "__reached__"
"""The global that probed code calls, with a branch as a plain tuple. It must return None."""
Kind = Literal["import", "statement", "true", "false", "operand", "kernel"]
"""`import` is a statement outside any function, which runs as its module loads. `kernel` is
one in a Triton kernel, which takes no probe: its native code tells which lines it has run."""
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Branch(NamedTuple):
    path: str
    line: int
    column: int
    kind: Kind
    last_line: int = 0
    """Of a statement in a kernel."""


class Site(NamedTuple):
    branch: Branch
    lines: Collection[int]
    """A change to one of these is a change to the branch."""
    function: str
    add_probe: Callable[[ast.expr], None]


def sites(tree: ast.Module, path: str, near: Set[int] | None = None) -> list[Site]:
    """With `near`, the functions that have none of those lines are left out, to save time."""
    return list(_sites_in(tree, path, None, near))


def with_probes(source: bytes, path: str, branches: Collection[Branch]) -> CodeType:
    tree = ast.parse(source)
    for branch, _, _, add_probe in sites(tree, path, {branch.line for branch in branches}):
        if branch in branches:
            probe = ast.parse(f"{PROBE}({tuple(branch)!r})", mode="eval").body
            for node in ast.walk(probe):
                vars(node).update(lineno=branch.line, end_lineno=branch.line)
            add_probe(probe)
    return compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)


def _sites_in(
    node: ast.AST, path: str, function: _Function | None, near: Set[int] | None
) -> Iterator[Site]:
    if isinstance(node, _Function):
        if near is not None and near.isdisjoint(range(_head(node).start, _span(node).stop)):
            return
        if any("triton.jit" in ast.unparse(each) for each in node.decorator_list):
            yield from _sites_in_kernel(node, path)
            return
        function = node

    def site(at: Any, kind: Kind, lines: Collection[int], add: Callable[[ast.expr], None]) -> Site:
        name = function.name if function else ""
        return Site(Branch(path, at.lineno, at.col_offset, kind), lines, name, add)

    for field in ("body", "orelse", "finalbody"):
        block: Any = getattr(node, field, None)
        live = [each for each in block if not _is_inert(each)] if isinstance(block, list) else []
        for statement in live:
            lines = {*_head(statement)}
            if field == "body" and statement is live[0] and isinstance(node, _HAS_HEADING):
                lines.update(_head(node))
            if function:
                yield site(statement, "statement", lines, partial(_before, block, statement))
            elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr):
                yield site(statement, "import", lines, lambda _: None)
    if function:
        if isinstance(node, ast.If | ast.While) and not isinstance(node.test, ast.Constant):
            yield site(node, "true", _span(node.test), partial(_before, node.body, None))
            yield site(node, "false", _span(node.test), partial(_before, node.orelse, None))
        for operand, lines_of_test in _skippable(node):
            lines = {*_span(operand), *lines_of_test}
            yield site(operand, "operand", lines, partial(_around, node, operand))
    # An assertion's message is worked out only when it fails.
    for child in [node.test] if isinstance(node, ast.Assert) else ast.iter_child_nodes(node):
        if not isinstance(child, ast.Name | ast.Constant | ast.expr_context):  # Most nodes.
            yield from _sites_in(child, path, function, near)


def _sites_in_kernel(kernel: _Function, path: str) -> Iterator[Site]:
    for node in ast.walk(kernel):
        if isinstance(node, ast.stmt) and not _is_inert(node):
            branch = Branch(path, node.lineno, node.col_offset, "kernel", _span(node)[-1])
            yield Site(branch, _head(node), kernel.name, lambda _: None)


_HAS_HEADING = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ExceptHandler, ast.match_case)
"""Their own lines have an effect only when their first statement runs."""


def _skippable(node: ast.AST) -> list[tuple[ast.expr, Collection[int]]]:
    """Each with the lines of the test that chooses it, if there is one."""
    match node:
        case ast.IfExp(test, body, orelse):
            return [(body, _span(test)), (orelse, _span(test))]
        case ast.BoolOp(values=values):
            return [(value, ()) for value in values[1:]]
        case ast.ListComp(elt) | ast.SetComp(elt) | ast.GeneratorExp(elt) | ast.DictComp(elt):
            tests = [test for each in node.generators for test in each.ifs]
            return [(elt, [number for test in tests for number in _span(test)])]
        case ast.Lambda(body=body):
            return [(body, ())]
    return []


def _is_inert(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant()) | ast.AnnAssign(value=None) | ast.Global() | ast.Nonlocal():
            return True
    return False


def _span(node: ast.expr | ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _head(node: Any) -> range:
    """The lines of a statement, without those of the statements inside it."""
    if isinstance(node, ast.Match):
        return range(node.lineno, _span(node.subject).stop)
    if not hasattr(node, "body"):
        return _span(node)
    start = node.pattern if isinstance(node, ast.match_case) else node
    first = min(each.lineno for each in (start, *getattr(node, "decorator_list", ())))
    return range(first, max(node.body[0].lineno, first + 1))


def _before(block: list[ast.stmt], statement: ast.stmt | None, probe: ast.expr) -> None:
    position = 0 if statement is None else block.index(statement)
    block.insert(position, ast.copy_location(ast.Expr(probe), probe))


def _around(parent: ast.AST, operand: ast.expr, probe: ast.expr) -> None:
    probed = ast.copy_location(ast.BoolOp(ast.Or(), [probe, operand]), operand)
    for field, value in ast.iter_fields(parent):
        if value is operand:
            setattr(parent, field, probed)
        elif isinstance(value, list) and operand in value:
            value[value.index(operand)] = probed
