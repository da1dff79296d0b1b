"""What a connector may claim (D3) and send (A4), and what it must store (C11)."""

from pagedcheck.spec import rules
from pagedcheck.spec.config import STORE_CONNECTORS
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.observations.ledger import InFlightStep, RequestRecord
from pagedcheck.spec.observations.worker import Sent, Stored
from pagedcheck.spec.protocols.engine import Output
from pagedcheck.spec.protocols.transfers import Claimed, ConnectorCall, Store


class ClaimFits(Invariant):
    """A connector claims no more tokens than the request can take."""

    name = "connector.claim-fits"

    def on_connector_call(self, request: RequestRecord, call: ConnectorCall) -> None:
        if isinstance(call, Claimed) and call.tokens is not None:
            limit = max(rules.max_claim(request.known, call.local, call.is_async), 0)
            if not 0 <= call.tokens <= limit:
                self.fail(
                    f"Request {request.name!r} has {request.known} tokens and a local hit of"
                    f" {call.local}. The connector claims {call.tokens} more, and {limit} fit.",
                    "async" if call.is_async else "sync",
                    culprit="connector",
                )


class SentIsFinished(Invariant):
    """What is sent or stored is the finished KV of the request that it is sent for."""

    name = "content.sent"
    silent = (
        "The request was aborted before its first token, perhaps in the middle of a load, or it ran"
        " on a failed load or was ended by one. The block is a state after a decode: the live one"
        " may have moved."
    )

    def on_send(self, request: RequestRecord, sent: Sent) -> None:
        recomputes = self.config.connector is not None and self.config.connector.recompute_failures
        has_failed = request.ran_on_failed_load or (request.load_failed and not recomputes)
        if request.leg != "prefill" and (not request.emitted or has_failed):
            return
        truth, end = request.sequence.stamps, min(request.settled, request.known - 1)
        for index, entry, positions in self.layout.entries(0, end):
            table, is_state = request.tables[index], self.layout.groups[index].kind == "mamba"
            block = table[entry] if entry < len(table) else NULL_BLOCK
            is_sent = block != NULL_BLOCK and block in sent.blocks[index]
            if not is_sent or (is_state and request.leg != "prefill"):
                continue
            for position, found in zip(positions, sent.memory.stamps(block, index), strict=False):
                if found != truth[position]:
                    staged, describe = sent.from_host_buffer, self.oracle.describe
                    self.report(
                        f"Block {block} is sent for {request.name!r}"
                        f"{' from the host buffer' * staged}. A slot that should hold"
                        f" {describe(truth[position])} holds {describe(found)}.",
                        "host buffer" if staged else "send",
                        [block],
                        "connector" if staged else "scheduler",
                    )
                    return

    def on_store(self, stored: Stored) -> None:
        # With partial hits a block may be stored while it fills. Its first unit is surely final.
        final = slice(self.layout.hash_block_size if self.layout.partial_hits else None)
        for block, now, then in zip(stored.blocks, stored.stamps, stored.issued, strict=False):
            if now[final] != then[final]:
                what = f"Block {block} is stored for {stored.request!r}"
                message = f"{what}, but it has been overwritten since the store was issued."
                self.fail(message, "overwritten before the store", [block], "connector")


class StoresInFull(Invariant):
    """A store with room saves every hashed prompt block, also one that is hashed late or at finish,
    and the blocks of outputs if it is told to.
    """

    name, _sees_empty_steps = "reuse.stores-in-full", True
    silent = (
        "The model is hybrid. The store may have been full, has a threshold, or was reset. An abort"
        " or a preemption may have cancelled a store that others rely on. The request hit, loaded"
        " or is a session. A block was hashed after its request was last scheduled, and the step"
        " after its end gave it out again. With stored decodes, it is the output's last block."
    )

    def __init__(self) -> None:
        self.size = self.layout.groups[0].block_size
        self.completed: list[RequestRecord] = []
        self.last_blocks: list[tuple[RequestRecord, int, int]] = []
        """Those hashed after their request was last scheduled, each with the token at its end."""
        self.forgone: set[tuple[RequestRecord, int]] = set()
        """Those of them that the next step gave out again. A store need not hold it up."""
        self.known_when_scheduled: dict[RequestRecord, int] = {}
        self.num_issued = 0
        self.last_stamps: set[int] = set()
        self.is_calm = True

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        connector, kinds = layout.config.connector, [group.kind for group in layout.groups]
        if connector is None or connector.store_threshold > 1 or connector.real_workers:
            return False
        return connector.kind in STORE_CONNECTORS and kinds == ["full"]

    def on_step(self, step: InFlightStep) -> None:
        self.num_issued += sum(len(t.pairs) for t in step.transfers if isinstance(t, Store))
        self.known_when_scheduled.update((c.request, c.request.known) for c in step.chunks)
        for request, block, end in self.last_blocks:
            if self.ledger.holders.get(block):
                self.forgone.add((request, end))
        self.last_blocks.clear()

    def on_store(self, stored: Stored) -> None:
        self.last_stamps.update(stamps[-1] for stamps in stored.stamps if stamps)

    def on_output(self, output: Output) -> None:
        request = self.ledger.requests[output.request]
        # What a request loaded or hit was somebody else's to store.
        if output.finish == "done" and not (request.hit or request.external or request.session):
            self.completed.append(request)
            known = self.known_when_scheduled.get(request, request.known)
            ready = rules.num_hashes(known, self.engine.traits.hash_lookahead, self.size)
            late = request.tables[0][ready:] if request.tables else ()
            for entry, block in enumerate(late, ready):
                self.last_blocks.append((request, block, (entry + 1) * self.size))

    def on_release(self, request: RequestRecord) -> None:
        self.is_calm &= request.emitted == request.sequence.num_outputs

    def on_idle(self) -> None:
        connector, traits = self.config.connector, self.engine.traits
        assert connector is not None
        longest = self.layout.max_model_len // self.size
        ran_full = 0 < connector.store_blocks < self.num_issued + longest
        if ran_full or not self.is_calm or traits.drops_last_hit or self.ledger.store_was_reset:
            return
        for request in self.completed:
            # The block that its last tokens fill may be left to a request that asks for it.
            stored = request.known - 1 - self.size if connector.stores_decodes else 0
            stored = max(request.sequence.prompt_len, stored - self.node.num_drafts)
            end = rules.publishable(stored, request.known, traits.hash_lookahead, self.size)
            for tokens in range(self.size, end + 1, self.size):
                is_stored = request.sequence.stamps[tokens - 1] in self.last_stamps
                if not is_stored and (request, tokens) not in self.forgone:
                    self.report(
                        f"Request {request.name!r} ended with its first {tokens} tokens"
                        " computed and hashed, and the store had room. The block that ends there"
                        " was never stored.",
                        culprit="connector",
                    )
