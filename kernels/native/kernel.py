"""One variant of a kernel, as native code that can be launched."""

import ctypes
import mmap
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from pagedcheck.kernels.ir.ttir import Untranslatable
from pagedcheck.kernels.native import library, lines
from pagedcheck.kernels.native.translation import translate
from pagedcheck.kernels.regions import LIMITS, Region, Stray
from pagedcheck.spec.protocols.engine import DeviceFault

_SCRATCH_BYTES = 1 << 28
_TAG = 48
"""The bit at which a pointer has the number of its region. See runtime.h."""
_FORMATS = {"f32": "f4x", "f64": "d"}
_ALL_BITS = (1 << 64) - 1
_address = torch._C.TensorBase.data_ptr
_fault = (ctypes.c_uint64 * 2)()


class EndlessLoop(DeviceFault):
    """A launch computed far more than any case needs."""


@cache
def _scratch() -> tuple[mmap.mmap, int]:
    """Private, so that forked workers don't share it. Only the pages that are used take memory."""
    pages = mmap.mmap(-1, _SCRATCH_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return pages, ctypes.addressof(ctypes.c_char.from_buffer(pages))


class NativeKernel:
    def __init__(self, ttir: str) -> None:
        translation = translate(ttir)
        if translation.scratch_bytes > _SCRATCH_BYTES:
            raise Untranslatable(f"tensors of {translation.scratch_bytes} bytes")
        parameters = translation.parameters
        if narrow := [type.element for type in parameters if type.is_float and type.bits < 32]:
            raise Untranslatable(f"an argument of the type {narrow[0]}")
        pointers = (index for index, type in enumerate(parameters) if type.is_pointer)
        self.pointers = [(index, number << _TAG) for number, index in enumerate(pointers, 1)]
        self.reads_pointers = "tt.int_to_ptr" in ttir
        self.integers = [index for index, type in enumerate(parameters) if type.element[0] == "i"]
        self.pack = struct.Struct(
            "=" + "".join(_FORMATS.get(t.element, "Q") for t in parameters)
        ).pack
        self.sites, self.scratch = translation.sites, _scratch()[1]
        loaded = library.load(translation.source)
        self.function, blocks = loaded.launch, translation.blocks
        lines.follow((ctypes.c_char * len(blocks)).in_dll(loaded, "entered"), blocks)

    def launch(
        self, values: list[Any], limits: bytes, grid: Sequence[int], in_reverse: bool
    ) -> bool:
        """Whether it stayed in bounds. `limits` begins with those of the tensors among `values`."""
        for index, tag in self.pointers:
            values[index] = _address(values[index]) | tag
        for index in self.integers:
            values[index] &= _ALL_BITS
        _fault[0], count = 0, len(limits) // LIMITS.size
        self.function(self.pack(*values), limits, count, *grid, in_reverse, self.scratch, _fault)
        return not _fault[0]

    def stray(self, regions: Sequence[Region]) -> Stray:
        """The first of the last launch."""
        site, (number, address) = self.sites[_fault[0] - 1], divmod(_fault[1], 1 << _TAG)
        # Triton's own functions have absolute paths.
        file, line = next((call for call in site.calls if call[0][0] != "/"), site.calls[-1])
        if site.kind == "loop":
            raise EndlessLoop(f"the loop in {file}, line {line}, does not end")
        candidates = regions[number - 1 : number] if 0 < number <= len(regions) else regions
        return Stray.nearest(candidates, site.kind, address, file, line)
