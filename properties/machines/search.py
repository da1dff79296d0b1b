"""A search with the state machines, on all cores."""

import itertools
from concurrent.futures import Future
from pathlib import Path

from pagedcheck.properties.cures import recognise
from pagedcheck.properties.machines.rules import MACHINES
from pagedcheck.properties.machines.run import run_machine
from pagedcheck.properties.machines.tasks import MachineResult, MachineTask
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.campaign import Progress, SearchResult
from pagedcheck.properties.search.causes import distinct
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.properties.search.known import remedies_for, still_open
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.finding import Cause

EXAMPLES_A_RUN = 100
_TURNS = "node", "pair", "block-manager", "node", "pair", "node"


def search_with_machines(
    pool: Workers, search: Search, database: Path | None, progress: Progress
) -> SearchResult:
    """The runs go in rounds that double, and each knows what the earlier rounds have found and
    reached. So the findings do not depend on the number of jobs.
    """
    progress(f"Loading {pool.target.title}", 0)
    result = SearchResult(Coverage(search.features, pool.submit(Runner.lacks).result()))
    coverage, known, budget = result.coverage, still_open(pool, search.known), Budget(search)
    excused, seen = [entry.finding.cause for entry in known], set[Cause]()
    remedies = remedies_for(pool, known)
    machines = [m for m in _TURNS if MACHINES[m].features_among(coverage.features) is not None]
    if pool.target.plugins.scheduler_cls or pool.target.plugins.settings:
        machines = [name for name in machines if name != "block-manager"]
    is_timed, runs = search.seconds is not None, itertools.count()
    size = EXAMPLES_A_RUN if is_timed else min(-(-search.episodes // len(machines)), EXAMPLES_A_RUN)
    given = 0
    try:
        for round_size in (pool.jobs if is_timed else 2**n for n in itertools.count(1)):
            tasks: list[Future[MachineResult]] = []
            causes = (*excused, *(finding.cause for finding in result.findings))
            while len(tasks) < round_size and budget.spent(given) < 1:
                number = next(runs)
                task = MachineTask(
                    machines[number % len(machines)],
                    coverage.features,
                    size if is_timed else min(size, search.episodes - given),
                    f"{search.seed} {number}",
                    causes,
                    tuple(coverage.unreached) if given else (),
                    search.fail_fast,
                    database and database / str(number),
                )
                tasks.append(pool.submit(run_machine, task))
                given += task.examples
            for ran in (future.result() for future in tasks):
                coverage.total.add(ran.batch)
                result.problem = result.problem or ran.problem
                seen.update((w.cause for w in ran.batch.witnesses), (f.cause for f in ran.findings))
                new = (f for f in ran.findings if not any(c.explains(f.cause) for c in excused))
                judged = [pool.submit(recognise, each, remedies).result() for each in new]
                result.findings = distinct([*result.findings, *judged])
                found = sum(finding.status == "new" for finding in result.findings)
                progress(f"Searching, {found} found", budget.spent(coverage.total.episodes))
                if search.fail_fast and found:
                    return result
            if not tasks:
                break
    except KeyboardInterrupt:
        result.problem, result.was_interrupted = "The search was interrupted.", True
    finally:
        result.known = [k for k in known if any(map(k.finding.cause.explains, seen))]
        result.seconds = budget.seconds
    return result
