"""Edits of vLLM 0.35.0 and 0.36.0 that the gate was tuned on: harmless ones, and subtle faults.

Each is a list of regular-expression substitutions in files under `vllm/v1/`.
"""

import os
import re
import shutil
from pathlib import Path

Edit = list[tuple[str, str, str]]

SCHEDULER = "core/sched/scheduler.py"
POOL = "core/block_pool.py"
MANAGER = "core/kv_cache_manager.py"
GROUPS = "core/single_type_kv_cache_manager.py"
UTILS = "core/kv_cache_utils.py"
_VICTIM = r"lambda r: \(r\.priority, r\.arrival_time\)"
_RUNNING_LOOP = r"( +)(# First, schedule the RUNNING requests\.)"

HARMLESS: dict[str, Edit] = {
    # These two make an old bug, one that few episodes reach on 0.35.0, much easier to reach.
    "victim is the oldest": [(SCHEDULER, _VICTIM, "lambda r: (r.priority, -r.arrival_time)")],
    "victim has fewest tokens": [(SCHEDULER, _VICTIM, "lambda r: (r.priority, -r.num_computed_tokens)")],
    "newest request first": [
        (SCHEDULER, r"self\.waiting\.add_request\(request\)", "self.waiting.prepend_request(request)"),
    ],
    "preempted go to the back": [
        (SCHEDULER, r"self\.waiting\.prepend_request\(request\)(\n +self\.reset_pre)", r"self.waiting.add_request(request)\1"),
    ],
    "running in arrival order": [
        (SCHEDULER, _RUNNING_LOOP, r"\1self.running.sort(key=lambda r: r.arrival_time)\n\1\2"),
    ],
    "threshold doubled": [
        (SCHEDULER, _RUNNING_LOOP, r"\1long_prefill_token_threshold *= 2\n\1\2"),
    ],
    "one admission a step": [
        (SCHEDULER, r"( +)(request = request_queue\.peek_request\(\))", r"\1if scheduled_new_reqs:\n\1    break\n\1\2"),
    ],
    "never pads": [(SCHEDULER, r"and num_new_tokens == 1\n", "and num_new_tokens == -1\n")],
    "evicts most recently used": [
        (POOL, r"append_n\(blocks_to_evict_last\)", "prepend_n(blocks_to_evict_last)"),
    ],
    "private names renamed": [
        (SCHEDULER, r"\b_(preempt_request|free_blocks|connector_finished|update_waiting_for_remote_kv)\b", r"_do_\1"),
        (SCHEDULER, r"\bpad_spec_decode\b", "is_padded"),
        (POOL, r"\b_insert_block_hash\b", "_index_block"),
    ],
    "lines moved": [
        (SCHEDULER, r"\nclass Scheduler\(", "\n" * 40 + "class Scheduler("),
        (SCHEDULER, r"( +assert token_budget >= 0\n)( +assert input_budget >= 0\n)", r"\2\1"),
    ],
}  # fmt: skip

FAULTS: dict[str, Edit] = {
    "hand-over counts the last token": [
        (SCHEDULER, r"(get_block_ids_for_computed_tokens\([^)]*num_computed_tokens=request\.num_computed_tokens)", r"\1 + 1"),
    ],
    "load reserves draft slots": [
        (SCHEDULER, r"limit_lookahead_tokens = load_kv_async and .*", "limit_lookahead_tokens = False"),
    ],
    "window released a token early": [
        (GROUPS, r"num_computed_tokens - self\.num_retained_tokens\)", "num_computed_tokens - self.num_retained_tokens + 1)"),
    ],
    "window ignores steps in flight": [
        (MANAGER, r"max\(0, total_computed_tokens - request\.num_in_flight_tokens\)", "total_computed_tokens"),
    ],
    "fence a step short": [
        (SCHEDULER, r"request\.last_sched_seq <= self\.processed_step_seq", "request.last_sched_seq <= self.processed_step_seq + 1"),
    ],
    "hash misses the deepest lookahead": [
        (UTILS, r"all_token_ids\[end_token_idx:hash_end_token_idx\]", "all_token_ids[end_token_idx : hash_end_token_idx - 1]"),
    ],
    "load cached before it arrives": [(MANAGER, r"if delay_cache_blocks:", "if False:")],
    "abort frees under a load": [
        (SCHEDULER, r"_free_request\(request, delay_free_blocks=delay_free_blocks\)", "_free_request(request)"),
    ],
    "victim keeps its budget share": [
        (SCHEDULER, r"( +)token_budget \+= restored\n", r"\1token_budget += 2 * restored\n\1input_budget += restored\n"),
    ],
    "state hit in its own step": [
        (GROUPS, r"bool\(new_computed_blocks\)( and self\.block_pool\.is_block_unmaterialized)", r"False\1"),
    ],
    # It looks like a policy. But two requests can then preempt each other for ever.
    "victim has most tokens": [(SCHEDULER, _VICTIM, "lambda r: (r.priority, r.num_computed_tokens)")],
    "skipped lookup is dropped": [
        (SCHEDULER, r"step_skipped_waiting\.appendleft\(request_to_skip\)", "step_skipped_waiting.appendleft(request_to_skip) if not step_skipped_waiting else None"),
    ],
    "placeholders survive a preemption": [
        (SCHEDULER, r"(request\.num_stale_output_tokens = request\.num_in_flight_tokens\n) +request\.num_output_placeholders = 0\n(.*\n +request\.num_preemptions)", r"\1\2"),
    ],
}  # fmt: skip

LOOKALIKES = {
    "victim has most tokens",
    "skipped lookup is dropped",
    "placeholders survive a preemption",
}
"""Faults that break an invariant which 0.35.0 already breaks in other ways."""

# By the feature that it takes, and the invariant and signature that it breaks.
SIDE_FAULTS: dict[tuple[str, str], Edit] = {
    ("pause", "step.within-settings pause"): [(SCHEDULER, r"(PauseState\.PAUSED_ALL:\n(?: *#.*\n)* +)token_budget = 0", r"\1pass")],
    ("structured-output", "step.continues no grammar"): [(SCHEDULER, r"if not struct_output_req or struct_output_req\.grammar is None:", "if False:")],
    ("pooling", "output.stops-on-time late"): [(SCHEDULER, r"elif request\.pooling_params and pooler_output is not None:", "elif False:")],
    ("streaming", "step.continues wrong tokens"): [(SCHEDULER, r"keep_end = session\.num_tokens - 1", "keep_end = session.num_tokens")],
}  # fmt: skip


def edited_copy(original: Path, edit: Edit, target: Path) -> Path:
    """A tree of hard links, in which only the edited files are files of their own."""
    try:
        shutil.copytree(original / "vllm", target / "vllm", copy_function=os.link)
    except OSError:
        shutil.rmtree(target / "vllm", ignore_errors=True)
        shutil.copytree(original / "vllm", target / "vllm")
    for name, pattern, replacement in edit:
        path = target / "vllm" / "v1" / name
        text, count = re.subn(pattern, replacement, path.read_text())
        if not count:
            raise ValueError(f"{pattern!r} is not in {name}")
        path.unlink()
        path.write_text(text)
    return target
