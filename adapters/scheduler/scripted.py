"""vLLM's `KVCacheManager`, called as its scheduler would call it."""

from collections.abc import Sequence
from typing import Any

from vllm.v1.request import RequestStatus

from pagedcheck.adapters.crashes import under_test
from pagedcheck.adapters.drift import has
from pagedcheck.adapters.scheduler.engine import VllmEngine
from pagedcheck.spec.protocols.transfers import Tables
from pagedcheck.spec.scenario import Arrive

NEEDED_BY = ()


class VllmManager:
    def __init__(self, engine: VllmEngine) -> None:
        self.engine, self.requests = engine, engine.requests
        self.manager = engine.scheduler.kv_cache_manager
        self.hit: Any = None

    def add(self, arrive: Arrive) -> None:
        self.requests[arrive.request] = self.engine.make_request(arrive, None)

    def begin_step(self) -> None:
        under_test("new_step_starts", self.manager.new_step_starts)

    def look_up(self, name: str) -> int:
        look_up, request = self.manager.get_computed_blocks, self.requests[name]
        self.hit, tokens, *_ = under_test("get_computed_blocks", look_up, request)
        return int(tokens)

    def allocate(self, name: str, start: int, end: int) -> Tables | None:
        request = self.requests[name]
        hit = () if request.status == RequestStatus.RUNNING else (start, self.hit)
        allocate = self.manager.allocate_slots
        if under_test("allocate_slots", allocate, request, end - start, *hit) is None:
            return None
        request.status, request.num_computed_tokens = RequestStatus.RUNNING, end
        return self.engine.pool.tables(name)

    def take_orders(self) -> tuple[Sequence[int], Sequence[tuple[int, int]]]:
        zero = under_test("take_new_block_ids", self.manager.take_new_block_ids)
        zero = zero if self.engine.scheduler.needs_kv_cache_zeroing else []
        if not has("KVCacheManager.take_kv_cache_block_copies"):
            return zero, []
        take = self.manager.take_kv_cache_block_copies
        copies, retained = under_test("take_kv_cache_block_copies", take)
        under_test("free_blocks", self.manager.block_pool.free_blocks, retained)
        return zero, [(copy.src_block_id, copy.dst_block_id) for copy in copies]

    def append(self, name: str, tokens: Sequence[int]) -> None:
        self.requests[name].append_output_token_ids(list(tokens))

    def free(self, name: str) -> None:
        request = self.requests[name]
        under_test("free", self.manager.free, request)
        request.status, request.num_computed_tokens = RequestStatus.PREEMPTED, 0

    def reset(self) -> bool:
        return bool(under_test("reset_prefix_cache", self.manager.reset_prefix_cache))
