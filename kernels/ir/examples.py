"""Records how each kernel of the suite is launched."""

from typing import Any

import triton.language as tl
from triton.runtime.jit import mangle_type

from pagedcheck.kernels import launches
from pagedcheck.kernels.examples import absence, draw
from pagedcheck.kernels.families import TESTS
from pagedcheck.kernels.ir.signature import DataType, Signature
from pagedcheck.kernels.judge import judge
from pagedcheck.spec.config import CacheGroup
from pagedcheck.spec.kernel_cases import AnyCase, BatchRequest, InputBatch, Write, Writes

_ONE = (BatchRequest(slot=0),)
_FOR_EACH_BODY: tuple[tuple[str, AnyCase], ...] = (
    ("slot-mappings", InputBatch(_ONE)),
    ("gather-tables", InputBatch(_ONE)),
    ("gather-tables", InputBatch(_ONE, (CacheGroup("sliding-window", 4, 4),))),
    ("staged-writes", Writes((Write(tensor=0, row=0, start=0, length=1),))),
    ("staged-writes", Writes((Write(tensor=1, row=0, start=0, length=1),))),
)


def record(proofs_only: bool) -> list[Signature]:
    """Of every launch."""
    signatures: list[Signature] = []
    with launches.watching(lambda launch: signatures.append(_signature(launch))):
        for name, case in _FOR_EACH_BODY:
            judge(TESTS[name], case, "cpu")
        for test in () if proofs_only else TESTS.values():
            if not (test.is_composite or isinstance(test.cases, tuple) or absence(test)):
                judge(test, draw(test.cases, 1, test.name)[0], "cpu")
    return signatures


def _signature(launch: launches.KernelLaunch) -> Signature:
    """Integers are not specialized on their values, so the IR stands for all of them."""
    function, types, constants = launch.function, {}, {}
    for name, value in launch.arguments.items():
        if value is None or "constexpr" in str(function.__annotations__.get(name)):
            constants[name] = _plain(value)
        else:
            types[name] = mangle_type(value)
    return Signature(function.__module__, function.__qualname__, types, constants, len(launch.grid))


def _plain(constant: Any) -> Any:
    if isinstance(constant, tl.constexpr):
        return _plain(constant.value)
    if isinstance(constant, tl.dtype):
        return DataType(constant.name)
    # One of vLLM's enumerations would make whoever unpickles it import vLLM.
    return next((kind(constant) for kind in (bool, int) if isinstance(constant, kind)), constant)
