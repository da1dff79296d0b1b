"""Twins that get budgets, padding, preemption or stopping wrong."""

import os

from pagedcheck.reference.batch import Batch, Chunk
from pagedcheck.reference.caches.base import Span
from pagedcheck.reference.encoder import Encoder
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.request import Request
from pagedcheck.reference.scheduler import Scheduler
from pagedcheck.reference.twins.registry import twin
from pagedcheck.spec.engine import Work


@twin("step.slots-reserved", "spec", "A1")
class NoSlotsForTheDrafter(Batch):
    def span(self, chunk: Chunk) -> Span:
        return Span(chunk.start, chunk.end, chunk.end)


@twin("step.drafts-fit", "spec prefix-cache", "B1")
class PadsOneRowShort(Batch):
    def first_chunk(self, request: Request, start: int) -> Chunk | None:
        chunk = super().first_chunk(request, start)
        if chunk is not None and chunk.drafts:
            return Chunk(start, chunk.tokens - 1, chunk.drafts - 1)
        return chunk


@twin("progress.finishes", "spec prefix-cache chunked-prefill", "B2")
class PaddingWaitsForever(Batch):
    def could_ever_pad(self) -> bool:
        return True


@twin("step.within-context", "spec", "B2")
class DraftsPastTheContext(Batch):
    def context_left(self, request: Request) -> int:
        return self.layout.node.token_budget


@twin("step.drafts-fit", "spec prefix-cache chunked-prefill", "B3")
class ThresholdCutsPadding(Batch):
    def first_chunk(self, request: Request, start: int) -> Chunk | None:
        chunk = super().first_chunk(request, start)
        return chunk and chunk._replace(tokens=min(chunk.tokens, self.threshold or chunk.tokens))


@twin("step.within-budget", "spec prefix-cache chunked-prefill", "B3")
class PaddingIsFree(Batch):
    @property
    def room(self) -> int:
        return super().room + sum(s.chunk.drafts for s in self.shares.values() if s.admitted)


@twin("step.continues", "spec prefix-cache", "B4")
class PaddingCountsAsComputed(ReferenceEngine):
    def roll_back(self, request: Request, work: Work, sampled: list[int]) -> None:
        super().roll_back(request, work, sampled)
        if work.tokens is not None:
            request.computed += work.num_drafts
            request.placeholders += work.num_drafts


@twin("content.draft-kv", "spec chunked-prefill", "C5")
class ChunkEndsInsideLookahead(Batch):
    def leave_lookahead(self, request: Request, start: int, tokens: int) -> int:
        return tokens


@twin("content.cached", "spec priority prefix-cache chunked-prefill")
class CachesWhatAVictimNeverRuns(Scheduler):
    def assign(self, batch: Batch, request: Request, chunk: Chunk, admitted: bool) -> None:
        super().assign(batch, request, chunk, admitted)
        self._publish_ahead(request, chunk)


@twin("step.rows-available")
class AdmitsOneTooMany(Scheduler):
    def has_free_row(self) -> bool:
        return len(self.running) <= self.node.max_requests


@twin("step.adapters-fit", "lora pipeline chunked-prefill")
class CountsOnlyScheduledAdapters(Scheduler):
    def has_room_for_adapter(self, batch: Batch, request: Request) -> bool:
        return self.adapters_fit([*batch.shares, request])


@twin("content.encoder-output", "multimodal chunked-prefill")
class EncodesOnlyWhereAnItemStarts(Encoder):
    def items_read(self, request: Request, work: Work) -> list[int]:
        media = request.arrive.media
        return [i for i in super().items_read(request, work) if media[i].offset >= work.start]


@twin("output.same-as-alone", "async pipeline")
class ResumesBeforeStaleOutput(Scheduler):
    def awaits_stale_output(self, request: Request) -> bool:
        return False


@twin("ownership.load-is-alone", "async connector")
class FreesUnderAQueuedStep(Scheduler):
    def must_defer_free(self, request: Request) -> bool:
        return False


@twin("progress.preemption-frees", "async connector")
class PreemptsForDeferredMemory(Scheduler):
    def is_worth_preempting(self, victim: Request) -> bool:
        return True


@twin("output.stops-on-time")
class MinTokensHidesTheContextLimit(ReferenceEngine):
    def has_stopped(self, request: Request) -> bool:
        has_enough = request.known - request.prompt_len >= request.arrive.min_tokens
        return has_enough and super().has_stopped(request)


@twin("progress.call-returns")
class LoopsOnPreemption(Scheduler):
    def preempt(self, request: Request, drop_output: bool) -> None:
        """Frees nothing, so the search for room goes on for ever."""

    def choose_victim(self) -> Request:
        return self.running[0]


@twin("crash.process-survives")
class DiesOnPreemption(Scheduler):
    def preempt(self, request: Request, drop_output: bool) -> None:
        os._exit(1)
