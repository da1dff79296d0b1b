"""The block pool over time, as a table: a row for each block, and a column for each entry."""

from collections.abc import Iterable
from typing import NamedTuple

from pagedcheck.cli.reports.report import Item, printable
from pagedcheck.simulator.journal import Entry

MAX_COLUMNS = 60
MAX_BLOCKS = 64
# The excerpt needs a column for each block's write and one for the read, and must fit a phone.
EXCERPT_BLOCKS = 4
EXCERPT_COLUMNS = 4
HUES = 210, 140, 280, 55, 180, 320, 95, 245


class Cell(NamedTuple):
    text: str
    classes: str
    tip: str


class Column(NamedTuple):
    title: str
    follows_gap: bool


class Chart(NamedTuple):
    title: str
    columns: list[Column]
    rows: list[tuple[int, list[Cell]]]
    num_blocks_left_out: int


class PoolCharts:
    def __init__(self, item: Item) -> None:
        scenario, violation = item.finding.scenario, item.finding.violation
        self.history, self.violation = item.history, violation
        self.two_nodes = scenario.config.prefill is not None
        self.colours = {
            arrive.request: f"c{index % len(HUES)}"
            for index, arrive in enumerate(scenario.arrivals)
        }
        self.guilty = {block: self._clashing_write(block) for block in violation.blocks}
        """The column of each guilty block's clashing write, if it has one."""

    def when(self, entry: Entry) -> str:
        side = {"prefill": "P ", "main": "D "}[entry.node] if self.two_nodes else ""
        return side + entry.title

    def excerpt(self) -> Chart | None:
        """The guilty blocks alone, from their clashing writes to the violation."""
        if not (self.guilty and self.history):
            return None
        blocks = list(self.guilty)[:EXCERPT_BLOCKS]
        columns = self._write_columns(blocks)
        for column in reversed(range(len(self.history))):
            columns.add(column)
            if len(columns) >= EXCERPT_COLUMNS:
                break
        return self._chart(self.violation.node, blocks, columns, len(self.guilty))

    def pools(self) -> list[Chart]:
        """A chart for each node that used a block."""
        latest = range(len(self.history))[-MAX_COLUMNS:]
        columns = {*latest, *self._write_columns(self.guilty)}
        charts = []
        for node in ("prefill", "main"):
            guilty = list(self.guilty) if node == self.violation.node else []
            own = [self.history[i] for i in columns if self.history[i].node == node]
            used = {block for entry in own for block in (*entry.holders, *entry.written)}
            others = sorted(used.difference(guilty))
            if blocks := guilty + others[:MAX_BLOCKS]:
                charts.append(self._chart(node, blocks, columns, len(guilty) + len(others)))
        return charts if columns else []

    def _write_columns(self, blocks: Iterable[int]) -> set[int]:
        return {column for block in blocks if (column := self.guilty[block]) is not None}

    def _clashing_write(self, block: int) -> int | None:
        """The write that put the wrong content there, or else the last one before the violation."""
        writers = {
            column: entry.written[block]
            for column, entry in enumerate(self.history)
            if entry.node == self.violation.node and block in entry.written
        }
        if blamed := self.violation.writer:
            return max((i for i, writer in writers.items() if writer == blamed), default=None)
        return max((i for i in writers if i < len(self.history) - 1), default=None)

    def _chart(self, node: str, blocks: list[int], columns: set[int], num_blocks: int) -> Chart:
        title = {"prefill": "Prefill node", "main": "Decode node"}[node]
        heads = {
            i: Column(self.when(self.history[i]), i > 0 and i - 1 not in columns)
            for i in sorted(columns)
        }
        rows: dict[int, list[Cell]] = {block: [] for block in sorted(blocks)}
        holders: dict[int, list[str]] = {}
        for column, entry in enumerate(self.history):
            if entry.node == node:  # An entry of the other node leaves this pool as it was.
                holders = entry.holders
            if column in heads:
                for block, cells in rows.items():
                    cells.append(self._cell(node, block, column, holders.get(block, [])))
        return Chart(
            title if self.two_nodes else "Block pool",
            list(heads.values()),
            list(rows.items()),
            num_blocks - len(blocks),
        )

    def _cell(self, node: str, block: int, column: int, holders: list[str]) -> Cell:
        entry = self.history[column]
        classes = [self.colours[holders[0]]] if holders else []
        tip = f"held by {', '.join(holders)}" if holders else "not held"
        if entry.node == node and block in entry.written:
            classes.append("written")
            tip += f"; written by {entry.written[block]}"
        if node == self.violation.node and block in self.guilty:
            if column == self.guilty[block]:
                classes.append("clash-write")
            if column == len(self.history) - 1:
                classes.append("clash-read")
        return Cell(printable("+".join(holders)), " ".join(classes), printable(tip))
