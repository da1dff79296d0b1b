"""Edits of vLLM 0.35.0, which show that the checks of what only vLLM runs can fail."""

# ruff: noqa: E501

SCHEDULER = "core/sched/scheduler.py"
GROUPS = "core/single_type_kv_cache_manager.py"
OFFLOADING = "../distributed/kv_transfer/kv_connector/v1/offloading"

# By the features that it takes, and the invariant and signature that it breaks.
VLLM_FAULTS = {
    ("ring", "content.scratch ring"): (
        GROUPS, r"new_blocks = self\.block_pool\.get_new_blocks\(1\)\n", "new_blocks = [self._null_block]\n"),
    ("host-memory", "holding.host-memory ended request"): (
        GROUPS, r"self\.num_cached_block\.pop\(request_id, None\)", r"\g<0>; vars(self).setdefault('gone', set()).add(request_id)"),
    ("reference-window", "step.within-plan row"): (
        GROUPS, r"return cdiv\(max_len, block_size \* kv_shard_count\)", r"\g<0> - (cls is RSWAManager)"),
    ("multimodal", "step.whole-media"): (
        SCHEDULER, r"self\.scheduler_config\.disable_chunked_mm_input\n", "False\n"),
    ("structured-output", "step.masks-grammars"): (
        SCHEDULER, r"if not scheduler_output\.has_structured_output_requests:", "if True:"),
    ("request-options", "output.delivered logprobs"): (
        SCHEDULER, r"logprobs\.slice_request\(req_index,", "logprobs.slice_request(0,"),
    ("request-options prefix-cache", "reuse.opt-out"): (
        "request.py", r"params is not None and params\.skip_reading_prefix_cache:", "False:"),
    ("stats", "stats.match-books preemptions"): (
        SCHEDULER, r"self\._num_preempted_reqs \+= 1", "pass"),
    ("hisparse", "content.target-kv no way to the host"): (
        GROUPS, r"return len\(.*\) == self\.blocks_per_request", "return True"),
    ("draft-window spec", "content.draft-kv null block"): (
        GROUPS, r"num_tokens_main_model - self\.tail_tokens, 0", "num_tokens_main_model - 1, 0"),
    ("admission", "step.within-settings active requests"): (
        SCHEDULER, r"num_running >= self\.max_num_active_reqs", "num_running >= self.max_num_running_reqs"),
    ("admission connector", "step.within-settings loads started"): (
        SCHEDULER, r"num_async_kv_loads \+= 1", "pass"),
    ("spec dynamic-drafts", "step.within-settings drafts"): (
        SCHEDULER, r"(dynamic_sd_lookup\[\s+)len\(num_scheduled_tokens\)", r"\g<1>1"),
    ("connector", "step.describes-itself sync load"): (
        SCHEDULER, r"has_sync_kv_loads = True", "pass"),
    ("connector", "step.describes-itself polling"): (
        SCHEDULER, r"self\._kv_transfer_req_ids\.add\(request_id\)", "pass"),
    ("structured-output async", "step.describes-itself mask"): (
        "core/sched/async_scheduler.py", r"pending_structured_output_tokens \|= .*", "pass"),
    ("spec", "step.within-budget drafter"): (
        SCHEDULER, r"draft_slots = spec\.max_num_new_slots_for_drafting .*", "draft_slots = 0"),
    ("spec", "reuse.verifies-drafts"): (
        SCHEDULER, r"(self\.structured_output_manager\.trim_spec_tokens\(\s+request, )spec_token_ids", r"\1[]"),
    ("pipeline", "step.describes-itself relayed tokens"): (
        SCHEDULER, r"new_token_ids\.append\(token_ids\)", "new_token_ids.append(token_ids[1:])"),
    ("multimodal", "content.encoder-output no input"): (
        SCHEDULER, r"if input_id in encoding:\n", "computed += 99\n                if False:\n"),
    ("stats", "stats.match-books scheduled events"): (
        SCHEDULER, r"EngineCoreEventType\.SCHEDULED,", "EngineCoreEventType.QUEUED,"),
    ("prefix-cache kv-events", "events.well-formed wrong parent"): (
        "core/block_pool.py", r"block_hashes\[num_cached_blocks - 1\]", "block_hashes[0]"),
    ("prefix-cache sliding-window", "reuse.hits-in-full checkpoint"): (
        GROUPS, r"(if need >= per_segment:\n(?: *#.*\n)* +)return None", r"\1segment_tokens = per_segment = 1 << 20"),
    ("admission", "step.within-settings watermark"): (
        "core/kv_cache_manager.py", r"watermark_blocks = self\.watermark_blocks", "pass"),
    ("", "step.within-settings whole prompt"): (
        SCHEDULER, r"full_sequence_must_fit=self\.scheduler_reserve_full_isl", r"\g<0> and self.max_num_running_reqs != 3"),
    ("connector load-failure", "output.stops-on-time failed load"): (
        SCHEDULER, r'kv_load_failure_policy == "recompute"', r'kv_load_failure_policy == "fail"'),
    ("connector request-options", "reuse.opt-out loaded"): (
        SCHEDULER, r"if request\.skip_reading_external_kv:", "if False:"),
    ("prefix-cache cache-reset", "content.cached reset"): (
        "core/block_pool.py", r"(for block in self\.blocks)(:\n +block\.reset_hash)", r"\1[2:]\2"),
    ("offloading", "step.within-settings blocks loaded within it"): (
        f"{OFFLOADING}/scheduler.py", r"self\._current_batch_sync_load_bytes \+ num_bytes > budget", "False"),
    ("offloading", "reuse.stores-in-full"): (
        f"{OFFLOADING}/state.py", r"if self\.config\.offload_prompt_only:", "if True:"),
    # Behind an option that no scenario draws, so only `--set` reaches it.
    ("lora", "crash.no-exception ZeroDivisionError in schedule: _ / 0"): (
        SCHEDULER, r"self\.current_step \+= 1\n", r"\g<0>        if self.lora_config and self.scheduler_config.stream_interval == 7:\n            self.current_step / 0\n"),
}  # fmt: skip

RUNNER = "worker/gpu"
# Edits of 0.36.0's model runner. They share a tree, so each strikes only beside its features.
RUNNER_FAULTS = {
    ("lora", "runner.inputs adapter"): (
        f"{RUNNER}/lora_utils.py", r"lora_ids = self\.lora_ids\[idx_mapping\]", "lora_ids = self.lora_ids[: len(idx_mapping)]"),
    ("sliding-window", "runner.attention slots"): (
        f"{RUNNER}/block_table.py", r"(kv_block_size \+ )block_offsets", r"\1(block_offsets + group_id) % kv_block_size"),
    ("spec", "runner.drafts"): (
        f"{RUNNER}/model_runner.py", r"(draft_tokens\[input_batch\.idx_mapping\] = draft_tokens)\n", r"\1.flip(0)\n"),
    ("multimodal", "runner.inputs positions"): (
        f"{RUNNER}/mm/rope.py", r"prefill_delta_ptr \+ req_state_idx", "prefill_delta_ptr + batch_idx"),
    ("multimodal host-memory", "holding.host-memory ended request"): (
        f"{RUNNER}/mm/encoder_cache.py", r"self\.mm_features\.pop\(req_id, None\)", "pass"),
    ("pooling", "runner.pooled"): (
        "pool/metadata.py", r"last_token_indices_gpu=cumsum\[1:\] - 1", "last_token_indices_gpu=cumsum[:-1]"),
    ("async", "runner.no-race host buffer"): (
        f"{RUNNER}/buffer_utils.py", r"max\(2, n\)", "1 if n > 1 else 2"),
    ("spec", "runner.no-race stream"): (
        f"{RUNNER}/async_utils.py", r"(copy_stream\.wait_stream\(main_stream\))(\n\n +self\.sampled_token_ids)", r"sampler_output.sampled_token_ids.shape[1] == 2 or \1\2"),
    ("spec structured-output", "runner.no-race drafts"): (
        f"{RUNNER}/spec_decode/utils.py", r"copy_event\.record\(\)", "pass"),
    ("structured-output", "output.same-as-alone"): (
        f"{RUNNER}/structured_outputs.py", r"(bitmask_ptr \+ )bitmask_idx \* bitmask_stride \+ ", r"\1"),
}  # fmt: skip

CONNECTORS = "../distributed/kv_transfer/kv_connector"
# Edits of 0.36.0's worker halves, in that same tree, by the invariant that each breaks.
CONNECTOR_FAULTS = {
    "progress.lease-ends": (
        f"{CONNECTORS}/v1/nixl/base_worker.py", r"in self\._reqs_to_send\.items\(\)\n", "in list(self._reqs_to_send.items())[:1]\n"),
    "transfer.succeeds": (
        f"{CONNECTORS}/v1/mooncake/transfer/te.py", r"\[region\.length for", "[region.length // 2 for"),
    "transfer.succeeds timed out": (
        f"{CONNECTORS}/v1/mooncake/mooncake_connector.py", r"prefilling_transfer_ids = ids\n", "prefilling_transfer_ids = ()\n"),
    "content.target-kv heads": (
        f"{CONNECTORS}/v1/nixl/push_worker.py", r"stage\.xfer_side_handles\[remote_rank\]", "stage.xfer_side_handles[max(stage.xfer_side_handles) + min(stage.xfer_side_handles) - remote_rank]"),
    "content.target-kv stream": (
        "kv_offload/cpu/worker.py", r"stream\.wait_for_compute\(\)", "pass"),
}  # fmt: skip

UNGUARDED = ("worker/gpu/warmup.py", "null_block = True", "null_block = False")
# Each strikes only at a context length that no other test of its code in the shared tree has.
ENDLESS_SHUTDOWN = (
    f"{CONNECTORS}/v1/offloading_connector.py",
    r"(def shutdown\(self\) -> None:\n)",
    r"\1        while self._vllm_config.model_config.max_model_len == 31: pass\n",
)
SHORT_DRAFT_ATTENTION = (
    "worker/gpu/spec_decode/dflash/speculator.py",
    r"(last_valid_pos \+ 1 \+ num_query_per_req)(, max_model_len)",
    r"\1 - (max_model_len == 203)\2",
)
