"""The sizes that follow from a configuration, for one node."""

import math

from msgspec.structs import replace

from pagedcheck.spec import rules
from pagedcheck.spec.config import CacheGroup, Config, NodeName, Role
from pagedcheck.spec.drafters import lookahead

NULL_BLOCK = 0


class Layout:
    def __init__(self, config: Config, name: NodeName) -> None:
        self.config = config
        self.name = name
        self.node = node = config.nodes[name]
        self.max_model_len = config.max_model_len
        self.lookahead = lookahead(config.drafter, node.num_drafts)
        self.recurrent = config.has_group("mamba")
        # Without prefix caching a recurrent state never moves: one block spans the context.
        self.groups = tuple(
            replace(group, block_size=config.max_model_len)
            if group.kind == "mamba" and not node.prefix_cache
            else group
            for group in config.groups
        )
        sizes = [group.block_size for group in self.groups]
        self.scheduler_block_size = math.lcm(*sizes)
        self.hash_block_size = config.match_unit or math.gcd(*sizes)
        self.hit_alignment = config.match_unit or self.scheduler_block_size
        self.encoder_budget = max(node.token_budget, config.max_media) if config.max_media else 0
        """The media tokens that a step may encode."""
        self.encoder_cache = self.encoder_budget + config.spare_media
        self.replayed_window = sum(g.window for g in self.groups if g.kind == "replayed-window")
        self.encoder_len = sum(g.window for g in self.groups if g.kind == "cross-attention")
        """The length of every input of an encoder-decoder model."""

    @property
    def role(self) -> Role | None:
        connector = self.config.connector
        if connector is None:
            return None
        if self.name == "prefill" and connector.role != "kv_both":
            return "kv_producer"
        return connector.role

    @property
    def drafts_by_batch_size(self) -> list[tuple[int, int, int]]:
        """With dynamic drafts: ranges of batch sizes, each with its number of drafts."""
        sizes = range(1, self.node.max_requests + 1)
        return [(size, size, max(self.node.num_drafts + 1 - size, 0)) for size in sizes]

    def max_blocks_held(self, group: CacheGroup) -> int:
        """The most blocks of `group` that one request needs at a time, with all legal slack."""
        node, size = self.node, group.block_size
        whole_context = rules.blocks_for(self.max_model_len, size)
        copy_on_write = 1 if self.config.match_unit else 0
        match group.kind:
            case "full" | "reference-window":
                return whole_context + copy_on_write
            case "cross-attention" | "ring":
                return group.fixed_blocks
            case "mamba" if not node.prefix_cache:
                return 1 + node.num_drafts
            case "mamba":
                # The state that the oldest step reads, one written by each step in flight, one
                # kept to resume from, and one for each draft.
                checkpoints = node.steps_in_flight if self.config.checkpoint_alignment else 0
                return 2 + node.steps_in_flight + node.num_drafts + copy_on_write + checkpoints
            case _:
                ahead = node.steps_in_flight * node.token_budget + self.lookahead.slots
                ahead += self.lookahead.provisional
                return min(rules.blocks_for(group.window + ahead, size), whole_context) + 1

    @property
    def min_blocks(self) -> int:
        """The smallest pool in which any request can finish alone."""
        blocks = sum(self.max_blocks_held(group) for group in self.groups)
        if self.config.is_tiered:  # A resident page beside each block, and a hot region.
            assert self.config.connector is not None
            return 1 + 2 * blocks + self.config.connector.hot_blocks
        return 1 + blocks

    @property
    def min_host_blocks(self) -> int:
        """The smallest host pool that vLLM accepts for HiSparse."""
        return rules.blocks_for(self.max_model_len, self.groups[0].block_size) + 2
