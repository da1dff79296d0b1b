"""The two ways to keep a dummy run away from live KV (E2, E3)."""

from collections.abc import Iterator
from contextlib import contextmanager

from pagedcheck.spec.protocols.engine import WorkerTables


class DummyRunFailed(Exception):
    """Raised inside a guard on purpose, to see that it still puts everything back."""


@contextmanager
def save_and_restore(tables: WorkerTables) -> Iterator[None]:
    # Staged appends are part of the state: the scheduler will not send them again.
    rows, staged = list(tables.rows), list(tables.staged)
    tables.rows[:] = [[[] for _ in row] for row in rows]
    tables.staged.clear()
    try:
        yield
    finally:
        tables.rows[:], tables.staged[:] = rows, staged


@contextmanager
def write_to_null_block(tables: WorkerTables) -> Iterator[None]:
    tables.null_writes = True
    try:
        yield
    finally:
        tables.null_writes = False
