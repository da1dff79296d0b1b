"""Asks a vLLM tree what it has. Nothing in the adapter looks at a version number."""

import importlib
import inspect
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any


@cache
def parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def call(function: Callable[..., Any], **arguments: Any) -> Any:
    """Call with those of the arguments that this release's signature has."""
    accepted = parameters(function)
    return function(**{name: value for name, value in arguments.items() if name in accepted})


def first_module(*names: str) -> ModuleType | None:
    """The first that exists, of the places where a module has lived."""
    for name in names:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not (error.name and name.startswith(error.name)):
                raise
    return None
