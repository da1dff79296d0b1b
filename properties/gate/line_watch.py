"""Notes which of some chosen source lines run, and leaves all other code at full speed.

Tracing would halve the speed. So the functions of a watched file get new bytecode, compiled from
the same source with a probe before each statement that has a watched line.
"""

import ast
import gc
import sys
from collections.abc import Collection, Iterator
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

SourceLine = tuple[str, int]
"""A file's absolute path, and a line number."""
_WRAPPERS: tuple[Any, ...] = (staticmethod, classmethod, type(cache(len)))


class LineWatch:
    def __init__(self) -> None:
        self._wanted: frozenset[SourceLine] = frozenset()
        self._probed: dict[str, set[int]] = {}
        self._num_modules = 0
        self.hits: set[tuple[str, tuple[int, ...]]] = set()

    def watch(self, lines: Collection[SourceLine]) -> None:
        self._wanted, self._num_modules = frozenset(lines), 0
        self.catch_up()
        self.hits.clear()

    def catch_up(self) -> bool:
        """Whether a watched file has been imported since, and so has run without probes."""
        if not self._wanted or len(sys.modules) == self._num_modules:
            return False
        self._num_modules = len(sys.modules)
        missing: dict[str, set[int]] = {}
        for path, number in self._wanted:
            if number not in self._probed.get(path, ()):
                missing.setdefault(path, set()).add(number)
        modules = [
            module
            for name, module in (list(sys.modules.items()) if missing else ())
            if name.startswith("vllm.") and vars(module).get("__file__") in missing
        ]
        for module in modules:
            path = vars(module)["__file__"]
            self._probed[path] = missing[path] | self._probed.get(path, set())
            vars(module)["__reached__"] = self.hits.add
            replace_code(module, _with_probes(path, self._probed[path]))
        return bool(modules)

    def take(self) -> set[SourceLine]:
        """Those that have run since the last call."""
        lines = {(path, number) for path, numbers in self.hits for number in numbers}
        self.hits.clear()
        return lines & self._wanted


def statements(tree: ast.AST) -> Iterator[tuple[list[ast.stmt], ast.stmt, range]]:
    """Each statement inside a function, with its block and the lines that run when it starts."""
    functions = (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
    for node in dict.fromkeys(inner for function in functions for inner in ast.walk(function)):
        for field in ("body", "orelse", "finalbody"):
            block: Any = getattr(node, field, None)
            for statement in block if isinstance(block, list) else ():
                if not _is_inert(statement):
                    first = statement.lineno
                    if statement is block[0] and isinstance(node, ast.ExceptHandler):
                        first = node.lineno
                    elif statement is block[0] and isinstance(node, ast.match_case):
                        first = node.pattern.lineno
                    yield block, statement, range(first, _last_line_of_head(statement) + 1)


def _is_inert(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant()) | ast.AnnAssign(value=None) | ast.Global() | ast.Nonlocal():
            return True
    return False


def _last_line_of_head(statement: ast.stmt) -> int:
    if isinstance(statement, ast.Match):
        return statement.subject.end_lineno or statement.lineno
    if body := getattr(statement, "body", None):
        return max(int(body[0].lineno) - 1, statement.lineno)
    return statement.end_lineno or statement.lineno


def _with_probes(path: str, numbers: set[int]) -> CodeType:
    tree = ast.parse(Path(path).read_bytes())
    for block, statement, lines in list(statements(tree)):
        if own := tuple(number for number in lines if number in numbers):
            probe = ast.parse(f"__reached__({(path, own)!r})").body[0]
            for node in ast.walk(probe):
                vars(node).update(lineno=statement.lineno, end_lineno=statement.lineno)
            block.insert(block.index(statement), probe)
    return compile(tree, path, "exec", dont_inherit=True)


def replace_code(module: ModuleType, compiled: CodeType) -> None:
    """Each function of the module takes the code of that name and line in `compiled`."""
    codes = {(code.co_name, code.co_firstlineno): code for code in _codes_in(compiled)}
    for function in _functions_in(module):
        old = function.__code__
        new = codes.get((old.co_name, old.co_firstlineno))
        if new and (old.co_filename, old.co_freevars) == (new.co_filename, new.co_freevars):
            function.__code__ = new


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        # Two lambdas may share a line, and neither has a statement.
        if isinstance(inner, CodeType) and not inner.co_name.startswith("<"):
            yield inner
            yield from _codes_in(inner)


def _functions_in(module: ModuleType) -> Iterator[FunctionType]:
    """Those in its classes too, and those behind decorators."""
    seen, waiting = set(), list(vars(module).values())
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, type) and each.__module__ == module.__name__:
            waiting += vars(each).values()
        elif isinstance(each, property):
            waiting += each.fget, each.fset, each.fdel
        elif isinstance(each, cached_property | partial):
            waiting.append(each.func)
        elif isinstance(each, FunctionType):
            yield each
            waiting += gc.get_referents(*each.__closure__ or ())
        elif isinstance(each, _WRAPPERS):
            waiting.append(each.__wrapped__)
