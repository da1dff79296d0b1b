"""The grammar of models: which layers they have, in what order, and of what precision."""

from collections.abc import Callable

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import RARE_KINDS, CacheGroup
from pagedcheck.spec.drafters import Drafter, lookahead
from pagedcheck.spec.legality import MAX_GROUPS

Layers = tuple[CacheGroup, ...]


def draw_layers(
    choose: Choices, features: frozenset[str], size: int, drafter: Drafter | None
) -> Layers:
    layers = _one_of_each_kind(choose, features, size, drafter)
    if "layers" not in features:
        return layers
    if not features.isdisjoint(RARE_KINDS):  # Each comes in one arrangement only.
        return _on_one(choose, layers, precision="fp8")
    varied = layers
    for _ in range(8):
        varied = choose.pick(_VARIATIONS)(choose, varied)[:MAX_GROUPS]
        if lookahead(drafter, 1).slots and not any(layer.follows_tokens for layer in varied):
            varied = layers  # The drafter would bring a layer of attention.
        if varied != layers and choose.chance(60):
            break
    return varied


def _one_of_each_kind(
    choose: Choices, features: frozenset[str], size: int, drafter: Drafter | None
) -> Layers:
    full = CacheGroup("full", size)
    if "reference-window" in features:
        return (CacheGroup("reference-window", size, choose.integer(2, 2 * size)),)
    if "draft-window" in features:
        return full, CacheGroup("draft-window", size, choose.integer(2, 3 * size))
    if "replayed-window" in features:
        return full, CacheGroup("replayed-window", size, size * choose.integer(1, 2))
    if "ring" in features:
        return full, CacheGroup("ring", size)
    layers = []
    if "sliding-window" in features:
        window_size = size
        if features.isdisjoint(("mamba", "chunked-local")):
            full_size, window_size = choose.pick(
                ((size, size),) * 2 + ((2 * size, size), (size, 2 * size))
            )
            full = CacheGroup("full", full_size)
        layers.append(CacheGroup("sliding-window", window_size, choose.integer(2, 3 * size)))
    if "chunked-local" in features:
        layers.append(CacheGroup("chunked-local", size, size * choose.integer(1, 3)))
    may_stand_alone = len(layers) == 1 and not lookahead(drafter, 1).slots
    if "mamba" in features:
        # Ranks share an attention block, and each has a state of its own.
        layers.append(CacheGroup("mamba", size // 2 if "context-parallel" in features else size))
    if "cross-attention" in features:
        layers.append(CacheGroup("cross-attention", size, choose.integer(2, 3 * size)))
    if may_stand_alone and len(layers) == 1 and choose.chance(25):
        return tuple(layers)
    return (full, *layers)


def _on_one(choose: Choices, layers: Layers, **changes: object) -> Layers:
    """Change one layer of attention."""
    places = [index for index, layer in enumerate(layers) if layer.follows_tokens]
    if not places:
        return layers
    index = choose.pick(places)
    return (*layers[:index], replace(layers[index], **changes), *layers[index + 1 :])


def _reorder(choose: Choices, layers: Layers) -> Layers:
    return tuple(sorted(layers, key=lambda _: choose.integer(0, 99)))


def _repeat(choose: Choices, layers: Layers) -> Layers:
    """Beside a rarer kind of layer, the planner makes a group of each copy."""
    layer, place = choose.pick(layers), choose.integer(0, len(layers))
    copies = (layer,) * choose.integer(1, 2) if layer.kind != "cross-attention" else ()
    return (*layers[:place], *copies, *layers[place:])


def _drop_full_attention(choose: Choices, layers: Layers) -> Layers:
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


_VARIATIONS: tuple[Callable[[Choices, Layers], Layers], ...] = (
    _reorder,
    _repeat,
    _drop_full_attention,
    _quantize,
    _widen,
    _another_window,
)
