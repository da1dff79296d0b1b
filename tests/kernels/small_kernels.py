"""Runs kernels that each show one property of the native code, and prints what came of them."""

import json
from pathlib import Path
from unittest.mock import patch

import torch
import triton
import triton.language as tl

from pagedcheck.adapters.drift import vocabulary
from pagedcheck.kernels import cpu, launches
from pagedcheck.kernels.ir import frontend
from pagedcheck.kernels.ir.frontend import ttir
from pagedcheck.kernels.native import translation
from pagedcheck.spec.protocols.engine import DeviceFault


@triton.jit
def integers(out, size, negative):
    tl.store(out, size * 2)
    tl.store(out + 1, size.to(tl.int64) * 2)
    tl.store(out + 2, negative // 3)
    tl.store(out + 3, negative % 3)


@triton.jit
def fill(target, length):
    lanes = tl.arange(0, 4)
    tl.store(target + lanes, 1, mask=lanes < length)


@triton.jit
def wait(flag):
    while tl.load(flag, volatile=True) == 0:
        tl.store(flag + 1, 1)


@triton.jit
def roots(values):
    lanes = tl.arange(0, 4)
    tl.store(values + lanes, tl.sqrt(tl.load(values + lanes)))


def fault_of(launch):
    try:
        launch()
    except DeviceFault as fault:
        return str(fault)
    return ""


def main():
    vocabulary.read_tree(Path(__file__).parent)
    launches.install("cpu")
    translation.MAX_WORK = 1 << 20
    wide, memory = torch.zeros(4, dtype=torch.long), torch.zeros(4, dtype=torch.int)
    with cpu.using(cpu.Device()) as device:
        integers[(1,)](wide, 2**30, -7)
        names = "32-bit product", "64-bit product", "quotient", "remainder"
        ran = {"integers": dict(zip(names, wide.tolist(), strict=True))}
        fill[(1,)](memory[:3], 3)
        ran["masked"] = memory.tolist()
        ran["stray"] = fault_of(lambda: fill[(1,)](memory[:3], 4))
        ran["beside the stray"] = int(memory[3])
        ran["endless"] = fault_of(lambda: wait[(1,)](torch.zeros(2, dtype=torch.int)))
        # As for an operation that a later Triton brings.
        with patch.object(frontend, "ttir", lambda *a: ttir(*a).replace("math.sqrt", "math.new")):
            roots[(1,)](squares := torch.tensor([1.0, 4.0, 9.0, 16.0]))
    ran["roots"] = squares.tolist()
    ran["interpreted"] = {kernel.__name__: lack for kernel, lack in device.interpreted.items()}
    print(json.dumps(ran))


if __name__ == "__main__":
    main()
