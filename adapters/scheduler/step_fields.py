"""Notices a field of the step output that the adapter neither reads nor knows to be irrelevant.

It may carry an order that the simulated worker would miss, and the scheduler would get the blame.
"""

import dataclasses
from typing import Any

from vllm.v1.core.sched.output import CachedRequestData, NewRequestData, SchedulerOutput

from pagedcheck.adapters.drift import vocabulary
from pagedcheck.adapters.drift.renames import spellings
from pagedcheck.adapters.drift.usage import uses_in
from pagedcheck.adapters.trees.declarations import FILE, declarations_in, line_for
from pagedcheck.spec.errors import MOVED

IRRELEVANT = {
    "The simulated worker has it from the scenario": """
        sampling_params pooling_params lora_request all_token_ids
    """,
    "It is a hint to the kernels": "num_common_prefix_blocks has_structured_output_requests",
    "It is for a kind of request or connector that no scenario has": """
        prompt_embeds prompt_is_token_ids prompt_embeds_offset aux_output_connector_metadata
        kv_checksum_scheduled kv_checksums_to_send ec_manager_metadata block_table_updates
    """,
    "The scheduler keeps it for itself": """
        kv_connector_block_state encoder_cache_events encoder_cache_epoch num_invalid_spec_tokens
        scheduled_encoder_input_stats partial_tail_offloads
    """,
}
_READERS = (
    "adapters/scheduler/steps.py",
    "adapters/scheduler/stats.py",
    "adapters/scheduler/engine.py",
)


def _unread() -> list[tuple[type, dataclasses.Field[Any]]]:
    known = {use.name for file in _READERS for use in uses_in(file)}
    known.update(" ".join(IRRELEVANT.values()).split())
    known = {spelling for name in known for spelling in spellings(name)}
    kinds = (SchedulerOutput, NewRequestData, CachedRequestData)
    declared = declarations_in(vocabulary.current().root).irrelevant
    return [
        (kind, field)
        for kind in kinds
        for field in dataclasses.fields(kind)
        if field.name not in known and f"{kind.__name__}.{field.name}" not in declared
    ]


UNREAD = _unread()


def _reason(kind: type, field: dataclasses.Field[Any]) -> str:
    name = f"{kind.__name__}.{field.name}"
    return (
        f"{MOVED}: nothing reads {name}. If a worker acts on it, read it in"
        f" adapters/scheduler/steps.py. If it does not touch KV, add this line to {FILE} in the"
        f" tree's root: {line_for('irrelevant', name, 'why')}"
    )


def reasons() -> dict[str, str]:
    return {f"{kind.__name__}.{field.name}": _reason(kind, field) for kind, field in UNREAD}


def first_in_use(output: Any) -> str | None:
    """Of the unread fields, the first to which this step gives a value."""
    parts = (output, output.scheduled_cached_reqs, *output.scheduled_new_reqs)
    for kind, field in UNREAD:
        for value in (getattr(part, field.name) for part in parts if isinstance(part, kind)):
            if value is not field.default and not (hasattr(value, "__len__") and len(value) == 0):
                return _reason(kind, field)
    return None
