"""Plants a fault in a copy of each kernel, and runs the tests that the gate would choose for it.
Exits with 1 if one is missed.

python benchmarks/kernel_faults.py [--seed N] [--device cuda] [--only NAME...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from edits import edited_copy
from kernel_edits import FAULTS, Fault

from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.execution.pool import Pool
from pagedcheck.kernels.families import TESTS
from pagedcheck.kernels.loading import Device
from pagedcheck.properties.gate.kernels import touched_tests
from pagedcheck.properties.search.kernels import EFFORT, KernelResult, run_kernel_tests
from pagedcheck.properties.target import Target


def caught_by(fault: Fault, result: KernelResult) -> str | None:
    """The invariant by which a test blames the fault's kernel, or by which its own test fails."""
    for name, tally in result.tallies.items():
        for (invariant, _), suspects in tally.suspects.items():
            if fault.kernel == name or fault.kernel in suspects:
                return invariant
    return None


def hunt(fault: Fault, seed: int, device: Device) -> str | None:
    original = find_tree(fault.release).root
    with tempfile.TemporaryDirectory() as folder:
        root = edited_copy(original, [fault.edit], Path(folder))
        touched = touched_tests(original, root, None)
        # A kernel's own test must catch its fault, and not only a composite one.
        own = [test for test in touched if test.name == fault.kernel]
        tests = own if fault.kernel in TESTS else [t for t in touched if not t.is_composite]
        with Pool(Target(Tree("a copy", root), kernels=True, device=device)) as pool:
            for profile in ("quick", "default"):
                for test in tests:
                    result = run_kernel_tests(pool, [test], EFFORT[profile], seed)
                    if invariant := caught_by(fault, result):
                        return f"{invariant}, by {test.name}, {profile} effort"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--only", nargs="+", choices=FAULTS, default=list(FAULTS), metavar="NAME")
    options = parser.parse_args()
    caught = 0
    for name in options.only:
        how = hunt(FAULTS[name], options.seed, options.device)
        caught += how is not None
        print(f"{name:<44}{how or 'MISSED'}", flush=True)
    print(f"{caught} of {len(options.only)} caught")
    sys.exit(caught < len(options.only))


if __name__ == "__main__":
    main()
