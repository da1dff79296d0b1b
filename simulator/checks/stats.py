"""What a scheduler reports to its front ends, which route and scale by it, against our books."""

from collections import Counter

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Launch, Ledger, Tenant
from pagedcheck.spec import rules
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Engine, Output
from pagedcheck.spec.protocols.reports import Count, Usage
from pagedcheck.spec.protocols.transfers import Allocated, ConnectorCall

_TOTALS: tuple[Count, ...] = ("preemptions", "tokens looked up", "tokens hit", "tokens loaded")


class Statistics(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        # These are compared at the end, since it is the engine's choice which report has them.
        self.totals: Counter[Count] = Counter()
        self.reported: dict[Count, int] = {}
        self.announced: Counter[tuple[int, str]] = Counter()
        self.emitting: set[str] = set()
        self.cached_tokens: dict[str, int] = {}
        self.admitted_with: dict[str, int] = {}
        """The tokens that each request had then. It decodes once it is past them."""
        self.decodes: dict[int, list[int]] = {}
        """For each queued step, the tokens of each request that decodes in it."""
        self.milestones: Counter[tuple[str, str]] = Counter()
        self.accepted: Counter[str] = Counter()
        self.said_accepted: dict[str, int] = {}

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        return layout.node.stats

    def on_connector_call(self, tenant: Tenant, call: ConnectorCall) -> None:
        if isinstance(call, Allocated) and call.external:
            self.totals["tokens loaded"] += call.external
            self._count_lookup(tenant)

    def on_launch(self, launch: Launch) -> None:
        self.totals["preemptions"] += len(launch.step.preempted)
        decodes = self.decodes[launch.number] = []
        for job in launch.jobs:
            work = job.work
            if work.tokens is not None:
                self.admitted_with[work.request] = len(work.tokens)
                if not (job.tenant.external or job.resumes_session):
                    self._count_lookup(job.tenant)
            elif work.start >= self.admitted_with[work.request]:
                decodes.append(work.num_tokens)

    def _count_lookup(self, tenant: Tenant) -> None:
        self.cached_tokens.setdefault(tenant.name, tenant.hit + tenant.external)
        if self.layout.node.prefix_cache and not tenant.story.arrive.skips_cache:
            self.totals["tokens looked up"] += tenant.known
            self.totals["tokens hit"] += tenant.hit

    def on_output(self, tenant: Tenant, output: Output) -> None:
        if output.tokens:
            self.emitting.add(tenant.name)
        if (usage := output.usage) is None or self._may_start_over(tenant):
            return
        if usage.cached_tokens is not None and not tenant.emitted and output.finish != "error":
            self._check_prompt(tenant, usage)
        if output.finish != "error":
            self._check_milestones(tenant, usage)
            if usage.accepted_drafts is not None:
                self.said_accepted[tenant.name] = usage.accepted_drafts

    def _check_prompt(self, tenant: Tenant, usage: Usage) -> None:
        """What it finds of its own blocks after a preemption is no saving."""
        assert usage.cached_tokens is not None
        self._compare("cached prompt tokens", usage.cached_tokens, self.cached_tokens[tenant.name])
        if tenant.num_admissions > 1 or not tenant.running:
            return
        layout, length = self.layout, tenant.story.prompt_len
        is_dense = [group.kind for group in layout.groups] == ["full"] and not tenant.external
        if usage.stored_tokens is not None and is_dense and not layout.config.is_tiered:
            depth, size = self.engine.traits.hash_lookahead, layout.hit_alignment
            least = rules.publishable(length, length, depth, size) * layout.node.prefix_cache
            said = usage.cached_tokens + usage.stored_tokens
            ours = min(max(said, least), length * layout.node.prefix_cache)
            self._compare("prompt tokens in the cache", said, ours)

    def _check_milestones(self, tenant: Tenant, usage: Usage) -> None:
        """A front end times a request's queueing and its prefill by these."""
        self.milestones.update((tenant.name, name) for name in usage.milestones)
        runs = tenant.num_admissions
        ours = {"queued": 1, "scheduled": runs, "preempted": runs - tenant.running}
        for name, times in ours.items():
            self._compare(f"{name} events", self.milestones[tenant.name, name], times)

    def _may_start_over(self, tenant: Tenant) -> bool:
        """After a failed load, a turn, or the load of a lone token that must be computed anyway,
        it is the scheduler's choice whether the request is looked up again.
        """
        lone_token = tenant.story.prompt_len == 1 and self.layout.config.connector is not None
        return lone_token or tenant.session is not None or self.ledger.may_be_wound_back(tenant)

    def on_retire(self, launch: Launch) -> None:
        assert launch.report is not None
        counts = launch.report.counts
        if counts:
            self.observer.saw("statistics")
        self.announced.update(launch.report.ended)
        for name, ours in self._books(launch).items():
            if name in counts:
                self._compare(name, counts[name], ours)
        for name in _TOTALS:
            if name in counts:
                self.reported[name] = self.reported.get(name, 0) + counts[name]
        while self.said_accepted:
            request, said = self.said_accepted.popitem()
            self._compare("accepted drafts of a request", said, self.accepted[request])
        self.emitting.clear()

    def _books(self, launch: Launch) -> dict[Count, int]:
        result, jobs = launch.result, launch.jobs
        assert result is not None
        live = [tenant for tenant in self.ledger.tenants.values() if not tenant.finished]
        running = sum(tenant.running for tenant in live)
        encoded = [
            self.layout.encoder_len or job.story.arrive.media[index].embeds
            for job in jobs
            for index in job.work.encodes
        ]
        verified = [j.work for j in jobs if j.work.num_drafts and j.work.request in self.emitting]
        accepted = [len(result.sampled[work.request]) - 1 for work in verified]
        self.accepted.update(dict(zip((work.request for work in verified), accepted, strict=True)))
        decodes = self.decodes.pop(launch.number)
        # A failed sync load may preempt its request at once, and only the next step says so.
        by_state: dict[Count, int] = {
            "running requests": running,
            "waiting requests": len(live) - running,
            "queued requests": len(live) - running,
            "decoding requests": len(decodes),
            "decoding tokens": sum(decodes),
        }
        return {
            **({} if self.ledger.sync_load_failed else by_state),
            "loading requests": sum(t.loading and t.name not in result.loaded for t in live),
            "used blocks": self.layout.node.num_blocks - 1 - self.engine.pool.num_free(),
            "scheduled requests": len(jobs),
            "scheduled tokens": sum(job.work.num_tokens for job in jobs),
            "encoded items": len(encoded),
            "encoded tokens": sum(encoded),
            "verifications": len(accepted),
            "verified drafts": sum(work.num_drafts for work in verified),
            "accepted drafts": sum(accepted),
        }

    def on_idle(self) -> None:
        tenants = self.ledger.tenants.values()
        if not any(map(self._may_start_over, tenants)):
            for name, reported in self.reported.items():
                self._compare(name, reported, self.totals[name])
        ended = Counter((tenant.story.arrive.client, tenant.name) for tenant in tenants)
        for client, request in sorted((ended - self.announced) + (self.announced - ended)):
            self.observer.report(
                "output.delivered",
                "end",
                f"Client {client} is told {self.announced[client, request]} times that {request!r}"
                f" has ended, and should be told {ended[client, request]} times.",
            )

    def _compare(self, name: str, reported: int, ours: int) -> None:
        if reported != ours:
            message = f"The scheduler reports {reported} {name}. By what it did there are {ours}."
            self.observer.report("stats.match-books", name, message)
