"""The configurations that the reference does not model. vLLM says for itself which it takes."""

from collections.abc import Iterator
from itertools import chain

from pagedcheck.spec.config import RARE_KINDS, STORE_CONNECTORS, plain
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.scenario import Arrive

Limits = Iterator[tuple[object, str]]
_REQUEST_KEYS = """
    event request prompt max_tokens min_tokens samples stop_at priority salt accepts proposes
    disaggregated external_tokens deferred_lookups load_failure external_persists adapter media
    turns turn_options
"""


def beyond_the_reference(layout: Layout) -> str | None:
    """The end of a sentence that begins "the reference"."""
    limits = (limit for kind in (_options, _model, _sizes, _media) for limit in kind(layout))
    return next((reason for is_beyond, reason in limits if is_beyond), None)


def beyond_in_a_request(arrive: Arrive) -> str | None:
    if others := sorted(plain(arrive).keys() - _REQUEST_KEYS.split()):
        return f"has no {', '.join(others)}"
    if arrive.has_options:
        return "has no options for a turn but its limits and media"
    media = chain(arrive.media, *(turn.media for turn in arrive.turn_options))
    return "has no partly embedded media" if any(item.breaks for item in media) else None


def _options(layout: Layout) -> Limits:
    config, node = layout.config, layout.node
    yield config.runner, "has no model runner"
    yield node.dynamic_drafts, "has no dynamic drafts"
    reports = config.encoder_connector or config.audits_memory or node.stats
    yield reports, "has no encoder connector, memory audit or statistics"
    yield node.scheduler != "default" or node.prefill_hold, "has one scheduler, without a hold"
    yield config.encoder_only or config.context_parallel > 1, "runs a whole model on one rank"


def _model(layout: Layout) -> Limits:
    config, groups = layout.config, layout.config.groups
    kinds, sizes = [group.kind for group in groups], {group.block_size for group in groups}
    offloads = config.connector is not None and config.connector.kind in STORE_CONNECTORS
    yield offloads and kinds != ["full"], "offloads only a single group of full attention"
    checkpoints = config.checkpoint_alignment or config.junction_checkpoints
    is_rare = config.is_tiered or config.has_group(*RARE_KINDS) or config.chunk_alignment
    is_unusual = any(group.precision != "fp16" or group.reads_first for group in groups)
    yield checkpoints or is_rare or is_unusual, "does not model this kind of cache"
    needs_full = len(groups) > 1 or layout.lookahead.slots or not groups[0].follows_tokens
    yield needs_full and kinds[0] != "full", "takes full attention as its first group"
    yield config.match_unit and set(kinds) != {"full", "mamba"}, "has no partial hits in windows"
    needs_equal = "mamba" in kinds or "chunked-local" in kinds
    fit = len(sizes) == 1 if needs_equal else all(max(sizes) % size == 0 for size in sizes)
    yield not fit, "does not model these block sizes together"


def _sizes(layout: Layout) -> Limits:
    config, node, groups = layout.config, layout.node, layout.groups
    blocks = 1 + sum(map(layout.max_blocks_held, groups))  # It gives each layer a group.
    yield node.num_blocks < blocks, "needs a pool with room for the longest request"
    yield layout.has_tight_budget, "needs a token budget with room for any request's step"
    yield layout.has_long_drafts, "needs blocks of cached states that are longer than the drafts"
    chunks = [group.window % group.block_size for group in groups if group.kind == "chunked-local"]
    yield any(chunks), "needs local chunks of whole blocks"
    retention = (node.retention_interval or 0) % layout.scheduler_block_size
    yield retention, "needs a retention interval of whole blocks"
    unit = config.match_unit
    yield unit and layout.scheduler_block_size % unit, "needs a match unit that divides a block"
    threshold = node.long_prefill_threshold
    yield threshold and not node.chunked_prefill, "has no threshold without chunks"


def _media(layout: Layout) -> Limits:
    config, node, ahead = layout.config, layout.node, layout.lookahead
    yield config.spare_media, "has an encoder cache as large as its encoder budget"
    is_deep = ahead.reads > 1
    yield config.max_media and is_deep, "can't keep a deep lookahead and its media in one chunk"
    has_own_cuts = layout.recurrent and (node.prefix_cache or config.prefill)
    must_cut = has_own_cuts or node.token_budget - ahead.inputs < config.max_media
    yield node.whole_media and must_cut, "can't keep media whole in this configuration"
