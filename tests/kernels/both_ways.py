"""Runs a few cases of each kernel test, and each of their launches twice from the same memory: in
Triton's interpreter, and as native code. Prints where the two leave different memory behind.
"""

import ctypes
import dataclasses
import json
import sys
from collections import Counter

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.kernels.families import TESTS
from pagedcheck.properties.kernel_runner import KernelJob, KernelRunner
from pagedcheck.properties.target import Target

LAUNCHES, PROGRAMS = 4, 64
"""The most for one kernel, since the interpreter is slow."""


def main():
    runner = KernelRunner(Target(find_tree(sys.argv[1]), kernels=True))
    import torch

    from pagedcheck.kernels import cpu, launches

    seen, differ, changed, latest = Counter(), [], [], []

    def both_ways(launch):
        name, device = latest[-1].name, cpu._device
        tensors = {n: t for n, t in latest[-1].arguments.items() if torch.is_tensor(t)}
        if seen[name] >= LAUNCHES or torch.tensor(latest[-1].grid).prod() > PROGRAMS:
            return launch()
        seen[name] += 1
        for region in device.reachable():
            memory = (ctypes.c_char * (region.end - region.start)).from_address(region.start)
            tensors[region.name] = torch.frombuffer(memory, dtype=torch.uint8)
        storages = [each.untyped_storage() for each in tensors.values()]
        before = [storage.clone() for storage in storages]
        with cpu.using(dataclasses.replace(device, interprets_all=True)):
            launch()
        expected = {key: tensor.clone() for key, tensor in tensors.items()}
        for storage, old in zip(storages, before, strict=True):
            storage.copy_(old)
        given = {key: tensor.clone() for key, tensor in tensors.items()}
        compiled = launch()
        differ.extend(f"{name}: {k}" for k, t in tensors.items() if not agree(t, expected[k]))
        changed.extend(key for key, tensor in tensors.items() if not agree(tensor, given[key]))
        return compiled

    def agree(ours, theirs):
        if not ours.is_floating_point():
            return torch.equal(ours, theirs)
        # The two round transcendental functions and sums differently.
        margin = max(1e-4, 4 * torch.finfo(ours.dtype).eps)
        return torch.allclose(ours.double(), theirs.double(), margin, margin, equal_nan=True)

    with launches.watching(latest.append), launches.launching_through(both_ways):
        for name, test in TESTS.items():
            if name.startswith("far-"):  # Their pools are too large to copy.
                continue
            cases = test.cases[:1] if isinstance(test.cases, tuple) else ()
            tally = runner.search(KernelJob(name, cases, draws=3))
            assert not (tally.failing or tally.problem), (name, tally)
    print(json.dumps({"kernels": sorted(seen), "changed": len(changed), "differ": differ}))


if __name__ == "__main__":
    main()
