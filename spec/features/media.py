"""Images in prompts, and the encoder that they go through."""

from collections.abc import Iterator

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import Config, NodeConfig
from pagedcheck.spec.features.base import Deployment, EventKind, Feature, Option, Workload
from pagedcheck.spec.features.connectors import TRANSFERS
from pagedcheck.spec.features.keys import without
from pagedcheck.spec.features.models import CACHING, OTHER_MODELS, TOKENS
from pagedcheck.spec.room import make_room
from pagedcheck.spec.scenario import Arrive, Media, ResetMedia, Scenario


def draw_media(choose: Choices, workload: Workload, num_tokens: int) -> tuple[Media, ...]:
    most, unit, items = workload.config.max_media, workload.unit, list[Media]()
    if workload.is_gallery:
        length = choose.integer(1, min(most, unit))
        offsets = range(0, num_tokens - length + 1, length)
        return tuple(Media(offset, length, choose.integer(0, 15)) for offset in offsets)
    largest = choose.pick((most, most, 1))
    position = choose.pick((0, workload.near_edge(choose, num_tokens) - 1))
    while position < num_tokens and (not items or choose.chance(75)):
        length = min(choose.pick((largest, choose.integer(1, largest), 1)), num_tokens - position)
        has_breaks = "encoder-cache" in workload.features and choose.chance(25)
        breaks = choose.integer(0, length - 1) if has_breaks else 0
        items.append(Media(position, length, choose.integer(0, 1), breaks))
        position += length + choose.pick((0, 0, 1, unit))
    if choose.chance(50):  # From the end of the prompt, where outputs join them in a block.
        items = [replace(item, offset=num_tokens - item.end) for item in reversed(items)]
    return tuple(items)


class Multimodal(Feature):
    """Images in prompts, with the encoder's budget and cache, chunked or whole."""

    name, frequency, exercised_by = "multimodal", "side", ("encoded media",)
    keys, other_keys = ("config.max_media",), ("arrive.media", "node.whole_media", "config.mrope")
    _states = ("partial-hits", "mamba-checkpoints")
    options = (Option("whole-media", "node.whole_media", never_with=_states),)

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        # A node that caches states must end a chunk at each.
        caches_states = node.prefix_cache and "mamba" in drawn.features
        return replace(node, whole_media=choose.chance(25) and not caches_states)

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        largest = choose.integer(1, 3 * drawn.block_size // drawn.ranks)
        return replace(config, max_media=min(largest, config.max_model_len))

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        if not choose.chance(85):
            return arrive
        if workload.earlier is None or not workload.earlier.media:
            return replace(arrive, media=draw_media(choose, workload, len(arrive.prompt)))
        # With an earlier request's text come its media, or those with one item changed.
        items = [item for item in workload.earlier.media if item.end <= len(arrive.prompt)]
        if items and choose.chance(50):
            index = choose.integer(0, len(items) - 1)
            items[index] = replace(items[index], variant=items[index].variant + 1)
        return replace(arrive, media=tuple(items))

    def simpler(self, scenario: Scenario) -> Iterator[Scenario]:
        text = without(scenario, (*EncoderCache.keys, *EncoderOnly.keys)).with_arrivals(
            lambda a: replace(a, turn_options=tuple(replace(o, media=()) for o in a.turn_options))
        )
        yield without(text, (*self.keys, *self.other_keys))
        yield from super().simpler(scenario)


class EncoderCache(Feature):
    """An encoder connector, its events, resets, a cache above the budget, and partly embedded
    images.
    """

    name, frequency, exercised_by = "encoder-cache", "rare", ("loaded media or media reset",)
    keys = ("config.encoder_connector", "config.spare_media", "reset-media")
    options = (Option("encoder-connector", "config.encoder_connector", never_with=("runner",)),)
    needs, thrives_on = ("multimodal",), ("chunked-prefill", "priority")
    weight = 2  # It rules little out.
    # These loosen the pool or hold requests back, and the cache's hard cases need a crowd.
    seldom_with = ("pd", "sliding-window", "chunked-local", "mamba", "admission", "pause", "lora")

    def is_in(self, scenario: Scenario) -> object:
        arrivals = scenario.arrivals if scenario.config.max_media else ()
        return any(item.breaks for arrive in arrivals for item in arrive.media)

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        if not choose.chance(60):
            return config  # With neither option, a release that lacks them can run it too.
        spare = choose.pick((0, 0, config.max_media, 3 * drawn.block_size))
        return replace(config, encoder_connector="runner" not in drawn.features, spare_media=spare)

    def draw_limits(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        """A crowd whose prompts advance by small chunks, so that victims are caught mid-prompt."""
        if not choose.chance(70):
            return config
        share, node = choose.integer(1, drawn.block_size), config.main
        node = replace(
            node,
            num_blocks=0,
            max_requests=max(node.max_requests, 3),
            long_prefill_threshold=share,
            token_budget=share * choose.integer(2, 4) + node.num_drafts,
            admit_whole_prompt=not node.chunked_prefill,
        )
        return make_room(replace(config, main=node))

    def draw_events(self, choose: Choices, workload: Workload) -> list[EventKind]:
        if choose.chance(60):
            workload.is_gallery, workload.long_prompts, workload.sharing = True, 95, 25
            workload.ever_more_urgent = True
        return [lambda _: ResetMedia()]

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        is_deferred = choose.chance(25)
        return replace(arrive, deferred_lookups=choose.integer(1, 4)) if is_deferred else arrive

    def simpler(self, scenario: Scenario) -> Iterator[Scenario]:
        yield from super().simpler(scenario)
        yield scenario.with_arrivals(
            lambda a: replace(a, media=tuple(replace(item, breaks=0) for item in a.media))
        )


class EncoderOnly(Feature):
    """A node that only encodes media, and has no KV."""

    name, frequency, one_of, keys = "encoder-only", "rare", "model", ("config.encoder_only",)
    needs, exercised_by = ("multimodal",), ("encoded media",)
    excludes = (*OTHER_MODELS, *TRANSFERS, *TOKENS, *CACHING, "layers", "context-parallel")

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        return replace(config, encoder_only=True)
