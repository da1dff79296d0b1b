"""The CPU as Triton's device. A kernel runs as native code, or else in Triton's interpreter."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

from pagedcheck.kernels import interpreter
from pagedcheck.kernels.ir import frontend
from pagedcheck.kernels.ir.ttir import Untranslatable
from pagedcheck.kernels.native.kernel import NativeKernel
from pagedcheck.kernels.regions import LIMITS, Region, Stray, limits_of
from pagedcheck.spec.protocols.engine import DeviceFault
from pagedcheck.spec.timers import timers_paused


class OutOfBounds(DeviceFault):
    """What a GPU calls an illegal memory access, if it notices."""


def _raise(kernel: Callable[..., Any], stray: Stray) -> None:
    raise OutOfBounds(f"{kernel.__name__} {stray}")


@dataclass
class Device:
    """How launches run. A kernel is named by the Python function under `@triton.jit`."""

    limits: Callable[[str, Any], bytes] = limits_of
    """What an argument of that name gives access to."""
    reachable: Callable[[], Sequence[Region]] = tuple
    """What kernels reach through tables of pointers."""
    report: Callable[[Callable[..., Any], Stray], None] = _raise
    in_reverse: Callable[[Callable[..., Any]], bool] = lambda kernel: False
    """Whether its programs run last to first. A GPU promises no order at all."""
    interprets_all: bool = False
    interpreted: dict[Callable[..., Any], str] = field(default_factory=dict)
    """The kernels that could not be translated, each with what the translator lacks."""


_COMPILED = SimpleNamespace(
    _init_handles=lambda: None, n_regs=0, n_spills=0, metadata=SimpleNamespace(shared=0)
)
"""What Triton tells of a compiled kernel. Here none takes a register."""
_device = Device()
_launchers: dict[Callable[..., Any], "_Launcher"] = {}


@contextmanager
def using(device: Device) -> Iterator[Device]:
    global _device
    before, _device = _device, device
    try:
        yield device
    finally:
        _device = before


def run(kernel: Any, *positional: Any, grid: Any, warmup: bool, **named: Any) -> Any:
    """Stands in for `JITFunction.run`."""
    if not warmup:
        if (launcher := _launchers.get(kernel.fn)) is None:
            launcher = _launchers[kernel.fn] = _Launcher(kernel)
        launcher.launch(positional, named, grid)
    return _COMPILED


class _Variant(NamedTuple):
    native: NativeKernel | Untranslatable
    names: list[str]
    """Of the arguments that its IR has."""
    tensors: list[int]
    """Which of those are tensors."""
    has_tuples: bool


class _Launcher:
    def __init__(self, kernel: Any) -> None:
        self.kernel, self.bind = kernel, frontend.binder(kernel)
        self.variants: dict[tuple[Any, ...], _Variant] = {}

    def launch(self, positional: tuple[Any, ...], named: dict[str, Any], grid: Any) -> None:
        device, function = _device, self.kernel.fn
        arguments, types, _ = self.bind(*positional, **named)
        grid = (*map(int, grid(dict(arguments)) if callable(grid) else grid), 1, 1)[:3]
        if (variant := self.variants.get(key := tuple(types))) is None:
            variant = self.variants[key] = self._compile(arguments, types)
        native, names, tensors, has_tuples = variant
        flat = {n: v for n, v, _ in _flattened(arguments, types)} if has_tuples else arguments
        values = [flat[name] for name in names]
        limits = [device.limits(names[index], values[index]) for index in tensors]

        def regions() -> list[Region]:
            own = zip(tensors, limits, strict=True)
            return [
                *(Region.of(names[i], flat[names[i]], each) for i, each in own),
                *device.reachable(),
            ]

        if isinstance(native, NativeKernel) and not device.interprets_all:
            table = b"".join(limits)
            if native.reads_pointers:
                table += b"".join(LIMITS.pack(r.start, r.end, 0) for r in device.reachable())
            if not native.launch(values, table, grid, device.in_reverse(function)):
                device.report(function, native.stray(regions()))
            return
        if isinstance(native, Untranslatable):
            device.interpreted[function] = str(native)
        if stray := interpreter.launch(
            function, arguments, regions(), grid, device.in_reverse(function)
        ):
            device.report(function, stray)

    def _compile(self, arguments: dict[str, Any], types: list[Any]) -> _Variant:
        flat = list(_flattened(arguments, types))
        names = [name for name, _, _ in flat]
        tensors = [index for index, (_, _, type) in enumerate(flat) if type[0] == "*"]
        native: NativeKernel | Untranslatable
        try:
            with timers_paused():
                native = NativeKernel(
                    frontend.ttir(frontend.source_of(self.kernel, arguments, types))
                )
        except Untranslatable as lack:
            native = lack
        return _Variant(native, names, tensors, not arguments.keys() >= set(names))


def _flattened(arguments: dict[str, Any], types: list[Any]) -> Iterator[tuple[str, Any, str]]:
    """The name, value and type of each argument of the IR, which has no constants and no tuples."""
    for (name, value), (type, _) in zip(arguments.items(), types, strict=True):
        if isinstance(type, tuple):
            items = {f"{name}[{index}]": item for index, item in enumerate(value)}
            yield from _flattened(items, [(each, None) for each in type])
        elif type != "constexpr":
            yield name, value, type
