"""The names that the adapter uses, read from its own source, and the features that need each."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")

ADAPTERS = Path(__file__).parent.parent
# These never touch vLLM's objects. A theorem whose function has moved is "unknown" by itself,
# and so is a serve line that can't be planned.
_NOT_SCANNED = {
    "compat.py",
    "drift",
    "fields.py",
    "hardware",
    "pins.py",
    "serve",
    "trees",
    "under_proof.py",
}
_OUR_VARIABLES = {
    "arrive",
    "call",
    "config",
    "each",
    "layer",
    "layout",
    "node",
    "notes",
    "option",
    "result",
    "step",
    "traits",
    "work",
}
"""By convention a variable of such a name holds one of our own objects."""
_NAME = re.compile(r"vllm(\.\w+)+|([A-Z]\w+\.)?[A-Za-z_]\w+")


def needed_by(*features: str) -> Callable[[T], T]:
    """Marks a function or class whose names of vLLM only these features need.

    `NEEDED_BY = (...)` marks a whole module, and an argument `needed_by=` the call that it is in.
    Any other name is needed by every episode. With no feature, losing a name costs nothing.
    """
    return lambda marked: marked


class Use(NamedTuple):
    name: str
    file: str
    features: tuple[str, ...] | None
    """None is all of them."""


def uses() -> list[Use]:
    """Those of every name that may be vLLM's. The record of releases says which are."""
    paths = (path.relative_to(ADAPTERS) for path in ADAPTERS.rglob("*.py"))
    scanned = sorted(path for path in paths if _NOT_SCANNED.isdisjoint(path.parts))
    return [use for path in scanned for use in uses_in(f"adapters/{path}")]


@cache
def uses_in(file: str) -> list[Use]:
    module = ast.parse((ADAPTERS.parent / file).read_bytes())
    classes = (node.name for node in module.body if isinstance(node, ast.ClassDef))
    ours = _OUR_VARIABLES.union(classes, _imported_from_elsewhere(module))
    return [Use(name, file, features) for name, features in _walk(module, None, ours)]


def _imported_from_elsewhere(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom) and "vllm" not in ast.unparse(node):
            yield from (alias.asname or alias.name for alias in node.names)


def _walk(
    node: ast.AST, features: tuple[str, ...] | None, ours: set[str]
) -> Iterator[tuple[str, tuple[str, ...] | None]]:
    if (marked := _mark(node)) is not None:
        features = marked
    yield from ((name, features) for name in _names(node, ours))
    for child in ast.iter_child_nodes(node):
        yield from _walk(child, features, ours)


def _mark(node: ast.AST) -> tuple[str, ...] | None:
    marks: list[ast.expr] = []
    match node:
        case ast.Module(body):
            assignments = (each for each in body if isinstance(each, ast.Assign))
            marks = [each.value for each in assignments if _is(each.targets[0], "NEEDED_BY")]
        case ast.FunctionDef() | ast.ClassDef():
            calls = (each for each in node.decorator_list if isinstance(each, ast.Call))
            marks = [call for call in calls if _is(call.func, "needed_by")]
        case ast.Call():
            marks = [keyword.value for keyword in node.keywords if keyword.arg == "needed_by"]
    if not marks:
        return None
    return tuple(str(each.value) for each in ast.walk(marks[0]) if isinstance(each, ast.Constant))


def _is(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _names(node: ast.AST, ours: set[str]) -> list[str]:
    match node:
        case ast.ImportFrom(str(module), names) if module.startswith("vllm"):
            return [module, *(alias.name for alias in names)]
        case ast.Attribute(owner, name) if not (_is(owner, "self") or _is_ours(owner, ours)):
            return [name]
        case ast.Call(function, _, keywords) if not _is_ours(function, ours):
            return [keyword.arg for keyword in keywords if keyword.arg]
        case ast.Constant(str(text)) if _NAME.fullmatch(text):
            return [text]
        case ast.ClassDef():  # vLLM calls the members of our stand-ins by their names.
            return members_of(node)
    return []


def _is_ours(node: ast.expr, ours: set[str]) -> bool:
    return ast.unparse(node).removeprefix("self.").partition(".")[0] in ours


def members_of(node: ast.ClassDef) -> list[str]:
    methods = [each.name for each in node.body if isinstance(each, ast.FunctionDef)]
    targets = [t for each in node.body if isinstance(each, ast.Assign) for t in each.targets]
    return methods + [target.id for target in targets if isinstance(target, ast.Name)]
