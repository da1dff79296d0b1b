"""The scheduling pass: running requests first, then admissions, all within one token budget."""

from pagedcheck.reference.admission import Admissions
from pagedcheck.reference.batch import Share, StepBuilder
from pagedcheck.reference.caches.base import Span
from pagedcheck.reference.encoder import Encoder
from pagedcheck.reference.manager import BlockManager
from pagedcheck.reference.queues import Queues
from pagedcheck.reference.request import Request, RequestStatus
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Step, Work
from pagedcheck.spec.protocols.transfers import Connector
from pagedcheck.spec.scenario import Holding


class Scheduler:
    manager_type = BlockManager
    queues_type = Queues
    admission_type = Admissions
    batch_type = StepBuilder
    encoder_type = Encoder

    def __init__(self, layout: Layout, connector: Connector | None) -> None:
        self.layout, self.node = layout, layout.node
        self.blocks = self.manager_type(layout)
        self.queues = self.queues_type(layout, self.blocks)
        self.admission = self.admission_type(self.queues, connector)
        self.encoder = self.encoder_type()
        self.holds: Holding = "nothing"
        self.num_passes = 0
        self.is_stalled = False
        self.has_backlog = False
        """Some request waits for room alone, so prefills are not throttled."""

    def has_work(self) -> bool:
        waiting = [each for each in self.admissible() if each.status is not RequestStatus.LISTENING]
        return self.holds != "everything" and bool(self.queues.running or waiting)

    def awaits_turn(self) -> bool:
        """Whether a decode waits only for the pipeline to come round to it."""
        running = (each for each in self.queues.running if not self._ends_in_flight(each))
        return any(self.num_passes < request.next_decode_step for request in running)

    def schedule(self) -> Step:
        queues = self.queues
        self.num_passes += 1
        self.blocks.pool.unwritten.clear()
        num_requests = len(queues.running) + len(queues.waiting)
        batch = self.batch_type(self.layout, self.blocks, num_requests, self.is_stalled)
        if self.holds != "everything":
            self._fill(batch)
        work = [self._launch(request, share) for request, share in batch.shares.items()]
        zero, copies = self.blocks.take_orders()
        if work or copies:
            queues.fences.append([])
        self._release_copied([block for copy in copies for block in copy])
        preempted, queues.preempted = queues.preempted, set()
        self.is_stalled = bool(num_requests) and not (preempted or self._will_change())
        dropped = self.encoder.plan(zip(batch.shares, work, strict=True)) if work else []
        return Step(work, preempted=preempted, zero=zero, copies=copies, dropped_media=dropped)

    def _fill(self, batch: StepBuilder) -> None:
        running, num_running = self.queues.running, len(self.queues.running)
        is_throttled = self.holds == "prefills" and not self.has_backlog
        defers_prefills = is_throttled and any(not request.prefilling for request in running)
        self._schedule_running(batch, defers_prefills)
        if len(running) < num_running:
            return  # What a preemption has freed is not for newcomers.
        if self.node.cache_aware_window and not defers_prefills:
            self._put_hits_first()
        self.admission.scan(batch, self.admissible(), defers_prefills)
        if not defers_prefills:
            self.has_backlog = any(not each.was_passed_over for each in self.queues.waiting)

    # Running requests

    def _schedule_running(self, batch: StepBuilder, defers_prefills: bool) -> None:
        for request in list(self.queues.running):
            if batch.room <= 0:
                break
            is_deferred = defers_prefills and request.prefilling
            if (
                request.status is not RequestStatus.RUNNING
                or is_deferred
                or self._sits_out(request)
            ):
                continue
            chunk = batch.next_chunk(request)
            if chunk.tokens <= 0:
                continue
            if self._make_room(batch, request, batch.span(chunk)):
                batch.add(request, chunk, admitted=False)
            elif not (self.node.priority and request.name in self.queues.preempted):
                # Only one that preempted itself makes room for the higher priorities behind it.
                break
        # Only now is it certain that these chunks will run: a later request could have
        # preempted an earlier one, whose blocks would then be cached but never written.
        for request in batch.shares:
            batch.publish(request)

    def _sits_out(self, request: Request) -> bool:
        return self._ends_in_flight(request) or self.num_passes < request.next_decode_step

    def _ends_in_flight(self, request: Request) -> bool:
        return request.sampling_steps >= request.max_tokens - request.emitted

    def _make_room(self, batch: StepBuilder, request: Request, span: Span) -> bool:
        self.blocks.release_passed(request, request.computed - request.in_flight)
        while not self.blocks.fits(request, span):
            victim = self.choose_victim()
            if not self.is_worth_preempting(victim):
                return False
            batch.shares.pop(victim, None)
            # A producer that ended on output from before its preemption would have no KV to send.
            self.queues.preempt(victim, self.layout.role in ("kv_producer", "kv_both"))
            if victim is request:
                return False
        return True

    def choose_victim(self) -> Request:
        if self.node.priority:
            return max(self.queues.running, key=lambda request: request.rank)
        return self.queues.running[-1]

    def is_worth_preempting(self, victim: Request) -> bool:
        return not self.queues.must_defer_free(victim)

    # Waiting requests

    def admissible(self) -> list[Request]:
        """A pause of admissions lets those go on that have blocks already."""
        return [
            each for each in self.queues.in_order() if each.tables or self.holds != "admissions"
        ]

    def _put_hits_first(self) -> None:
        """In a busy pool, a cached prefix may be evicted before its request's turn comes."""
        node, waiting = self.node, self.queues.waiting
        in_use = node.num_blocks - 1 - self.blocks.num_free()
        if node.priority or 100 * in_use < node.cache_aware_usage * (node.num_blocks - 1):
            return
        head = [index for index, each in enumerate(waiting) if not each.tables]
        places = [i for i in head[: node.cache_aware_window] if not waiting[i].was_preempted]
        fresh = [waiting[index] for index in places]
        fresh.sort(key=lambda request: -self.blocks.longest_hit(request).tokens)
        for index, request in zip(places, fresh, strict=True):
            waiting[index] = request

    # Ending the pass

    def _launch(self, request: Request, share: Share) -> Work:
        chunk = share.chunk
        request.computed += chunk.tokens
        request.in_flight += chunk.tokens
        request.prefilling = request.computed < request.goal + request.placeholders
        request.drafts = 0
        if self.node.async_steps and not request.prefilling:
            request.next_decode_step = self.num_passes + self.node.pipeline_stages
            if self.layout.config.emits_tokens and request.stop_prefill_at is None:
                # The next step is scheduled before this one's tokens and drafts exist.
                request.placeholders += 1 + chunk.drafts
                request.sampling_steps += 1
                request.drafts = self.node.num_drafts
        tokens = request.tokens[:] if share.admitted else None
        return Work(request.name, chunk.start, chunk.tokens, chunk.drafts, share.blocks, tokens)

    def _will_change(self) -> bool:
        """Whether the next pass could find things otherwise, with no help from the scheduler."""
        under_way = RequestStatus.LOADING, RequestStatus.LISTENING, RequestStatus.FINISHED
        is_awaited = any(each.status in under_way for each in self.blocks.holders.values())
        is_held = self.holds != "nothing" or self.admission.awaits_lookup
        return bool(self.queues.fences) or is_awaited or is_held

    def _release_copied(self, blocks: list[int]) -> None:
        """A step copies before it does anything else, so a later step may reuse either end."""
        if blocks and self.queues.loads_race_steps:
            self.queues.fences[-1].append(blocks)
        else:
            self.blocks.pool.release(blocks)
