"""A dummy run on a worker that is serving requests (E1)."""

from contextlib import suppress

from pagedcheck.simulator.memory import Block
from pagedcheck.simulator.worker import Worker
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.protocols.engine import WarmUpGuard, WorkerTables


class _DummyRunFailed(Exception):
    pass


def warm_up(worker: Worker, guard: WarmUpGuard, raises: bool) -> None:
    live = [row.tables for row in worker.rows.values()]
    before = [block.snapshot() for block in worker.memory.blocks]
    # The hardest moment for a guard: each table's last append is still staged.
    tables = WorkerTables(
        rows=[[table[:-1] for table in row] for row in live],
        staged=[(i, g, table[-1]) for i, row in enumerate(live) for g, table in enumerate(row)],
    )
    with suppress(_DummyRunFailed), guard(tables):
        _dummy_run(worker, tables)
        if raises:
            raise _DummyRunFailed
    _apply_staged(tables)

    observer = worker.observer
    if live:
        observer.saw("warm-up beside live requests")
    for block_id, (block, old) in enumerate(zip(worker.memory.blocks, before, strict=True)):
        if block_id != NULL_BLOCK and not block.holds_same(old):
            message = f"A dummy run overwrote block {block_id}."
            observer.fail("content.warm-up", "kv", message, [block_id], "worker")
    if tables.null_writes:
        message = "After a dummy run, real KV writes still go to the null block."
        observer.fail("content.warm-up", "writes", message, culprit="worker")
    if tables.rows != live:
        message = f"A dummy run turned the block tables {live} into {tables.rows}."
        observer.fail("content.warm-up", "tables", message, culprit="worker")


def _apply_staged(tables: WorkerTables) -> None:
    for slot, group, block in tables.staged:
        tables.rows[slot][group].append(block)
    tables.staged.clear()


def _dummy_run(worker: Worker, tables: WorkerTables) -> None:
    """Dummy requests take the first slots, and write wherever those slots' tables point."""
    _apply_staged(tables)
    for row in tables.rows:
        for table in row:
            for block in [NULL_BLOCK] if tables.null_writes else table:
                worker.memory.overwrite(block, Block(), "a dummy run")
