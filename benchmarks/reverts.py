"""Edits of vLLM 0.36.0 that each put back one fixed defect of `counterexamples/`."""

# ruff: noqa: E501

from edits import GROUPS, MANAGER, SCHEDULER, UTILS, Edit

CONNECTORS = "../distributed/kv_transfer/kv_connector/v1"
NIXL = f"{CONNECTORS}/nixl/base_scheduler.py"
REJECTION = "worker/gpu/spec_decode/rejection_sampler_utils.py"
RUNNER = "worker/gpu/model_runner.py"


def _rewind_after_sync_failure(*statements: str) -> Edit:
    """One fix cured two defects. The statements, run on each `req`, keep the other one cured."""
    body = "".join(f"\n                {statement}" for statement in statements)
    return [
        (SCHEDULER, r"( +)(blocks_to_evict\.update\(.*\n)", r"\1\2\1request.num_computed_tokens = valid_prefix_tokens\n"),
        (SCHEDULER, r"(?s)self\.running = \[\s+req for req in self\.running if req\.request_id not in sync_.*?=True\)", f"for req in preempt_reqs:{body}"),
    ]  # fmt: skip


REVERTS: dict[str, Edit] = {
    "lookahead-blocks-in-pd-transfer": [
        (SCHEDULER, r"get_block_ids_for_computed_tokens\([^)]*\)", "get_block_ids(request.request_id)"),
    ],
    # The fix replaced the drop of the last block, so that comes back too.
    "last-block-drop-keeps-stale-draft-kv": [
        ("../config/vllm.py", r"return .*speculator_config\.num_hash_lookahead_tokens", "return 0"),
        (SCHEDULER, r"( +)if self\.prefill_chunk_alignment > 1:\n +# No one", r"\1if self.num_prefill_lookahead:\n\1    max_cache_hit_length = max(0, self.kv_cache_manager.get_num_cached_tokens(request) - self.block_size)\n\g<0>"),
    ],
    "free-under-a-queued-step": [(SCHEDULER, r"self\.defer_block_free = True", "pass")],
    "readmitted-with-a-store-pending": [
        (f"{CONNECTORS}/offloading/scheduler.py", r"if req_status\.transfer_jobs(:\s+logger)", r"if False\1"),
    ],
    "worker-rows-oversubscribed": [
        (SCHEDULER, r"( +)self\._preempt_request\(request, timestamp, .*\n", r"\g<0>\1self.reset_preempted_req_ids.discard(request.request_id)\n"),
        (SCHEDULER, r" \+ self\.num_waiting_for_streaming_input", ""),
    ],
    "new-block-ids-never-drained": [
        (GROUPS, r"needs_kv_cache_zeroing and (self\.zeroes_new_blocks)", r"\1"),
        (SCHEDULER, r"(.*take_new_block_ids\(\)\n)(.*\n +return None\n)", r"\2\1"),
    ],
    # Two later guards would each hide it: the stop at the next boundary, and the manager's own.
    "mid-block-state-published": [
        (SCHEDULER, r"if end < prefill_end:", "if end < last_cache_position - block_size * bool(self.num_lookahead_tokens):"),
        (SCHEDULER, r"if start % block_size != 0 and not \w+", "if False"),
        (SCHEDULER, r"(mid-chunk\.\n +last_cache_position)", r"\1 - block_size * bool(self.num_lookahead_tokens)"),
        (GROUPS, r"and total_computed_tokens % self\.block_size != 0", "and False"),
    ],
    "hybrid-hit-takes-deepest-group": [
        (SCHEDULER, r" and connector\.supports_divergent_local_hybrid_hits", ""),
        (MANAGER, r"if any\(hit > per_group_hits.*", "if False:"),
        (MANAGER, r"num_local, 0, min\(.*", "max(per_group_hits), 0, False"),
    ],
    "stale-output-corrupts-resumed-request": [
        (SCHEDULER, r".*num_stale_output_tokens = .*\n.*\n.*\n(.*num_preemptions \+= 1)", r"\1"),
    ],
    "encoder-cap-rounds-mamba-chunk-to-zero": [
        (SCHEDULER, r"(?s)(\n {12}# Apply Mamba alignment.*?)(\n {12}# Schedule encoder inputs.*?)(\n {12}num_new_tokens = self\._clip)", r"\2\1\3"),
    ],
    "reallocated-media-reported-freed": [
        ("core/encoder_cache_manager.py", r"freed = \[.* not in self\.cached\]", "freed = self.freed"),
    ],
    "min-tokens-hides-context-limit": [
        ("core/sched/utils.py", r"(?s)(    if \(\s+request\.num_tokens >= max_model_len.*?)(    if [^\n]*\.min_tokens:\s+return False\n)", r"\2\1"),
    ],
    "prompt-cut-after-lookup": [
        (NIXL, r"self\._truncate_request_for_prefill\(request\)", "pass"),
        (f"{CONNECTORS}/nixl/pull_scheduler.py", r"( +)if params is not None and .*\n +# Remote prefill: get", r'\1if params and params.get("do_remote_decode"):\n\1    self._truncate_request_for_prefill(request)\n\g<0>'),
    ],
    "preemption-frees-nothing": [(SCHEDULER, r"if not self\._request_blocks_can_be_freed\(preempted_req\):", "if False:")],
    # The fix is a new report, by request. Its handler gets the old assumption of one group.
    "hybrid-load-failure-crashes": [
        (SCHEDULER, r"( +)affected_req_ids\.add\(req_id\)\n +if self\.recompute", r"\1(_,) = self.kv_cache_manager.get_block_ids(req_id)\n\g<0>"),
    ],
    # Events unpack tagged keys, so the two get the same tag instead of none.
    "adapter-collides-with-salt": [(UTILS, r'\("lora", (lora_request\.lora_name), .*\)', r'("cache_salt", \1)')],
    "hash-forgets-earlier-image": [(UTILS, r"curr_mm_idx, _ = get_mm_features_in_window\([^)]*\)", "curr_mm_idx = -1")],
    # Holders of blocks keep their queue, and lose their precedence.
    "loaded-request-stranded": [
        (SCHEDULER, r"if not request_queue( and self\._pause_state)", r"if (not request_queue or self.waiting and self.waiting.peek_request() < request_queue.peek_request())\1"),
    ],
    "queued-step-lands-in-next-turn": [
        (SCHEDULER, r"(?s)safe_frontier = .*?(while request\.streaming_queue)", r"\1"),
        (SCHEDULER, r"request\.num_computed_tokens -= len\(new_token_ids\) - num_new", "pass"),
        (SCHEDULER, r".*assert keep_end >= .*\n", ""),
    ],
    "prefill-sends-guessed-draft-kv": [(NIXL, r"self\.vllm_config\.num_reprefillable_tokens,", "0,")],
    "full-pooling-prompt-never-ends": [(SCHEDULER, r'vllm_config\.model_config\.runner_type == "pooling"\s+or ', "")],
    "adapter-cap-ignores-skipped": [(SCHEDULER, r"self\.running(\s+if req\.lora_request)", r"scheduled_running_reqs\1")],
    "mixed-precisions-not-zeroed": [
        ("kv_cache_interface.py", r"(spec\.kv_quant_mode\)\s+for spec in )(.*)", r"\1list(\2)[:1]"),
    ],
    "withdrawn-encoder-work-stays-cached": [
        (SCHEDULER, r"not self\.encoder_cache_manager\.try_rollback_allocations\([^)]*\)", "False"),
    ],
    "session-outgrows-context": [(SCHEDULER, r"if new_num_tokens \+ .* > self\.max_model_len:", "if False:")],
    "store-flushed-after-zeroing": [
        (RUNNER, r".*self\.kv_connector\.handle_preemptions\(.*\n", ""),
        ("worker/gpu/kv_connector.py", r"( +)self\.kv_connector\.bind_connector_metadata\((\w+)\)", r"\1self.kv_connector.handle_preemptions(\2)\n\g<0>"),
    ],
    "failing-load-retried-for-ever": [("request.py", r" or self\.has_failed_kv_load", "")],
    "chained-partial-hit-copies": [
        (GROUPS, r"\) and self\.block_pool\.is_block_unmaterialized\(new_computed_blocks\[-1\]\)", ") and False"),
        (GROUPS, r"assert not self\.block_pool\.is_block_unmaterialized\(source_block\)", "assert True"),
        ("core/kv_cache_coordinator.py", r"blks\[-1\] = cached\[0\]", "pass"),
    ],
    "failed-sync-load-keeps-async-steps": _rewind_after_sync_failure("self.encoder_cache_manager.free(req)"),
    "sync-load-undercounts-mamba-blocks": [(GROUPS, r"if total_computed_tokens > \w+ and not req_blocks:", "if False:")],
    "failed-load-pins-encoder-cache": _rewind_after_sync_failure(
        "req.drop_stale_output, req.num_stale_output_tokens = True, req.num_in_flight_tokens",
        "req.num_output_placeholders = req.num_output_placeholder_steps = 0",
        "req.spec_token_ids = []",
    ),
    # The rest have only kernel traces.
    "placeholder-accepted-as-draft": [
        (REJECTION, r"(is_valid_draft = draft_sampled >= )0", r"\1(0 if USE_BLOCK_VERIFICATION else -1)"),
        (REJECTION, r"tl\.maximum\(0, draft_sampled\)", r"\g<0> if USE_BLOCK_VERIFICATION else draft_sampled"),
    ],
    "padded-row-replaces-prompt-token": [("worker/gpu/input_batch.py", r" and first_logit_seq_pos >= prefill_len", "")],
    "mamba-checkpoint-races-on-count": [
        ("worker/mamba_utils.py", r"(accepted_snapshot = )self\.\w+\n.*copy_\((\w+)\)", r"\1\2"),
    ],
    "block-verification-accepts-placeholder": [
        (REJECTION, r"if draft_token >= 0:", "if True:"),
        (REJECTION, r"(is_valid_draft = draft_sampled >= )0", r"\1(-1 if USE_BLOCK_VERIFICATION else 0)"),
        (REJECTION, r"tl\.maximum\(0, draft_sampled\)", r"draft_sampled if USE_BLOCK_VERIFICATION else \g<0>"),
    ],
    "dflash-query-past-context-limit": [
        ("worker/gpu/spec_decode/dflash/speculator.py", r" & \(query_pos < max_model_len\)", ""),
    ],
    "placeholder-resamples-from-residual": [(REJECTION, r" or not is_valid_rejected_draft:", ":")],
    "fixed-position-drafter-sees-rejected": [
        ("worker/gpu/spec_decode/target_dependent_ar/speculator.py", r"target_seq_len - num_rejected(?=\n +if ADVANCE)", r"\g<0> if ADVANCE_DRAFT_POSITIONS else target_seq_len"),
    ],
}  # fmt: skip

NOT_CAUGHT = {
    "readmitted-with-a-store-pending": "0.36.0 refuses the trace's budget, and no other trace is known.",
    "prefill-sends-guessed-draft-kv": "0.36.0 fails the same scenarios, by prefill-cut-hides-draft-lookahead.",
}
"""Reverts that pass the gate, and why."""
