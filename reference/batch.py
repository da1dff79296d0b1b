"""One step under construction: its token budget, and how much each request gets of it."""

from dataclasses import dataclass
from typing import NamedTuple

from pagedcheck.reference.caches.base import Span
from pagedcheck.reference.manager import BlockManager
from pagedcheck.reference.request import Request
from pagedcheck.spec import rules
from pagedcheck.spec.layout import Layout


class PlannedChunk(NamedTuple):
    start: int
    tokens: int
    drafts: int = 0

    @property
    def end(self) -> int:
        return self.start + self.tokens


@dataclass
class Share:
    chunk: PlannedChunk
    blocks: list[list[int]]
    admitted: bool


class StepBuilder:
    def __init__(self, layout: Layout, blocks: BlockManager, num_requests: int) -> None:
        self.layout = layout
        self.blocks = blocks
        self.shares: dict[Request, Share] = {}
        self.full_room = self.room
        # A lone request has nobody to starve. And a cap below what the drafter reads ahead
        # would leave the last tokens of a prompt unschedulable.
        threshold = layout.node.long_prefill_threshold if num_requests > 1 else 0
        self.threshold = max(threshold, layout.lookahead.reads) if threshold else None

    @property
    def room(self) -> int:
        """The tokens that one more request could get."""
        used = sum(share.chunk.tokens for share in self.shares.values())
        drafter_rows = self.layout.lookahead.inputs * (len(self.shares) + 1)
        return self.layout.node.token_budget - used - drafter_rows

    def span(self, chunk: PlannedChunk) -> Span:
        draft_slots, limit = self.layout.lookahead.slots, self.layout.max_model_len
        slots = rules.slots_for_step(chunk.start, chunk.tokens, draft_slots, limit)
        return Span(chunk.start, chunk.end, slots)

    def next_chunk(self, request: Request) -> PlannedChunk:
        """What a running request gets. It may be nothing."""
        real = request.goal + request.placeholders - request.computed
        if real <= 0:
            return PlannedChunk(request.computed, 0)
        tokens = self._cut(request, request.computed, real + request.drafts)
        tokens = min(tokens, self.context_left(request))
        return PlannedChunk(request.computed, tokens, max(tokens - real, 0))

    def context_left(self, request: Request) -> int:
        # The last position is kept for the token that the step samples.
        return self.layout.max_model_len - 1 - request.computed

    def first_chunk(self, request: Request, start: int) -> PlannedChunk | None:
        """What a request gets on admission. None: it and those behind it wait for the next step."""
        left = request.goal - start
        if self.pads(request, start):
            num_drafts = self.layout.node.num_drafts
            fits = num_drafts < self.room and self._fit_media(request, start, 1)
            return PlannedChunk(start, 1 + num_drafts, num_drafts) if fits else None
        if not self.layout.node.chunked_prefill and left > self.room:
            return None
        return PlannedChunk(start, self._cut(request, start, left))

    def pads(self, request: Request, start: int) -> bool:
        """Whether a new decode joins as 1+K rows, so that the batch keeps one shape (B1, B2)."""
        node = self.layout.node
        running = [other for other, share in self.shares.items() if not share.admitted]
        return (
            node.num_drafts > 0
            and request.known - start == 1
            and not any(other.prefilling for other in running)
            and (bool(running) or start > 0)
            and rules.padding_fits(start, node.num_drafts, self.layout.max_model_len)
            and self.could_ever_pad()
        )

    def could_ever_pad(self) -> bool:
        """Waiting for room makes sense only if an empty step has it."""
        return 1 + self.layout.node.num_drafts <= self.full_room

    def _cut(self, request: Request, start: int, wanted: int) -> int:
        tokens = min(wanted, self.room, self.threshold or wanted)
        if self.layout.node.prefix_cache and start < request.goal - 1:
            # Waiting for a boundary is safe only while the drafter's reserve can't cut it short.
            most = min(self.full_room, self.threshold or self.full_room)
            most = most if self.layout.lookahead.reads <= 1 else 0
            for mamba in self.blocks.mambas:
                tokens = mamba.chunk_end(request, start, start + tokens, most) - start
        if self.layout.node.whole_media:
            tokens = self._keep_media_whole(request, start, tokens)
        return self.leave_lookahead(request, start, self._fit_media(request, start, tokens))

    def _keep_media_whole(self, request: Request, start: int, tokens: int) -> int:
        """Stop in front of an item, or, if it comes first, pass the threshold to finish it."""
        for item in request.arrive.media:
            if tokens and item.offset < start + tokens < item.end:
                if start < item.offset:
                    return item.offset - start
                return item.end - start if item.end - start <= self.room else 0
        return tokens

    def _fit_media(self, request: Request, start: int, tokens: int) -> int:
        """End the chunk before the first item that the encoder has no room for in this step."""
        if not request.arrive.media:
            return tokens
        lengths = {
            item.name: item.length
            for other, share in self.shares.items()
            for item in other.arrive.media
            if item.overlaps(share.chunk.start, share.chunk.end)
        }
        for item in request.arrive.media:
            if item.overlaps(start, start + tokens):
                lengths[item.name] = item.length
                if sum(lengths.values()) > self.layout.encoder_budget:
                    return max(item.offset - start, 0)
        return tokens

    def leave_lookahead(self, request: Request, start: int, tokens: int) -> int:
        reads = self.layout.lookahead.reads
        return rules.chunk_leaving_lookahead(start, tokens, request.known, reads)
