"""What a scheduler reports to its front ends, which route and scale by it, against our books."""

from collections import Counter

from pagedcheck.spec import rules
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.observations.ledger import InFlightStep, RequestRecord
from pagedcheck.spec.protocols.engine import Output
from pagedcheck.spec.protocols.reports import Count, Usage
from pagedcheck.spec.protocols.transfers import Allocated, ConnectorCall

_TOTALS: tuple[Count, ...] = ("preemptions", "tokens looked up", "tokens hit", "tokens loaded")


class MatchBooks(Invariant):
    """The statistics that the scheduler reports equal the simulator's counts."""

    name, _sees_empty_steps = "stats.match-books", True
    _only_with = ("node.stats",)
    silent = (
        "For totals and a request's own figures: a failed load touched a request, it gave a load"
        " back, it is a session, or a one-token prompt met a connector. For the counts of running,"
        " waiting and decoding requests: one that ran on a failed load is live. The release does"
        " not keep the count. Blocks set aside at start-up may count as used, or not at all."
    )

    def __init__(self) -> None:
        # These are compared at the end, since it is the engine's choice which report has them.
        self.totals: Counter[Count] = Counter()
        self.reported: dict[Count, int] = {}
        self.uncut: dict[str, int] = {}
        """Lookups of loads on a prefill node. Only the admission shows where it cut the prompt."""
        self.emitting: set[str] = set()
        self.cached_tokens: dict[str, int] = {}
        self.admitted_with: dict[str, int] = {}
        """The tokens that each request had then. It decodes once it is past them."""
        self.decodes: dict[int, list[int]] = {}
        """For each queued step, the tokens of each request that decodes in it."""
        self.milestones: Counter[tuple[str, str]] = Counter()
        self.accepted: Counter[str] = Counter()
        self.said_accepted: dict[str, int] = {}

    def on_connector_call(self, request: RequestRecord, call: ConnectorCall) -> None:
        if isinstance(call, Allocated) and call.external:
            self.totals["tokens loaded"] += call.external
            before = self.totals["tokens looked up"]
            self._count_lookup(request)
            if request.leg == "prefill" and (counted := self.totals["tokens looked up"] - before):
                self.uncut[request.name] = counted

    def on_step(self, step: InFlightStep) -> None:
        self.totals["preemptions"] += len(step.preempted)
        decodes = self.decodes[step.number] = []
        for chunk in step.chunks:
            work = chunk.work
            if work.tokens is not None:
                self.admitted_with[work.request] = known = len(work.tokens)
                self.totals["tokens looked up"] -= self.uncut.pop(work.request, known) - known
                if not (chunk.request.external or chunk.request.has_earlier_turn):
                    self._count_lookup(chunk.request)
            elif work.start >= self.admitted_with[work.request]:
                decodes.append(work.num_tokens)

    def _count_lookup(self, request: RequestRecord) -> None:
        self.cached_tokens.setdefault(request.name, request.hit + request.external)
        if self.node.prefix_cache and not request.sequence.arrive.skips_cache:
            self.totals["tokens looked up"] += request.known
            self.totals["tokens hit"] += request.hit

    def on_output(self, output: Output) -> None:
        request = self.ledger.requests[output.request]
        if output.tokens:
            self.emitting.add(request.name)
        if (usage := output.usage) is None or self._may_start_over(request):
            return
        if usage.cached_tokens is not None and not request.emitted and output.finish != "error":
            self._check_prompt(request, usage)
        if output.finish != "error":
            self._check_milestones(request, usage)
            if usage.accepted_drafts is not None:
                self.said_accepted[request.name] = usage.accepted_drafts

    def _check_prompt(self, request: RequestRecord, usage: Usage) -> None:
        """What it finds of its own blocks after a preemption is no saving."""
        assert usage.cached_tokens is not None
        self._compare("cached prompt tokens", usage.cached_tokens, self.cached_tokens[request.name])
        if request.num_admissions > 1 or not request.running:
            return
        layout, length = self.layout, request.sequence.prompt_len
        is_dense = [group.kind for group in layout.groups] == ["full"] and not request.external
        if usage.stored_tokens is not None and is_dense and not layout.config.is_tiered:
            depth, size = self.engine.traits.hash_lookahead, layout.hit_alignment
            least = rules.publishable(length, length, depth, size) * layout.node.prefix_cache
            said = usage.cached_tokens + usage.stored_tokens
            ours = min(max(said, least), length * layout.node.prefix_cache)
            self._compare("prompt tokens in the cache", said, ours)

    def _check_milestones(self, request: RequestRecord, usage: Usage) -> None:
        """A front end times a request's queueing and its prefill by these."""
        self.milestones.update((request.name, name) for name in usage.milestones)
        runs = request.num_admissions
        ours = {"queued": 1, "scheduled": runs, "preempted": runs - request.running}
        for name, times in ours.items():
            self._compare(f"{name} events", self.milestones[request.name, name], times)

    def _may_start_over(self, request: RequestRecord) -> bool:
        """After a load that failed or was given back, a turn, or the load of a lone token that must
        be computed anyway, it is the scheduler's choice whether the request is looked up again.
        """
        lone_token = request.sequence.prompt_len == 1 and self.config.connector is not None
        lost_load = request.may_be_wound_back or request.gave_back_load
        return lone_token or request.session is not None or lost_load

    def on_retire(self, step: InFlightStep) -> None:
        assert step.report is not None
        counts = step.report.counts
        if counts:
            self.saw("statistics")
        for name, ours in self._books(step).items():
            if name in counts:
                self._compare(name, counts[name], ours)
        for name in _TOTALS:
            if name in counts:
                self.reported[name] = self.reported.get(name, 0) + counts[name]
        while self.said_accepted:
            request, said = self.said_accepted.popitem()
            self._compare("accepted drafts of a request", said, self.accepted[request])
        self.emitting.clear()

    def _books(self, step: InFlightStep) -> dict[Count, int]:
        result, chunks = step.result, step.chunks
        live = [request for request in self.ledger.requests.values() if not request.finished]
        running = sum(request.running for request in live)
        encoded = [
            self.layout.encoder_len or chunk.sequence.arrive.media[index].embeds
            for chunk in chunks
            for index in chunk.work.encodes
        ]
        verified = [work for work in step.work if work.num_drafts and work.request in self.emitting]
        accepted = [len(result.sampled[work.request]) - 1 for work in verified]
        self.accepted.update(dict(zip((work.request for work in verified), accepted, strict=True)))
        decodes = self.decodes.pop(step.number)
        # A failed sync load may preempt its request at once, and only the next step says so.
        touched = (*live, *(chunk.request for chunk in chunks))
        is_unsettled = any(request.ran_on_failed_load for request in touched)
        by_state: dict[Count, int] = {
            "running requests": running,
            "waiting requests": len(live) - running,
            "queued requests": len(live) - running,
            "decoding requests": len(decodes),
            "decoding tokens": sum(decodes),
        }
        return {
            **({} if is_unsettled else by_state),
            "loading requests": sum(r.loading and r.name not in result.loaded for r in live),
            "used blocks": self._used_blocks(step),
            "scheduled requests": len(chunks),
            "scheduled tokens": sum(chunk.work.num_tokens for chunk in chunks),
            "encoded items": len(encoded),
            "encoded tokens": sum(encoded),
            "verifications": len(accepted),
            "verified drafts": sum(work.num_drafts for work in verified),
            "accepted drafts": sum(accepted),
        }

    def _used_blocks(self, step: InFlightStep) -> int:
        """It is reported as a share of the pool, which may leave out the blocks set aside."""
        assert step.report is not None
        usable, free = self.node.num_blocks - 1, self.engine.pool.num_free()
        share = 1 - free / max(usable - self.ledger.set_aside, 1)
        said = step.report.counts.get("used blocks")
        return said if said is not None and abs(said - share * usable) < 0.51 else usable - free

    def on_idle(self) -> None:
        requests = self.ledger.requests.values()
        if not any(map(self._may_start_over, requests)):
            for name, reported in self.reported.items():
                if not (self.uncut and name == "tokens looked up"):
                    self._compare(name, reported, self.totals[name])

    def _compare(self, name: str, reported: int, ours: int) -> None:
        if reported != ours:
            message = f"The scheduler reports {reported} {name}. By what it did there are {ours}."
            self.report(message, name)
