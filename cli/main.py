"""The `pagedcheck` command.

Each command imports its work when it runs, so that `--help` and the others need not wait for it.
"""

from __future__ import annotations

import gc
import json
import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pagedcheck
from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.cli.commands import kernels
from pagedcheck.cli.commands.common import (
    AsJson,
    ConnectorOption,
    Episodes,
    FailFast,
    Features,
    Invariants,
    Jobs,
    KnownOption,
    Out,
    Ray,
    SchedulerCls,
    Seconds,
    SeedOption,
    SetOption,
    Side,
    TranslatorOption,
    Vllm,
    finish,
)
from pagedcheck.properties.exhaustive.limits import MAX_REQUESTS, MAX_STATES
from pagedcheck.spec.errors import UsageError

if TYPE_CHECKING:
    from pagedcheck.cli.reports.report import Report
    from pagedcheck.properties.search.budget import Search
    from pagedcheck.properties.search.campaign import Progress

CHECK_EPISODES = 12000
GATE_EPISODES = 2400

app = typer.Typer(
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


def _search(
    default: int,
    features: str | None,
    seed: int,
    episodes: int | None,
    seconds: float | None,
    known: Path | None,
    fail_fast: bool,
) -> Search:
    from pagedcheck.properties.search.budget import Search
    from pagedcheck.properties.search.known import read_known
    from pagedcheck.spec.features import parse_features

    if episodes is not None and seconds is not None:
        raise UsageError("Give --episodes or --seconds, not both.")
    if seconds is not None and not 0 < seconds < math.inf:
        raise UsageError("--seconds must be more than 0.")
    chosen = None if features is None else parse_features(features.split(","))
    return Search(episodes or default, seconds, chosen, seed, fail_fast, read_known(known))


@app.command()
def check(
    vllm: Vllm = None,
    features: Features = None,
    seed: SeedOption = 0,
    episodes: Episodes = None,
    seconds: Seconds = None,
    jobs: Jobs = None,
    known: KnownOption = None,
    fail_fast: FailFast = False,
    scheduler_cls: SchedulerCls = None,
    connector: ConnectorOption = None,
    translator: TranslatorOption = None,
    invariant: Invariants = None,
    settings: SetOption = None,
    as_json: AsJson = False,
    out: Out = None,
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Run part I of N. `merge` joins their --out folders."),
    ] = None,
    ray: Ray = None,
) -> None:
    """Search for violations, and shrink what is found."""

    def run(progress: Progress) -> Report:
        from pagedcheck.cli.commands import actions, logged_check
        from pagedcheck.properties.search.budget import sharded

        search = _search(CHECK_EPISODES, features, seed, episodes, seconds, known, fail_fast)
        search = search if shard is None else sharded(search, shard)
        plugins = Plugins(
            scheduler_cls, connector, translator, tuple(invariant or ()), tuple(settings or ())
        )
        target = actions.choose_target(vllm, plugins, progress)
        folder = actions.findings_folder(out)
        with actions.open_pool(target, jobs, ray, progress) as pool:
            run_check = actions.check if out is None else logged_check.check
            return run_check(pool, search, folder, progress)

    finish(run, as_json, out)


@app.command()
def merge(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="The --out folders of the shards.")
    ],
    as_json: AsJson = False,
    out: Out = None,
) -> None:
    """Join the results of a sharded check. This needs no vLLM."""

    def run(progress: Progress) -> Report:
        from pagedcheck.cli.commands.actions import findings_folder
        from pagedcheck.cli.commands.merge import merge_logbooks

        return merge_logbooks(folders, findings_folder(out))

    finish(run, as_json, out)


@app.command()
def gate(
    base: Side,
    head: Side,
    features: Features = None,
    seed: SeedOption = 0,
    episodes: Episodes = None,
    seconds: Seconds = None,
    jobs: Jobs = None,
    known: KnownOption = None,
    fail_fast: FailFast = False,
    scheduler_cls: SchedulerCls = None,
    connector: ConnectorOption = None,
    translator: TranslatorOption = None,
    invariant: Invariants = None,
    settings: SetOption = None,
    as_json: AsJson = False,
    out: Out = None,
) -> None:
    """Fail if head breaks an invariant that held on base. This runs the code of both."""

    def run(progress: Progress) -> Report:
        from pagedcheck.cli.commands import actions
        from pagedcheck.execution.pool import Pool, default_jobs
        from pagedcheck.properties.search.known import read_known_kernels

        search = _search(GATE_EPISODES, features, seed, episodes, seconds, known, fail_fast)
        plugins = Plugins(
            scheduler_cls, connector, translator, tuple(invariant or ()), tuple(settings or ())
        )
        old, new = (actions.choose_gate_target(name, plugins, progress) for name in (base, head))
        folder, workers = actions.findings_folder(out), jobs or default_jobs()
        with (
            Pool(old._replace(is_base=True), workers) as base_pool,
            Pool(new, workers) as head_pool,
        ):
            return actions.gate(
                base_pool, head_pool, search, folder, progress, read_known_kernels(known)
            )

    finish(run, as_json, out)


app.command()(kernels.kernels)


@app.command()
def replay(
    traces: Annotated[list[Path], typer.Argument(metavar="TRACE...", help="Files or folders.")],
    vllm: Vllm = None,
    scheduler_cls: SchedulerCls = None,
    connector: ConnectorOption = None,
    translator: TranslatorOption = None,
    invariant: Invariants = None,
    settings: SetOption = None,
    device: kernels.DeviceOption = kernels.DeviceChoice.cpu,
    as_json: AsJson = False,
    out: Out = None,
) -> None:
    """Run saved traces, and explain what they break."""

    def run(progress: Progress) -> Report:
        from pagedcheck.cli.commands import replays

        loaded = replays.read_traces(traces)
        plugins = Plugins(
            scheduler_cls, connector, translator, tuple(invariant or ()), tuple(settings or ())
        )
        scenarios = replays.scenarios_among(loaded)
        if vllm is None and plugins == Plugins() and len(scenarios) == len(loaded):
            return replays.on_reference(scenarios)

        from pagedcheck.cli.commands import actions

        target = actions.choose_target(vllm, plugins, progress)._replace(device=device.value)
        with actions.pool_for(target, loaded.values()) as pool:
            return actions.replay(pool, loaded)

    finish(run, as_json, out)


@app.command()
def shrink(
    trace: Annotated[Path, typer.Argument(metavar="TRACE")],
    vllm: Vllm = None,
    scheduler_cls: SchedulerCls = None,
    connector: ConnectorOption = None,
    translator: TranslatorOption = None,
    invariant: Invariants = None,
    settings: SetOption = None,
    device: kernels.DeviceOption = kernels.DeviceChoice.cpu,
    as_json: AsJson = False,
    out: Out = None,
) -> None:
    """Save a smaller trace that breaks the same invariant. TRACE is left as it is."""

    def run(progress: Progress) -> Report:
        from pagedcheck.cli.commands import actions
        from pagedcheck.spec.trace import load

        loaded = load(trace)
        plugins = Plugins(
            scheduler_cls, connector, translator, tuple(invariant or ()), tuple(settings or ())
        )
        folder = actions.findings_folder(out)
        target = actions.choose_target(vllm, plugins, progress)._replace(device=device.value)
        with actions.pool_for(target, [loaded]) as pool:
            return actions.shrink(pool, trace, loaded, folder)

    finish(run, as_json, out)


@app.command()
def export(
    trace: Annotated[Path, typer.Argument(metavar="TRACE")],
    vllm: Annotated[
        str | None, typer.Option(metavar="V", help="Where to find out what the trace breaks.")
    ] = None,
    as_json: AsJson = False,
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

    finish(run, as_json, None)


@app.command()
def prove(
    vllm: Vllm = None,
    mutant: Annotated[
        str | None,
        typer.Option(
            "--mutant", "--twin", metavar="NAME", help="A mutant of the reference, to refute."
        ),
    ] = None,
    assumptions: Annotated[
        bool, typer.Option("--assumptions", help="Print each statement and its assumptions.")
    ] = False,
    jobs: Jobs = None,
    as_json: AsJson = False,
    out: Out = None,
) -> None:
    """Prove the rules and invariants for all sizes, or vLLM's integer functions, with Z3."""

    def run(progress: Progress) -> Report:
        from pagedcheck.cli.commands.prove import prove_target

        return prove_target(vllm, mutant, assumptions, jobs, out, progress)

    finish(run, as_json, out)


@app.command()
def exhaust(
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
    as_json: AsJson = False,
    out: Out = None,
) -> None:
    """Try every order of events for a few small requests."""

    def run(progress: Progress) -> Report:
        from pagedcheck.cli.commands import actions
        from pagedcheck.cli.commands.exhaust import choose_scopes, exhaust_all
        from pagedcheck.execution.pool import Pool, default_jobs
        from pagedcheck.properties.search.known import read_known, still_open

        chosen = choose_scopes(traces, scope, requests, max_states)
        known_traces = read_known(known)
        target = actions.choose_target(vllm, Plugins(scheduler_cls), progress)
        folder = actions.findings_folder(out)
        with Pool(target, jobs or default_jobs()) as pool:
            progress(f"Loading {target.title}", 0)
            return exhaust_all(pool, chosen, still_open(pool, known_traces), folder, progress)

    finish(run, as_json, out)


@app.command()
def invariants(as_json: AsJson = False) -> None:
    """List what is checked."""
    from pagedcheck.cli.reports import terminal
    from pagedcheck.spec.invariants import CATALOGUE, KERNEL_CATALOGUE

    catalogue = CATALOGUE | KERNEL_CATALOGUE
    if as_json:
        listed = [{"name": name, "claim": claim} for name, claim in catalogue.items()]
        print(json.dumps({"verdict": "holds", "findings": [], "invariants": listed}, indent=2))
        return
    out = terminal.console()
    for name, claim in catalogue.items():
        out.print(name, style="bold")
        out.print(textwrap.indent(textwrap.fill(claim, out.width - 4), "    "))


def main() -> None:
    # Imports make many objects and little garbage, and nothing needs collecting at the exit.
    gc.set_threshold(100_000)
    try:
        app(prog_name="pagedcheck")
    finally:
        gc.freeze()
