"""Two requests' pages, at the start of a small pool or spread over one of a real size."""

import math
import mmap
import sys
from typing import Any, Literal

import numpy as np

from pagedcheck.kernels.rig import Rig, has
from pagedcheck.reference.kernels.arrays import Array, ints, stacked
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.kernel_cases import Addresses

Layouts = Literal["any", "whole-pages", "dense"]
"""What a kernel's backends allow: any strides, any gap between pages, or no gap."""

BLOCK_SIZE = 16
CONTEXTS = (40, 21)
PAGES = 5
"""Those that the contexts take: three and two."""
MAX_SLOTS = 2**28
"""256 GiB at 1 KiB a token. Our heads are tiny, and would give a pool more slots than any has."""
_TABLE_WIDTH = 16
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def untouched(size: int) -> mmap.mmap:
    """Zeros, of which only those that are written take memory."""
    try:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    except OSError as error:
        raise Unsupported(f"this system won't map {size >> 30} GiB of address space") from error


def far_blocks(num_blocks: int, stride: int, seed: int) -> list[int]:
    """The last, the first past each limit of 32 bits, and others by chance. None is block 0."""
    random = np.random.default_rng(seed)
    past = (limit // stride + 1 for limit in (2**31, 2**32))
    blocks = {num_blocks - 1, *(block for block in past if block < num_blocks)}
    while len(blocks) < PAGES:
        blocks.add(int(random.integers(1, num_blocks)))
    return [int(block) for block in random.permutation(sorted(blocks))]


class Placement:
    """Near or far, it makes the same contents. Call `cache` once, before what names a block."""

    def __init__(self, case: Addresses, rig: Rig, is_far: bool) -> None:
        self.case, self.rig, self.is_far = case, rig, is_far
        self.random = np.random.default_rng(case.seed)
        self.seq_lens = rig.tensor(ints(CONTEXTS))
        self.blocks = list(range(1, PAGES + 1))
        self._cache: Any = None

    def cache(
        self, heads: int, width: int, dtype: str = "float16", layouts: Layouts = "any"
    ) -> Any:
        """One layer's [block, offset, head, channel]. Pages of floats are filled, others empty."""
        case, torch = self.case, self.rig.torch
        element = getattr(torch, dtype)
        layers = 1 if layouts == "dense" else case.layers
        heads_outermost = (
            case.heads_outermost and layouts == "any" and has("kv_cache_layout:KVCacheLayout.LHBNC")
        )
        block_bytes = layers * BLOCK_SIZE * heads * width * element.itemsize
        num_blocks = PAGES + 1
        if self.is_far:
            fitting = (case.gibibytes << 30) // block_bytes
            num_blocks = min(fitting, MAX_SLOTS // BLOCK_SIZE)
        pool = torch.frombuffer(untouched(num_blocks * block_bytes), dtype=element)
        self.rig.reaches("pool", [pool])
        if heads_outermost:
            cache = pool.view(heads, num_blocks, layers, BLOCK_SIZE, width).permute(1, 2, 3, 0, 4)
        else:
            cache = pool.view(num_blocks, layers, BLOCK_SIZE, heads, width)
        self._cache = cache = cache[:, 0]
        if self.is_far:
            self.blocks = far_blocks(num_blocks, cache.stride(0), case.seed)
        if element.is_floating_point:
            for block in self.blocks:
                cache[block] = self.floats(*cache.shape[1:], dtype=dtype)
        return cache

    def pages(self) -> Array:
        """The bytes of the requests' pages, as they are now."""
        pages = self.rig.torch.stack([self._cache[block] for block in self.blocks])
        return np.asarray(pages.contiguous().view(self.rig.torch.uint8).numpy())

    def floats(self, *shape: int, dtype: str = "float16") -> Any:
        values = self.rig.tensor(self.random.standard_normal(shape, np.float32))
        return values.to(getattr(self.rig.torch, dtype))

    def nans(self, *shape: int, dtype: str = "float16") -> Any:
        """For results, so that one that is never written shows."""
        return self.rig.torch.full(shape, math.nan, dtype=getattr(self.rig.torch, dtype))

    @property
    def _tables(self) -> list[list[int]]:
        return [self.blocks[:3], self.blocks[3:]]

    @property
    def block_table(self) -> Any:
        return self.rig.tensor(stacked(self._tables, _TABLE_WIDTH))

    @property
    def slot_mapping(self) -> Any:
        """Of all tokens of both contexts."""
        slots = [
            table[position // BLOCK_SIZE] * BLOCK_SIZE + position % BLOCK_SIZE
            for table, context in zip(self._tables, CONTEXTS, strict=True)
            for position in range(context)
        ]
        return self.rig.tensor(ints(slots, np.int64))

    def starts(self, lengths: tuple[int, ...]) -> Any:
        return self.rig.tensor(ints([0, *np.cumsum(lengths)]))
