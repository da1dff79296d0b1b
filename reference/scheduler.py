"""The scheduling pass: running requests first, then admissions, all within one token budget."""

from collections import deque

from pagedcheck.reference.batch import PlannedChunk, Share, StepBuilder
from pagedcheck.reference.caches.base import Span
from pagedcheck.reference.encoder import Encoder
from pagedcheck.reference.manager import BlockManager, Hit
from pagedcheck.reference.request import Request, RequestStatus
from pagedcheck.spec import rules
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Step, Work
from pagedcheck.spec.protocols.transfers import Allocated, Claimed, Connector, ConnectorCall


class Scheduler:
    manager_type = BlockManager
    batch_type = StepBuilder
    encoder_type = Encoder

    def __init__(self, layout: Layout, connector: Connector | None) -> None:
        self.layout = layout
        self.node = layout.node
        self.connector = connector
        self.blocks = self.manager_type(layout)
        self.encoder = self.encoder_type()
        self.waiting: list[Request] = []
        # They hold blocks, so they must never wait behind a request that can't get any.
        self.loading: list[Request] = []
        self.running: list[Request] = []
        self.preempted: set[str] = set()
        self.connector_calls: list[ConnectorCall] = []
        self.num_passes = 0
        # For each step in flight that has work, the blocks to release when it is retired.
        self.fences: deque[list[int]] = deque()

    def schedule(self) -> Step:
        self.num_passes += 1
        num_requests = len(self.running) + len(self.loading) + len(self.waiting)
        batch = self.batch_type(self.layout, self.blocks, num_requests)
        if self._schedule_running(batch):
            self._admit_waiting(batch)
        work = [self._launch(request, share) for request, share in batch.shares.items()]
        if work:
            self.fences.append([])
        zero, copies = self.blocks.take_orders()
        preempted, self.preempted = self.preempted, set()
        dropped = self.encoder.plan(zip(batch.shares, work, strict=True)) if work else []
        return Step(work, preempted=preempted, zero=zero, copies=copies, dropped_media=dropped)

    # Running requests

    def _schedule_running(self, batch: StepBuilder) -> bool:
        """Returns False if it had to preempt, in which case nothing more is admitted."""
        num_running = len(self.running)
        for request in list(self.running):
            if batch.room <= 0:
                break
            if request.status is not RequestStatus.RUNNING or self._sits_out(request):
                continue
            chunk = batch.next_chunk(request)
            if chunk.tokens <= 0:
                continue
            if self._make_room(batch, request, batch.span(chunk)):
                self.assign(batch, request, chunk, admitted=False)
            elif not (self.node.priority and request.name in self.preempted):
                # Only one that preempted itself makes room for the higher priorities behind it.
                break
        # Only now is it certain that these chunks will run: a later request could have
        # preempted an earlier one, whose blocks would then be cached but never written.
        for request, share in batch.shares.items():
            self._publish_ahead(request, share.chunk)
        return len(self.running) == num_running

    def _sits_out(self, request: Request) -> bool:
        outputs_left = request.max_tokens - (request.known - request.prompt_len)
        ends_in_flight = request.sampling_steps >= outputs_left
        return ends_in_flight or self.num_passes < request.next_decode_step

    def _make_room(self, batch: StepBuilder, request: Request, span: Span) -> bool:
        self.blocks.release_passed(request)
        while not self.blocks.fits(request, span):
            victim = self.choose_victim()
            if not self.is_worth_preempting(victim):
                return False
            batch.shares.pop(victim, None)
            # A producer that ended on output from before its preemption would have no KV to send.
            self.preempt(victim, drop_output=self.layout.role in ("kv_producer", "kv_both"))
            if victim is request:
                return False
        return True

    def choose_victim(self) -> Request:
        if self.node.priority:
            return max(self.running, key=lambda request: request.rank)
        return self.running[-1]

    def is_worth_preempting(self, victim: Request) -> bool:
        """Not if its blocks can't be released yet, nor if finished copies will soon free some."""
        return not (self.must_defer_free(victim) or self.blocks.copies_in_flight)

    def preempt(self, request: Request, drop_output: bool) -> None:
        self.running.remove(request)
        self.waiting.insert(0, request)
        self.preempted.add(request.name)
        self.free(request)
        request.status = RequestStatus.WAITING
        request.drop_stale = drop_output or (request.drop_stale and request.stale > 0)
        request.stale = request.in_flight
        request.computed = request.drafts = request.placeholders = request.sampling_steps = 0

    def must_defer_free(self, request: Request) -> bool:
        """Steps run in order, but a load into a reused block does not wait for them."""
        connector, role = self.layout.config.connector, self.layout.role
        may_load = connector is not None and (role != "kv_producer" or connector.loads_as_producer)
        return may_load and self.node.steps_in_flight > 1 and request.in_flight > 0

    def free(self, request: Request) -> None:
        blocks = self.blocks.detach(request)
        if self.must_defer_free(request):
            self.fences[-1] += blocks
        else:
            self.blocks.pool.release(blocks)

    # Admission

    def _admit_waiting(self, batch: StepBuilder) -> None:
        for request in self._in_order(self.loading) + self._in_order(self.waiting):
            if batch.room <= 0 or not self.has_free_row():
                break
            if request.status is RequestStatus.LOADING or self.awaits_stale_output(request):
                continue
            if not self.has_room_for_adapter(batch, request):
                continue
            admit = self._resume_loaded if request.status is RequestStatus.LOADED else self._admit
            if not admit(batch, request):
                break

    @property
    def _may_be_overtaken(self) -> bool:
        """A request that waits for a whole state block would starve behind short ones."""
        return not self.layout.recurrent

    def _in_order(self, queue: list[Request]) -> list[Request]:
        return sorted(queue, key=lambda request: request.rank) if self.node.priority else queue

    def has_free_row(self) -> bool:
        return len(self.running) < self.node.max_requests

    def has_room_for_adapter(self, batch: StepBuilder, request: Request) -> bool:
        """Running requests count whether or not they are in this step: they will be in a later."""
        return self.adapters_fit([*self.running, request])

    def adapters_fit(self, requests: list[Request]) -> bool:
        return len({request.arrive.adapter for request in requests} - {0}) <= self.node.max_adapters

    def awaits_stale_output(self, request: Request) -> bool:
        """Resumed now, it would sample again a position that a step in flight delivers."""
        return request.stale > 0 and not request.drop_stale

    def _admit(self, batch: StepBuilder, request: Request) -> bool:
        """Returns whether the scan may go on to the next request."""
        hit = self.blocks.longest_hit(request)
        if not self.blocks.is_ready(hit):
            return False
        # A load fills whole blocks, so it starts from the last whole block of the hit.
        local = rules.round_down(hit.tokens, self.layout.scheduler_block_size)
        external, is_async = self._ask_connector(request, local)
        if external is None:
            return True
        if local + external <= hit.tokens:
            return self._start_running(batch, request, hit, external=0)
        resume_at = rules.computed_after_load(local + external, request.known)
        hit = self.blocks.trim(hit, local, resume_at)
        if is_async:
            return self._start_load(request, hit, external)
        return self._start_running(batch, request, hit, external)

    def _ask_connector(self, request: Request, local: int) -> tuple[int | None, bool]:
        if self.connector is None or request.has_failed_load:
            return 0, False
        tokens, is_async = self.connector.lookup(request.name, request.known, local)
        self.connector_calls.append(Claimed(request.name, local, tokens, is_async))
        return tokens, is_async

    def _tell_connector(self, request: Request, external: int) -> None:
        if self.connector is not None:
            tables = [list(table) for table in request.tables]
            self.connector.allocated(request.name, tables, external)
            self.connector_calls.append(Allocated(request.name, tables, external))

    def _may_enter(self, request: Request, tables: list[list[int]], span: Span, room: int) -> bool:
        if self.blocks.num_wanted(request, tables, span) > room:
            return False
        whole = self.blocks.num_wanted_to_finish(tables, request.known)
        return whole <= room or not self.node.admit_whole_prompt

    def _start_running(self, batch: StepBuilder, request: Request, hit: Hit, external: int) -> bool:
        chunk = batch.first_chunk(request, hit.tokens + external)
        if chunk is None or chunk.tokens == 0:
            return chunk is not None and self._may_be_overtaken
        if not self._may_enter(request, hit.tables, batch.span(chunk), self.blocks.room_after(hit)):
            return False
        self.blocks.adopt(request, hit)
        self.waiting.remove(request)
        request.load_unconfirmed = external > 0
        request.prefilling = chunk.end < request.known
        self._enter(batch, request, chunk, external)
        return True

    def _resume_loaded(self, batch: StepBuilder, request: Request) -> bool:
        self.accept_load(request)
        chunk = batch.first_chunk(request, request.computed)
        if chunk is None or chunk.tokens == 0:
            return chunk is not None and self._may_be_overtaken
        if not self._may_enter(request, request.tables, batch.span(chunk), self.blocks.num_free()):
            return False
        self.loading.remove(request)
        self._enter(batch, request, chunk, external=0)
        return True

    def accept_load(self, request: Request) -> None:
        """Cache what arrived, and leave one token to compute (D2)."""
        self.blocks.publish(request, request.computed)
        request.computed = rules.computed_after_load(request.computed, request.known)

    def _enter(
        self, batch: StepBuilder, request: Request, chunk: PlannedChunk, external: int
    ) -> None:
        request.status, request.computed = RequestStatus.RUNNING, chunk.start
        self.running.append(request)
        self.assign(batch, request, chunk, admitted=True)
        self._publish_ahead(request, chunk)
        self._tell_connector(request, external)

    def _start_load(self, request: Request, hit: Hit, external: int) -> bool:
        span = self.load_span(hit.tokens + external)
        room = self.blocks.room_after(hit)
        spare = room - self.blocks.num_wanted(request, hit.tables, span)
        if not self._may_enter(request, hit.tables, span, room):
            return False
        # In an empty pool there is nobody to leave room for, and no more room to wait for.
        is_empty = self.blocks.num_free() == self.blocks.capacity
        if not is_empty and spare < self._blocks_promised():
            return False
        self.blocks.adopt(request, hit)
        self.blocks.grow(request, span)
        self._tell_connector(request, external)
        self.waiting.remove(request)
        self.loading.append(request)
        request.status, request.computed, request.prefilling = RequestStatus.LOADING, span.end, True
        request.states.add(span.end)
        return True

    def give_back(self, request: Request) -> None:
        """Free the blocks of a load that no worker is filling. The request starts over."""
        self.loading.remove(request)
        self.waiting.insert(0, request)
        self.free(request)
        request.status, request.computed = RequestStatus.WAITING, 0

    def load_span(self, tokens: int) -> Span:
        """An async load runs no forward pass, so it reserves no slots for the drafter (A1)."""
        return Span(tokens, tokens, tokens)

    def _blocks_promised(self) -> int:
        """A load can't be preempted, so it must leave others room to reach their first decode."""
        drafts = self.node.num_drafts
        decode = 1 + drafts + self.layout.lookahead.slots if drafts else 0
        own = sum(
            rules.blocks_for(decode, group.block_size)
            for group in self.layout.groups
            if group.follows_tokens
        )
        return own + sum(
            self.blocks.num_wanted_to_finish(other.tables, other.known + decode)
            for other in self.loading + self.running
            if other.prefilling
        )

    # Building the step

    def assign(
        self, batch: StepBuilder, request: Request, chunk: PlannedChunk, admitted: bool
    ) -> None:
        sent = [0 if admitted else len(table) for table in request.tables]
        self.blocks.grow(request, batch.span(chunk))
        blocks = [table[count:] for table, count in zip(request.tables, sent, strict=True)]
        batch.shares[request] = Share(chunk, blocks, admitted)

    def _publish_ahead(self, request: Request, chunk: PlannedChunk) -> None:
        """Blocks are cached before they are written, so that this very step can hit them."""
        if chunk.end <= request.known:
            self.blocks.expect_state(request, chunk.end)
            self.blocks.publish(request, chunk.end)
        elif not self.layout.recurrent:
            self.blocks.publish(request, request.known)

    def _launch(self, request: Request, share: Share) -> Work:
        chunk = share.chunk
        request.computed += chunk.tokens
        request.in_flight += chunk.tokens
        request.prefilling = request.computed < request.known + request.placeholders
        request.drafts = 0
        if self.node.async_steps and not request.prefilling:
            # The next step is scheduled before this one's tokens and drafts exist.
            request.placeholders += 1 + chunk.drafts
            request.sampling_steps += 1
            request.drafts = self.node.num_drafts
            request.next_decode_step = self.num_passes + self.node.pipeline_stages
        tokens = list(request.tokens) if share.admitted else None
        return Work(request.name, chunk.start, chunk.tokens, chunk.drafts, share.blocks, tokens)
