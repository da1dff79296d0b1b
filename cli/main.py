"""The `pagedcheck` command."""

import json
import math
import textwrap
from pathlib import Path
from typing import Annotated

import typer

import pagedcheck
from pagedcheck.adapters.plugins import Plugins
from pagedcheck.cli import actions, kernels, terminal
from pagedcheck.cli.command import (
    AsJson,
    Connector,
    Episodes,
    FailFast,
    Features,
    Invariants,
    Jobs,
    Known,
    Out,
    SchedulerCls,
    Seconds,
    Seed,
    Side,
    Translator,
    Vllm,
    finish,
)
from pagedcheck.cli.exhaust import exhaust
from pagedcheck.cli.prove import prove
from pagedcheck.cli.report import Report
from pagedcheck.properties.campaign import Progress, Search
from pagedcheck.properties.known import read_known, read_known_kernels
from pagedcheck.properties.pool import Pool, default_jobs
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.features import parse_features
from pagedcheck.spec.invariants import CATALOGUE, KERNEL_CATALOGUE
from pagedcheck.spec.trace import load

CHECK_EPISODES = 4000
GATE_EPISODES = 1600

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
    seed: Seed = 0,
    episodes: Episodes = None,
    seconds: Seconds = None,
    jobs: Jobs = None,
    known: Known = None,
    fail_fast: FailFast = False,
    scheduler_cls: SchedulerCls = None,
    connector: Connector = None,
    translator: Translator = None,
    invariant: Invariants = None,
    as_json: AsJson = False,
    out: Out = None,
) -> None:
    """Search for violations, and shrink what is found."""

    def run(progress: Progress) -> Report:
        search = _search(CHECK_EPISODES, features, seed, episodes, seconds, known, fail_fast)
        plugins = Plugins(scheduler_cls, connector, translator, tuple(invariant or ()))
        target = actions.choose_target(vllm, plugins, progress)
        folder = actions.findings_folder(out)
        with Pool(target, jobs or default_jobs()) as pool:
            return actions.check(pool, search, folder, progress)

    finish(run, as_json, out)


@app.command()
def gate(
    base: Side,
    head: Side,
    features: Features = None,
    seed: Seed = 0,
    episodes: Episodes = None,
    seconds: Seconds = None,
    jobs: Jobs = None,
    known: Known = None,
    fail_fast: FailFast = False,
    scheduler_cls: SchedulerCls = None,
    connector: Connector = None,
    translator: Translator = None,
    invariant: Invariants = None,
    as_json: AsJson = False,
    out: Out = None,
) -> None:
    """Fail if head breaks an invariant that held on base. This runs the code of both."""

    def run(progress: Progress) -> Report:
        search = _search(GATE_EPISODES, features, seed, episodes, seconds, known, fail_fast)
        plugins = Plugins(scheduler_cls, connector, translator, tuple(invariant or ()))
        old, new = (actions.choose_gate_target(name, plugins, progress) for name in (base, head))
        folder, workers = actions.findings_folder(out), jobs or default_jobs()
        with Pool(old, workers) as base_pool, Pool(new, workers) as head_pool:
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
    connector: Connector = None,
    translator: Translator = None,
    invariant: Invariants = None,
    device: kernels.DeviceOption = kernels.Device.cpu,
    as_json: AsJson = False,
    out: Out = None,
) -> None:
    """Run saved traces, and explain what they break."""

    def run(progress: Progress) -> Report:
        loaded = actions.read_traces(traces)
        plugins = Plugins(scheduler_cls, connector, translator, tuple(invariant or ()))
        target = actions.choose_target(vllm, plugins, progress)._replace(device=device.value)
        with actions.pool_for(target, loaded.values()) as pool:
            return actions.replay(pool, loaded)

    finish(run, as_json, out)


@app.command()
def shrink(
    trace: Annotated[Path, typer.Argument(metavar="TRACE")],
    vllm: Vllm = None,
    scheduler_cls: SchedulerCls = None,
    connector: Connector = None,
    translator: Translator = None,
    invariant: Invariants = None,
    device: kernels.DeviceOption = kernels.Device.cpu,
    as_json: AsJson = False,
    out: Out = None,
) -> None:
    """Save a smaller trace that breaks the same invariant. TRACE is left as it is."""

    def run(progress: Progress) -> Report:
        loaded = load(trace)
        plugins = Plugins(scheduler_cls, connector, translator, tuple(invariant or ()))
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
    """Write a pytest regression test for a trace. The test needs only vLLM."""

    def run(progress: Progress) -> Report:
        loaded = actions.exportable(trace)
        if vllm is not None:
            with Pool(actions.choose_target(vllm, Plugins(), progress)) as pool:
                loaded = actions.name_invariant(pool, trace, loaded)
        return actions.export(trace, loaded, out)

    finish(run, as_json, None)


app.command()(prove)
app.command()(exhaust)


@app.command()
def invariants(as_json: AsJson = False) -> None:
    """List what is checked."""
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
    app(prog_name="pagedcheck")
