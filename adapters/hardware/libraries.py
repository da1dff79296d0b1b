"""Puts our fakes in the place of libraries that need hardware."""

import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType

from pagedcheck.adapters.hardware import mooncake, nixl


def add(name: str, members: Mapping[str, object]) -> ModuleType:
    sys.modules[name] = module = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None))
    return module


def install() -> None:
    """Before any connector is imported, since each keeps what it finds then."""
    for name, members in {**nixl.MODULES, **mooncake.MODULES}.items():
        add(name, members)
