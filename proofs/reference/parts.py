"""The reference's own arithmetic, asked about one request whose sizes may be symbolic.

A mutant is a subclass of some part, so what is proved or refuted through here is about its code.
"""

from types import SimpleNamespace
from typing import cast

from pagedcheck.proofs.symbolic.logic import list_of
from pagedcheck.reference.batch import PlannedChunk
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.request import Request
from pagedcheck.spec.config import CacheGroup, Config, NodeConfig
from pagedcheck.spec.drafters import Lookahead
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.scenario import Arrive


class Parts:
    def __init__(
        self,
        engine_type: type[ReferenceEngine],
        block_size: int,
        hash_size: int,
        max_model_len: int,
        lookahead: Lookahead,
        recurrent: bool,
    ) -> None:
        node = NodeConfig(num_blocks=1, token_budget=max_model_len, max_requests=1)
        groups = (CacheGroup("full", block_size),)
        # A real `Layout` would derive these sizes, and here each is free.
        layout = SimpleNamespace(
            config=Config(max_model_len, groups, node, prefill=node),
            node=node,
            groups=groups,
            max_model_len=max_model_len,
            lookahead=lookahead,
            recurrent=recurrent,
            hash_block_size=hash_size,
            scheduler_block_size=block_size,
        )
        self._engine = engine = engine_type(cast(Layout, layout), None)
        assert engine.handoff is not None
        self._handoff = engine.handoff
        self._cache = engine.blocks.caches[0]
        self._batch = engine.scheduler.batch_type(engine.layout, engine.blocks, 1)

    def num_hashes(self, known: int) -> int:
        return self._engine.hasher.num_hashes(_request(known))

    def context_left(self, known: int, computed: int) -> int:
        return self._batch.context_left(_request(known, computed))

    def blocks_for_chunk(self, held: int, start: int, tokens: int, drafts: int) -> int:
        span = self._batch.span(PlannedChunk(start, tokens, drafts))
        return held + self._cache.num_wanted(list_of(held), span)

    def blocks_for_load(self, held: int, end: int) -> int:
        return held + self._cache.num_wanted(list_of(held), self._engine.scheduler.load_span(end))

    def computed_after_load(self, known: int, computed: int, held: int) -> int:
        request = _request(known, computed, held)
        self._engine.scheduler.accept_load(request)
        return request.computed

    def blocks_handed_over(self, held: int, computed: int) -> int:
        return len(self._cache.clip(list_of(held), computed))

    def prefill_stop(self, prompt_len: int) -> int:
        return self._handoff.prefill_stop(prompt_len)

    def tokens_to_pull(self, stop: int, known: int, local: int) -> int:
        self._handoff.to_pull[""] = stop
        tokens, _ = self._handoff.lookup("", known, local)
        assert tokens is not None
        return tokens


def _request(known: int, computed: int = 0, held: int = 0) -> Request:
    return Request(Arrive("", ()), 0, list_of(known), 1, computed=computed, tables=[list_of(held)])
