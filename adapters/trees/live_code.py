"""Finds the functions of modules that are already imported, so that their code can be swapped."""

import gc
import sys
from collections.abc import Iterator
from functools import cache, cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

_WRAPPERS: tuple[Any, ...] = (staticmethod, classmethod, type(cache(len)))


def loaded_modules() -> dict[str, ModuleType]:
    """By file. Not by `getattr`, which a lazy module answers with an import."""
    modules = (each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType))
    return {file: module for module in modules if (file := vars(module).get("__file__"))}


def codes_in(code: CodeType, outer: tuple[str, ...] = ()) -> Iterator[tuple[str, CodeType]]:
    """With their qualified names."""
    for inner in code.co_consts:
        # Two lambdas may share a line, and neither has a statement.
        if isinstance(inner, CodeType) and not inner.co_name.startswith("<"):
            yield ".".join(names := (*outer, inner.co_name)), inner
            yield from codes_in(inner, names)


def functions_in(module: ModuleType) -> Iterator[FunctionType]:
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
