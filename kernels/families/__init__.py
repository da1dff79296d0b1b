"""Every kernel test, by name. Each module holds the references and launches of one family.

None of them imports vllm, torch or triton: they reach the tree through `rig`.
"""

from pagedcheck.kernels.differential import KernelTest
from pagedcheck.kernels.families import (
    attention,
    blocks,
    distribution,
    eagle,
    eagle_v1,
    inputs,
    mamba,
    penalties,
    placeholders,
    rejection,
    serving,
    tables,
    updates,
)

_MODULES = (
    tables,
    inputs,
    updates,
    penalties,
    attention,
    blocks,
    mamba,
    rejection,
    eagle,
    eagle_v1,
    placeholders,
    distribution,
    serving,
)
TESTS: dict[str, KernelTest] = {test.name: test for each in _MODULES for test in each.family.tests}
