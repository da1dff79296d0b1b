"""The `kernels` command."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.cli.commands.common import Jobs, KnownOption, OutputOptions, SeedOption, reporting

if TYPE_CHECKING:
    from pagedcheck.cli.reports.report import Report
    from pagedcheck.properties.search.campaign import Progress


DeviceOption = Annotated[
    Literal["cpu", "cuda"],
    typer.Option(help="Where kernels and `runner` episodes run."),
]


@reporting
def kernels(
    progress: Progress,
    *,
    vllm: Annotated[
        str, typer.Option(metavar="V", help="A release (0.36.0), or a folder that holds vllm/.")
    ] = "installed",
    device: DeviceOption = "cpu",
    profile: Annotated[
        Literal["quick", "default", "full"],
        typer.Option(help="quick is for CI. full adds modes that vLLM leaves off."),
    ] = "default",
    only: Annotated[str | None, typer.Option(metavar="A,B", help="Run only these tests.")] = None,
    seed: SeedOption = 0,
    jobs: Jobs = None,
    known: KnownOption = None,
    output: OutputOptions,
) -> Report:
    """Compare vLLM's Triton kernels with NumPy references."""
    from pagedcheck.cli.commands import actions, kernel_actions
    from pagedcheck.execution.pool import Pool, default_jobs
    from pagedcheck.kernels.families import TESTS
    from pagedcheck.properties.search.kernels import EFFORT, named_test
    from pagedcheck.properties.search.known import read_known_kernels

    left_out = []
    if only is not None:
        tests = list(map(named_test, dict.fromkeys(map(str.strip, only.split(",")))))
    else:
        left_out = [t.name for t in TESTS.values() if t.is_optional and profile != "full"]
        tests = [test for test in TESTS.values() if test.name not in left_out]
    traces = read_known_kernels(known)
    target = actions.choose_target(vllm, Plugins(), progress)
    folder = actions.findings_folder(output.out)
    started = time.monotonic()
    # On a GPU each worker would load the tree and compile every kernel again.
    workers = jobs or (default_jobs() if device == "cpu" else 1)
    with Pool(target._replace(kernels=True, device=device), workers) as pool:
        progress(f"Loading the kernels of {target.title}", 0)
        is_whole = only is None and profile != "quick" and device == "cpu"
        checks = kernel_actions.start_whole_tree_checks(pool) if is_whole else list
        effort = EFFORT[profile]
        report = kernel_actions.compare(pool, tests, effort, seed, traces, folder, progress)
        kernel_actions.add_checks(report, report.unless_interrupted(checks) or [])
    if left_out:
        report.remarks.append(("Not run", f"{', '.join(left_out)}: only in --profile full"))
    if only is None and not is_whole:
        rest = "the whole engine, the warm-up and the IR proofs"
        report.remarks.append(("Not run", f"{rest}: only in the larger profiles, on a CPU"))
    report.extra["device"] = device
    report.ran_since(started)
    return report
