"""Users' own code: a scheduler, connectors, a translator, invariants and a set-up."""

import importlib.util
import pkgutil
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pagedcheck.spec.errors import UsageError


class Plugins(NamedTuple):
    scheduler_cls: str | None = None
    connector: str | None = None
    translator: str | None = None
    invariants: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    """Each `--set`, as it was given."""
    prefill_connector: str | None = None
    setup: str | None = None

    @property
    def by_option(self) -> dict[str, str]:
        """Those that are given once at most."""
        fields = ("setup", "scheduler_cls", "connector", "prefill_connector", "translator")
        return {field: name for field in fields if (name := getattr(self, field))}

    @property
    def names(self) -> list[str]:
        return [*self.by_option.values(), *self.invariants]


def split_name(name: str) -> tuple[str, str]:
    """`package.module.Class`, as vLLM spells it, or `path/to/file.py:Class`."""
    where, _, attribute = name.rpartition(":" if ":" in name else ".")
    return where, attribute


@cache
def resolve(name: str) -> Any:
    where, attribute = split_name(name)
    if not where:
        raise UsageError(f"Write {name!r} as package.module.Class or file.py:Class.")
    try:
        if where.endswith(".py"):
            return getattr(_from_file(where), attribute)
        # Given only dots, it would report a module that fails to import as a missing attribute.
        return pkgutil.resolve_name(f"{where}:{attribute}")
    except Exception as error:
        raise UsageError(f"Could not load {name!r}: {type(error).__name__}: {error}") from error


@cache
def _from_file(path: str) -> Any:
    """Not by `runpy`, which leaves no module behind: vLLM imports a connector's by its name."""
    spec = importlib.util.spec_from_file_location(f"pagedcheck_plugin_{Path(path).stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
