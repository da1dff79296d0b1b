"""A method runs on an instance of its real class that has only the attributes given here. If it
comes to need another, its theorem is `unknown` and names it.
"""

from types import SimpleNamespace
from typing import Any

CACHED_MAMBA = ("prefix-cache", "chunked-prefill", "mamba")


def instance(real: type, **attributes: Any) -> Any:
    """They are set on a subclass, since some are properties of the real class."""
    return object.__new__(type(real.__name__, (real,), attributes))


def config_of(manager: Any, **params: Any) -> Any:
    """What a cache group tells its manager."""
    return SimpleNamespace(params=instance(manager.Params, **params), manager_cls=manager)
