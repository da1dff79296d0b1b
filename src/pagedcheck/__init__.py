"""A verification suite for vLLM's V1 scheduler.

The names below are the whole public API (docs/python.md). They load on first use, because pytest
imports this package in every run of an environment that has it installed.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pagedcheck.cli.pytest_suite import search_tests as search_tests
    from pagedcheck.cli.pytest_suite import trace_tests as trace_tests
    from pagedcheck.properties.machines.episode import start_episode as start_episode
    from pagedcheck.spec.invariants.base import Invariant as Invariant
    from pagedcheck.spec.protocols.transfers import Load as Load
    from pagedcheck.spec.protocols.transfers import Store as Store

__version__ = "0.1.0"

_HOMES = {
    "search_tests": "cli.pytest_suite",
    "trace_tests": "cli.pytest_suite",
    "start_episode": "properties.machines.episode",
    "Invariant": "spec.invariants.base",
    "Load": "spec.protocols.transfers",
    "Store": "spec.protocols.transfers",
}
__all__ = ["Invariant", "Load", "Store", "search_tests", "start_episode", "trace_tests"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
