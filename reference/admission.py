"""Admission: a waiting request takes its prefix hit, and then starts to run or to load."""

from pagedcheck.reference.batch import PlannedChunk, StepBuilder
from pagedcheck.reference.caches.base import Span
from pagedcheck.reference.handoff import Handoff
from pagedcheck.reference.manager import Hit
from pagedcheck.reference.queues import Queues
from pagedcheck.reference.request import Request, RequestStatus
from pagedcheck.spec import rules
from pagedcheck.spec.protocols.transfers import Allocated, Claimed, Connector, ConnectorCall


class Admissions:
    """Each method that tries a request returns whether the scan may go on to the next."""

    def __init__(self, queues: Queues, connector: Connector | None) -> None:
        self.queues, self.blocks, self.connector = queues, queues.blocks, connector
        self.layout, self.node = queues.layout, queues.layout.node
        self.connector_calls: list[ConnectorCall] = []
        self.receiving: set[str] = set()
        """Those whose loads have not ended. One that has finished keeps its blocks till then."""
        self.awaits_lookup = False
        """In the last scan the connector said of some request to ask again."""
        self._loads_started = 0
        self._defers_prefills = False

    def scan(self, batch: StepBuilder, waiting: list[Request], defers_prefills: bool) -> None:
        self.awaits_lookup, self._loads_started, self._defers_prefills = False, 0, defers_prefills
        for request in waiting:
            # `max_loads` bounds the loading requests, so under it a load need not wait for a row.
            may_load = self.node.max_loads and request.leg == "decode" and not request.tables
            if not (self._can_run(batch, request) or may_load):
                continue
            if not self._is_blocked(batch, request):
                start = self._resume if request.status is RequestStatus.READY else self._admit
                if not start(batch, request):
                    break
            request.was_passed_over = request.status is not RequestStatus.RUNNING

    def _can_run(self, batch: StepBuilder, request: Request) -> bool:
        return batch.room > 0 and self.has_row_for(request)

    def has_row_for(self, request: Request) -> bool:
        others = sum(
            r.has_row for r in self.queues.running + self.queues.waiting if r is not request
        )
        return others < (self.node.max_active_requests or self.node.max_requests)

    def _is_blocked(self, batch: StepBuilder, request: Request) -> bool:
        return (
            request.status in (RequestStatus.LOADING, RequestStatus.LISTENING)
            or self.awaits_stale_output(request)
            or not self.has_room_for_adapter(batch, request)
        )

    def awaits_stale_output(self, request: Request) -> bool:
        """Resumed now, it would sample again a position that a step in flight delivers."""
        return request.stale > 0 and not request.drop_stale

    def has_room_for_adapter(self, batch: StepBuilder, request: Request) -> bool:
        """Running requests count whether or not they are in this step: they will be in a later."""
        return self.adapters_fit([*self.queues.running, request])

    def adapters_fit(self, requests: list[Request]) -> bool:
        return len({request.arrive.adapter for request in requests} - {0}) <= self.node.max_adapters

    # A request without blocks

    def _admit(self, batch: StepBuilder, request: Request) -> bool:
        hit = before_load = self.blocks.longest_hit(request)
        if isinstance(self.connector, Handoff) and self.connector.brings_state:
            before_load = self.blocks.hit_before_state_load(request)
        # A load fills whole blocks, so it starts from the last whole block of the hit.
        local = rules.round_down(before_load.tokens, self.layout.scheduler_block_size)
        external, is_async = self.ask_connector(request, local)
        if external is None:
            self.awaits_lookup = True
            return True
        if not self.blocks.is_ready(hit):
            return False
        needs_load = local + external > before_load.tokens
        request.junction = (before_load if needs_load else hit).junction
        if not needs_load:
            return self._start_running(batch, request, hit, external=0)
        resume_at = rules.computed_after_load(local + external, request.known)
        hit = self.blocks.trim(before_load, local, resume_at)
        if not is_async:
            return self._start_running(batch, request, hit, external)
        if self._has_too_many_loads():
            return request.leg == "decode"  # Local requests need not wait behind those.
        return self.start_load(batch, request, hit, external)

    def ask_connector(self, request: Request, local: int) -> tuple[int | None, bool]:
        if self.connector is None or request.has_failed_load:
            return 0, False
        tokens, is_async = self.connector.lookup(request.name, request.known, local)
        self.connector_calls.append(Claimed(request.name, local, tokens, is_async))
        return tokens, is_async

    def _tell_connector(self, request: Request, external: int) -> None:
        if self.connector is not None:
            tables = [table[:] for table in request.tables]
            self.connector.allocated(request.name, tables, external)
            self.connector_calls.append(Allocated(request.name, tables, external))

    # Its first step

    def _start_running(self, batch: StepBuilder, request: Request, hit: Hit, external: int) -> bool:
        chunk = self._first_chunk(batch, request, hit.tokens + external)
        if chunk is None or chunk.tokens == 0:
            return chunk is not None
        if not self.fits(request, hit.tables, batch.span(chunk), self.blocks.room_after(hit)):
            return False
        self.blocks.adopt(request, hit)
        request.load_unconfirmed = external > 0
        self._enter(batch, request, chunk, external)
        return True

    def _resume(self, batch: StepBuilder, request: Request) -> bool:
        if not request.has_row:
            self.accept_load(request)
        elif request.must_start_over:
            self.queues.preempt(request)
            return True
        chunk = self._first_chunk(batch, request, request.computed)
        if chunk is None or chunk.tokens == 0:
            return chunk is not None
        self.blocks.release_passed(request, request.computed - request.in_flight)
        if self.fits(request, request.tables, batch.span(chunk), self.blocks.num_free()):
            self._enter(batch, request, chunk, external=0)
            return True
        # Sessions can fill the pool between them, and no running request would ever free a block.
        for session in [each for each in self.queues.waiting if each.has_row and batch.is_stalled]:
            self.queues.preempt(session)
        return False

    def accept_load(self, request: Request) -> None:
        """Cache what arrived, and leave one token to compute (D2)."""
        self.blocks.publish_ahead(request, request.computed)
        request.computed = rules.computed_after_load(request.computed, request.known)

    def _first_chunk(self, batch: StepBuilder, request: Request, start: int) -> PlannedChunk | None:
        is_deferred = self._defers_prefills and start < request.goal - 1
        if is_deferred or not self._can_run(batch, request):
            return None
        return batch.first_chunk(request, start)

    def fits(self, request: Request, tables: list[list[int]], span: Span, room: int) -> bool:
        wanted = self.blocks.num_wanted(request, tables, span)
        if self.node.admit_whole_prompt:
            prefill = Span(span.start, request.known, request.known)
            wanted = max(wanted, self.blocks.num_wanted_to_finish(request, tables, prefill))
        return wanted <= room - self._watermark()

    def _watermark(self) -> int:
        """What an admission leaves free, so that the running can grow."""
        return self.node.watermark * self.node.num_blocks // 100 if self.queues.running else 0

    def _enter(
        self, batch: StepBuilder, request: Request, chunk: PlannedChunk, external: int
    ) -> None:
        self.queues.move(request, RequestStatus.RUNNING)
        request.computed, request.has_row = chunk.start, True
        request.prefilling |= chunk.end < request.goal
        batch.add(request, chunk, admitted=True)
        batch.publish(request)
        self._tell_connector(request, external)

    # An async load

    def _has_too_many_loads(self) -> bool:
        ready = sum(
            each.status is RequestStatus.READY and not each.has_row for each in self.queues.waiting
        )
        return (
            0 < self.node.max_loads <= len(self.receiving) + ready
            or 0 < self.node.max_loads_per_step <= self._loads_started
        )

    def start_load(self, batch: StepBuilder, request: Request, hit: Hit, external: int) -> bool:
        span, room = self.load_span(hit.tokens + external), self.blocks.room_after(hit)
        spare = room - self._watermark() - self.blocks.num_wanted(request, hit.tables, span)
        if not self.fits(request, hit.tables, span, room):
            return False
        # With nobody to leave room for, a stalled engine has no more room to wait for either.
        is_alone = batch.is_stalled and not self.blocks.holders
        if not is_alone and spare < self._blocks_promised(batch):
            return False
        self.blocks.adopt(request, hit)
        self.blocks.grow(request, span)
        self._tell_connector(request, external)
        self.queues.move(request, RequestStatus.LOADING)
        request.computed, request.prefilling = span.end, True
        self.receiving.add(request.name)
        self._loads_started += 1
        return True

    def load_span(self, tokens: int) -> Span:
        """An async load runs no forward pass, so it reserves no slots for the drafter (A1)."""
        return Span(tokens, tokens, tokens)

    def _blocks_promised(self, batch: StepBuilder) -> int:
        """A load can't be preempted, so it must leave others room to reach their first decode."""
        drafts = self.node.num_drafts
        decode = 1 + drafts + self.layout.lookahead.slots if drafts else 0
        groups = [group for group in self.layout.groups if group.follows_tokens]
        promised = sum(rules.blocks_for(decode, group.block_size) for group in groups)
        for other in self.queues.waiting + self.queues.running:
            if other.tables and other.prefilling:
                reached = batch.shares[other].chunk.end if other in batch.shares else other.computed
                prefill = Span(min(reached, other.goal), other.goal, other.goal + decode)
                promised += self.blocks.num_wanted_to_finish(other, other.tables, prefill)
        return promised
