"""Keeps the ledger. It judges nothing, and notes the situations that the search steers by."""

from collections.abc import Callable, Sequence
from itertools import chain

from msgspec.structs import replace

from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.observations.ledger import (
    Admission,
    Allocation,
    Chunk,
    InFlightStep,
    Ledger,
    RequestRecord,
)
from pagedcheck.spec.observations.worker import FailedLoad
from pagedcheck.spec.oracle import Oracle, TokenSequence
from pagedcheck.spec.protocols.engine import Leg, StepResult, Work
from pagedcheck.spec.protocols.transfers import Allocated, Claimed, Store, Tables
from pagedcheck.spec.scenario import Arrive


class Bookkeeper(Ledger):
    def __init__(self, layout: Layout, oracle: Oracle, saw: Callable[[str], None]) -> None:
        super().__init__(layout)
        self.oracle, self.saw = oracle, saw
        self.claims: dict[str, Claimed] = {}
        self.parked: set[str] = set()
        """They wait with the blocks of an async load that no worker is filling: it has not been
        told of the load, or is done. So the scheduler may take those blocks back."""
        self._failing: set[str] = set()
        """Their async loads have failed, and the scheduler has yet to hear."""
        self._num_admissions = 0

    def add(self, arrive: Arrive, leg: Leg) -> RequestRecord:
        self.requests[arrive.request] = RequestRecord(TokenSequence(self.oracle, arrive, leg), leg)
        self.num_unfinished += 1
        return self.requests[arrive.request]

    def finish(self, request: RequestRecord) -> None:
        request.finished, request.running = True, False
        self.num_unfinished -= 1

    def evict(self, request: RequestRecord) -> None:
        """It loses its tables and all that it has computed."""
        self.keep_only(request, ())
        self.parked.discard(request.name)
        request.running = request.has_earlier_turn = False
        request.epoch += 1
        request.hit = request.external = request.end = request.settled = 0
        request.tokens_in_flight = request.drafts_in_flight = 0

    def keep_only(self, request: RequestRecord, tables: Tables) -> None:
        for block in set().union(*request.tables).difference(*tables):
            self.holders.get(block, {}).pop(request, None)
        request.tables = [list(table) for table in tables]

    # Sessions

    def end_turn(self, request: RequestRecord) -> None:
        """The session keeps its blocks. Its steps in flight ran on a token that is now dropped."""
        assert request.session is not None
        request.session.is_listening, request.running = True, False
        request.has_earlier_turn = bool(request.tables)
        request.epoch += 1
        request.end = request.settled = min(request.settled, request.known - 1)
        request.tokens_in_flight = request.drafts_in_flight = 0
        self.take_turn(request)

    def take_turn(self, request: RequestRecord) -> None:
        """Give a session that is listening the next of its input, or its end."""
        session, last = request.session, request.sequence
        while session is not None and session.is_listening and session.inbox:
            if (turn := session.inbox.popleft()) is None:
                self.finish(request)
                return
            kept = request.known - 1
            prompt = (*last.tokens[:kept], *turn.prompt)
            if len(prompt) > self.layout.config.max_prompt_len:
                session.refusals_due += 1
                continue
            session.is_listening, session.num_resumed = False, session.num_resumed + 1
            moved = (replace(item, offset=kept + item.offset) for item in turn.media)
            whole = replace(turn, prompt=prompt, media=(*last.arrive.media, *moved))
            request.sequence = TokenSequence(self.oracle, whole, request.leg)
            request.emitted = request.furthest = 0

    # Loads

    def start_load(self, request: RequestRecord, call: Allocated) -> None:
        claim, step = self.claims[request.name], self.queue[-1]
        request.hit, request.external = claim.local, call.external
        if request.num_admissions:
            self.saw("load after a preemption")
        if not claim.is_async:
            step.sync_loads.append(request)
            return
        if request not in step.async_loads:
            step.async_loads.append(request)
        self.keep_only(request, call.tables)
        request.end = request.settled = request.hit + request.external
        request.loading, request.load_is_stalled = True, False
        self.parked.add(request.name)
        self.note_started_loads(step)

    def note_started_loads(self, step: InFlightStep) -> None:
        """A load starts with the step that carries it, which a connector may put off."""
        if self.parked:
            self.parked.difference_update(name for name, blocks in step.load_targets() if blocks)

    def end_load(self, request: RequestRecord) -> None:
        request.loading = False
        if request.tables and not request.running:
            self.parked.add(request.name)

    def give_back_load(self, request: RequestRecord) -> None:
        self.saw("load given back")
        request.loading, request.gave_back_load = False, True
        if self.queue and request in (loads := self.queue[-1].async_loads):
            loads.remove(request)

    def fail_load(self, failure: FailedLoad) -> None:
        self.saw("failed load")
        self.requests[failure.request].num_failed_loads += 1
        if not failure.sync:
            self._failing.add(failure.request)
            return
        self.unaware_until = self.queue[-1].number
        for chunk in (chunk for step in self.queue for chunk in step.chunks):
            if not set().union(*chunk.tables).isdisjoint(failure.blocks):
                chunk.request.ran_on_failed_load = True

    def note_reports(self, step: InFlightStep) -> list[RequestRecord]:
        """Of a connector's own worker half we know only what it reports. Returns the requests whose
        loads have failed.
        """
        result, failed = step.result, []
        has_failures = result.failed_requests or result.invalid_blocks
        for request in self.requests.values() if has_failures else ():
            blocks = set(result.invalid_blocks).intersection(chain(*request.tables))
            has_failed = blocks or request.name in result.failed_requests
            if request.loading and has_failed and request.name not in self._failing:
                self.fail_load(FailedLoad(request.name, sorted(blocks), sync=False))
                request.load_failed = True  # One rank may say so before the others have ended.
                failed.append(request)
        loaded = [self.requests.get(name) for name in result.loaded if name not in self._failing]
        for request in (*step.sync_loads, *filter(None, loaded)):
            self.saw("load by a real worker")
            self.saw("sync load" if request in step.sync_loads else "async load")
            self.saw("load from a store" if request.leg == "local" else "P/D transfer")
        if result.sent:
            self.saw("delayed send")
        return failed

    def note_result(self, result: StepResult) -> None:
        """The scheduler hears that an async load has failed with the report of its end."""
        for name in self._failing.intersection(result.loaded):
            self._failing.remove(name)
            self.requests[name].load_failed = True

    # Steps

    def note_preemption(self, victim: RequestRecord, step: InFlightStep) -> None:
        """Its kinds are told apart so that the search can seek out the rare ones."""
        others = (self.requests.get(work.request) for work in step.work)
        for kind, is_so in (
            ("", True),
            (" under a queued step", victim.tokens_in_flight),
            (" under a store", victim.stores_in_flight),
            (" inside a prompt", victim.end < victim.sequence.prompt_len),
            (" by a newer request", any(r and r.running and r.rank > victim.rank for r in others)),
        ):
            if is_so:
                self.saw(f"preemption{kind}")

    def book(self, step: InFlightStep) -> None:
        if len(self.queue) > 1:
            self.saw("overlapping steps")
        if step.is_empty:
            return
        step.chunks = [self._book(work) for work in step.work]
        # A request may hit what another writes in this step, and be listed before it.
        grown = [chunk for chunk in step.chunks if chunk.work.blocks is not None]
        for chunk in sorted(grown, key=lambda chunk: chunk.request.hit):
            self._enter_blocks(step, chunk.request, chunk.old_lengths)
        for request in step.async_loads:
            self._enter_blocks(step, request, [0] * len(request.tables))
        for transfer in step.transfers:
            if isinstance(transfer, Store) and transfer.request in self.requests:
                self.requests[transfer.request].stores_in_flight += 1

    def _book(self, work: Work) -> Chunk:
        request = self.requests[work.request]
        old_lengths = [len(table) for table in request.tables]
        if work.tokens is not None and work.blocks is not None:
            if not request.has_earlier_turn:
                request.tables, old_lengths = [[] for _ in work.blocks], [0] * len(work.blocks)
            # A session's next turn sends its tables whole, and only their ends are new.
            for table, whole in zip(request.tables, work.blocks, strict=True):
                table += whole[len(table) :]
            self._admit(request, work, len(work.tokens))
        elif work.blocks is not None:
            for table, blocks in zip(request.tables, work.blocks, strict=True):
                table += blocks
        slack, request.end = request.drafts_in_flight, work.start + work.num_tokens
        request.tokens_in_flight += work.num_tokens
        request.drafts_in_flight += work.num_drafts
        as_of_now = request.sequence, request.admission, request.epoch, request.tables
        return Chunk(work, request, *as_of_now, old_lengths, request.end, slack)

    def _admit(self, request: RequestRecord, work: Work, num_known: int) -> None:
        sequence, resumes = request.sequence, request.has_earlier_turn
        if request.leg == "prefill" and 0 < num_known < sequence.prompt_len:
            request.sequence = TokenSequence(self.oracle, sequence.arrive, "prefill", num_known)
        if not (resumes or request.external):
            request.hit = work.start + work.replayed
        again = "readmission after a load" if request.external else "readmission"
        for situation, is_so in (
            ("resumed session" if resumes else again, resumes or request.num_admissions),
            ("padded admission", work.num_drafts),
            ("chunked prompt", work.start + work.num_tokens < request.known),
            ("prefix hit", request.hit),
            ("partial hit", request.hit % self.layout.scheduler_block_size),
        ):
            if is_so:
                self.saw(situation)
        # What is left of a failed load looks like a hit on our books, and isn't one.
        hit = 0 if request.load_failed else request.hit
        request.admission = Admission(work.start, work.replayed, hit, resumes)
        request.settled, request.running = work.start, True
        request.num_admissions += 1
        request.rank, self._num_admissions = self._num_admissions, self._num_admissions + 1
        self.rows.add(request.name)
        self.parked.discard(request.name)

    def _enter_blocks(self, step: InFlightStep, request: RequestRecord, old: Sequence[int]) -> None:
        for index, table in enumerate(request.tables):
            for entry in range(old[index], len(table)):
                block, place, others = table[entry], (index, entry), []
                if block == NULL_BLOCK:
                    if entry < self.layout.groups[index].first_block(request.end):
                        self.saw("released window")
                    continue
                holders = self.holders.get(block)
                if holders and holders.get(request) != place:
                    others = [each for each in holders.items() if self.needs(*each)]
                    holders = dict(others)
                self.holders[block] = {**(holders or {}), request: place}
                step.allocations.append(Allocation(request, block, place, others))

    def book_media(self, step: InFlightStep) -> None:
        for name in step.dropped_media:
            self.saw("dropped media")
            self.media.pop(name, None)
        encoded = [(work.request, index) for work in step.work for index in work.encodes]
        for situation, items in (("encoded media", encoded), ("loaded media", step.loaded_media)):
            for name, index in items:
                self.saw(situation)
                item = self.requests[name].sequence.arrive.media[index]
                self.media[item.name] = item.embeds

    def settle(self, chunk: Chunk) -> None:
        request = chunk.request
        if chunk.epoch == request.epoch:
            request.settled = chunk.computed
            request.tokens_in_flight -= chunk.work.num_tokens
            request.drafts_in_flight -= chunk.work.num_drafts
