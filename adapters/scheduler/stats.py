"""Reads the statistics that vLLM's scheduler sends to its front ends."""

from collections.abc import Mapping
from typing import Any

from pagedcheck.adapters.drift import has
from pagedcheck.spec.protocols.engine import Step
from pagedcheck.spec.protocols.reports import Count, EngineReport, Usage

NEEDED_BY = ("stats",)
_COUNTS_ADMISSIONS = has("KVCacheManager.record_prefix_cache_stats")
"""Other releases count each lookup, also of a request that then has to wait."""


def count_drafts(runner_output: Any, step: Step) -> None:
    """Some releases leave it to the runner to say how many drafts it verified."""
    drafts = [work.num_drafts for work in step.work]
    if has("ModelRunnerOutput.num_drafted_tokens_per_req"):
        runner_output.num_drafted_tokens_per_req = drafts
    if has("ModelRunnerOutput.num_verified_tokens_per_req"):
        runner_output.num_verified_tokens_per_req = drafts


def note(
    report: EngineReport, step: Step, by_client: Mapping[int, Any], usable_blocks: int
) -> None:
    for client, batch in by_client.items():
        ended = [(client, name) for name in batch.finished_requests or ()]
        report.ended = [*report.ended, *ended]
        if batch.scheduler_stats is not None:
            report.counts = _counts(batch.scheduler_stats, step.handle, usable_blocks)


def _counts(stats: Any, output: Any, usable_blocks: int) -> dict[Count, int]:
    """`output` is the step's `SchedulerOutput`. What a release does not keep is left out."""
    drafts = stats.spec_decoding_stats
    found: dict[Count, int] = {
        "running requests": stats.num_running_reqs,
        "waiting requests": stats.num_waiting_reqs,
        "used blocks": round(stats.kv_cache_usage * usable_blocks),
        "verifications": drafts.num_drafts if drafts else 0,
        "accepted drafts": drafts.num_accepted_tokens if drafts else 0,
    }
    if has("SchedulerStats.num_skipped_waiting_reqs"):
        found["waiting requests"] += stats.num_skipped_waiting_reqs
    if drafts and has("SpecDecodingStats.num_verified_tokens"):
        found["verified drafts"] = drafts.num_verified_tokens
    if has("SchedulerStats.num_preempted_reqs"):
        found["preemptions"] = stats.num_preempted_reqs
    if has("SchedulerStats.num_kv_fetch_reqs_by_stage") and stats.num_kv_fetch_reqs_by_stage:
        found["loading requests"] = stats.num_kv_fetch_reqs_by_stage["in_progress"]
    if has("SchedulerStats.queued_workload") and (queued := stats.queued_workload):
        found["queued requests"] = queued.num_prefill_requests + queued.num_decode_requests
    if _COUNTS_ADMISSIONS:
        cache = stats.prefix_cache_stats
        found["tokens looked up"] = cache.queries + cache.preempted_queries
        found["tokens hit"] = cache.hits + cache.preempted_hits
        if loads := stats.connector_prefix_cache_stats:
            found["tokens loaded"] = loads.hits + loads.preempted_hits
    if has("SchedulerOutput.iteration_details") and (details := output.iteration_details):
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
    if has("EngineCoreOutput.prefill_stats"):
        prefill = output.prefill_stats
        found.cached_tokens = prefill.num_cached_tokens if prefill else 0
        if prefill and has("PrefillStats.num_cache_creation_tokens"):
            found.stored_tokens = prefill.num_cache_creation_tokens
    if output.finish_reason is not None and has("EngineCoreOutput.spec_decode_metrics"):
        histogram = output.spec_decode_metrics.histogram if output.spec_decode_metrics else ()
        found.accepted_drafts = sum(drafts * steps for drafts, steps in enumerate(histogram))
    return found
