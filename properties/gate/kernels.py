"""The kernels' part of the gate: the tests of those whose files a change touches."""

import ast
import importlib.util
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from pagedcheck.kernels.differential import KernelTest
from pagedcheck.kernels.families import TESTS
from pagedcheck.properties.kernel_runner import KernelRunner
from pagedcheck.properties.search.campaign import Progress
from pagedcheck.properties.search.kernels import EFFORT, KernelResult, run_kernel_tests
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.finding import KernelFinding

FULL_EFFORT_TESTS = 10
"""A change that touches more tests than this shares the same effort between them."""


def touched_tests(base: Path, head: Path, features: Collection[str] | None) -> list[KernelTest]:
    if base == head:
        return []

    @cache
    def source(root: Path, name: str) -> bytes:
        path = root / "vllm" / name
        return path.read_bytes() if path.is_file() else b""

    @cache
    def device_modules(name: str) -> list[str]:
        """The files with Triton functions that this one imports from."""
        try:
            files = dict.fromkeys(_imported_files(name, source(head, name)))
        except (SyntaxError, ImportError):  # Loading head will say so.
            return []
        return [file for file in files if b"@triton.jit" in source(head, file)]

    def is_touched(name: str) -> bool:
        """A kernel also changes with the device functions that it calls, and so on."""
        files = [name]
        for file in files:
            files += [each for each in device_modules(file) if each not in files]
        return any(source(base, file) != source(head, file) for file in files)

    return [
        test
        for test in TESTS.values()
        if (features is None or test.feature is None or test.feature in features)
        and any(is_touched(f"v1/{name}") for name in test.files)
    ]


def _imported_files(name: str, source: bytes) -> Iterator[str]:
    """Paths under `vllm/`, not all of which exist: an imported name may be a module."""
    package = ".".join(("vllm", *Path(name).parent.parts))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for each in (module, *(f"{module}.{alias.name}" for alias in node.names)):
                if each.startswith("vllm."):
                    yield each.removeprefix("vllm.").replace(".", "/") + ".py"


def run_kernel_gate(
    base: Workers, head: Workers, tests: list[KernelTest], seed: int, progress: Progress
) -> tuple[KernelResult, list[KernelFinding]]:
    """Head's results, and the findings of both sides. Each side runs the same cases."""
    effort = max(min(FULL_EFFORT_TESTS / len(tests), 1), EFFORT["quick"])

    def run(pool: Workers) -> KernelResult:
        if (result := run_kernel_tests(pool, tests, effort, seed, progress)).was_interrupted:
            raise KeyboardInterrupt  # Half of one side's cases can't be labelled.
        return result

    before, after = run(base), run(head)
    for name, tally in after.tallies.items():
        if tally.absence and before.tallies[name].cases:  # The kernel may only have been renamed.
            tally.problem = f"base runs it, and {tally.absence}"

    findings = []
    for found in after.findings:
        symptom = found.violation.symptom
        # An old fault must not hide a new one that looks the same, so each case is compared.
        old = before.tallies[found.test].failing
        failed_before = {f.case for failures in old.values() for f in failures}
        failures = after.tallies[found.test].failing[symptom]
        if symptom in old:
            failures = [f for f in failures if f.case not in failed_before]
        if not failures:
            findings.append(replace(found, status="existing"))
            continue
        small = replace(head.submit(KernelRunner.shrink, failures[0]).result(), status="new")
        # Shrinking may have slid into the old fault.
        slid = base.submit(KernelRunner.finding, small.test, small.case).result()
        findings.append(failures[0] if slid and slid.violation.symptom == symptom else small)
    for found in before.findings:
        now = after.tallies[found.test]
        if found.violation.symptom not in now.failing and now.cases and not now.problem:
            findings.append(replace(found, status="fixed"))
    return after, findings
