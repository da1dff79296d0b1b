"""A search of base by itself. It does not depend on head, so it is kept for the next gate."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from pagedcheck.properties.runner import count_hangs
from pagedcheck.properties.search.batch import Tally, Witness, decode_counter
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.campaign import MAX_HANGS, batches, prepare
from pagedcheck.properties.search.guide import Guide
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.errors import CouldNotCheck, UsageError
from pagedcheck.spec.files import write_whole


class Baseline(msgspec.Struct):
    total: Tally
    witnesses: list[Witness]


def path_of(folder: Path | None, search: Search) -> Path | None:
    """`folder` is named after all the code that base runs. A budget of time does not repeat."""
    if folder is None or search.seconds is not None:
        return None
    asked = repr(
        (search.features, search.seed, search.episodes, search.runner_percent, search.connectors)
    )
    return folder / f"{hashlib.sha256(asked.encode()).hexdigest()[:16]}.json"


def cached(path: Path | None) -> Baseline | None:
    if path is not None:
        with suppress(OSError, msgspec.MsgspecError):  # It can always be made again.
            return msgspec.json.decode(path.read_bytes(), type=Baseline, dec_hook=decode_counter)
    return None


def search_base(
    base: Workers, search: Search, path: Path | None, progress: Callable[[float], None]
) -> Baseline:
    _, plan = prepare(base, search)
    budget, baseline, hangs = Budget(search), Baseline(Tally(), []), 0
    for batch in batches(base, plan, budget.ranges(), Guide(search.stream, features=plan.features)):
        baseline.total.add(batch)
        baseline.witnesses += batch.witnesses
        progress(budget.spent(baseline.total.episodes))
        if (hangs := hangs + count_hangs(batch)) >= MAX_HANGS:
            break
    if path is not None:
        with suppress(CouldNotCheck, UsageError):  # A cache that is full costs only time.
            write_whole(path, msgspec.json.encode(baseline).decode())
    return baseline
