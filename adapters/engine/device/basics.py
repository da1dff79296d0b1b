"""The least that passes for a CUDA device: streams, pinned memory, and the platform's name."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from vllm.platforms import current_platform
from vllm.platforms.interface import PlatformEnum

from pagedcheck.adapters.engine.device import pinning, streams
from pagedcheck.adapters.trees.loader import modules_loading

NEEDED_BY = ("runner", "connector-workers")
Replacement = tuple[Any, str, Any]
_UNSET = object()


class CudaOnceImported:
    """On CUDA, vLLM's modules would import its compiled extensions. And a module must be the same
    whichever episode was the first to need it.
    """

    def __get__(self, *_: object) -> Any:
        return PlatformEnum.UNSPECIFIED if modules_loading else PlatformEnum.CUDA


def nothing(*_: object, **__: object) -> None:
    pass


@contextmanager
def replaced(replacements: Iterable[Replacement]) -> Iterator[None]:
    before = []
    for owner, name, value in replacements:
        before.append((owner, name, vars(owner).get(name, _UNSET)))
        setattr(owner, name, value)
    try:
        yield
    finally:
        for owner, name, value in reversed(before):
            delattr(owner, name) if value is _UNSET else setattr(owner, name, value)


@contextmanager
def filling_empty_tensors() -> Iterator[None]:
    """With NaN or the largest integer, so that reading one fails alike in every run."""
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


@contextmanager
def switched_on() -> Iterator[None]:
    """For a connector beside the simulated worker."""
    streams.queue.clear()
    cuda = type(current_platform), "_enum", CudaOnceImported()
    replacements = [cuda, *streams.replacements(), *pinning.replacements()]
    with replaced(replacements), filling_empty_tensors():
        yield
