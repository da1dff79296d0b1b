"""A kernel's launch and its compiled form, for a process that has neither vLLM nor Triton."""

from typing import Any, NamedTuple


class DataType(NamedTuple):
    """A constant such as `tl.float32`, for a process without Triton."""

    name: str


class Signature(NamedTuple):
    module: str
    path: str
    """Its qualified name in the module."""
    types: dict[str, str]
    """In Triton's notation, such as `*i32`."""
    constants: dict[str, Any]
    axes: int
    """How many the grid has."""

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


class Compiled(NamedTuple):
    signature: Signature
    ttir: str = ""
    cubin_bytes: int = 0
    error: str = ""
    is_rejected: bool = False
    """The error is the compiler's verdict on the kernel, and not a failure to ask it."""
