"""A deployment, as vLLM plans it from an operator's `vllm serve` lines."""

from msgspec import Struct

from pagedcheck.spec.config import Config


class Served(Struct, frozen=True):
    config: Config
    """At its real sizes, which no scenario could have. The pool's size is left at 0."""
    takes_sessions: bool = False
    not_checked: tuple[str, ...] = ()
