"""What a search needs of the processes that run a target. `execution` has them."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from pagedcheck.properties.target import Target

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Workers(Protocol):
    target: Target
    jobs: int

    def submit(
        self, function: Callable[Concatenate[R, P], T], *arguments: P.args, **_: P.kwargs
    ) -> "Future[T]":
        """Call it in some worker, with the target's `Runner` first. A method of `KernelRunner`
        gets one of those.
        """
