"""Mutants whose warm-up guard has a hole."""

from collections.abc import Iterator
from contextlib import contextmanager

from pagedcheck.reference.mutants.registry import mutant
from pagedcheck.reference.warm_up import save_and_restore
from pagedcheck.spec.protocols.engine import WorkerTables


@mutant("content.warm-up", "warm-up", "E1", guard="null-block")
@contextmanager
def unguarded_warm_up(tables: WorkerTables) -> Iterator[None]:
    yield


@mutant("content.warm-up", "warm-up", "E2", guard="save-restore")
@contextmanager
def loses_staged_writes(tables: WorkerTables) -> Iterator[None]:
    tables.staged.clear()
    with save_and_restore(tables):
        yield


@mutant("content.warm-up", "warm-up", "E2", guard="save-restore")
@contextmanager
def no_restore_after_an_exception(tables: WorkerTables) -> Iterator[None]:
    rows, staged = list(tables.rows), list(tables.staged)
    tables.rows[:], tables.staged[:] = [[[] for _ in row] for row in rows], []
    yield
    tables.rows[:], tables.staged[:] = rows, staged


@mutant("content.warm-up", "warm-up", "E3", guard="null-block")
@contextmanager
def null_writes_outlive_an_exception(tables: WorkerTables) -> Iterator[None]:
    tables.null_writes = True
    yield
    tables.null_writes = False
