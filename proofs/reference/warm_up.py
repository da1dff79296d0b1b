"""The warm-up guards, run on tables of any content (E1 to E3)."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from pagedcheck.proofs.symbolic.logic import all_of, assume
from pagedcheck.proofs.symbolic.theorem import Case, Theorem
from pagedcheck.reference.warm_up import DummyRunFailed
from pagedcheck.spec.protocols.engine import WarmUpGuard, WorkerTables

_ONE_FOR_ALL = "a guard treats all rows alike, so one row and one staged write stand for any number"


def _live_tables(block: int, staged: int) -> WorkerTables:
    assume((block > 0) & (staged > 0), _ONE_FOR_ALL)
    return WorkerTables(rows=[[[block]]], staged=[(0, 0, staged)])


def _round_trip(guard: WarmUpGuard, block: int, staged: int, junk: int, raises: bool) -> bool:
    """Saved tables come back as they were, whatever the dummy run did, and if it raised."""
    tables = _live_tables(block, staged)
    with suppress(DummyRunFailed), guard(tables):
        # Any steps at all can do no more than put any content into each list within their reach.
        for row in tables.rows:
            for table in row:
                table[:] = [junk]
            row[:] = [[junk]]
        tables.rows[:], tables.staged[:] = [[[junk]]], [(junk, junk, junk)]
        if raises:
            raise DummyRunFailed
    return tables == _live_tables(block, staged)


def _spares_live_blocks(guard: WarmUpGuard, block: int, staged: int, raises: bool) -> bool:
    """A dummy run can write to no live block, and real writes find their blocks again after it."""
    tables = _live_tables(block, staged)
    with suppress(DummyRunFailed), guard(tables):
        in_reach = [each for row in tables.rows for table in row for each in table]
        in_reach += [each for _, _, each in tables.staged]
        is_safe = all_of(*((each != block) & (each != staged) for each in in_reach))
        is_safe |= tables.null_writes
        if raises:
            raise DummyRunFailed
    return is_safe & (tables == _live_tables(block, staged))


def theorems(guards: Mapping[str, WarmUpGuard]) -> list[Theorem]:
    sizes = {"block": int, "staged": int, "raises": bool}
    round_trip = Case("", partial(_round_trip, guards["save-restore"]), sizes | {"junk": int})
    sparing = [Case(form, partial(_spares_live_blocks, g), sizes) for form, g in guards.items()]
    return [
        Theorem("warm-up.round-trip", _round_trip.__doc__ or "", (round_trip,), ("warm-up",)),
        Theorem("content.warm-up", _spares_live_blocks.__doc__ or "", tuple(sparing), ("warm-up",)),
    ]
