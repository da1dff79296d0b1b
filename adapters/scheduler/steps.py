"""Reads a `SchedulerOutput` as a worker would. What it says to a connector is a translator's."""

from collections.abc import Mapping, Sequence
from typing import Any

from pagedcheck.adapters.drift import has, needed_by
from pagedcheck.adapters.planner.layers import own_groups
from pagedcheck.adapters.scheduler import step_fields
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Notes, StateCheckpoint, Step, Work


def translate(output: Any, layout: Layout, requests: Mapping[str, Any]) -> Step:
    config, notes = layout.config, Notes(output.total_num_scheduled_tokens)
    step = Step(
        work=_work(output, layout, requests) if output.num_scheduled_tokens else [],
        finished=output.finished_req_ids,
        preempted=output.preempted_req_ids or (),
        zero=_zeroed(output),
        copies=_copies(output),
        notes=notes,
        handle=output,
    )
    if layout.node.num_drafts:
        _read_drafts(output, step, layout)
    if config.connector is not None:
        _read_transfer_flags(output, notes)
    if layout.node.async_steps:
        _read_mask_flags(output, notes)
    if config.checkpoint_alignment:
        _read_checkpoints(output, step)
    if config.max_media or layout.encoder_len:
        _read_media(output, step, layout)
    if config.encoder_connector:
        _read_media_loads(output, step)
    if step_fields.UNREAD:
        step.unread = step_fields.first_in_use(output)
    return step


def _work(output: Any, layout: Layout, requests: Mapping[str, Any]) -> list[Work]:
    counts, drafts = output.num_scheduled_tokens, output.scheduled_spec_decode_tokens
    cached, work = output.scheduled_cached_reqs, []
    # Older releases list a resumed request as cached, and leave its tokens to the worker.
    resumed = cached.resumed_req_ids if has("CachedRequestData.resumed_req_ids") else ()
    for index, name in enumerate(cached.req_ids):
        start, blocks = cached.num_computed_tokens[index], cached.new_block_ids[index]
        each = Work(name, start, counts[name], len(drafts.get(name, ())), blocks)
        each.num_outputs = cached.num_output_tokens[index]
        if name in resumed:
            each.tokens = list(requests[name].all_token_ids)
        work.append(each)
    if layout.node.pipeline_stages > 1:
        _read_relayed(cached, work)
    for new in output.scheduled_new_reqs:
        name, start = new.req_id, new.num_computed_tokens
        tokens = list(new.prefill_token_ids or new.prompt_token_ids)
        each = Work(name, start, counts[name], len(drafts.get(name, ())), new.block_ids, tokens)
        if layout.replayed_window:
            _read_replay(new, each, layout)
        work.append(each)
    if layout.config.is_tiered:
        for each in work:
            each.blocks = each.blocks and each.blocks[own_groups(layout)]
    return work


@needed_by("pipeline")
def _read_relayed(cached: Any, work: list[Work]) -> None:
    for each, tokens in zip(work, cached.new_token_ids, strict=False):
        each.relayed = tokens


@needed_by("replayed-window")
def _read_replay(new: Any, work: Work, layout: Layout) -> None:
    if new.replay_start:
        work.replayed = new.replay_start + layout.replayed_window - work.start


@needed_by("mamba", "layers")
def _zeroed(output: Any) -> Sequence[int]:
    if not has("SchedulerOutput.new_block_ids_to_zero"):
        return ()
    return output.new_block_ids_to_zero or ()


@needed_by("partial-hits", "context-parallel")
def _copies(output: Any) -> Sequence[tuple[int, int]]:
    if not (has("SchedulerOutput.kv_cache_block_copies") and output.kv_cache_block_copies):
        return ()
    return [(copy.src_block_id, copy.dst_block_id) for copy in output.kv_cache_block_copies]


@needed_by("spec")
def _read_drafts(output: Any, step: Step, layout: Layout) -> None:
    step.skip_drafts = has("SchedulerOutput.skip_drafts") and output.skip_drafts
    if layout.node.dynamic_drafts:
        step.max_drafts = _dynamic_drafts(output)


@needed_by("dynamic-drafts")
def _dynamic_drafts(output: Any) -> int:
    return int(output.num_spec_tokens_to_schedule)


@needed_by("pd", "connector", "offloading")
def _read_transfer_flags(output: Any, notes: Notes) -> None:
    if has("SchedulerOutput.has_sync_kv_loads"):
        notes.loads_first = output.has_sync_kv_loads
    if has("SchedulerOutput.has_pending_kv_transfers"):
        notes.polls_transfers = output.has_pending_kv_transfers


@needed_by("structured-output")
def _read_mask_flags(output: Any, notes: Notes) -> None:
    if has("SchedulerOutput.pending_structured_output_tokens"):
        notes.mask_waits = output.pending_structured_output_tokens
    if has("SchedulerOutput.has_structured_output_spec_decode"):
        notes.mask_needs_drafts = output.has_structured_output_spec_decode


@needed_by("mamba-checkpoints")
def _read_checkpoints(output: Any, step: Step) -> None:
    if has("SchedulerOutput.mamba_prefill_checkpoints"):
        step.checkpoints = [
            StateCheckpoint(name, group, offset, block)
            for group, by_request in (output.mamba_prefill_checkpoints or {}).items()
            for name, (offset, block) in by_request.items()
        ]


@needed_by("multimodal", "cross-attention")
def _read_media(output: Any, step: Step, layout: Layout) -> None:
    step.dropped_media = output.free_encoder_mm_hashes
    for work in step.work:
        work.encodes = output.scheduled_encoder_inputs.get(work.request, ())
    if not layout.config.max_media:
        return
    step.media_inputs = inputs = [
        (new.req_id, index, feature.data is not None)
        for new in output.scheduled_new_reqs
        for index, feature in enumerate(new.mm_features)
    ]
    if has("SchedulerOutput.encoder_input_updates"):
        for name, updates in output.encoder_input_updates.items():
            inputs += [(name, index, data is not None) for index, data in updates.items()]


@needed_by("encoder-cache")
def _read_media_loads(output: Any, step: Step) -> None:
    loads = output.ec_connector_metadata
    step.loaded_media, step.awaits_media = list(loads.items.values()), loads.awaited
