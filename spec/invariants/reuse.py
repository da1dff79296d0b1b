"""A cache that never hits is safe, and wrong (C3, C4, C6). So are drafts that go unverified."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from pagedcheck.spec import rules
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.ledger import Chunk, InFlightStep, RequestRecord
from pagedcheck.spec.protocols.transfers import Claimed, ConnectorCall

RETAINED_POINTS = 8
"""Each point's promise lists all the blocks before it, so only the first few are followed."""


@dataclass
class _Promise:
    content: int
    """The stamp of a prefix and its lookahead."""
    stands: bool = True
    shortest: int = 0
    """A draft window is kept only as far back as a prompt of this length or more reads."""


def _is_plain(request: RequestRecord) -> bool:
    session = request.session
    has_spoken = session is not None and (session.is_listening or session.num_resumed > 0)
    is_prefill = request.leg == "prefill"
    return not (request.external or request.may_be_wound_back or is_prefill or has_spoken)


class HitsInFull(Invariant):
    """With no eviction in between, a request hits as far as the rules allow.

    A hit is promised only on blocks that we saw filled and have not seen handed out since, so no
    eviction policy can make this fail.
    """

    name = "reuse.hits-in-full"
    silent = (
        "A block behind the hit was handed out again, or left the cache while a load was on offer."
        " Any request was preempted since. The request loaded tokens, met a failed load, ran on a"
        " prefill node, or is a session past its first turn. The model has a host tier, the hit is"
        " no longer than a replayed window, or the prompt is shorter than the one that filled a"
        " draft window. On hybrid models only a prompt's checkpoint and the first eight points that"
        " the retention setting keeps are promised, and nothing where the release drops the last"
        " matched block. A pool that barely holds one request owes no hit inside a block."
    )

    def __init__(self) -> None:
        self.depth, self.alignment = self.engine.traits.hash_lookahead, self.layout.hit_alignment
        # Windows and states are cached sparsely, so only certain points of a prompt are promised.
        self.is_dense = [group.kind for group in self.layout.groups] == ["full"]
        self.has_draft_window = self.config.has_group("draft-window")
        interval = self.node.retention_interval
        spacing = math.lcm(interval or 1, self.layout.scheduler_block_size)
        points = 0 if interval == 0 or self.has_draft_window else RETAINED_POINTS
        self.retained = range(spacing, points * spacing + 1, spacing)
        self.promises: dict[int, _Promise] = {}
        self.pending: dict[tuple[RequestRecord, int], list[_Promise]] = {}
        """Promises that take effect when a step is retired."""
        self.resting_on: dict[int, list[_Promise]] = {}
        self.promised_up_to: dict[tuple[RequestRecord, int], int] = {}
        self.load_was_offered = False

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        # We do not see when a host tier gives its blocks out again.
        return layout.node.prefix_cache and not layout.config.is_tiered

    def on_reset(self) -> None:
        self.promises.clear()

    def on_preempt(self, request: RequestRecord) -> None:
        # The victim may have been given blocks in this very pass, which no step shows.
        self.promises.clear()
        self.pending.clear()

    def on_connector_call(self, request: RequestRecord, call: ConnectorCall) -> None:
        self.load_was_offered |= isinstance(call, Claimed) and call.is_async and bool(call.tokens)

    def on_step(self, step: InFlightStep) -> None:
        if self.load_was_offered:
            # Its blocks may have been taken and given back, which no step shows.
            self.load_was_offered = False
            for block in self.resting_on.keys() - {entry[2] for entry in self.engine.pool.cached()}:
                self._void(block)
        for each in step.allocations:
            group = self.layout.groups[each.place[0]]
            if not group.is_cached or each.place[1] >= each.request.hit // group.block_size:
                self._void(each.block)
        for chunk in step.chunks if self.layout.partial_hits else ():
            # A block keeps a partial hash for its prompt's end, and a session's end moves on.
            for block in chunk.tables[self.layout.draft_group] * chunk.request.has_earlier_turn:
                self._void(block)
        for source, target in step.copies:
            self._void(target)
            # A copy may take a cached state along with it.
            self.resting_on[target] = list(self.resting_on.get(source, ()))
        for checkpoint in step.checkpoints or ():
            self._void(checkpoint.block)
        for chunk in step.chunks:
            if chunk.work.tokens is not None and _is_plain(chunk.request):
                self._check_hit(chunk.request)
            if not self.is_dense and not self.engine.traits.drops_last_hit:
                points = [self._point(step, chunk, n) for n in self._resume_points(chunk)]
                self.pending[chunk.request, step.number] = points

    def _void(self, block: int) -> None:
        for promise in self.resting_on.pop(block, ()):
            self.saw("eviction")
            promise.stands = False

    def _is_promised(self, request: RequestRecord, tokens: int) -> bool:
        promise = self.promises.get(request.sequence.stamps[tokens + self.depth - 1])
        return promise is not None and promise.stands and request.known >= promise.shortest

    def _reusable(self, request: RequestRecord, known: int) -> int:
        limit = rules.reusable_prefix(known, self.depth, self.alignment)
        prefix_len = request.sequence.arrive.prefix_len  # What follows it is not to be reused.
        return min(limit, rules.round_down(prefix_len, self.alignment)) if prefix_len else limit

    def _check_hit(self, request: RequestRecord) -> None:
        # Kernels that need aligned chunks would take a last chunk of one token for a decode.
        limit = self._reusable(request, request.known - bool(self.config.chunk_alignment))
        due, unit = 0, self.alignment
        if self.is_dense:
            while due < limit and self._is_promised(request, due + unit):
                due += unit
            due -= unit if self.engine.traits.drops_last_hit else 0
        else:
            due = next((n for n in range(limit, 0, -unit) if self._is_promised(request, n)), 0)
        if self.layout.has_tight_pool:  # It may have no room for the copy of a partial hit.
            due = rules.round_down(due, self.layout.scheduler_block_size)
        # A hit that would be replayed whole saves nothing.
        if request.sequence.arrive.skips_cache or due <= self.layout.replayed_window:
            return
        self.saw("promised hit")
        if request.hit < due:
            self.report(
                f"Request {request.name!r} hits {request.hit} of its {request.known} tokens. An"
                f" earlier request computed the first {due} with the same lookahead, and none of"
                " those blocks has been reused since.",
                "prefix" if self.is_dense else "checkpoint",
            )

    def on_retire(self, step: InFlightStep) -> None:
        for chunk in step.chunks:
            request = chunk.request
            points = self.pending.pop((request, step.number), ())
            aborted = request.finished and request.emitted < request.sequence.num_outputs
            if aborted or chunk.epoch != request.epoch or not _is_plain(request):
                continue
            if self.is_dense:
                self._promise_blocks(request)
            for promise in points:
                self.promises[promise.content] = promise

    def _promise_blocks(self, request: RequestRecord) -> None:
        size, key = self.alignment, (request, request.epoch)
        computed = min(request.settled, request.known - 1)
        end = rules.publishable(computed, request.known, self.depth, size)
        for tokens in range(self.promised_up_to.get(key, 0) + size, end + 1, size):
            promise = self._rest_on(request, tokens, [request.tables[0][tokens // size - 1]])
            self.promises[promise.content] = promise
            self.promised_up_to[key] = tokens

    def _resume_points(self, chunk: Chunk) -> Collection[int]:
        """Those of its prompt that this step computes."""
        # A resumed request has a longer prompt in effect, and a checkpoint of its own.
        if chunk.request.emitted:
            return ()
        last = self._reusable(chunk.request, chunk.sequence.prompt_len)
        # A state exists only where a chunk ends.
        retained = (p for p in self.retained if p == chunk.end or not self.layout.recurrent)
        return {p for p in (*retained, last) if chunk.work.start < p <= min(chunk.end, last)}

    def _point(self, step: InFlightStep, chunk: Chunk, tokens: int) -> _Promise:
        """Note its blocks now: by the time the step is retired they may be gone."""
        blocks = [
            table[entry]
            for group, table in zip(self.layout.groups, chunk.tables, strict=True)
            for entry in group.entries_to_resume(tokens)
            if group.is_cached
        ]
        if self.config.checkpoint_alignment:  # It may lie in any of the chunk's entries.
            first = chunk.work.start // self.layout.scheduler_block_size
            blocks += [block for table in chunk.tables for block in table[first:]]
            blocks += [c.block for c in step.checkpoints or () if c.request == chunk.work.request]
        promise = self._rest_on(chunk.request, tokens, blocks)
        promise.shortest = chunk.sequence.prompt_len * self.has_draft_window
        return promise

    def _rest_on(self, request: RequestRecord, tokens: int, blocks: list[int]) -> _Promise:
        promise = _Promise(request.sequence.stamps[tokens + self.depth - 1])
        for block in filter(None, blocks):
            self.resting_on.setdefault(block, []).append(promise)
        return promise


class OptOut(Invariant):
    """A request that skips the prefix cache takes nothing from it or a store."""

    name = "reuse.opt-out"
    silent = "A session's later turn goes on from its own blocks, however it came by them."

    def on_admission(self, chunk: Chunk) -> None:
        request = chunk.request
        if chunk.sequence.arrive.skips_cache and not request.has_earlier_turn:
            for signature, tokens in (("", request.hit), ("loaded", request.external)):
                if tokens:
                    what = f"Request {request.name!r} skips the cache"
                    self.report(f"{what}, and takes {tokens} tokens.", signature)


class VerifiesDrafts(Invariant):
    """A request that decodes alone, with room, has its drafts verified."""

    name = "reuse.verifies-drafts"
    silent = (
        "The node has a pipeline or dynamic drafts. The request has a grammar, has been admitted"
        " again, met a failed load, or is near its end. A draft of its own has been rejected: to"
        " back off then is policy."
    )

    def __init__(self) -> None:
        self.rejected: set[str] = set()

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        node = layout.node
        room = node.step_room(layout.lookahead.inputs)
        room = min(room, node.long_prefill_threshold or room)
        return node.pipeline_stages == 1 and not node.dynamic_drafts and room > node.num_drafts > 0

    def on_chunk(self, chunk: Chunk) -> None:
        work, request, sequence = chunk.work, chunk.request, chunk.sequence
        if work.num_drafts or self.ledger.num_unfinished > 1 or work.tokens is not None:
            return
        last = min(sequence.prompt_len + sequence.arrive.max_tokens, self.layout.max_model_len)
        decodes = sequence.prompt_len <= work.start < last - self.node.num_drafts - 2
        may_lack = sequence.arrive.proposes or sequence.arrive.grammar or request.may_be_wound_back
        is_fresh = request.num_admissions == 1 and request.name not in self.rejected
        if decodes and is_fresh and not may_lack:
            self.report(f"Request {work.request!r} decodes alone, and its drafts go unused.")

    def on_retire(self, step: InFlightStep) -> None:
        for work in step.work:
            drafts = work.num_drafts if work.tokens is None else 0  # Padding is always rejected.
            if 0 < len(step.result.sampled.get(work.request, ())) <= drafts:
                self.rejected.add(work.request)
