"""The ways a run can end without a verdict."""


class UsageError(Exception):
    """The user's input is wrong. The message says what to change."""


class CouldNotCheck(Exception):
    """Something outside the code under test stopped the check: no network, a missing extra."""


class Unsupported(Exception):
    """The engine lacks a feature of this scenario, or refuses its configuration."""


REFUSES = "vLLM refuses the configuration"
ASSERTS = "vLLM fails an assertion on the configuration"
"""How those two kinds of `Unsupported` begin."""
MOVED = "vLLM has moved"
"""How the reason begins when the adapter has lost track of the tree. That is never a pass."""
