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
    within: str = ""
    """A function, in which only the first `old` is replaced. Default: all in the file."""

    @property
    def edit(self) -> tuple[str, str, str]:
        module = re.match(r"(.*?)\.([A-Z]\w*\.)?\w+$", self.kernel)
        file = self.file or f"{module[1].replace('.', '/')}.py"
        if self.within:
            return file, rf"(?s)(def {self.within}\(.*?){re.escape(self.old)}", rf"\g<1>{self.new}"
        return file, re.escape(self.old), self.new


def wraps(test: str, module: str, function: str, offset: str) -> Fault:
    """An offset is cut to 32 bits, in a module under `attention/ops`."""
    file = f"attention/ops/{module}.py"
    return Fault(f"far-{test}", offset, f"({offset}).to(tl.int32)", file, "0.36.0", function)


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
WRITE, UNIFIED = "triton_reshape_and_cache_flash", "triton_unified_attention"
DECODE, SPARSE = "triton_decode_attention", "rocm_aiter_mla_sparse"
TURBO, SOA = "triton_turboquant", "turboquant_soa/triton_turboquant"
ULTRA = "ultraquant/triton"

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

    "offset wraps: KV write": Fault("far-unified", "block_idx * block_stride", "(block_idx * block_stride).to(tl.int32)", f"attention/ops/{WRITE}.py", "0.36.0"),
    "offset wraps: unified keys": wraps("unified", UNIFIED, "kernel_unified_attention", "physical_block_idx[None, :] * stride_k_cache_0"),
    "offset wraps: unified heads": wraps("unified", UNIFIED, "kernel_unified_attention", "kv_head_idx * stride_v_cache_2"),
    "offset wraps: descriptor base": wraps("descriptors", UNIFIED, "_load_kv_tile_td", "physical_block_idx_scalar * stride_cache_0"),
    "offset wraps: diffkv write": wraps("diffkv", WRITE, "reshape_and_cache_kernel_flash_diffkv", "block_idx * block_stride"),
    "offset wraps: diffkv values": wraps("diffkv", f"{UNIFIED}_diffkv", "kernel_unified_attention_diffkv", "physical_block_idx[:, None] * stride_v_cache_0"),
    "offset wraps: decode values": wraps("decode", DECODE, "_fwd_kernel_stage1", "kv_page_number * stride_buf_vpbs"),
    "offset wraps: grouped decode values": wraps("grouped-decode", DECODE, "_fwd_grouped_kernel_stage1", "kv_page_number * stride_buf_vpbs"),
    "offset wraps: MLA decode": wraps("mla-decode", DECODE, "_fwd_grouped_kernel_stage1", "kv_page_number * stride_buf_kpbs"),
    "offset wraps: MLA verification": wraps("mla-verify", DECODE, "_verify_tile_off", "kv_page_number * stride_buf_kpbs"),
    "offset wraps: prefix keys": wraps("chunked-prefill", "prefix_prefill", "_paged_kv_cache_offsets", "bn[None, :] * stride_k_cache_bs"),
    "offset wraps: paged decode keys": wraps("chunked-prefill", "chunked_prefill_paged_decode", "kernel_paged_attention_2d", "p_block_idx[None, :] * stride_k_cache_0"),
    "offset wraps: ALiBi prefix keys": wraps("alibi-prefill", "prefix_prefill", "_fwd_kernel_alibi", "bn[None, :] * stride_k_cache_bs"),
    "offset wraps: int8 scale write": wraps("int8", WRITE, "_reshape_cache_per_token_head", "blk * stride_ks_blk"),
    "offset wraps: int8 scale read": wraps("int8", UNIFIED, "kernel_unified_attention", "physical_block_idx * stride_vs_blk"),
    "offset wraps: int4 write": wraps("int4", "int4_per_token_head", "_reshape_cache_int4_kernel", "blk * stride_vc_blk"),
    "offset wraps: int4 read": wraps("int4", "int4_per_token_head", "_attn_packed", "physical_block_idx[None, :] * stride_k_cache_0"),
    "offset wraps: TurboQuant write": wraps("turboquant", f"{TURBO}_store", "_tq_fused_store_mse", "blk * stride_cache_block"),
    "offset wraps: TurboQuant fp8 write": wraps("turboquant-fp8", f"{TURBO}_store", "_tq_fused_store_fp8", "blk * stride_cache_block"),
    "offset wraps: TurboQuant decode": wraps("turboquant", f"{TURBO}_decode", "_tq_decode_stage1", "block_nums * stride_cache_block"),
    "offset wraps: TurboQuant unpacking": wraps("turboquant", f"{TURBO}_decode", "_tq_full_dequant_kv", "block_num * stride_cache_block"),
    "offset wraps: SoA write": wraps("turboquant-soa", f"{SOA}_store", "_tq_fused_store_mse", "blk * stride_cache_block"),
    "offset wraps: SoA fp8 write": wraps("turboquant-soa-fp8", f"{SOA}_store", "_tq_fused_store_fp8", "blk * stride_cache_block"),
    "offset wraps: SoA decode": wraps("turboquant-soa", f"{SOA}_decode", "_tq_decode_stage1", "block_nums * stride_cache_block"),
    "offset wraps: SoA unpacking": wraps("turboquant-soa", f"{SOA}_decode", "_tq_full_dequant_kv", "block_num * stride_cache_block"),
    "offset wraps: SoA 2D attention": wraps("turboquant-soa", f"{SOA}_unified_attention", "kernel_tq_unified_attention_2d", "physical_block_idx * stride_cache_block"),
    "offset wraps: SoA 3D attention": wraps("turboquant-soa", f"{SOA}_unified_attention", "kernel_tq_unified_attention_3d", "physical_block_idx * stride_cache_block"),
    "offset wraps: UltraQuant write": wraps("ultraquant", f"{ULTRA}_store", "_ultraquant_store_kernel", "blk * stride_cache_block"),
    "offset wraps: UltraQuant unpacking": wraps("ultraquant", f"{ULTRA}_dequant", "_ultraquant_full_dequant_kv", "block_num * stride_cache_block"),
    "offset wraps: UltraQuant 2D attention": wraps("ultraquant", f"{ULTRA}_unified_attention", "kernel_ultraquant_unified_attention_2d", "physical_block_idx * stride_cache_block"),
    "offset wraps: UltraQuant 3D attention": wraps("ultraquant", f"{ULTRA}_unified_attention", "kernel_ultraquant_unified_attention_3d", "physical_block_idx * stride_cache_block"),
    "offset wraps: sparse prefill": wraps("sparse-prefill", SPARSE, "_sparse_attn_prefill_ragged_kernel", "_sparse_kv_row_offset(safe_slot[:, None], kv_stride_n)"),
    "offset wraps: sparse decode": wraps("sparse-decode", SPARSE, "_sparse_attn_decode_ragged_bf16_partial_kernel", "_sparse_kv_row_offset(safe_slot[:, None], kv_stride_n)"),
    "offset wraps: sparse fp8 decode": wraps("sparse-fp8-decode", SPARSE, "_sparse_attn_decode_ragged_kernel", "block_idx.to(tl.int64) * main_cache_stride0"),
    "offset wraps: split sparse fp8 decode": wraps("sparse-fp8-decode", SPARSE, "_sparse_attn_decode_partial_kernel", "block_idx.to(tl.int64) * main_cache_stride0"),
    "offset wraps: chunked sparse fp8 decode": wraps("sparse-fp8-decode", SPARSE, "_sparse_attn_decode_chunked_partial_loaded_tile", "block_idx.to(tl.int64) * cache_stride0"),
    "offset wraps: indexer write": wraps("indexer", SPARSE, "_indexer_k_quant_and_cache_kernel", "block_id * kv_cache_scale_stride"),
    "offset wraps: indexer gather": wraps("indexer", SPARSE, "_cp_gather_indexer_quant_cache_kernel", "safe_block_id * kv_cache_scale_stride"),
    "offset wraps: gfx950 indexer gather": wraps("indexer", SPARSE, "_cp_gather_indexer_quant_cache_gfx950_kernel", "safe_block_id * kv_cache_scale_stride"),
    "offset wraps: indexer logits": wraps("indexer-logits", SPARSE, "_fp8_paged_mqa_logits_decode_kernel", "page * stride_kvblk_f32"),
    "offset wraps: MXFP4 write": wraps("mxfp4-store", "mxfp4_mla/store", "_mxfp4_mla_store_kernel", "physical_row * ROW_BYTES"),
    "offset wraps: MXFP4 read": wraps("mxfp4-read", "mxfp4_mla/read", "_load_mxfp4_rows", "slots[:, None].to(tl.int64) * row_pitch"),
    "offset wraps: segmented attention": Fault("far-segmented", "tl.int64", "tl.int32", "attention/ops/segmented_attention.py", "0.36.0"),
    "offset wraps: zeroing": Fault("far-zero-blocks", "block_id.to(tl.int64) * block_stride_el.to(tl.int64)", "(block_id * block_stride_el).to(tl.int32)", "worker/utils.py", "0.36.0"),
    "offset wraps: copy": Fault("far-copy-blocks", "src = tl.load(runs_ptr + run)", "src = (tl.load(runs_ptr) + (tl.load(runs_ptr + run) - tl.load(runs_ptr)).to(tl.int32))", "worker/utils.py", "0.36.0"),
}  # fmt: skip
