"""The other fields of the configs that shape scheduling: drawn in some other way, or set aside.

With `options.py`, these lists name every field. A test holds them to the newest release, so that
a new option can't go unnoticed.
"""

DRAWN = {
    "SchedulerConfig": """
        async_scheduling_depth disable_hybrid_kv_cache_manager enable_prefill_hold
        encoder_cache_size runner_type scheduler_cls
    """,
    "CacheConfig": """
        block_size enable_mamba_shared_prefix_checkpoint prefix_cache_retention_interval
        prefix_match_unit
    """,
    "SpeculativeConfig": """
        method model num_speculative_tokens num_speculative_tokens_per_batch_size
    """,
    "KVTransferConfig": """
        engine_id kv_buffer_device kv_connector kv_connector_extra_config kv_connector_module_path
        kv_load_failure_policy kv_role
    """,
}

SET_ASIDE = {
    "vLLM works it out from the other fields": """
        is_multimodal_model max_num_encoder_input_tokens user_specified_block_size kv_cache_layout
        is_attention_free sliding_window sliding_window_cache_dtype mamba_page_size_padded
        skip_page_size_padded num_gpu_blocks num_cpu_blocks effective_attention_block_size
        kv_cache_size_tokens kv_cache_max_concurrency hash_block_size cache_hit_alignment_tokens
        _block_size_resolved _extensible_kv_cache_resolved use_kda_recoverssm custom_method
        resolved_draft_num_redundant_experts target_model_config target_parallel_config
        draft_model_config draft_parallel_config parallel_drafting
    """,
    "It only shapes the layers that the workers report, and those are drawn": """
        cache_dtype kv_cache_dtype kv_cache_dtype_skip_layers mamba_block_size mamba_cache_dtype
        mamba_ssm_cache_dtype swa_bounded_replay use_replayssm replayssm_buffer_len
        draft_decode_context_parallel_size
    """,
    "It only sizes a pool, and the sizes are drawn": """
        gpu_memory_utilization kv_cache_memory_bytes enable_extensible_kv_cache kv_offloading_size
        kv_offloading_backend
    """,
    "It only says when prefills are throttled, and the scenario says that": """
        prefill_schedule_interval prefill_hold_ttft_weight prefill_hold_max_wait
    """,
    "It only says which drafts are made or accepted, and the scenario says that": """
        prompt_lookup_max prompt_lookup_min suffix_decoding_max_tree_depth
        suffix_decoding_max_cached_requests suffix_decoding_corpus_tokens
        suffix_decoding_max_spec_factor suffix_decoding_min_token_prob rejection_sample_method
        synthetic_acceptance_rates synthetic_acceptance_length draft_sample_method
        draft_temperature_scale dspark_draft_topk xpress_topc speculator_options fly_window_size
        fly_entropy_threshold fly_entropy_top_k
    """,
    "Only the front end reads it": "max_num_queued_reqs max_num_queued_tokens stream_interval",
    "Only the model runner acts on it": """
        kv_sharing_fast_prefill enable_adaptive_verification prefill_skip_draft_verification
        prefill_context_kv_only max_model_len
    """,
    "It says how the drafter's weights are loaded or run": """
        enforce_eager subfolder draft_tensor_parallel_size draft_enable_eplb tensor_parallel_size
        quantization moe_backend attention_backend revision code_revision draft_load_config
        index_share_for_mtp_iteration draft_lm_head_quantization use_local_argmax_reduction
    """,
    "It needs the connector's worker half, which is not run": """
        kv_port enable_permute_local_kv enable_kv_checksum
    """,
}
