"""Budgets and pools with room for any request."""

from msgspec.structs import replace

from pagedcheck.spec.config import Config
from pagedcheck.spec.layout import Layout


def make_room(config: Config, like: Config | None = None) -> Config:
    """Raise each budget and pool until every request has room, and lower each threshold to fit.

    If the config is an edit of `like`, a limit that was tight there stays about as tight.
    """
    if config.max_media > config.max_model_len:
        config = replace(config, max_media=config.max_model_len)
    if config.connector is not None and config.is_tiered:
        host_blocks = max(config.connector.store_blocks, Layout(config, "main").min_host_blocks)
        config = replace(config, connector=replace(config.connector, store_blocks=host_blocks))
        config = replace(config, main=replace(config.main, admit_whole_prompt=True))
    for name, node in config.nodes.items():
        before = Layout(like, name) if like is not None and name in like.nodes else None
        threshold = min(node.long_prefill_threshold, config.max_model_len)
        least = 1 if before and before.has_tight_budget else Layout(config, name).min_budget
        budget, scheduled = max(node.token_budget, least), node.max_scheduled_tokens
        node = replace(
            node,
            token_budget=budget,
            max_scheduled_tokens=scheduled and min(max(scheduled, least), budget),
            long_prefill_threshold=threshold if node.chunked_prefill else 0,
            max_active_requests=min(node.max_active_requests, node.max_requests),
        )
        layout = Layout(replace(config, **{name: node}), name)
        blocks = max(node.num_blocks, layout.min_blocks)
        if before and before.has_tight_pool and node.num_blocks <= before.node.num_blocks:
            blocks = max(layout.start_up_blocks + node.num_blocks - before.start_up_blocks, 1)
        config = replace(config, **{name: replace(node, num_blocks=blocks)})
    return config
