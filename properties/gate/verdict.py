"""The pre-merge gate: does head break an invariant that held on base?

The work is ordered by what can fail it: the traces of fixed defects, then a search of head, with
base asked only about what head shows. Base's own search comes last, to say what is fixed.
"""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from pagedcheck.adapters.planner.runner_order import phases
from pagedcheck.properties.branches.sites import Branch
from pagedcheck.properties.gate import baseline, theorems
from pagedcheck.properties.gate.changes import Change
from pagedcheck.properties.gate.depth import CONNECTORS_IN, connectors_in, runner_percent
from pagedcheck.properties.gate.findings import Findings, Labelled
from pagedcheck.properties.gate.reach import Reach, reach_of
from pagedcheck.properties.gate.refusals import Refusals
from pagedcheck.properties.gate.side import Side
from pagedcheck.properties.gate.tasks import branches_run, loads_any
from pagedcheck.properties.runner import Runner, count_hangs
from pagedcheck.properties.search.batch import Batch
from pagedcheck.properties.search.budget import Budget, Search
from pagedcheck.properties.search.campaign import MAX_HANGS, Progress, batches, prepare
from pagedcheck.properties.search.coverage import Coverage
from pagedcheck.properties.search.guide import Guide
from pagedcheck.properties.workers import Workers
from pagedcheck.spec.finding import Cause

LOADED_LATE = (
    # The paths of single connectors, and not the one that they all share.
    *(path for path, kinds in CONNECTORS_IN.items() if len(kinds) < 3),
    "vllm/v1/core/",
    "vllm/v1/worker/gpu/",
)
"""A rare episode may import a file of these that no earlier one did."""
HEADS_SHARE = 0.6
"""Of a budget of time."""


@dataclass
class GateResult:
    coverage: Coverage
    reach: Reach
    labelled: list[Labelled] = field(default_factory=list)
    watched: frozenset[Branch] = frozenset()
    seconds: float = 0.0
    problem: str | None = None
    """Why this is not a pass, even if nothing new was found."""
    was_interrupted: bool = False
    remarks: list[tuple[str, str]] = field(default_factory=list)


class Gate:
    def __init__(
        self,
        base: Workers,
        head: Workers,
        change: Change,
        search: Search,
        accepted: Collection[Cause] = (),
        cache: Path | None = None,
        tested: Collection[str] = (),
    ) -> None:
        """`cache` is a folder for base's results. `tested` are the files that kernel tests run."""
        search = replace(
            search,
            runner_percent=runner_percent(change.files),
            connectors=connectors_in(change.files),
        )
        self.change, self.search, self.tested = change, search, tested
        self.base, self.head = (Side(pool, change.unshared_functions) for pool in (base, head))
        self.findings, self.refusals = Findings(self.base, self.head, accepted), Refusals()
        self.coverage, self.plan = prepare(head, search)
        self.base_coverage = Coverage(search.features, base.submit(Runner.lacks).result())
        self.reached: set[Branch] = set()
        self.num_hangs = 0
        self.remarks: list[tuple[str, str]] = []
        self._baseline_path = baseline.path_of(cache, search)

    def run(self, progress: Progress) -> GateResult:
        watched = self._branches_to_watch()
        result = GateResult(self.coverage, reach_of(self.change, (), self.tested))
        if watched is None:
            result.reach = result.reach._replace(is_loaded=False)
            return result
        clock = Budget(self.search)
        try:
            result.problem = self._search_both(watched, progress)
            for finding in self.findings.new:  # A known trace is no episode, and may end the gate.
                ran = self.head.pool.submit(branches_run, finding.scenario, watched)
                self.reached.update(*ran.result().values())
            result.labelled = self.findings.reported()
        except KeyboardInterrupt:
            result.problem, result.was_interrupted = "The gate was interrupted.", True
            result.labelled = self.findings.own  # To report the others takes more replays.
        result.watched = watched
        result.reach = reach_of(self.change, self.reached, self.tested)
        if more := sorted(" ".join(symptom).strip() for symptom in self.findings.unlabelled):
            self.remarks.append(("Not labelled", f"head also gains {', '.join(more)}"))
        result.remarks, result.seconds = self.remarks, clock.seconds
        return result

    def _branches_to_watch(self) -> frozenset[Branch] | None:
        """None if the change can make no difference to any episode."""
        files, pool = self.change.files, self.head.pool
        paths = {str(file.path) for file in files.values()}
        if (
            any(name.startswith(LOADED_LATE) or pool.target.plugin_tree for name in files)
            or self._needs_search_anyway()
            or (paths and pool.submit(loads_any, self.plan, paths).result())
        ):
            return frozenset(site.branch for file in files.values() for site in file.sites)
        return None

    def _needs_search_anyway(self) -> bool:
        old, new = self.base.pool.target, self.head.pool.target
        if old.checkout.root == new.checkout.root or self.coverage.moved:
            return True  # To name one tree twice asks what it has, and fills the cache.
        if old.plugins.names and not old.plugin_tree:
            return True  # Classes in the checkout may have changed.
        assert old.tree is not None and new.tree is not None
        # The simulated worker follows the model runner's source, which need not be imported.
        return any(phases(old.tree.root, v2) != phases(new.tree.root, v2) for v2 in (True, False))

    def _search_both(self, watched: frozenset[Branch], progress: Progress) -> str | None:
        search, findings = self.search, self.findings
        on_base = baseline.cached(self._baseline_path)
        self.base.remember(on_base.witnesses if on_base else ())
        progress("Replaying the known traces", 0)
        findings.add_known(search.known, search.fail_fast)
        if search.seconds is not None:
            search = replace(search, seconds=HEADS_SHARE * search.seconds)
        if (search.fail_fast and findings.new) or not self._search_head(search, watched, progress):
            return findings.problem or "The search stopped early."
        if self.head.pool.target.plugin_tree is None:
            progress("Proving", 0)
            self._follow_refutations()
        if search.seconds is not None:
            search = replace(search, seconds=search.seconds * (1 / HEADS_SHARE - 1))
        on_base = on_base or baseline.search_base(
            self.base.pool, search, self._baseline_path, lambda x: progress("Searching base", x)
        )
        self.base_coverage.total.add(on_base.total)
        findings.add_fixed(on_base.witnesses)
        for reason in self.refusals.try_on(self.base):
            self.remarks.append(("Not checked", f"only head refuses: {reason}"))
        return findings.problem or self.refusals.shortfall(self.coverage, self.base_coverage)

    def _search_head(self, search: Search, watched: frozenset[Branch], progress: Progress) -> bool:
        """Whether the whole budget was spent."""
        plan, budget = structs.replace(self.plan, options=self._new_options()), Budget(search)
        guide = Guide(search.stream, features=plan.features, branches=watched)
        behind: deque[Batch] = deque()
        for batch in batches(self.head.pool, plan, budget.ranges(), guide):
            # Base plays a batch's witnesses while head goes on to the next.
            self.base.ask_ahead(witness.scenario for witness in batch.witnesses)
            behind.append(batch)
            if len(behind) > 1 and not self._take(behind.popleft()):
                return False
            progress("Searching head", budget.spent(self.coverage.total.episodes))
        return all(map(self._take, behind))

    def _follow_refutations(self) -> None:
        remarks, to_search = theorems.reprove(self.base.pool, self.head.pool, self.change)
        self.remarks += remarks
        for features in dict.fromkeys(to_search):
            if not self.findings.new and set(features) <= set(self.plan.features):
                plan, budget = self.plan.limited_to(features), Budget(Search(theorems.EPISODES))
                guide = Guide(self.search.stream, features=features)
                for batch in batches(self.head.pool, plan, budget.ranges(), guide):
                    if not self._take(batch):
                        break

    def _take(self, batch: Batch) -> bool:
        """Whether to go on."""
        self.coverage.total.add(batch)
        self.reached.update(batch.reached)
        self.refusals.add(batch)
        self.findings.add(batch.witnesses, self.coverage.total.episodes, self.search.fail_fast)
        self.num_hangs += count_hangs(batch)
        return self.num_hangs < MAX_HANGS and not (self.search.fail_fast and self.findings.new)

    def _new_options(self) -> tuple[tuple[str, ...], ...]:
        old, new = (
            side.pool.submit(Runner.unknown_options).result() for side in (self.base, self.head)
        )
        pinned = {each.partition("=")[0].strip() for each in self.head.pool.target.plugins.settings}
        options = {path: values for path, values in new.items() if path not in {*old, *pinned}}
        if drawn := [path for path, values in options.items() if values]:
            self.remarks.append(("New options", f"drawn: {', '.join(drawn)}"))
        if others := [path for path in options if path not in drawn]:
            self.remarks.append(
                ("Not checked", f"new options that need --set: {', '.join(others)}")
            )
        return tuple(tuple(f"{path}={value}" for value in options[path]) for path in drawn)
