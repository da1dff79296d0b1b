"""CUDA graphs. A replay repeats the captured work on the captured tensors, and runs no other host
code, so whatever was not put into those very tensors is stale.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from vllm import forward_context

NEEDED_BY = ("runner",)
T = TypeVar("T")
_capturing: list["Graph"] = []


class Graph:
    def __init__(self, *_: object, **__: object) -> None:
        self.work: list[tuple[Callable[[], object], list[Any]]] = []
        """Each with the tensors that it returned during the capture."""

    def add(self, run: Callable[[], T]) -> T:
        # Unlike a GPU's, this capture also runs the work, which is how its outputs come to exist.
        result = run()
        self.work.append((run, tree_leaves(result)))
        return result

    def replay(self) -> None:
        for run, outputs in self.work:
            result = run()
            results = [result] if len(outputs) == 1 else tree_leaves(result)
            for output, new in zip(outputs, results, strict=True):
                if torch.is_tensor(output) and new is not output:
                    output.copy_(new)

    def reset(self) -> None:
        self.work.clear()


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        run = partial(operator, *arguments, **options or {})
        # Some views, such as `reshape`, copy where they have to.
        if operator.is_view and torch._C._is_alias_of(tree_leaves(view := run())[0], arguments[0]):
            return view
        return _capturing[-1].add(run)


@contextmanager
def _capture(graph: Graph, *_: object, **__: object) -> Iterator[None]:
    _capturing.append(graph)
    try:
        with _Recorder():
            yield
    finally:
        _capturing.pop()


def on_device(run: Callable[[], T]) -> T:
    """For work that is no operator of torch: a Triton kernel, or a part of the model."""
    if not _capturing:
        return run()
    with _disable_current_modes():
        return _capturing[-1].add(run)


def as_kernel(method: Callable[..., T]) -> Callable[..., T]:
    """A real layer's kernels would be captured with the metadata of that moment."""

    @wraps(method)
    def launch(*arguments: Any, **options: Any) -> T:
        if not _capturing:
            return method(*arguments, **options)
        context = forward_context._forward_context

        def run() -> T:
            with forward_context.override_forward_context(context):
                return method(*arguments, **options)

        return on_device(run)

    return launch


def replacements() -> list[tuple[Any, str, Any]]:
    return [
        (torch.cuda, "CUDAGraph", Graph),
        (torch.cuda, "graph", _capture),
        (torch.cuda, "is_current_stream_capturing", lambda: bool(_capturing)),
    ]
