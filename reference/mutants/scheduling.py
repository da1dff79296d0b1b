"""Mutants that get budgets, padding, preemption or stopping wrong."""

import os
from collections.abc import Mapping

from pagedcheck.reference.admission import Admissions
from pagedcheck.reference.batch import PlannedChunk, StepBuilder
from pagedcheck.reference.caches.base import Span
from pagedcheck.reference.encoder import Encoder
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.mutants.registry import mutant
from pagedcheck.reference.queues import Queues
from pagedcheck.reference.request import Request
from pagedcheck.reference.scheduler import Scheduler
from pagedcheck.reference.sessions import Sessions
from pagedcheck.spec.protocols.engine import Work


@mutant("step.slots-reserved", "spec", "A1")
class NoSlotsForTheDrafter(StepBuilder):
    def span(self, chunk: PlannedChunk) -> Span:
        return Span(chunk.start, chunk.end, chunk.end)


@mutant("step.drafts-fit", "spec prefix-cache", "B1")
class PadsOneRowShort(StepBuilder):
    def first_chunk(self, request: Request, start: int) -> PlannedChunk | None:
        chunk = super().first_chunk(request, start)
        if chunk is not None and chunk.drafts:
            return PlannedChunk(start, chunk.tokens - 1, chunk.drafts - 1)
        return chunk


@mutant("progress.finishes", "spec prefix-cache chunked-prefill", "B2")
class PaddingWaitsForever(StepBuilder):
    def pads(self, request: Request, start: int) -> bool:
        self.is_stalled = False
        return super().pads(request, start)


@mutant("step.within-context", "spec", "B2")
class DraftsPastTheContext(StepBuilder):
    def context_left(self, request: Request) -> int:
        return self.layout.node.token_budget


@mutant("step.drafts-fit", "spec prefix-cache chunked-prefill", "B3")
class ThresholdCutsPadding(StepBuilder):
    def padded(self, start: int, tokens: int) -> PlannedChunk:
        return PlannedChunk(start, tokens, self.layout.node.num_drafts)


@mutant("step.within-budget", "spec prefix-cache chunked-prefill", "B3")
class PaddingIsFree(StepBuilder):
    @property
    def room(self) -> int:
        return super().room + sum(s.chunk.drafts for s in self.shares.values() if s.admitted)


@mutant("step.continues", "spec prefix-cache", "B4")
class PaddingCountsAsComputed(ReferenceEngine):
    def roll_back(self, request: Request, work: Work, sampled: list[int]) -> None:
        super().roll_back(request, work, sampled)
        if work.tokens is not None:
            request.computed += work.num_drafts
            request.placeholders += work.num_drafts


@mutant("reuse.verifies-drafts", "spec")
class DraftsOnlyOnce(ReferenceEngine):
    def propose(self, num_drafts: Mapping[str, int]) -> None:
        fresh = (r.name for r in self.requests.values() if r.known == r.prompt_len + 1)
        super().propose({name: num_drafts.get(name, 0) for name in fresh})


@mutant("content.draft-kv", "spec chunked-prefill", "C5")
class ChunkEndsInsideLookahead(StepBuilder):
    def leave_lookahead(self, request: Request, start: int, tokens: int) -> int:
        return tokens


@mutant("content.cached", "spec priority prefix-cache chunked-prefill")
class CachesWhatAVictimNeverRuns(StepBuilder):
    def add(self, request: Request, chunk: PlannedChunk, admitted: bool) -> None:
        super().add(request, chunk, admitted)
        self.publish(request)


@mutant("step.rows-available")
class AdmitsOneTooMany(Admissions):
    def has_row_for(self, request: Request) -> bool:
        return len(self.queues.running) <= self.node.max_requests


@mutant("step.adapters-fit", "lora pipeline chunked-prefill")
class CountsOnlyScheduledAdapters(Admissions):
    def has_room_for_adapter(self, batch: StepBuilder, request: Request) -> bool:
        return self.adapters_fit([*batch.shares, request])


@mutant("content.encoder-output", "multimodal chunked-prefill")
class EncodesOnlyWhereAnItemStarts(Encoder):
    def items_read(self, request: Request, work: Work) -> list[int]:
        media = request.arrive.media
        return [i for i in super().items_read(request, work) if media[i].offset >= work.start]


@mutant("output.same-as-alone", "async pipeline")
class ResumesBeforeStaleOutput(Admissions):
    def awaits_stale_output(self, request: Request) -> bool:
        return False


@mutant("ownership.load-is-alone", "async connector")
class FreesUnderAQueuedStep(Queues):
    def must_defer_free(self, request: Request) -> bool:
        return False


@mutant("progress.preemption-frees", "async connector")
class PreemptsForDeferredMemory(Scheduler):
    def is_worth_preempting(self, victim: Request) -> bool:
        return True


@mutant("output.stops-on-time")
class MinTokensHidesTheContextLimit(ReferenceEngine):
    def outputs_left(self, request: Request) -> int:
        return max(super().outputs_left(request), request.arrive.min_tokens - request.emitted)


@mutant("holding.rows-released")
class SleepsBeforeTellingTheWorker(ReferenceEngine):
    def has_work(self) -> bool:
        return bool(self.requests)


@mutant("progress.call-returns")
class LoopsOnPreemption(Queues):
    def preempt(self, request: Request, drop_output: bool = True) -> None:
        """Frees nothing, so the search for room goes on for ever."""


@mutant("crash.process-survives")
class DiesOnPreemption(Queues):
    def preempt(self, request: Request, drop_output: bool = True) -> None:
        os._exit(1)


@mutant("content.draft-kv", "streaming spec")
class SessionKeepsStaleDraftKv(Sessions):
    def end_turn(self, request: Request) -> bool:
        goes_on = super().end_turn(request)
        request.must_start_over = False
        return goes_on


@mutant("step.within-settings", "pause")
class AdmitsDuringAPause(Scheduler):
    def admissible(self) -> list[Request]:
        return self.queues.in_order()
