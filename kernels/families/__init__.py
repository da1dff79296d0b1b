"""Every kernel test, by name. Each module launches one family of kernels, and compares it with
its references, which are in `reference/kernels`.

None of them imports vllm, torch or triton: they reach the tree through `rig`.
"""

from importlib import import_module

from pagedcheck.kernels.differential import KernelTest

_MODULES = """
    tables inputs updates penalties attention blocks mamba rejection eagle eagle_v1 placeholders
    distribution serving addresses addresses_quantized addresses_sparse
"""
_FAMILIES = [import_module(f".{name}", __name__).family for name in _MODULES.split()]
TESTS: dict[str, KernelTest] = {test.name: test for each in _FAMILIES for test in each.tests}
