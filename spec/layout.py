"""The sizes that follow from a configuration, for one node."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from msgspec.structs import replace

from pagedcheck.spec import rules
from pagedcheck.spec.config import CacheGroup, Config, NodeName, Role
from pagedcheck.spec.drafters import lookahead
from pagedcheck.spec.scenario import Media

NULL_BLOCK = 0


class Layout:
    def __init__(self, config: Config, name: NodeName) -> None:
        self.config = config
        self.name = name
        self.node = node = config.nodes[name]
        self.max_model_len = config.max_model_len
        self.lookahead = lookahead(config.drafter, node.num_drafts)
        self.recurrent = config.has_group("mamba")
        self.groups = tuple(map(self._on_this_node, config.groups))
        sizes = [group.block_size for group in self.groups]
        self.scheduler_block_size = math.lcm(*sizes)
        self.hash_block_size = config.match_unit or math.gcd(*sizes) or 1
        # Ranks share an attention block and not a state, so vLLM lets hits end inside the former.
        shared = config.context_parallel > 1 and self.recurrent and node.prefix_cache
        self.partial_hits = config.match_unit > 0 or shared
        self.hit_alignment = (
            self.hash_block_size if self.partial_hits else self.scheduler_block_size
        )
        self.encoder_budget = max(node.token_budget, config.max_media) if config.max_media else 0
        """The media tokens that a step may encode."""
        self.encoder_cache = self.encoder_budget + config.spare_media
        self.replayed_window = sum(g.window for g in self.groups if g.kind == "replayed-window")
        self.encoder_len = sum(g.window for g in self.groups if g.kind == "cross-attention")
        """The length of every input of an encoder-decoder model."""

    def _on_this_node(self, group: CacheGroup) -> CacheGroup:
        if group.kind == "mamba" and not self.node.prefix_cache:
            # Without prefix caching a recurrent state never moves: one block spans the context.
            return replace(group, block_size=self.max_model_len)
        if self.node.block_scale > 1:
            return replace(group, block_size=group.block_size * self.node.block_scale)
        return group

    @property
    def draft_group(self) -> int:
        """The group whose block table the drafter's layer shares: full attention, if it can."""
        kinds = [group.kind if group.follows_tokens else None for group in self.groups]
        return kinds.index("full" if "full" in kinds else next(filter(None, kinds), None))

    def entries(self, start: int, end: int) -> Iterator[tuple[int, int, range]]:
        """The group, table entry and positions of each block that holds some of [start, end)."""
        for index, group in enumerate(self.groups):
            size = group.block_size
            if group.kind == "mamba":
                yield index, rules.state_index(end, size), range(end - 1, end)
            elif group.follows_tokens:
                for entry in range(start // size, rules.blocks_for(end, size)):
                    yield index, entry, range(entry * size, min(end, (entry + 1) * size))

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

    def can_encode(self, media: Sequence[Media], prompt_len: int) -> bool:
        """Whether each of the shortest legal chunks of a prompt has room for all of its media."""
        unit = self.config.chunk_alignment or 1
        last = max(self.lookahead.reads, 2 if unit > 1 else 1)
        ends = [0, *range(unit, prompt_len - last + 1, unit), prompt_len]
        return all(
            sum(item.embeds for item in media if item.offset < end and start < item.end)
            <= self.encoder_budget
            for start, end in pairwise(ends)
        )

    def max_blocks_held(self, group: CacheGroup) -> int:
        """The most blocks of `group` that one request needs at a time, with all legal slack."""
        node, size = self.node, group.block_size
        whole_context = rules.blocks_for(self.max_model_len, size)
        copy_on_write = int(self.partial_hits)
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
                advance = rules.blocks_for(node.steps_in_flight * (1 + node.num_drafts), size)
                written = max(node.steps_in_flight, advance)
                return 2 + written + node.num_drafts + copy_on_write + checkpoints
            case _:
                ahead = node.steps_in_flight * node.token_budget + self.lookahead.slots
                ahead += self.lookahead.provisional
                return min(rules.blocks_for(group.window + ahead, size), whole_context) + 1

    def _blocks_at_start_up(self, group: CacheGroup) -> int:
        node, whole_context = self.node, rules.blocks_for(self.max_model_len, group.block_size)
        if group.kind == "mamba":
            return 1 + node.prefix_cache + node.num_drafts
        if group.kind not in ("sliding-window", "chunked-local"):
            return group.fixed_blocks or whole_context
        reach = group.window - 1 + node.steps_in_flight * node.token_budget
        blocks = min(rules.blocks_for(reach, group.block_size), whole_context)
        return blocks + (group.kind == "sliding-window")

    def _pool_for(self, blocks_of: Callable[[CacheGroup], int]) -> int:
        # Layers of one kind share a group, as many of them as the rarest kind has.
        kinds = Counter(group.table_kind for group in self.groups)
        blocks = -(-sum(map(blocks_of, self.groups)) // min(kinds.values(), default=1))
        if self.config.is_tiered:  # A resident page beside each block, and a hot region.
            assert self.config.connector is not None
            return 1 + 2 * blocks + self.config.connector.hot_blocks
        return 1 + blocks

    @property
    def min_blocks(self) -> int:
        """The smallest pool in which any request can finish alone, whatever slack it takes."""
        return self._pool_for(self.max_blocks_held)

    @property
    def start_up_blocks(self) -> int:
        """About the smallest pool that vLLM starts with. The search draws around it, and the tree
        says which of those pools it takes.
        """
        return self._pool_for(self._blocks_at_start_up)

    @property
    def min_budget(self) -> int:
        """The smallest token budget with room for any request's step."""
        config, node, ahead = self.config, self.node, self.lookahead
        drafts_in_parallel = config.drafter in ("dflash", "dspark") and node.num_drafts
        return max(
            1 if node.chunked_prefill else config.max_model_len + ahead.inputs * node.max_requests,
            node.max_requests * (ahead.slots if drafts_in_parallel else 1) + ahead.inputs,
            ahead.slots + 1,
            config.max_media if node.whole_media else 0,
            config.chunk_alignment and config.chunk_alignment + node.max_requests + ahead.inputs,
        )

    @property
    def has_tight_pool(self) -> bool:
        return self.node.num_blocks < self.min_blocks

    @property
    def has_tight_budget(self) -> bool:
        return self.node.step_tokens < self.min_budget

    @property
    def has_long_drafts(self) -> bool:
        """One step's drafts can fill a block of cached states."""
        sizes = (group.block_size for group in self.groups if group.kind == "mamba")
        return self.node.prefix_cache and any(size <= self.node.num_drafts for size in sizes)

    @property
    def min_host_blocks(self) -> int:
        """The smallest host pool that vLLM accepts for HiSparse."""
        return rules.blocks_for(self.max_model_len, self.groups[0].block_size) + 2
