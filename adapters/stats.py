"""Reads the statistics that vLLM's scheduler sends to its front ends."""

from typing import Any

from vllm.v1.core.kv_cache_manager import KVCacheManager

from pagedcheck.spec.reports import Count, Usage

_COUNTS_ADMISSIONS = hasattr(KVCacheManager, "record_prefix_cache_stats")
"""Other releases count each lookup, also of a request that then has to wait."""


def counts(stats: Any, output: Any, usable_blocks: int) -> dict[Count, int]:
    """`output` is the step's `SchedulerOutput`. What a release does not keep is left out."""
    drafts = stats.spec_decoding_stats
    found: dict[Count, int] = {
        "running requests": stats.num_running_reqs,
        "waiting requests": stats.num_waiting_reqs + getattr(stats, "num_skipped_waiting_reqs", 0),
        "used blocks": round(stats.kv_cache_usage * usable_blocks),
        "verifications": drafts.num_drafts if drafts else 0,
        "accepted drafts": drafts.num_accepted_tokens if drafts else 0,
    }
    if hasattr(drafts, "num_verified_tokens"):
        found["verified drafts"] = drafts.num_verified_tokens
    if hasattr(stats, "num_preempted_reqs"):
        found["preemptions"] = stats.num_preempted_reqs
    if stages := getattr(stats, "num_kv_fetch_reqs_by_stage", None):
        found["loading requests"] = stages["in_progress"]
    if queued := getattr(stats, "queued_workload", None):
        found["queued requests"] = queued.num_prefill_requests + queued.num_decode_requests
    if _COUNTS_ADMISSIONS:
        cache = stats.prefix_cache_stats
        found["tokens looked up"] = cache.queries + cache.preempted_queries
        found["tokens hit"] = cache.hits + cache.preempted_hits
        if loads := stats.connector_prefix_cache_stats:
            found["tokens loaded"] = loads.hits + loads.preempted_hits
    if details := getattr(output, "iteration_details", None):
        found["scheduled requests"] = details.num_prefill_requests + details.num_decode_requests
        found["scheduled tokens"] = details.num_prefill_tokens + details.num_decode_tokens
        found["decoding requests"] = details.num_decode_requests
        found["decoding tokens"] = details.num_decode_tokens
        found["encoded items"] = details.num_encoder_inputs
        found["encoded tokens"] = details.num_encoder_output_tokens
    return found


def usage(output: Any) -> Usage:
    """Of an `EngineCoreOutput`."""
    found = Usage([event.type.name.lower() for event in output.events or ()])
    if hasattr(output, "prefill_stats"):
        prefill = output.prefill_stats
        found.cached_tokens = prefill.num_cached_tokens if prefill else 0
        found.stored_tokens = getattr(prefill, "num_cache_creation_tokens", None)
    if output.finish_reason is not None and hasattr(output, "spec_decode_metrics"):
        histogram = output.spec_decode_metrics.histogram if output.spec_decode_metrics else ()
        found.accepted_drafts = sum(drafts * steps for drafts, steps in enumerate(histogram))
    return found
