"""Models whose layers come in any order, number, precision and page size."""

from collections.abc import Iterator

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import MAX_GROUPS, RARE_KINDS, CacheGroup, Config, changed_at
from pagedcheck.spec.drafters import lookahead
from pagedcheck.spec.features.base import Deployment, Feature, Layers, Option
from pagedcheck.spec.scenario import Scenario


def _has_two_precisions(scenario: Scenario) -> bool:
    return len({layer.precision for layer in scenario.config.groups}) > 1


class UnusualLayers(Feature):
    """Models with several layers of a kind, in any order, without full attention, or with two
    precisions or page sizes. Also windows that read before they write, and aligned chunks.
    """

    name, frequency, keys = "layers", "optional", ("config.chunk_alignment",)
    options = (Option("mixed-precision", _has_two_precisions, never_with=("reference-window",)),)

    def is_in(self, scenario: Scenario) -> object:
        """The usual model has one layer of each kind, all alike, and full attention comes first."""
        layers = scenario.config.groups
        may_lack_full = len(layers) == 1 and not lookahead(scenario.config.drafter, 1).slots
        return (
            not (layers[0].kind == "full" or (may_lack_full and layers[0].follows_tokens))
            or len({layer.kind for layer in layers}) < len(layers)
            or any(g.precision != "fp16" or g.page > 1 or g.reads_first for g in layers)
        )

    def draw_layers(self, choose: Choices, drawn: Deployment, layers: Layers) -> Layers:
        if not drawn.features.isdisjoint(RARE_KINDS):  # Each comes in one arrangement only.
            return _on_one(choose, layers, precision="fp8")
        varied, ways = layers, (_reorder, _repeat, _drop_full, _quantize, _widen, _another_window)
        for _ in range(8):
            varied = choose.pick(ways)(choose, varied)[:MAX_GROUPS]
            if lookahead(drawn.drafter, 1).slots and not any(g.follows_tokens for g in varied):
                varied = layers  # The drafter would bring a layer of attention.
            if varied != layers and choose.chance(60):
                break
        return varied

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        # With cached states, vLLM aligns chunks only where it can save a state inside one.
        may_align = "mamba-checkpoints" in drawn.features or "prefix-cache" not in drawn.features
        if {"mamba", "chunked-prefill"} <= drawn.features and may_align and choose.chance(40):
            return replace(config, chunk_alignment=2)
        return config

    def simpler(self, scenario: Scenario) -> Iterator[Scenario]:
        layers = scenario.config.groups
        plain = [CacheGroup(each.kind, each.block_size, each.window) for each in layers]
        by_kind = {"full": CacheGroup("full", layers[0].block_size)} | {g.kind: g for g in plain}
        yield scenario.with_config(groups=tuple(by_kind.values()), chunk_alignment=0)
        yield scenario.with_config(groups=tuple(plain))
        yield scenario.with_config(groups=tuple(sorted(layers, key=lambda g: g.kind != "full")))
        yield scenario.with_config(chunk_alignment=0)


def _on_one(choose: Choices, layers: Layers, **changes: object) -> Layers:
    """Change one layer of attention."""
    places = [index for index, layer in enumerate(layers) if layer.follows_tokens]
    return changed_at(layers, choose.pick(places), **changes) if places else layers


def _reorder(choose: Choices, layers: Layers) -> Layers:
    return tuple(sorted(layers, key=lambda _: choose.integer(0, 99)))


def _repeat(choose: Choices, layers: Layers) -> Layers:
    """Beside a rarer kind of layer, the planner makes a group of each copy."""
    layer, place = choose.pick(layers), choose.integer(0, len(layers))
    copies = (layer,) * choose.integer(1, 2) if layer.kind != "cross-attention" else ()
    return (*layers[:place], *copies, *layers[place:])


def _drop_full(choose: Choices, layers: Layers) -> Layers:
    rest = tuple(layer for layer in layers if layer.kind != "full")
    return rest if rest and not any(layer.fixed_blocks for layer in rest) else layers


def _quantize(choose: Choices, layers: Layers) -> Layers:
    """One layer of two, in a group of its own or beside the other."""
    if len(layers) == 1 or (choose.chance(30) and not any(g.fixed_blocks for g in layers)):
        layers *= 2
    return _on_one(choose, layers, precision="fp8")


def _widen(choose: Choices, layers: Layers) -> Layers:
    """The planner then gives the other layers longer blocks, so that all pages are equal."""
    if any(layer.kind not in ("full", "sliding-window") for layer in layers):
        return layers
    return _on_one(choose, layers * 2 if len(layers) == 1 else layers, page=2)


def _another_window(choose: Choices, layers: Layers) -> Layers:
    windows = [layer for layer in layers if layer.kind == "sliding-window"]
    if not windows:
        return layers
    window = choose.integer(2, 3 * windows[0].block_size)
    return (*layers, replace(windows[0], window=window, reads_first=choose.chance(50)))
