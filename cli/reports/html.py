"""One self-contained page for a finding, with the block pool drawn over time."""

from functools import partial
from typing import NamedTuple

import jinja2

from pagedcheck.cli.reports.report import AnyItem, Item, KernelItem, printable
from pagedcheck.simulator.journal import Entry

MAX_COLUMNS = 60
MAX_BLOCKS = 64
_NUM_COLOURS = 8


class Cell(NamedTuple):
    text: str
    classes: str
    tip: str


class Chart(NamedTuple):
    title: str
    rows: list[tuple[int, list[Cell]]]


def render(item: AnyItem) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pagedcheck.cli.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = partial(
        environment.get_template("finding.html.jinja").render,
        item=item,
        title=printable(item.target.title),
    )
    if isinstance(item, KernelItem):
        return page(is_kernel=True)
    scenario, entries = item.finding.scenario, item.history[-MAX_COLUMNS:]
    two_nodes = scenario.config.prefill is not None
    titles = {"prefill": "Prefill node", "main": "Decode node" if two_nodes else "Block pool"}
    sides = {"prefill": "P ", "main": "D " if two_nodes else ""}
    return page(
        is_kernel=False,
        columns=[sides[entry.node] + entry.title for entry in entries],
        charts=[
            Chart(title, _rows(item, entries, node))
            for node, title in titles.items()
            if node in scenario.config.nodes
        ],
    )


def _rows(item: Item, entries: list[Entry], node: str) -> list[tuple[int, list[Cell]]]:
    violation = item.finding.violation
    marked = set(violation.blocks) if violation.node == node else set()
    own = [entry for entry in entries if entry.node == node]
    used = {block for entry in own for block in (*entry.holders, *entry.written)} - marked
    names = [arrive.request for arrive in item.finding.scenario.arrivals]
    rows = []
    for block in sorted([*marked, *sorted(used)[:MAX_BLOCKS]]):
        writes = [i for i, e in enumerate(entries) if e.node == node and block in e.written]
        culprit = _clashing_write(item, entries, block, writes) if block in marked else None
        cells, holders = [], []
        for column, entry in enumerate(entries):
            if entry.node == node:
                holders = entry.holders.get(block, [])
            classes = [f"c{names.index(holders[0]) % _NUM_COLOURS}"] if holders else []
            tip = f"held by {', '.join(holders)}" if holders else "not held"
            if column in writes:
                classes.append("written")
                tip += f"; written by {entry.written[block]}"
            if column == culprit:
                classes.append("clash-write")
            if block in marked and column == len(entries) - 1:
                classes.append("clash-read")
            cells.append(Cell(printable("+".join(holders)), " ".join(classes), printable(tip)))
        rows.append((block, cells))
    return rows


def _clashing_write(item: Item, entries: list[Entry], block: int, writes: list[int]) -> int | None:
    """The write that put the wrong content there, or else the last one before the violation."""
    blamed = item.finding.violation.writer
    named = [i for i in writes if entries[i].written[block] == blamed]
    earlier = [i for i in writes if i < len(entries) - 1]
    return max(named if blamed else earlier, default=None)
