"""Applies patches to the tree that this process has imported, for a while.

Importing a patched copy takes seconds, and this takes microseconds. It follows changes to the
bodies and defaults of functions, and new functions, methods, imports and assignments.
"""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from pagedcheck.adapters.trees.live_code import codes_in, functions_in, loaded_modules
from pagedcheck.adapters.trees.patches import DoesNotApply

Assignment = tuple[object, str, object]
"""An owner, its attribute and the value."""
_Definition = ast.FunctionDef | ast.AsyncFunctionDef

_sources: dict[Path, str] = {}


def source_of(path: Path) -> str:
    return _sources.get(path) or _on_disk(path)


@cache
def _on_disk(path: Path) -> str:
    return path.read_text("utf-8")


@contextmanager
def applied(root: Path, texts: Mapping[str, str]) -> Iterator[None]:
    """A file that is not imported yet stays as it is. Raises `DoesNotApply`."""
    with ExitStack() as undo:
        undo.callback(_sources.clear)
        _sources.update({root / file: text for file, text in texts.items()})
        done = set[Path]()
        for _ in range(len(texts) + 1):  # One file may import what is added to another.
            modules, failure = loaded_modules(), None
            for path in (path for path in _sources if str(path) in modules and path not in done):
                try:
                    _assign(_assignments(modules[str(path)], _sources[path]), undo)
                    done.add(path)
                except ImportError as error:
                    failure = error
            if failure is None:
                break
        else:
            raise DoesNotApply(str(failure))
        yield


def _assign(assignments: list[Assignment], undo: ExitStack) -> None:
    for owner, name, value in assignments:
        if isinstance(owner, FunctionType):
            undo.callback(setattr, owner, name, getattr(owner, name))
        elif name in vars(owner):
            undo.callback(setattr, owner, name, vars(owner)[name])
        else:
            undo.callback(delattr, owner, name)
        setattr(owner, name, value)


@lru_cache(maxsize=256)
def _assignments(module: ModuleType, text: str) -> list[Assignment]:
    """What to assign so that the imported module acts as if `text` were its source."""
    path = str(module.__file__)
    (old, old_codes), (new, new_codes) = _original(path), _compiled(text, path)
    # The adapter may have wrapped or hidden one, and then it is not the tree's code that runs.
    live = {
        (code.co_name, code.co_firstlineno): function
        for function in functions_in(module)
        if (code := function.__code__).co_filename == path
    }
    scope, result = dict(vars(module)), list[Assignment]()
    for name, (node, source) in new.items():
        if name in old and old[name][1] == source:
            continue
        classes = name[0].split(".")[:-1]
        owner: object = module
        for each in classes:
            if (owner := getattr(owner, each, None)) is None:
                raise DoesNotApply(f"the class {each} is new, which needs a new import")
        if not isinstance(node, _Definition):
            made: dict[str, object] = {}
            exec(compile(ast.Module([node], []), path, "exec"), scope, made)
            scope.update({} if classes else made)
            result += [(owner, *item) for item in made.items()]
        elif name not in old:
            result.append(
                (owner, node.name, _function(node, new_codes[name], module, owner, scope))
            )
        elif function := live.get((node.name, old_codes[name].co_firstlineno)):
            if function.__code__.co_freevars != new_codes[name].co_freevars:
                raise DoesNotApply(f"{name[0]} gains or loses super(), which needs a new import")
            result.append((function, "__code__", new_codes[name]))
            result += [(function, *item) for item in _defaults(node, path, scope).items()]
    return result


_Name = tuple[str, int]
"""A qualified name, and how many have had it before, as a property's setter has."""
_Compiled = tuple[dict[_Name, tuple[ast.stmt, str]], dict[_Name, CodeType]]
"""Each statement with its source, and each function's code."""


@cache
def _original(path: str) -> _Compiled:
    return _compiled(_on_disk(Path(path)), path)


def _compiled(text: str, path: str) -> _Compiled:
    lines, tree = text.splitlines(), ast.parse(text)
    statements = []
    for prefix, node in _statements(tree.body, ""):
        source = "\n".join(lines[node.lineno - 1 : node.end_lineno])
        name = node.name if isinstance(node, _Definition) else source.replace(".", " ")
        statements.append((prefix + name, (node, source)))
    codes = codes_in(compile(tree, path, "exec", dont_inherit=True))
    return _numbered(statements), _numbered(list(codes))


def _statements(body: list[ast.stmt], prefix: str) -> Iterator[tuple[str, ast.stmt]]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _statements(node.body, f"{prefix}{node.name}.")
        else:
            yield prefix, node


def _numbered(items: list[tuple[str, Any]]) -> dict[_Name, Any]:
    counts, result = Counter[str](), {}
    for name, value in items:
        result[name, counts[name]] = value
        counts[name] += 1
    return result


def _function(
    node: _Definition, code: CodeType, module: ModuleType, owner: object, scope: dict[str, Any]
) -> object:
    closure = tuple(CellType(owner) for _ in code.co_freevars)  # Only `super()` needs one.
    function: Any = FunctionType(code, vars(module), closure=closure)
    for name, value in _defaults(node, code.co_filename, scope).items():
        setattr(function, name, value)
    for decorator in reversed(node.decorator_list):
        function = _value(decorator, code.co_filename, scope)(function)
    return function


def _defaults(node: _Definition, path: str, scope: dict[str, Any]) -> dict[str, object]:
    named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    return {
        "__defaults__": tuple(_value(each, path, scope) for each in node.args.defaults),
        "__kwdefaults__": {name.arg: _value(each, path, scope) for name, each in named if each},
    }


def _value(node: ast.expr, path: str, scope: dict[str, Any]) -> Any:
    return eval(compile(ast.Expression(node), path, "eval"), scope)
