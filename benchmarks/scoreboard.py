"""For each shipped bug: does the blind search find it on the last release that has it?

python benchmarks/scoreboard.py [--episodes N | --seconds S] [--seed N] [--only NAME] [--save DIR]

The episodes are those of `pagedcheck check`. A finding counts if its shrunk trace looks like the
bug (`shipped.py`) and breaks that invariant no more on the release with the fix. It resumes
after a kill.
"""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace
from shipped import BUGS, Bug

from pagedcheck.adapters.trees.releases import cache_dir, find_tree
from pagedcheck.cli.main import CHECK_EPISODES
from pagedcheck.execution.archive import digest_of
from pagedcheck.execution.pool import Pool, default_jobs
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.campaign import batches, prepare
from pagedcheck.properties.search.guide import Guide
from pagedcheck.properties.shrink.scenarios import shrink
from pagedcheck.properties.target import Target
from pagedcheck.spec.files import write_whole
from pagedcheck.spec.finding import Cause, Finding, Symptom
from pagedcheck.spec.scenario import Scenario
from pagedcheck.spec.trace import Trace, dumps

MISSED = "**missed** | | |"
MAX_SHRINKS = 60
"""For each bug."""
Fix = Callable[[Scenario, Symptom], bool]
"""Whether a scenario no longer breaks that invariant once the bug is out of the way."""


def is_worth_shrinking(bug: Bug, cause: Cause, lookalikes: list[Cause]) -> bool:
    """As in `check`, an episode is passed over if a finding so far explains it."""
    is_explained = any(other.explains(cause) for other in lookalikes)
    return bug.may_be_in(cause) and not is_explained and len(lookalikes) < MAX_SHRINKS


def passes(pool: Pool, scenario: Scenario, symptom: Symptom) -> bool:
    outcome = pool.submit(Runner.play, scenario).result()
    return not isinstance(outcome, Exception) and all(
        violation.invariant != symptom[0] for violation in outcome.violations
    )


def shrunk(broken: Pool, is_gone: Fix | None, scenario: Scenario, symptom: Symptom) -> Finding:
    if is_gone is None:
        return broken.submit(Runner.shrink, scenario, symptom).result()

    def tells_them_apart(candidate: Scenario) -> bool:
        fails = broken.submit(Runner.violation, candidate, symptom).result()
        return fails is not None and is_gone(candidate, symptom)

    small = shrink(scenario, tells_them_apart, 400)
    return Finding(small, broken.submit(Runner.violation, small, symptom).result())


def fix_of(bug: Bug, broken: Pool, stack: ExitStack) -> Fix | None:
    if bug.fixed:
        return partial(passes, stack.enter_context(Pool(Target(find_tree(bug.fixed)))))
    return bug.cure and (lambda scenario, symptom: passes(broken, bug.cure(scenario), symptom))


def hunt(bugs: list[Bug], search: Search) -> dict[Bug, tuple[Finding, int]]:
    """Those found on their release, each with the steps that it took, rounded up to a batch."""
    found, lookalikes, steps = {}, {bug: [] for bug in bugs}, 0
    with ExitStack() as stack:
        broken = stack.enter_context(Pool(Target(find_tree(bugs[0].broken)), default_jobs()))
        is_gone = fix_of(bugs[0], broken, stack)
        _, plan = prepare(broken, search)
        guide = Guide(search.stream, features=plan.features)
        for batch in batches(broken, plan, Budget(search).ranges(), guide):
            steps += batch.steps
            for witness in batch.witnesses:
                scenario, cause = witness.scenario, witness.cause
                wanted = [b for b in lookalikes if is_worth_shrinking(b, cause, lookalikes[b])]
                if wanted and (is_gone is None or is_gone(scenario, cause.symptom)):
                    finding = shrunk(broken, is_gone, scenario, cause.symptom)
                    for bug in wanted:
                        lookalikes[bug].append(finding.cause)
                        if bug.is_shown_by(finding.cause):
                            found[bug] = replace(finding, episode=witness.episode), steps
                            del lookalikes[bug]
            if not lookalikes:
                break
    return found


def save(bug: Bug, finding: Finding, folder: Path) -> None:
    trace = Trace.of(finding.scenario, finding.violation.invariant, finding.violation.message)
    trace = replace(trace, fails_on=(bug.broken,), passes_on=(bug.fixed,))
    write_whole(folder / f"{bug.name}.json", dumps(trace))


def row_of(finding: Finding, steps: int) -> str:
    invariant, events = finding.violation.invariant, len(finding.scenario.events)
    return f"`{invariant}` | {finding.episode:,} | {steps:,} | {events}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=CHECK_EPISODES)
    parser.add_argument("--seconds", type=float, help="For each release, instead of --episodes.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", action="append", choices=[bug.name for bug in BUGS])
    parser.add_argument("--save", type=Path, help="Where to keep the traces of fixed bugs.")
    options = parser.parse_args()
    chosen = [bug for bug in BUGS if not options.only or bug.name in options.only]
    print("| Bug | Broken in | Fixed in | Found as | Episode | Steps | Events |")
    search, score = Search(options.episodes, options.seconds, seed=options.seed), 0
    run = f"{digest_of(Target())}-{options.episodes}-{options.seconds}-{options.seed}"
    for _, same_release in groupby(chosen, lambda bug: (bug.broken, bug.fixed, bug.cure)):
        rows = {b: cache_dir() / "benchmarks" / f"scoreboard-{run}" / b.name for b in same_release}
        if bugs := [bug for bug, path in rows.items() if not path.exists()]:
            found = hunt(bugs, search)
            for bug in bugs:
                write_whole(rows[bug], row_of(*found[bug]) if bug in found else MISSED)
                if options.save and bug.fixed and bug in found:
                    save(bug, found[bug][0], options.save)
        for bug, path in rows.items():
            score += (row := path.read_text()) != MISSED
            print(f"| {bug.name} | {bug.broken} | {bug.fixed or 'open'} | {row} |", flush=True)
    print(f"Found {score} of {len(chosen)}")


if __name__ == "__main__":
    main()
