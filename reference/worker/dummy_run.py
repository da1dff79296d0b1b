"""A dummy run on a worker that is serving requests (E1)."""

from contextlib import suppress

from pagedcheck.reference.warm_up import DummyRunFailed
from pagedcheck.reference.worker.memory import Block, Memory
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.observations.worker import DummyRun
from pagedcheck.spec.protocols.engine import WarmUpGuard, WorkerTables


def dummy_run(
    memory: Memory, live: list[list[list[int]]], guard: WarmUpGuard, raises: bool
) -> DummyRun:
    before = [block.snapshot() for block in memory.blocks]
    # The hardest moment for a guard: each table's last append is still staged.
    tables = WorkerTables(
        rows=[[table[:-1] for table in row] for row in live],
        staged=[(i, g, table[-1]) for i, row in enumerate(live) for g, table in enumerate(row)],
    )
    with suppress(DummyRunFailed), guard(tables):
        # Dummy requests take the first slots, and write wherever those slots' tables point.
        _apply_staged(tables)
        for table in (table for row in tables.rows for table in row):
            for block in [NULL_BLOCK] if tables.null_writes else table:
                memory.overwrite(block, Block(), "a dummy run")
        if raises:
            raise DummyRunFailed
    _apply_staged(tables)
    changed = [i for i, block in enumerate(memory.blocks) if not block.holds_same(before[i])]
    return DummyRun(changed, live, tables.rows, tables.null_writes)


def _apply_staged(tables: WorkerTables) -> None:
    for slot, group, block in tables.staged:
        tables.rows[slot][group].append(block)
    tables.staged.clear()
