"""The `pagedcheck` command.

Each command imports its work when it runs, so that `--help` and the others need not wait for it.
"""

from __future__ import annotations

import gc
import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import pagedcheck
from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.cli import interrupts
from pagedcheck.cli.arguments import Commands
from pagedcheck.cli.commands import kernels
from pagedcheck.cli.commands.common import (
    TREE,
    AsJson,
    Episodes,
    Features,
    Jobs,
    KnownOption,
    Mutant,
    OutputOptions,
    PluginOptions,
    SchedulerCls,
    SearchOptions,
    Seconds,
    SeedOption,
    Side,
    Verbose,
    Vllm,
    finish,
    reporting,
)
from pagedcheck.properties.exhaustive.limits import MAX_REQUESTS, MAX_STATES
from pagedcheck.spec.errors import UsageError

if TYPE_CHECKING:
    from pagedcheck.cli.reports.report import Report
    from pagedcheck.properties.search.campaign import Progress

CHECK_EPISODES = 12000
CHECK_EXAMPLES = 1200
SERVE_EPISODES = 1600
GATE_EPISODES = 2400
DIFF_EPISODES = 4000

app = typer.Typer(
    cls=Commands,
    help="Finds bookkeeping bugs in vLLM's V1 scheduler, on a CPU.\n\n"
    "Exit status: 0 holds, 1 violated, 2 bad usage or input, 3 could not check.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pagedcheck {pagedcheck.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print it.")
    ] = False,
) -> None:
    pass


@app.command()
@reporting
def check(
    progress: Progress,
    *,
    vllm: Vllm = None,
    mutant: Mutant = None,
    options: SearchOptions,
    own: PluginOptions,
    device: kernels.DeviceOption = "cpu",
    output: OutputOptions,
    strategy: Annotated[
        Literal["seeded", "hypothesis"],
        typer.Option(help="The seeded, guided search, or Hypothesis's state machines."),
    ] = "seeded",
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Run part I of N. `merge` joins their --out folders."),
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Search on this Ray cluster: HOST:PORT, or 'auto'."),
    ] = None,
    serve: Annotated[
        list[str] | None,
        typer.Option(
            metavar='"MODEL FLAGS"', help="Which defects does this server reach? Twice for P/D."
        ),
    ] = None,
) -> Report:
    """Search for violations, and shrink what is found."""
    from pagedcheck.cli.commands import actions, logged_check
    from pagedcheck.properties.search.budget import sharded

    with_machines = strategy == "hypothesis"
    if serve:
        others = shard, ray, mutant, options.features, options.known, with_machines, device != "cpu"
        if vllm is None or any(others) or own.plugins != Plugins():
            raise UsageError(
                "--serve needs --vllm. Its line says what to search, so beside that it takes only"
                " a seed, a budget, --jobs, --fail-fast and the options of output."
            )
        return _check_served(vllm, serve, options, output, progress)
    search = options.search(CHECK_EXAMPLES if with_machines else CHECK_EPISODES)
    if with_machines and (shard or ray):
        raise UsageError(
            "--shard and --ray are for the seeded search. Give each job its own --seed."
        )
    search = search if shard is None else sharded(search, shard)
    if vllm is None and device != "cpu":
        raise UsageError("--device is where a vLLM's `runner` episodes run. Name one with --vllm.")
    target = actions.choose_target(vllm, own.plugins, progress, mutant)._replace(device=device)
    folder = actions.findings_folder(output.out)
    with actions.open_pool(target, options.jobs, ray, progress) as pool:
        if with_machines:
            database = output.out and output.out.resolve() / "examples"
            return actions.check_with_machines(pool, search, folder, database, progress)
        run_check = actions.check if output.out is None else logged_check.check
        return run_check(pool, search, folder, progress)


def _check_served(
    vllm: str, lines: list[str], options: SearchOptions, output: OutputOptions, progress: Progress
) -> Report:
    from pagedcheck.cli.commands import actions, serve

    search = options.search(SERVE_EPISODES)
    target = actions.choose_target(vllm, Plugins(), progress)
    folder = actions.findings_folder(output.out)
    with actions.open_pool(target, options.jobs, None, progress) as pool:
        return serve.check(pool, lines, search, folder, progress)


@app.command()
@reporting
def merge(
    progress: Progress,
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="The --out folders of the shards.")
    ],
    output: OutputOptions,
    vllm: Annotated[
        str | None, typer.Option(metavar="V", help="Refuse a shard that checked other code.")
    ] = None,
) -> Report:
    """Join the results of a sharded check. This runs no vLLM."""
    from pagedcheck.adapters.trees.releases import find_tree
    from pagedcheck.cli.commands.actions import findings_folder
    from pagedcheck.cli.commands.merge import merge_logbooks

    tree = None if vllm is None else find_tree(vllm, lambda text: progress(text, 0))
    return merge_logbooks(folders, findings_folder(output.out), tree)


@app.command()
@reporting
def gate(
    progress: Progress,
    *,
    base: Side,
    head: Side,
    vllm: Annotated[
        str | None,
        typer.Option(metavar="V", help="Gate a plugin on this vLLM. Base and head are its own."),
    ] = None,
    min_reached: Annotated[
        float,
        typer.Option(min=0, max=100, metavar="PERCENT", help="Status 3 if less of the change ran."),
    ] = 0,
    options: SearchOptions,
    own: PluginOptions,
    output: OutputOptions,
) -> Report:
    """Fail if head breaks an invariant that held on base. This runs the code of both."""
    from pagedcheck.cli.commands import actions
    from pagedcheck.cli.commands import gate as command
    from pagedcheck.execution.pool import Pool, default_jobs
    from pagedcheck.properties.search.known import read_known_kernels

    search = options.search(GATE_EPISODES)
    old = command.choose_side(base, vllm, own.plugins, progress)
    new = command.choose_side(head, vllm, own.plugins, progress)
    folder, jobs = actions.findings_folder(output.out), options.jobs or default_jobs()
    with Pool(old._replace(is_base=True), jobs) as base_pool, Pool(new, jobs) as head_pool:
        known = read_known_kernels(options.known)
        return command.gate(base_pool, head_pool, search, folder, progress, known, min_reached)


app.command()(kernels.kernels)


@app.command()
@reporting
def replay(
    progress: Progress,
    *,
    traces: Annotated[list[Path], typer.Argument(metavar="TRACE...", help="Files or folders.")],
    vllm: Vllm = None,
    mutant: Mutant = None,
    own: PluginOptions,
    device: kernels.DeviceOption = "cpu",
    output: OutputOptions,
) -> Report:
    """Run saved traces, and explain what they break."""
    from pagedcheck.cli.commands import replays

    loaded = replays.read_traces(traces)
    scenarios = replays.scenarios_among(loaded)
    if not (vllm or mutant) and own.plugins == Plugins() and len(scenarios) == len(loaded):
        return replays.on_reference(scenarios)

    from pagedcheck.cli.commands import actions

    target = actions.choose_target(vllm, own.plugins, progress, mutant)._replace(device=device)
    with actions.pool_for(target, loaded.values()) as pool:
        return actions.replay(pool, loaded)


@app.command()
@reporting
def shrink(
    progress: Progress,
    *,
    trace: Annotated[Path, typer.Argument(metavar="TRACE")],
    vllm: Vllm = None,
    mutant: Mutant = None,
    own: PluginOptions,
    device: kernels.DeviceOption = "cpu",
    output: OutputOptions,
) -> Report:
    """Save a smaller trace that breaks the same invariant. TRACE is left as it is."""
    from pagedcheck.cli.commands import actions
    from pagedcheck.spec.trace import load

    loaded = load(trace)
    folder = actions.findings_folder(output.out)
    target = actions.choose_target(vllm, own.plugins, progress, mutant)._replace(device=device)
    with actions.pool_for(target, [loaded]) as pool:
        return actions.shrink(pool, trace, loaded, folder)


@app.command()
def export(
    trace: Annotated[Path, typer.Argument(metavar="TRACE")],
    vllm: Annotated[
        str | None, typer.Option(metavar="V", help="Where to find out what the trace breaks.")
    ] = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the test.")] = Path(),
) -> None:
    """Write a pytest regression test for a trace, and its helper. They need only vLLM."""

    def run(progress: Progress) -> Report:
        from pagedcheck.cli.commands import actions
        from pagedcheck.execution.pool import Pool

        loaded = actions.exportable(trace)
        if vllm is not None:
            with Pool(actions.choose_target(vllm, Plugins(), progress)) as pool:
                loaded = actions.name_invariant(pool, trace, loaded)
        return actions.export(trace, loaded, out)

    finish(run, OutputOptions(as_json, verbose))


@app.command()
@reporting
def prove(
    progress: Progress,
    *,
    vllm: Vllm = None,
    mutant: Mutant = None,
    assumptions: Annotated[
        bool, typer.Option("--assumptions", help="Print each statement and its assumptions.")
    ] = False,
    jobs: Jobs = None,
    output: OutputOptions,
) -> Report:
    """Prove the rules and invariants for all sizes, or vLLM's integer functions, with Z3."""
    from pagedcheck.cli.commands import actions
    from pagedcheck.cli.commands.prove import prove_all

    target = actions.choose_target(vllm, Plugins(), progress, mutant)
    folder = actions.findings_folder(output.out)
    with actions.open_pool(target, jobs, None, progress) as pool:
        return prove_all(pool, folder, progress, assumptions)


@app.command()
@reporting
def diff(
    progress: Progress,
    *,
    traces: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[TRACE]...", help="Compare on these, and draw no episodes."),
    ] = None,
    vllm: Annotated[str, typer.Option(metavar="V", help=TREE)],
    features: Features = None,
    seed: SeedOption = 0,
    episodes: Episodes = None,
    seconds: Seconds = None,
    jobs: Jobs = None,
    output: OutputOptions,
) -> Report:
    """Compare the reference's decisions with vLLM's, and show the first step at which they part."""
    from pagedcheck.cli.commands import actions, replays
    from pagedcheck.cli.commands import diff as command

    search = SearchOptions(features, seed, episodes, seconds).search(DIFF_EPISODES)
    given = replays.read_scenarios(traces) if traces else []
    target = actions.choose_target(vllm, Plugins(), progress)._replace(logs_decisions=True)
    folder = actions.findings_folder(output.out)
    with actions.open_pool(target, jobs, None, progress) as pool:
        return command.diff(pool, search, given, folder, progress)


@app.command()
@reporting
def exhaust(
    progress: Progress,
    *,
    traces: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[TRACE]...", help="Take the configuration and requests from these."
        ),
    ] = None,
    vllm: Vllm = None,
    scope: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this built-in scope.")
    ] = None,
    requests: Annotated[
        int, typer.Option(min=1, max=MAX_REQUESTS, help="Requests in a built-in scope.")
    ] = 2,
    max_states: Annotated[int, typer.Option(min=1, help="Give up on a larger scope.")] = MAX_STATES,
    jobs: Jobs = None,
    known: KnownOption = None,
    scheduler_cls: SchedulerCls = None,
    output: OutputOptions,
) -> Report:
    """Try every order of events for a few small requests."""
    from pagedcheck.cli.commands import actions
    from pagedcheck.cli.commands.exhaust import choose_scopes, exhaust_all
    from pagedcheck.execution.pool import Pool, default_jobs
    from pagedcheck.properties.search.known import read_known, still_open

    chosen = choose_scopes(traces, scope, requests, max_states)
    known_traces = read_known(known)
    target = actions.choose_target(vllm, Plugins(scheduler_cls), progress)
    folder = actions.findings_folder(output.out)
    with Pool(target, jobs or default_jobs()) as pool:
        progress(f"Loading {target.title}", 0)
        return exhaust_all(pool, chosen, still_open(pool, known_traces), folder, progress)


@app.command()
@reporting
def defects(
    progress: Progress,
    *,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORD]...", help="Names of defects, or words to search for."),
    ] = None,
    vllm: Annotated[str | None, typer.Option(metavar="V", help=f"Say which it has. {TREE}")] = None,
    as_diff: Annotated[
        bool, typer.Option("--diff", help="Print their patches for --vllm, as a unified diff.")
    ] = False,
    jobs: Jobs = None,
    output: OutputOptions,
) -> Report:
    """List and search the known defects of vLLM, and print their patches."""
    from pagedcheck.adapters.trees.releases import find_tree
    from pagedcheck.cli.commands import actions
    from pagedcheck.cli.commands import defects as command

    chosen = command.choose(words or ())
    if vllm is None:
        if as_diff:
            raise UsageError("A diff is against a tree. Name one with --vllm.")
        return command.listing(chosen, None)
    if as_diff:
        return command.diff(chosen, find_tree(vllm, lambda text: progress(text, 0)))
    target = actions.choose_target(vllm, Plugins(), progress)
    with actions.open_pool(target, jobs, None, progress) as pool:
        progress(f"Replaying the traces on {target.title}", 0)
        return command.listing(chosen, pool)


@app.command()
def invariants(as_json: AsJson = False, verbose: Verbose = False) -> None:
    """List what is checked."""
    from pagedcheck.cli.reports import terminal
    from pagedcheck.spec.invariants import CATALOGUE, INVARIANTS, KERNEL_CATALOGUE

    catalogue = CATALOGUE | KERNEL_CATALOGUE
    if as_json:
        listed = [{"name": name, "claim": claim} for name, claim in catalogue.items()]
        print(json.dumps({"verdict": "holds", "findings": [], "invariants": listed}, indent=2))
        return
    out = terminal.console()
    silent = {each.name: f" Silent when: {each.silent}" for each in INVARIANTS if each.silent}
    for name, claim in catalogue.items():
        out.print(name, style="bold")
        claim += silent.get(name, "") * verbose
        out.print(textwrap.indent(textwrap.fill(claim, out.width - 4), "    "))


def main() -> None:
    # Imports make many objects and little garbage, and nothing needs collecting at the exit.
    gc.set_threshold(100_000)
    interrupts.install()
    try:
        app(prog_name="pagedcheck")
    finally:
        gc.freeze()
