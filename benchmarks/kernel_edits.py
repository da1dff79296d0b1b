"""A subtle fault for each kernel: a substitution in a file under `vllm/v1/`, for `edited_copy`."""

import re
from typing import NamedTuple


class Fault(NamedTuple):
    kernel: str
    """As reports name it, or the name of a composite test."""
    old: str
    new: str
    file: str = ""
    """Default: the kernel's own module."""
    release: str = "0.35.0"

    @property
    def edit(self) -> tuple[str, str, str]:
        module = re.match(r"(.*?)\.([A-Z]\w*\.)?\w+$", self.kernel)
        file = self.file or f"{module[1].replace('.', '/')}.py"
        return file, re.escape(self.old), self.new


BUFFERS, TABLES, INPUTS = (
    f"worker.gpu.{m}" for m in ("buffer_utils", "block_table", "input_batch")
)
PENALTIES = "worker.gpu.sample.penalties"
ATTENTION = "attention.ops.triton_unified_attention"
MAMBA = "worker.mamba_utils"
SAMPLER = "worker.gpu.spec_decode.rejection_sampler"
REJECTION = "worker.gpu.spec_decode.rejection_sampler_utils"
REJECTION_FILE = "worker/gpu/spec_decode/rejection_sampler_utils.py"
EAGLE = "worker.gpu.spec_decode.target_dependent_ar.speculator"
V1_SAMPLER, V1_EAGLE = "sample.rejection_sampler", "spec_decode.utils"
V1 = {"release": "0.33.0"}

FAULTS: dict[str, Fault] = {
    "staged write repeats its first chunk": Fault(f"{BUFFERS}._apply_write_kernel", "tl.program_id(1) * BLOCK_SIZE + tl.arange", "tl.arange"),
    "gather hides a block of the window": Fault(f"{TABLES}._gather_block_tables_kernel", "tl.maximum(first_pos - reach, 0)", "tl.maximum(first_pos - reach + 1, 0)"),
    "slot padding starts a token late": Fault(f"{TABLES}._compute_slot_mappings_kernel", "range(actual_num_tokens, max", "range(actual_num_tokens + 1, max"),
    "lookahead reads past the prompt": Fault(f"{INPUTS}._prepare_prefill_inputs_kernel", "(pos < prefill_len)", "(pos <= prefill_len)"),
    "padding program clears a live length": Fault(f"{INPUTS}._prepare_pos_seq_lens_kernel", "tl.range(num_reqs, max_num_reqs, BLOCK_SIZE)", "tl.range(num_reqs - 1, max_num_reqs, BLOCK_SIZE)"),
    "first decode keeps a stale token": Fault(f"{INPUTS}._combine_sampled_and_draft_tokens_kernel", "first_logit_seq_pos >= prefill_len", "first_logit_seq_pos > prefill_len"),
    "expansion writes one row too many": Fault(f"{INPUTS}._expand_idx_mapping_kernel", "mask = block < num_tokens", "mask = block <= num_tokens"),
    "last chunk samples nothing": Fault(f"{INPUTS}._get_num_sampled_and_rejected_kernel", "seq_len < prefill_len", "seq_len <= prefill_len"),
    "last sampled token is the first": Fault(f"{INPUTS}._post_update_kernel", "sampled_tokens_stride + num_sampled - 1", "sampled_tokens_stride"),
    "count advances in batch order": Fault(f"{INPUTS}._post_update_num_computed_tokens_kernel", "tl.load(idx_mapping_ptr + batch_id)", "batch_id"),
    "first output is not counted": Fault(f"{PENALTIES}._bincount_kernel", "mask &= block >= prompt_len", "mask &= block > prompt_len"),
    "placeholder is penalised as token 0": Fault(f"{PENALTIES}._penalties_kernel", "block == prev_token", "block == tl.maximum(prev_token, 0)"),
    "padding token is written": Fault("attention.ops.triton_reshape_and_cache_flash.reshape_and_cache_kernel_flash", "if slot_idx < 0:", "if slot_idx < -1:"),
    "window is a token too wide": Fault(f"{ATTENTION}.kernel_unified_attention", "sw_left = (query_abs_pos - seq_offset) < SLIDING", "sw_left = (query_abs_pos - seq_offset) <= SLIDING", "attention/ops/triton_attention_helpers.py"),
    "segments are not rescaled": Fault(f"{ATTENTION}.reduce_segments", "segm_output *= segment_scale[:, None]", "pass"),
    "zeroing runs past the page": Fault("worker.utils._zero_kv_blocks_kernel", "mask=cols < page_size_el", "mask=cols <= page_size_el"),
    "copy drops its last word": Fault("worker.utils._copy_runs_kernel", "mask = offsets < tl.load(runs_ptr", "mask = offsets + 1 < tl.load(runs_ptr"),
    "state index is late at a boundary": Fault(f"{MAMBA}.get_aligned_state_indices_multi_group_kernel", "(seq_lens - 1) // CACHE", "seq_lens // CACHE"),
    "accepted count survives a move": Fault(f"{MAMBA}.preprocess_mamba_align_fused_kernel", "(state_idx >= 0) & (state_idx != new", "(state_idx > 0) & (state_idx != new"),
    "first entry is not copied forward": Fault(f"{MAMBA}.precopy_mamba_align_fused_kernel", "if src_col < 0 or src_col == dst_col", "if src_col <= 0 or src_col == dst_col"),
    "checkpoint misses an exact boundary": Fault(f"{MAMBA}.postprocess_mamba_fused_kernel", "aligned_new_computed >= num_tokens_running_state", "aligned_new_computed > num_tokens_running_state", "worker/replayssm_utils.py"),
    "padded rows are verified as drafts": Fault(f"{SAMPLER}._gather_draft_sampled_kernel", "(pos - local_pos < prefill_len)", "(pos < prefill_len)"),
    "flattening drops the bonus token": Fault(f"{SAMPLER}._flatten_sampled_kernel", "for i in range(num_sampled):", "for i in range(num_sampled - 1):"),
    "argmax forgets its tile": Fault(f"{REJECTION}._compute_local_logits_stats_kernel", "        token_id = block_idx * BLOCK_SIZE + idx", "        token_id = idx"),
    "placeholder is verified as token 0": Fault(f"{REJECTION}._rejection_kernel", "is_valid_draft = draft_sampled >= 0", "is_valid_draft = draft_sampled >= -1"),
    "rejected draft is sampled again": Fault(f"{REJECTION}._resample_kernel", "block != rejected_draft_token", "block != -1"),
    "greedy bonus token is left out": Fault(f"{REJECTION}._insert_resampled_kernel", "if temp == 0.0 and not is_bonus:\n        # Greedy + non-bonus token. The", "if temp == 0.0:\n        # The"),
    "joint ratio forgets the prefix": Fault(f"{REJECTION}._compute_cumulative_log_p_kernel", "tl.minimum(log_p + (target_logprob", "tl.minimum((target_logprob"),
    "residual mass reads before its request": Fault(f"{REJECTION}._compute_local_residual_mass_kernel", "cumulative_log_p_ptr + logit_idx - 1", "cumulative_log_p_ptr + logit_idx - 2"),
    "drafter keeps rejected tokens": Fault(f"{EAGLE}._prepare_prefill_inputs_kernel", "query_len -= num_rejected", "pass"),
    "draft context passes the limit": Fault(f"{EAGLE}._prepare_decode_inputs_kernel", "max_model_len)\n    tl.store(seq_lens_ptr + req_idx, seq_len)", "max_model_len + 1)\n    tl.store(seq_lens_ptr + req_idx, seq_len)"),
    "last draft is fed back": Fault(f"{EAGLE}._update_draft_inputs_kernel", "step >= num_speculative_steps - 1", "step >= num_speculative_steps"),

    "V1 slot ignores the stripe": Fault("worker.block_table.ComputeSlotMappingKernel.kernel", "virtual_block_offsets % CP_KV_CACHE_INTERLEAVE_SIZE", "0", **V1),
    "V1 synthetic greedy accepts a placeholder": Fault(f"{V1_SAMPLER}.rejection_greedy_sample_kernel", " and draft_token_id >= 0", "", **V1),
    "V1 ratio ignores the drafter": Fault(f"{V1_SAMPLER}.rejection_random_sample_kernel", "target_prob / draft_prob >= uniform_prob", "target_prob >= uniform_prob", **V1),
    "V1 recovery ignores the drafter": Fault(f"{V1_SAMPLER}.sample_recovered_tokens_kernel", "tl.maximum(target_prob - draft_prob, 0.0)", "target_prob", **V1),
    "V1 expansion replaces nothing": Fault(f"{V1_SAMPLER}.expand_kernel", "replace_to, src_val)", "src_val, src_val)", **V1),
    "V1 placeholder is the next token": Fault(f"{V1_EAGLE}.eagle_prepare_next_token_padded_kernel", "(token_ids != -1) & ", "", **V1),
    "V1 chunk counts a rejection": Fault(f"{V1_EAGLE}.eagle_prepare_inputs_padded_kernel", "tl.where(num_draft_tokens > 0,", "tl.where(num_draft_tokens >= 0,", **V1),
    "V1 draft writes at the limit": Fault(f"{V1_EAGLE}.eagle_step_slot_mapping_metadata_kernel", "new_position >= max_model_len", "new_position > max_model_len", **V1),

    "slot keeps its last request's drafts": Fault("padded-input-ids", "self.draft_tokens[req_idx].zero_()", "pass", "worker/gpu/states.py"),
    "acceptance ignores the drafter": Fault("distribution", "tl.log(u) + draft_logprob", "tl.log(u)", REJECTION_FILE),
    "padding resamples from a residual": Fault("distribution", "if is_bonus or not is_valid_rejected_draft:", "if is_bonus:", REJECTION_FILE),
    "block threshold ignores the residual": Fault("block-distribution", "h = tl.where(denom > 0.0, residual_mass / denom, 1.0)", "h = 1.0", REJECTION_FILE),
    "resumed request appends to a stale table": Fault("end-to-end", "start = self.num_blocks.np[i, req_index] if not overwrite else 0", "start = self.num_blocks.np[i, req_index]", "worker/gpu/block_table.py"),
    "V1 input ids are not clamped": Fault("v1-padded-input-ids", ".clamp_(min=0)", "", "worker/gpu_model_runner.py", **V1),
    "V1 placeholder is penalised as token 0": Fault("v1-penalties", "output_tokens_t == -1, vocab_size", "output_tokens_t == -1, 0", "sample/ops/penalties.py", **V1),
    "V1 recovery may repeat the draft": Fault("v1-distribution", "(vocab_mask & (vocab_offset != draft_token_id))", "vocab_mask", "sample/rejection_sampler.py", **V1),
}  # fmt: skip
