"""One step under construction: its token budget, and how much each request gets of it."""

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


class Share(NamedTuple):
    chunk: PlannedChunk
    blocks: list[list[int]]
    admitted: bool


class StepBuilder:
    def __init__(
        self, layout: Layout, blocks: BlockManager, num_requests: int, is_stalled: bool
    ) -> None:
        self.layout = layout
        self.blocks = blocks
        self.shares: dict[Request, Share] = {}
        self.is_stalled = is_stalled
        """The last step was empty, and nothing is under way that could change that. vLLM would now
        wait for ever. The reference gives up padding, and the reserves for loads and sessions."""
        self.full_room, node = self.room, layout.node
        self.threshold = node.long_prefill_threshold
        if num_requests <= 1:  # There is nobody to starve.
            self.threshold = 0
        elif node.adaptive_threshold and self.threshold:
            self.threshold = max(self.threshold, node.token_budget // num_requests)

    @property
    def room(self) -> int:
        """The tokens that one more request could get."""
        used = sum(share.chunk.tokens for share in self.shares.values())
        drafter_rows = self.layout.lookahead.inputs * (len(self.shares) + 1)
        return self.layout.node.step_room(drafter_rows) - used

    def span(self, chunk: PlannedChunk) -> Span:
        draft_slots, limit = self.layout.lookahead.slots, self.layout.max_model_len
        slots = rules.slots_for_step(chunk.start, chunk.tokens, draft_slots, limit)
        return Span(chunk.start, chunk.end, slots)

    def add(self, request: Request, chunk: PlannedChunk, admitted: bool) -> None:
        """Take the blocks that the chunk needs. The caller has seen to it that they fit."""
        sent = [0 if admitted else len(table) for table in request.tables]
        self.blocks.grow(request, self.span(chunk))
        blocks = [table[count:] for table, count in zip(request.tables, sent, strict=True)]
        self.shares[request] = Share(chunk, blocks, admitted)

    def publish(self, request: Request) -> None:
        """Of a chunk with drafts, the tokens that are known already will surely be computed."""
        self.blocks.publish_ahead(request, min(self.shares[request].chunk.end, request.known))

    # The length of a chunk

    def next_chunk(self, request: Request) -> PlannedChunk:
        """What a running request gets. It may be nothing."""
        start, real = request.computed, request.goal + request.placeholders - request.computed
        if real <= 0:
            return PlannedChunk(start, 0)
        wanted = min(real + request.drafts, self.context_left(request))
        tokens = self._cut(request, start, self._aligned(request, start, wanted))
        return PlannedChunk(start, tokens, max(tokens - real, 0))

    def context_left(self, request: Request) -> int:
        # The last position is kept for the token that the step samples.
        return self.layout.config.max_prompt_len - request.computed

    def first_chunk(self, request: Request, start: int) -> PlannedChunk | None:
        """What a request gets on admission. None: it and those behind it wait for the next step."""
        node, left = self.layout.node, request.goal - start
        wanted = 1 + node.num_drafts if self.pads(request, start) else left
        if (wanted > left or not node.chunked_prefill) and wanted > self.room:
            return None
        # A request that waits for a whole block of states would starve behind short ones.
        if (tokens := self._aligned(request, start, wanted)) == 0:
            return None
        tokens = self._cut(request, start, tokens)
        return self.padded(start, tokens) if tokens > left else PlannedChunk(start, tokens)

    def pads(self, request: Request, start: int) -> bool:
        """Whether a new decode joins as 1+K rows, so that the batch keeps one shape (B1, B2)."""
        num_drafts = self.layout.node.num_drafts
        running = [other for other, share in self.shares.items() if not share.admitted]
        return (
            request.known - start == 1
            and not self.is_stalled
            and not any(other.prefilling for other in running)
            and (bool(running) or start > 0)
            and rules.padding_fits(start, num_drafts, self.layout.max_model_len)
        )

    def padded(self, start: int, tokens: int) -> PlannedChunk:
        """Padding is all or nothing (B3)."""
        num_drafts = self.layout.node.num_drafts
        is_whole = tokens == 1 + num_drafts
        return PlannedChunk(start, tokens, num_drafts) if is_whole else PlannedChunk(start, 1)

    def _aligned(self, request: Request, start: int, wanted: int) -> int:
        """As much as the budget allows, up to a place where a recurrent state can be cached."""
        node = self.layout.node
        end = start + min(wanted, self.room, self._share_of(request, start) or wanted)
        for mamba in self.blocks.mambas if node.prefix_cache else ():
            most = min(self.full_room, node.long_prefill_threshold or self.full_room)
            end = mamba.chunk_end(request, start, end, most)
        return end - start

    def _share_of(self, request: Request, start: int) -> int:
        """The threshold, except for the last tokens, which a drafter needs in one chunk (C5)."""
        left = request.known - start
        is_last = self.threshold and self.threshold < left <= self.layout.lookahead.reads
        return left if is_last else self.threshold

    def _cut(self, request: Request, start: int, tokens: int) -> int:
        """Shorten a chunk for the sake of the encoder and the drafter."""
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
