"""Reads a `SchedulerOutput` as a worker would. What it says to a connector is a translator's."""

from collections.abc import Mapping
from typing import Any

from pagedcheck.adapters.cache_groups import own_groups
from pagedcheck.spec.engine import Notes, Step, Work
from pagedcheck.spec.layout import Layout


def translate(output: Any, layout: Layout, requests: Mapping[str, Any]) -> Step:
    step = Step(
        work=_work(output, layout, requests) if output.num_scheduled_tokens else [],
        finished=output.finished_req_ids,
        preempted=output.preempted_req_ids or (),
        zero=output.new_block_ids_to_zero or (),
        skip_drafts=getattr(output, "skip_drafts", False),
        dropped_media=output.free_encoder_mm_hashes,
        notes=Notes(
            output.total_num_scheduled_tokens,
            getattr(output, "has_sync_kv_loads", None),
            getattr(output, "has_pending_kv_transfers", None),
            output.pending_structured_output_tokens,
            getattr(output, "has_structured_output_spec_decode", None),
        ),
        handle=output,
    )
    if copies := getattr(output, "kv_cache_block_copies", None):
        step.copies = [(copy.src_block_id, copy.dst_block_id) for copy in copies]
    if layout.node.dynamic_drafts:
        step.max_drafts = output.num_spec_tokens_to_schedule
    if layout.config.max_media:
        step.media_inputs = _media_inputs(output)
    if layout.config.encoder_connector:
        loads = output.ec_connector_metadata
        step.loaded_media, step.awaits_media = list(loads.items.values()), loads.awaited
    return step


def _work(output: Any, layout: Layout, requests: Mapping[str, Any]) -> list[Work]:
    counts, drafts = output.num_scheduled_tokens, output.scheduled_spec_decode_tokens
    cached, work = output.scheduled_cached_reqs, []
    # Older releases list a resumed request as cached, and leave its tokens to the worker.
    resumed = getattr(cached, "resumed_req_ids", ())
    for index, name in enumerate(cached.req_ids):
        start, blocks = cached.num_computed_tokens[index], cached.new_block_ids[index]
        each = Work(name, start, counts[name], len(drafts.get(name, ())), blocks)
        each.num_outputs = cached.num_output_tokens[index]
        if name in resumed:
            each.tokens = list(requests[name].all_token_ids)
        if cached.new_token_ids:
            each.relayed = cached.new_token_ids[index]
        work.append(each)
    for new in output.scheduled_new_reqs:
        name, start = new.req_id, new.num_computed_tokens
        tokens = list(new.prefill_token_ids or new.prompt_token_ids)
        each = Work(name, start, counts[name], len(drafts.get(name, ())), new.block_ids, tokens)
        if layout.replayed_window and new.replay_start:
            each.replayed = new.replay_start + layout.replayed_window - start
        work.append(each)
    if layout.config.is_tiered:
        for each in work:
            each.blocks = each.blocks and each.blocks[own_groups(layout)]
    if encodes := output.scheduled_encoder_inputs:
        for each in work:
            each.encodes = encodes.get(each.request, ())
    return work


def _media_inputs(output: Any) -> list[tuple[str, int, bool]]:
    inputs = [
        (new.req_id, index, feature.data is not None)
        for new in output.scheduled_new_reqs
        for index, feature in enumerate(new.mm_features)
    ]
    for name, updates in getattr(output, "encoder_input_updates", {}).items():
        inputs += [(name, index, data is not None) for index, data in updates.items()]
    return inputs
