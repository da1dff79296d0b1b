"""What all commands share: their options, and how they end."""

from __future__ import annotations

import errno
import inspect
import json
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.spec.errors import CouldNotCheck, UsageError

if TYPE_CHECKING:
    from pagedcheck.cli.reports.report import Report
    from pagedcheck.properties.search.budget import Search
    from pagedcheck.properties.search.campaign import Progress

TREE = "A release (0.36.0), a folder that holds vllm/, or 'installed'."
Vllm = Annotated[str | None, typer.Option(metavar="V", help=f"{TREE} Default: the reference.")]
Mutant = Annotated[
    str | None,
    typer.Option("--mutant", "--twin", metavar="NAME", help="A broken variant of the reference."),
]
Side = Annotated[str, typer.Option(metavar="V", help=f"{TREE} Or a git revision.")]
Features = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Combine only these features. Repeatable.")
]
SeedOption = Annotated[int, typer.Option(help="The same seed gives the same findings.")]
Episodes = Annotated[int | None, typer.Option(min=1, help="The budget, in episodes.")]
Seconds = Annotated[float | None, typer.Option(help="The budget, in seconds of searching.")]
Jobs = Annotated[int | None, typer.Option(min=1, max=256, help="Workers. Default: one a core.")]
KnownOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Traces of known defects, or 'shipped'.")
]
FailFast = Annotated[bool, typer.Option("--fail-fast", help="Stop at the first new finding.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Print findings and counts in full.")]
SchedulerCls = Annotated[str | None, typer.Option(metavar="CLASS", help="Your scheduler class.")]


@dataclass
class SearchOptions:
    features: Features = None
    seed: SeedOption = 0
    episodes: Episodes = None
    seconds: Seconds = None
    jobs: Jobs = None
    known: KnownOption = None
    fail_fast: FailFast = False

    def search(self, default_episodes: int) -> Search:
        from pagedcheck.properties.search.budget import Search
        from pagedcheck.properties.search.known import read_known
        from pagedcheck.spec.features import parse_features

        if self.episodes is not None and self.seconds is not None:
            raise UsageError("Give --episodes or --seconds, not both.")
        if self.seconds is not None and not 0 < self.seconds < math.inf:
            raise UsageError("--seconds must be more than 0.")
        features = parse_features(",".join(self.features).split(",")) if self.features else None
        episodes, known = self.episodes or default_episodes, read_known(self.known)
        return Search(episodes, self.seconds, features, self.seed, self.fail_fast, known)


@dataclass
class PluginOptions:
    scheduler_cls: SchedulerCls = None
    connector: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS", help="Your KV connector: a class, or --kv-transfer-config JSON."
        ),
    ] = None
    prefill_connector: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="The prefill node's, if --connector is one of a pair."),
    ] = None
    setup: Annotated[
        str | None,
        typer.Option(metavar="FUNCTION", help="Sets your plugin up, and installs its fakes."),
    ] = None
    translator: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="Turns your connector's metadata into transfers."),
    ] = None
    invariant: Annotated[
        list[str] | None,
        typer.Option("--invariant", metavar="CLASS", help="An invariant of your own."),
    ] = None
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="PATH=VALUE", help="Pin a field of VllmConfig. Repeatable."),
    ] = None

    @property
    def plugins(self) -> Plugins:
        invariants, settings = tuple(self.invariant or ()), tuple(self.settings or ())
        classes = self.scheduler_cls, self.connector, self.translator
        return Plugins(*classes, invariants, settings, self.prefill_connector, self.setup)


@dataclass
class OutputOptions:
    as_json: AsJson = False
    verbose: Verbose = False
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save traces and Markdown, JUnit and HTML reports."),
    ] = None


def reporting(make: Callable[..., Report]) -> Callable[..., None]:
    """A command for Typer, from a function that takes `progress`, and `output` among its options.

    Typer has no groups of options, so here a dataclass stands for its fields.
    """
    groups: dict[str, Any] = {}
    options: list[inspect.Parameter] = []
    for parameter in _parameters(make)[1:]:
        if is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            options += _parameters(parameter.annotation)
        else:
            options.append(parameter)

    def command(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        finish(lambda progress: make(progress, **given), given["output"])

    command.__name__, command.__doc__ = make.__name__, make.__doc__
    vars(command)["__signature__"] = inspect.Signature(options)
    return command


def _parameters(function: Any) -> list[inspect.Parameter]:
    # `--help` must not wait for the modules of these two.
    unimported = {"Progress": None, "Report": None}
    signature = inspect.signature(function, eval_str=True, locals=unimported)
    return [each.replace(kind=each.KEYWORD_ONLY) for each in signature.parameters.values()]


def finish(make: Callable[[Progress], Report], output: OutputOptions) -> None:
    """Run a command, and end with its report and exit status whatever happens."""
    from pagedcheck.cli.reports import outputs, terminal
    from pagedcheck.cli.reports.report import EXIT_STATUS, Report

    report, as_json, out = None, output.as_json, output.out
    try:
        with terminal.progress_bar() as progress, _refused_paths():
            report = make(progress)
    except UsageError as error:
        _complain(str(error))
        if as_json:
            _print(Report("", problem=str(error)), output)
        raise typer.Exit(2) from None
    except CouldNotCheck as error:
        problem = str(error)
    except KeyboardInterrupt:
        problem = "Interrupted."
    except MemoryError:
        problem = "pagedcheck ran out of memory. Use fewer --jobs, or a smaller trace."
    except Exception:
        # Python's own status for this would be 1, which says that vLLM is at fault.
        problem = f"pagedcheck itself failed:\n{traceback.format_exc(limit=-4)}"
    has_run = report is not None
    if report is None:
        _complain(problem)
        report = Report("pagedcheck", problem=problem)
    if out is not None:
        # Before printing, so that what is printed is no pass if this fails.
        try:
            outputs.write_reports(report, out)
        except (UsageError, CouldNotCheck) as error:
            _complain(str(error))
            report.problem = report.problem or str(error)
    is_printed = _print(report, output) if has_run or as_json else True
    raise typer.Exit(EXIT_STATUS[report.verdict] or (0 if is_printed else 3))


@contextmanager
def _refused_paths() -> Iterator[None]:
    """Even to ask whether a path exists can fail, if it is too long or not ours to see."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENAMETOOLONG, errno.ELOOP, errno.EACCES):
            raise
        raise UsageError(f"Could not use {error.filename}: {error.strerror}.") from error


def _print(report: Report, output: OutputOptions) -> bool:
    from pagedcheck.cli.reports import terminal

    try:
        if output.as_json:
            print(json.dumps(report.as_json(), indent=2))
        elif report.output:
            print(report.output, end="")
            terminal.show(report, sys.stderr)
        else:
            terminal.show(report, verbose=output.verbose)
        sys.stdout.flush()
    except OSError as error:
        terminal.abandon(sys.stdout)
        _complain(f"Could not print the report: {error.strerror}.")
        return False
    return True


def _complain(message: str) -> None:
    from pagedcheck.cli.reports import terminal
    from pagedcheck.cli.reports.report import printable

    terminal.log("pagedcheck: " + "\n".join(map(printable, message.splitlines())))
