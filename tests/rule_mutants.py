"""Every small change to a rule in spec/, made by machine."""

import ast
import copy
import inspect
from unittest.mock import patch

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
}


def _changes(node):
    if isinstance(node, ast.BinOp):
        yield "op", _SWAPS[type(node.op)]()
    elif isinstance(node, ast.Compare):
        for i, op in enumerate(node.ops):
            yield "ops", [*node.ops[:i], _SWAPS[type(op)](), *node.ops[i + 1 :]]
    elif isinstance(node, ast.Name) and node.id in ("min", "max"):
        yield "id", "max" if node.id == "min" else "min"
    elif isinstance(node, ast.Constant) and isinstance(node.value, int):
        yield from (("value", node.value + step) for step in (-1, 1))
    elif isinstance(node, ast.Return) and not isinstance(node.value, ast.Compare):
        yield from (("value", ast.BinOp(node.value, ast.Add(), ast.Constant(n))) for n in (-1, 1))


def mutants_of(name):
    """Each is the changed lines, and a context in which the rule is the changed one."""
    original = ast.parse(inspect.getsource(RULES[name]))
    for index, node in enumerate(ast.walk(original)):
        for field, value in _changes(node):
            tree = copy.deepcopy(original)
            setattr(list(ast.walk(tree))[index], field, value)
            source, defined = ast.unparse(tree), {}
            exec(source, vars(rules), defined)
            changed = set(source.splitlines()) - set(ast.unparse(original).splitlines())
            yield "".join(changed).strip(), patch.object(rules, name, defined[name])


def rules_used_by(action):
    spies = {name: patch.object(rules, name, wraps=rule) for name, rule in RULES.items()}
    mocks = {name: spy.start() for name, spy in spies.items()}
    try:
        action()
    finally:
        for spy in spies.values():
            spy.stop()
    return [name for name, mock in mocks.items() if mock.called]
