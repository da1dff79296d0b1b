"""Every small change to a function, made by machine."""

import ast
import copy
import inspect
import sys
import textwrap
from contextlib import contextmanager
from functools import partial

from pagedcheck.adapters.trees.live_code import codes_in
from pagedcheck.spec import rules

RULES = {name: value for name, value in vars(rules).items() if inspect.isfunction(value)}
_SWAPS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
}


def _changes(node):
    if isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in _SWAPS:
        yield "op", _SWAPS[type(node.op)]()
    elif isinstance(node, ast.Compare):
        for i, op in enumerate(node.ops):
            if type(op) in _SWAPS:
                yield "ops", [*node.ops[:i], _SWAPS[type(op)](), *node.ops[i + 1 :]]
    elif isinstance(node, ast.Name) and node.id in ("min", "max"):
        yield "id", "max" if node.id == "min" else "min"
    elif isinstance(node, ast.Constant) and isinstance(node.value, int):
        yield from (("value", node.value + step) for step in (-1, 1))
    elif isinstance(node, ast.Slice) and node.upper:
        yield "upper", ast.BinOp(node.upper, ast.Add(), ast.Constant(1))
    elif isinstance(node, ast.Return) and not isinstance(node.value, ast.Compare | None):
        yield from (("value", ast.BinOp(node.value, ast.Add(), ast.Constant(n))) for n in (-1, 1))


def edits_of(function):
    """Each is the changed lines, and what makes a context in which the function has them."""
    original = ast.parse(textwrap.dedent(inspect.getsource(function)))
    for index, node in enumerate(ast.walk(original)):
        for field, value in _changes(node):
            tree = copy.deepcopy(original)
            setattr(list(ast.walk(tree))[index], field, value)
            source = ast.unparse(tree)
            changed = set(source.splitlines()) - set(ast.unparse(original).splitlines())
            # In a class, so that a method keeps its `super()`.
            module = compile(f"class Owner:\n{textwrap.indent(source, ' ')}", "edited", "exec")
            code = dict(codes_in(module))[f"Owner.{function.__name__}"]
            yield "".join(changed).strip(), partial(_with_code, function, code)


@contextmanager
def _with_code(function, code):
    usual, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = usual


def called_by(action):
    """The code of each function that it runs."""
    codes = {}
    sys.setprofile(lambda frame, *_: codes.setdefault(frame.f_code))
    try:
        action()
    finally:
        sys.setprofile(None)
    return list(codes)
