"""One self-contained page for a finding. It opens on the fault, and the whole episode follows."""

from functools import cache, partial
from typing import NamedTuple

import jinja2

from pagedcheck.cli.reports.pool_chart import HUES, PoolCharts
from pagedcheck.cli.reports.report import AnyItem, KernelItem, printable
from pagedcheck.simulator.journal import Entry, Line

MAX_LINES = 5


class Excerpt(NamedTuple):
    """What fits on the first screen of one journal entry."""

    when: str
    lines: list[Line]
    num_left_out: int


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pagedcheck.cli.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    return environment.get_template("finding.html.jinja")


def render(item: AnyItem) -> str:
    page = partial(_template().render, item=item, title=printable(item.target.title), hues=HUES)
    if isinstance(item, KernelItem):
        return page(is_kernel=True)
    charts, message = PoolCharts(item), item.finding.violation.message
    ending = _ending(charts.history, message)
    return page(
        is_kernel=False,
        two_nodes=charts.two_nodes,
        colours=charts.colours,
        guilty_blocks=charts.excerpt(),
        ending=[_excerpt(charts.when(entry), entry.lines, message) for entry in ending],
        pools=charts.pools(),
    )


def _is_named(line: Line, message: str) -> bool:
    return bool(line.request) and repr(line.request) in message


def _ending(history: list[Entry], message: str) -> list[Entry]:
    """The last entry, after an earlier one if it says too little by itself."""
    if not history:
        return []
    *earlier, last = history
    # A queued step is scheduled in one entry and run in a later one.
    before = [e for e in earlier if last.step and (e.node, e.step) == (last.node, last.step)]
    if not (before or last.lines):  # A stall ends on an empty step.
        busy = [entry for entry in earlier if entry.lines]
        before = [e for e in busy if any(_is_named(line, message) for line in e.lines)] or busy
    return [*before[-1:], last]


def _excerpt(when: str, lines: list[Line], message: str) -> Excerpt:
    """The lines about requests that the message names are the last to be left out."""
    ranked = sorted(range(len(lines)), key=lambda i: not _is_named(lines[i], message))
    kept = [lines[i] for i in sorted(ranked[:MAX_LINES])]
    return Excerpt(when, kept, len(lines) - len(kept))
