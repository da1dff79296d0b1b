"""Models with more than full attention."""

from collections.abc import Iterator

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import RARE_KINDS, CacheGroup, Config, ConnectorConfig
from pagedcheck.spec.drafters import lookahead
from pagedcheck.spec.features.base import Deployment, EventKind, Feature, Layers, Option, Workload
from pagedcheck.spec.features.connectors import TRANSFERS
from pagedcheck.spec.features.keys import without
from pagedcheck.spec.scenario import Scenario

OTHER_MODELS = ("sliding-window", "chunked-local", "mamba", "partial-hits", "pooling", "streaming")
CACHING = ("prefix-cache", "chunked-prefill")
TOKENS = ("spec", "pd", "streaming", "structured-output", "request-options")
"""What a model that emits no tokens has no use for."""


def _with_window(choose: Choices, drawn: Deployment, layers: Layers, window: CacheGroup) -> Layers:
    kinds = drawn.features & {"sliding-window", "chunked-local", "mamba", "cross-attention"}
    may_stand_alone = len(kinds) == 1 and not lookahead(drawn.drafter, 1).slots
    return (window,) if may_stand_alone and choose.chance(25) else (*layers, window)


class SlidingWindow(Feature):
    """Sliding-window layers, alone or beside full attention with another block size."""

    name, frequency, exercised_by = "sliding-window", "model", ("released window",)
    keys = ("layer.sliding-window",)

    def draw_layers(self, choose: Choices, drawn: Deployment, layers: Layers) -> Layers:
        size, (full, own) = drawn.block_size, (1, 1)
        if drawn.features.isdisjoint(("mamba", "chunked-local")):
            full, own = choose.pick(((1, 1), (1, 1), (2, 1), (1, 2)))
        window = CacheGroup("sliding-window", own * size, choose.integer(2, 3 * size))
        return _with_window(choose, drawn, (CacheGroup("full", full * size),), window)


class ChunkedLocal(Feature):
    """Chunked-local attention."""

    name, frequency, exercised_by = "chunked-local", "model", ("released window",)
    keys = ("layer.chunked-local",)

    def draw_layers(self, choose: Choices, drawn: Deployment, layers: Layers) -> Layers:
        size = drawn.block_size
        chunked = CacheGroup("chunked-local", size, size * choose.integer(1, 3))
        return _with_window(choose, drawn, layers, chunked)


class Mamba(Feature):
    """Recurrent layers. With `prefix-cache` it implies `chunked-prefill`."""

    name, frequency, keys = "mamba", "model", ("layer.mamba",)
    # States are offloaded only where they are cached, and cached only at the ends of chunks.
    needs_beside = (("offloading", "prefix-cache"), ("prefix-cache", "chunked-prefill"))

    def draw_layers(self, choose: Choices, drawn: Deployment, layers: Layers) -> Layers:
        # Ranks share an attention block, and each has a state of its own.
        return (*layers, CacheGroup("mamba", drawn.block_size // drawn.ranks))


class PartialHits(Feature):
    """Hits inside a block, with copy-on-write."""

    name, keys, exercised_by = "partial-hits", ("config.match_unit",), ("partial hit",)
    needs, excludes = ("mamba", "prefix-cache"), ("sliding-window", "chunked-local")
    block_sizes = (4, 6, 8)

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        return replace(config, match_unit=choose.pick((drawn.block_size // drawn.ranks // 2, 2, 1)))


class MambaCheckpoints(Feature):
    """States saved inside a chunk, and where two prompts part."""

    name, frequency, exercised_by = "mamba-checkpoints", "rare", ("checkpoint inside a chunk",)
    keys = ("config.checkpoint_alignment", "config.junction_checkpoints")
    options = (Option("chunk-checkpoints", "config.checkpoint_alignment", "precondition"),)
    needs, thrives_on, seldom_with = ("mamba", "prefix-cache"), ("partial-hits",), ("pooling",)

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        junctions = config.match_unit > 0 and choose.chance(50)
        alignment = choose.pick((1, 1, 2, 0 if junctions else drawn.block_size // drawn.ranks))
        return replace(config, checkpoint_alignment=alignment, junction_checkpoints=junctions)


class Pooling(Feature):
    """A model that samples nothing."""

    name, frequency, keys, excludes = "pooling", "side", ("config.pooling",), TOKENS
    exercised_by = ("pooled prompt",)

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        return replace(config, pooling=True)


class CrossAttention(Feature):
    """An encoder-decoder model."""

    name, frequency, one_of, keys = "cross-attention", "rare", "model", ("layer.cross-attention",)
    excludes = ("prefix-cache", "pd", "offloading", "multimodal", "streaming", "pooling")
    seldom_with = ("connector", "chunked-prefill", "spec")  # Only the reference runs these.

    def draw_layers(self, choose: Choices, drawn: Deployment, layers: Layers) -> Layers:
        size = drawn.block_size
        return (*layers, CacheGroup("cross-attention", size, choose.integer(2, 3 * size)))


class ReferenceWindow(Feature):
    """Attention to the whole prompt, and to a window of the output."""

    name, frequency, one_of, keys = "reference-window", "rare", "model", ("layer.reference-window",)
    excludes, drafters = (*OTHER_MODELS, *TRANSFERS, "prefix-cache"), ("ngram", "suffix")
    exercised_by = ("released window",)

    def draw_layers(self, choose: Choices, drawn: Deployment, layers: Layers) -> Layers:
        size = drawn.block_size
        return (CacheGroup("reference-window", size, choose.integer(2, 2 * size)),)

    def draw_events(self, choose: Choices, workload: Workload) -> list[EventKind]:
        workload.long_prompts, workload.long_outputs = 50, 90  # Only the output has a window.
        return []


class DraftWindow(Feature):
    """A drafter with a sliding window of its own."""

    name, frequency, one_of, keys = "draft-window", "rare", "model", ("layer.draft-window",)
    needs, excludes, thrives_on = ("spec",), (*OTHER_MODELS, *TRANSFERS), CACHING
    drafters, exercised_by = ("dflash", "dspark"), ("draft window read",)

    def draw_layers(self, choose: Choices, drawn: Deployment, layers: Layers) -> Layers:
        size = drawn.block_size
        return (*layers, CacheGroup("draft-window", size, choose.integer(2, 3 * size)))


class ReplayedWindow(Feature):
    """A window that is not cached, and is computed again after a hit."""

    name, frequency, one_of, keys = "replayed-window", "rare", "model", ("layer.replayed-window",)
    needs, excludes, thrives_on = ("prefix-cache",), (*OTHER_MODELS, *TRANSFERS, "spec"), CACHING
    exercised_by = ("prefix hit",)

    def draw_layers(self, choose: Choices, drawn: Deployment, layers: Layers) -> Layers:
        size = drawn.block_size
        return (*layers, CacheGroup("replayed-window", size, size * choose.integer(1, 2)))


class Ring(Feature):
    """A compressor's ring buffer, of one block."""

    name, frequency, one_of, keys = "ring", "rare", "model", ("layer.ring",)
    excludes, thrives_on = (*OTHER_MODELS, "pd", "offloading"), CACHING

    def draw_layers(self, choose: Choices, drawn: Deployment, layers: Layers) -> Layers:
        return (*layers, CacheGroup("ring", drawn.block_size))


class HostTier(Feature):
    """Sparse layers whose KV lives in a host pool."""

    name, frequency, one_of, keys = "hisparse", "rare", "model", ("kind.hisparse",)
    other_keys, thrives_on, exercised_by = ("config.connector",), CACHING, ("spilled page",)
    excludes = (*OTHER_MODELS, *TRANSFERS, "pipeline", "kv-events", "layers", "context-parallel")
    connectors, has_landings = ("hisparse",), True

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        host, hot = choose.pick((1, 16, 48)), choose.integer(1, 3)
        tiers = ConnectorConfig("hisparse", "kv_both", store_blocks=host, hot_blocks=hot)
        return replace(config, connector=tiers)


class ContextParallel(Feature):
    """Two ranks that share each attention block."""

    name, frequency, keys = "context-parallel", "rare", ("config.context_parallel",)
    # vLLM shares out the blocks of full attention only.
    excludes = ("sliding-window", "chunked-local", "cross-attention", *RARE_KINDS)
    ranks, thrives_on = 2, CACHING

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        return replace(config, context_parallel=self.ranks)

    def simpler(self, scenario: Scenario) -> Iterator[Scenario]:
        yield (one_rank := without(scenario, self.keys))
        size = min(layer.block_size for layer in scenario.config.groups)
        layers = (replace(layer, block_size=size) for layer in scenario.config.groups)
        yield one_rank.with_config(groups=tuple(layers))
