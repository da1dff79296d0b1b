"""Harmless edits of vLLM 0.36.0: a blind sample for measuring the gate's false alarms.

They are model-labelled, from reading vLLM's source. None was chosen by running pagedcheck on it.
"""

# ruff: noqa: E501

from edits import GROUPS, MANAGER, POOL, SCHEDULER, Edit

ASYNC = "core/sched/async_scheduler.py"
QUEUES = "core/sched/request_queue.py"
COORDINATOR = "core/kv_cache_coordinator.py"
ENCODER = "core/encoder_cache_manager.py"
NIXL = "../distributed/kv_transfer/kv_connector/v1/nixl/base_scheduler.py"


def _before(file: str, start: str, *lines: str) -> tuple[str, str, str]:
    """Inserts lines above the one that begins with `start`, at its indentation."""
    return file, rf"(?m)^( *)(?={start})(?! )", "".join(rf"\g<1>{line}\n" for line in lines) + r"\1"


_RUNNING_CHUNK = r"# Make sure the input position does not exceed"

HARMLESS: dict[str, Edit] = {
    # Refactors.
    "choice of victim extracted": [
        (SCHEDULER, r"(?s)if self\.policy == SchedulingPolicy\.PRIORITY:\s+preempted_req = max\(.*?self\.running\[-1\]", "preempted_req = self._select_victim()"),
        _before(SCHEDULER, r"def _preempt_request\(",
            "def _select_victim(self) -> Request:",
            "    if self.policy != SchedulingPolicy.PRIORITY:",
            "        return self.running[-1]",
            "    return max(self.running, key=lambda r: (r.priority, r.arrival_time))"),
    ],
    "removal from the queues extracted": [
        (SCHEDULER, r"self\.waiting\.remove_requests\((\w+)\)\n.*\n.*\n.*difference_update\(\1\)", r"self._dequeue(\1)"),
        _before(SCHEDULER, r"def _enqueue_waiting_request\(",
            "def _dequeue(self, requests: Iterable[Request]) -> None:",
            "    leaving = set(requests)",
            "    for queue in (self.waiting, self.kv_holding_waiting, self.async_kv_waiting):",
            "        queue.remove_requests(leaving)",
            "    self.deferred_waiting -= leaving"),
    ],
    "placeholder counting extracted": [
        (ASYNC, r"request\.num_output_placeholders \+= \([^)]*\)\n.*_steps \+= 1", "self._expect_output(request, cur_num_spec_tokens)"),
        _before(ASYNC, r"def _update_after_schedule\(",
            "def _expect_output(self, request, num_drafts: int) -> None:",
            "    request.num_output_placeholder_steps += 1",
            "    request.num_output_placeholders += num_drafts + self.num_sampled_tokens_per_step"),
    ],
    "heap iterated by sorting": [(QUEUES, r"heap_copy = .*\n.*\n.*heappop\(heap_copy\)", "yield from sorted(self._heap)")],
    "new block ids by comprehension": [
        (MANAGER, r"ids: list\[int\] = \[\]\n.*\n.*take_new_block_ids.*\n +return ids", "return [i for m in self.coordinator.single_type_managers for i in m.take_new_block_ids()]"),
    ],
    "evictions counted and logged": [
        _before(POOL, r"self\.metrics_collector = metrics_collector", "self.num_evictions = 0"),
        _before(POOL, r"self\._emit_block_removed_events\(evicted_hashes\)",
            "self.num_evictions += 1",
            'logger.debug("Evicted block %d (%d so far)", block.block_id, self.num_evictions)'),
    ],
    "cacheable tokens with inverted condition": [
        (COORDINATOR, r"if (self\.enable_partial_hash_hits:\s+)(return num_computed_tokens)(\s+)(return round_down.*)", r"if not \1\4\3\2"),
    ],
    "private names of the managers renamed": [
        (GROUPS, r"\b_partial_hit_reqs\b", "_cow_source_by_request"),
        (GROUPS, r"\b_get_num_evictable_blocks\b", "_count_unreferenced"),
    ],
    "remote fields checked in one expression": [
        (NIXL, r"if \(\s+remote_engine_id is None[^)]*\):", "if None in (remote_engine_id, remote_request_id, host, port, tp_size):"),
    ],
    "option to reuse uncached blocks in turn": [
        _before(POOL, r"import weakref", "import os"),
        _before(POOL, r"self\.medium = medium", 'self.fifo_reuse = os.getenv("VLLM_KV_FIFO_REUSE") == "1"'),
        (POOL, r"( +)(self\.free_block_queue\.)prepend_n(\(blocks_to_evict_first\))", r"\1if self.fifo_reuse:\n\1    \2insert_before_cached\3\n\1else:\n    \g<0>"),
    ],

    # Other victims.
    # Only among those still to be scheduled. The earliest arrival loses only to those ahead of it.
    "first-come victim is the latest arrival": [
        (SCHEDULER, r"preempted_req = self\.running\[-1\]", "preempted_req = max(reversed(self.running[req_index:]), key=lambda r: r.arrival_time)"),
        (SCHEDULER, r"preempted_req = self\.running\.pop\(\)", "self.running.remove(preempted_req)"),
    ],
    # Of the most urgent requests, the one admitted first is never another's victim.
    "victim is the last admitted of its priority": [
        (SCHEDULER, r"self\.running,(\s+key=lambda r: )\(r\.priority, r\.arrival_time\)", r"reversed(self.running),\1r.priority"),
    ],
    "largest encoder output evicted first": [(ENCODER, r"next\(iter\(self\.freeable\)\)", "max(self.freeable, key=self.freeable.__getitem__)")],
    "blocks behind a window evicted first": [
        (GROUPS, r"(?s)\A(.*?def _remove_blocks_in_range\(.*?free_blocks\(freed)\)", r"\1, evict_first=True)"),
    ],

    # Other orders.
    # Block 0 stays in front, to become the null block.
    "pool starts from its highest id": [(POOL, r"FreeKVCacheBlockQueue\(self\.blocks\)", "FreeKVCacheBlockQueue(self.blocks[:1] + self.blocks[:0:-1])")],
    "new blocks sorted by id": [_before(POOL, r"if self\._reuse_watchers:\s+self\._notify_reuse\(ret\)", "ret.sort(key=lambda block: block.block_id)")],
    # Full attention stays first, and the lookup repeats until all groups agree.
    "groups with larger blocks looked up first": [
        (COORDINATOR, r"key=lambda g: not (issubclass\(g\.manager_cls, FullAttentionManager\))", r"key=lambda g: (0, 0) if \1 else (1, -g.block_size)"),
    ],
    "preempted go first within a priority": [
        (QUEUES, r"_heap: list\[Request\]", "_heap: list[tuple[int, bool, Request]]"),
        (QUEUES, r"heappush\(self\._heap, request\)", "heappush(self._heap, (request.priority, not request.num_preemptions, request))"),
        (QUEUES, r"heapq\.heappop\([\w.]+\)|self\._heap\[0\]", r"\g<0>[-1]"),
        (QUEUES, r"self\._heap\.remove\(request\)", "del self._heap[[entry[-1] for entry in self._heap].index(request)]"),
        (QUEUES, r"r for r in self\._heap if r not", "entry for entry in self._heap if entry[-1] not"),
    ],
    # The sort is stable and decodes end, so every prefill reaches the front.
    "decodes before prefills": [
        _before(SCHEDULER, r"# First, schedule the RUNNING", "self.running.sort(key=lambda r: r.is_prefill_chunk)"),
    ],
    "shortest pull listed first": [
        (NIXL, r"\) in (self\._reqs_need_recv\.items\(\)):", r") in sorted(\1, key=lambda item: item[1][0].num_prompt_tokens):"),
    ],

    # Other chunks and budgets.
    # The first request of a step keeps the whole budget, so what can't be split still gets its turn.
    "later prefills take half of what is left": [
        _before(SCHEDULER, _RUNNING_CHUNK,
            "if scheduled_running_reqs and request.is_prefill_chunk and self.scheduler_config.enable_chunked_prefill:",
            "    num_new_tokens = min(num_new_tokens, cdiv(token_budget, 2))"),
    ],
    # Never to zero, and not where media or Mamba have boundaries of their own.
    "text chunks end on a block boundary": [
        _before(SCHEDULER, _RUNNING_CHUNK,
            "chunk_end = request.num_computed_tokens + num_new_tokens",
            "if chunk_end < request.num_tokens and not (request.has_encoder_inputs or self.has_mamba_layers):",
            "    if chunk_end % self.block_size < num_new_tokens:",
            "        num_new_tokens -= chunk_end % self.block_size"),
    ],
    "no media admitted once the encoder has work": [
        _before(SCHEDULER, r"ready_to_schedule = ", "if scheduled_encoder_inputs and request.has_encoder_inputs:", "    break"),
    ],
    # Only where the operator has set no limit.
    "two async loads a step by default": [(SCHEDULER, r'(max_async_kv_loads_per_step or )float\("inf"\)', r"\g<1>2")],
    # Not for diffusion, whose drafts are its canvas, nor multi-module MTP, whose KV follows its drafts.
    "no drafts past max_tokens": [
        _before(SCHEDULER, r"# Add newly generated spec token ids",
            "if self.num_sampled_tokens_per_step and self.num_prefill_lookahead <= 1:",
            "    spec_token_ids = spec_token_ids[: max(0, request.max_tokens - request.num_output_tokens - 1)]"),
    ],

    # Reserves.
    # Like the watermark, it applies only while something runs.
    "admission leaves a block for each group": [
        (MANAGER, r"watermark_blocks = self\.watermark_blocks", "watermark_blocks = max(self.watermark_blocks, self.num_kv_cache_groups)"),
    ],
    "load leaves a block for each running request": [
        (SCHEDULER, r"( +)\+ self\._spec_decode_step_blocks\n", r"\g<0>\1+ len(self.running)\n"),
    ],
    # Only while the step is sure to fit anyway, and never for a session, which could pause on it.
    "decode keeps its window a block longer": [
        _before(MANAGER, r"# Free the blocks that are skipped during",
            "lag = 0",
            "if (",
            "    request.status == RequestStatus.RUNNING and num_new_tokens == 1 and not request.resumable",
            "    and self.block_pool.get_num_free_blocks() > 2 * self.num_kv_cache_groups * (1 + num_lookahead_tokens)",
            "    and all(type(m) in (FullAttentionManager, SlidingWindowManager) for m in self.coordinator.single_type_managers)",
            "):",
            "    lag = min(self.coordinator.group_block_sizes)"),
        (MANAGER, r"total_computed_tokens - request\.num_in_flight_tokens", r"\g<0> - lag"),
        _before(MANAGER, r"get_kv_cache_kind,", "SlidingWindowManager,"),
    ],
    # Only while other requests hold entries, which they release without this one.
    "newcomers leave a quarter of the encoder cache": [
        _before(ENCODER, r"# Enough free slots\s+if num_embeds <=",
            "if not request.num_computed_tokens and self.request_cached_ids.keys() - {request.request_id}:",
            "    if num_embeds + self.cache_size // 4 > self.num_freeable_slots:",
            "        return False"),
    ],
    "admissions pause for two steps after a preemption": [
        _before(SCHEDULER, r"self\.current_step = 0", "self._admit_from_step = 0"),
        _before(SCHEDULER, r"stopped_on_kv = bool\(preempted_reqs\)",
            "if preempted_reqs:",
            "    self._admit_from_step = self.current_step + 3",
            "cooling_down = bool(self.running) and self.current_step < self._admit_from_step"),
        (SCHEDULER, r"if not preempted_reqs and ", r"\g<0>not cooling_down and "),
    ],
}  # fmt: skip
