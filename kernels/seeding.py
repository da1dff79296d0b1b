"""Makes Hypothesis's examples depend on its seed alone."""

from contextlib import AbstractContextManager
from unittest.mock import patch

from hypothesis.internal.conjecture import providers


def seed_alone() -> AbstractContextManager[object]:
    """Hypothesis also draws constants from whichever modules are loaded. That would parse all of
    vLLM, and give other examples in a process that has done other work. In this context it doesn't.
    """
    no_constants = getattr(providers, "_local_constants", None)
    return patch.object(providers, "_get_local_constants", lambda: no_constants, create=True)
