"""A kernel test's access to the tree and the device."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pagedcheck.adapters import compat

if TYPE_CHECKING:
    from pagedcheck.kernels.launches import KernelLaunch


class Missing(Exception):
    """The tree does not have something that a test needs."""


def find(*places: str) -> Any:
    """The first that exists of these, each a `module:name` under `vllm.v1`."""
    for place in places:
        module_name, _, path = place.partition(":")
        found: Any = compat.first_module(f"vllm.v1.{module_name}")
        for name in path.split("."):
            found = getattr(found, name, None)
        if found is not None:
            return found
    raise Missing(f"this vLLM has no vllm.v1.{places[0].replace(':', '.')}")


def has(place: str) -> bool:
    try:
        find(place)
    except Missing:
        return False
    return True


def takes(function: Callable[..., Any], parameter: str) -> bool:
    return parameter in compat.parameters(getattr(function, "fn", function))


def if_taken(function: Callable[..., Any], **arguments: Any) -> dict[str, Any]:
    """For arguments that only some releases have. All others are passed whatever the signature,
    so that a renamed one stops the test and is not silently left at its default.
    """
    return {name: value for name, value in arguments.items() if takes(function, name)}


class Rig:
    """Lives for one run of one case."""

    def __init__(self, device: str) -> None:
        # Not at the top: the command's own process reads the table of tests, and has no torch.
        self.torch = importlib.import_module("torch")
        self.device = self.torch.device(device)
        self.reachable: dict[str, Any] = {}
        """Tensors that kernels reach through tables of pointers, for the bounds check."""
        self.launches: list[KernelLaunch] = []

    def tensor(self, array: Any) -> Any:
        return self.torch.from_numpy(np.array(array, order="C")).to(self.device)

    def tensors(self, arrays: dict[str, Any]) -> dict[str, Any]:
        return {name: self.tensor(array) for name, array in arrays.items()}

    def reaches(self, name: str, tensors: Any) -> None:
        self.reachable |= {f"{name} {number}": tensor for number, tensor in enumerate(tensors)}

    def addresses(self, name: str, tensors: list[Any]) -> Any:
        """A table of pointers."""
        self.reaches(name, tensors)
        return self.tensor(np.array([tensor.data_ptr() for tensor in tensors], np.int64))

    def synchronize(self) -> None:
        """Before the host rewrites pinned memory that a launch may still be reading."""
        if self.device.type == "cuda":
            self.torch.cuda.synchronize()
