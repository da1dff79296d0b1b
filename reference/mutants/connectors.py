"""Mutants that get loads, hand-overs or stores wrong."""

from collections.abc import Sequence

from pagedcheck.reference.admission import Admissions
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.reference.batch import StepBuilder
from pagedcheck.reference.caches.attention import CrossAttentionCache, FullCache
from pagedcheck.reference.caches.base import Cache, Span
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.handoff import Handoff
from pagedcheck.reference.manager import BlockManager, Hit
from pagedcheck.reference.mutants.registry import mutant
from pagedcheck.reference.pool import BlockPool
from pagedcheck.reference.request import Request, RequestStatus
from pagedcheck.reference.store import StoreConnector
from pagedcheck.spec import rules
from pagedcheck.spec.protocols.engine import Output, Step, StepResult
from pagedcheck.spec.protocols.transfers import Fetch, Tables, Transfer

# P/D


@mutant("transfer.clipped-covers-computed", "pd spec", "A1")
class LoadReservesDraftSlots(Admissions):
    def load_span(self, tokens: int) -> Span:
        draft_slots, limit = self.layout.lookahead.slots, self.layout.max_model_len
        return Span(tokens, tokens, rules.slots_for_step(tokens, 0, draft_slots, limit))


@mutant("transfer.counts-match", "pd spec", "A5")
class Unclipped(FullCache):
    def clip(self, table: list[int], computed: int) -> list[int]:
        return table[:]


@mutant("transfer.clipped-covers-computed", "pd", "A2")
class ClipsToWholeBlocks(FullCache):
    def clip(self, table: list[int], computed: int) -> list[int]:
        return table[: computed // self.block_size]


@mutant("transfer.clipped-covers-computed", "connector cross-attention", "A2")
class ClipsCrossAttention(CrossAttentionCache):
    def clip(self, table: list[int], computed: int) -> list[int]:
        return Cache.clip(self, table, computed)


@mutant("holding.idle-is-empty", "pd spec", "A3")
class ClippingLosesTheTail(BlockManager):
    def clip(self, request: Request) -> list[list[int]]:
        request.tables = super().clip(request)
        return request.tables


@mutant("ownership.held", "pd", "A3")
class FreesBeforeTheSend(ReferenceEngine):
    def finish(self, request: Request, completed: bool) -> None:
        super().finish(request, completed)
        if request.name in self.sending:
            self.queues.free(request)


@mutant("transfer.counts-match", "pd", "A4")
class OffersInReverse(Handoff):
    def finished(self, request: str, tables: Tables, completed: bool) -> bool:
        return super().finished(request, [table[::-1] for table in tables], completed)


@mutant("content.draft-kv", "pd spec", "C8")
class PrefillRunsToTheEnd(Handoff):
    def prefill_stop(self, prompt_len: int) -> int:
        return rules.prefill_stop(prompt_len, 0, self.layout.recurrent)


@mutant("content.draft-kv", "pd spec", "C9")
class AcceptsUnequalPeers(ReferenceBackend):
    def refuse_unequal_peers(self) -> None:
        pass


@mutant("content.sent", "pd chunked-prefill", "C10")
class StagesOnlyOnAllocation(Handoff):
    def computed(self, request: str, tables: Tables, start: int, end: int) -> None:
        size = self.layout.groups[0].block_size
        if rules.blocks_for(end, size) > rules.blocks_for(start, size):
            super().computed(request, tables, start, end)


# Stores


@mutant("content.draft-kv", "offloading spec", "C11")
class StoreKeysIgnoreLookahead(StoreConnector):
    def keys(self, request: Request) -> list[int]:
        ends = (self.block_size * (index + 1) for index in range(len(request.hashes)))
        return [hash((request.arrive.salt, *request.tokens[:end])) for end in ends]


@mutant("reuse.stores-in-full", "offloading spec", "C11")
class StoreMissesLateHashes(StoreConnector):
    def keys(self, request: Request) -> list[int]:
        depth = self.layout.lookahead.depth
        return request.hashes[: rules.num_hashes(request.prompt_len, depth, self.block_size)]


@mutant("content.sent", "offloading")
class StoreDoesNotPin(StoreConnector):
    def pin(self, block: int, pool: BlockPool) -> None:
        pass

    def unpin(self, blocks: list[int], pool: BlockPool) -> None:
        pass


# Loads


@mutant("content.target-kv", "connector", "D1")
class LoadedLengthFromBlockCount(Admissions):
    def accept_load(self, request: Request) -> None:
        request.computed = len(request.tables[0]) * self.layout.groups[0].block_size
        super().accept_load(request)


@mutant("progress.finishes", "connector", "D2")
class FullLoadLeavesNothingToCompute(Admissions):
    def accept_load(self, request: Request) -> None:
        self.blocks.publish(request, request.computed)


@mutant("content.target-kv", "connector prefix-cache", "D2")
class CachesBeforeArrival(Admissions):
    def start_load(self, batch: StepBuilder, request: Request, hit: Hit, external: int) -> bool:
        started = super().start_load(batch, request, hit, external)
        if started:
            self.blocks.publish(request, request.computed)
        return started


@mutant("connector.claim-fits", "pd", "D3")
class ClaimsWholeBlocks(Handoff):
    def lookup(self, request: str, known: int, local: int) -> tuple[int | None, bool]:
        tokens, is_async = super().lookup(request, known, local)
        size = self.layout.scheduler_block_size
        return rules.blocks_for(tokens or 0, size) * size, is_async


@mutant("progress.finishes", "connector", "D4")
class ForgetsADeferredLookup(Admissions):
    def ask_connector(self, request: Request, local: int) -> tuple[int | None, bool]:
        tokens, is_async = super().ask_connector(request, local)
        if tokens is None:
            request.status = RequestStatus.LOADING
        return tokens, is_async


@mutant("output.same-as-alone", "connector load-failure", "D4")
class IgnoresAFailedSyncLoad(ReferenceEngine):
    def failed_loads(self, result: StepResult) -> list[Request]:
        return [r for r in super().failed_loads(result) if r.status is not RequestStatus.RUNNING]


@mutant("ownership.held", "connector")
class AbortFreesUnderALoad(ReferenceEngine):
    def finish(self, request: Request, completed: bool) -> None:
        super().finish(request, completed)
        if request.name in self.admission.receiving:
            self.queues.free(request)


@mutant("ownership.held", "connector")
class GivesBackWithoutCancelling(Admissions):
    def start_load(self, batch: StepBuilder, request: Request, hit: Hit, external: int) -> bool:
        started = super().start_load(batch, request, hit, external)
        if started and hit.tokens + external < request.known:
            self.queues.preempt(request)
        return started


@mutant("ownership.held", "connector")
class StartsALoadThatWasGivenBack(ReferenceEngine):
    """Its connector puts each transfer off by a step, and does not hear of an abort."""

    put_off: Sequence[Transfer] = ()

    def schedule(self) -> Step:
        step = super().schedule()
        step.transfers, self.put_off = self.put_off, step.transfers
        return step

    def finish(self, request: Request, completed: bool) -> None:
        if any(isinstance(each, Fetch) and each.request == request.name for each in self.put_off):
            self.admission.receiving.discard(request.name)
        super().finish(request, completed)


@mutant("crash.no-exception", "connector")
class ForgetsAnAbortedLoad(ReferenceEngine):
    def update(self, step: Step, result: StepResult) -> list[Output]:
        self.admission.receiving = set(filter(self._live, self.admission.receiving))
        return super().update(step, result)
