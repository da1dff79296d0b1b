"""Shrinks a failing scenario by moves that know the domain."""

from bisect import bisect_left
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import get_args

import msgspec
from msgspec.structs import replace

from pagedcheck.properties.generate.room import make_room
from pagedcheck.spec.config import (
    ADMISSION_SWITCHES,
    CacheGroup,
    Config,
    ConnectorConfig,
    NodeConfig,
    defaults,
    plain,
)
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.features import preconditions_of
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.scenario import (
    Abort,
    Arrive,
    Event,
    Media,
    ResetCache,
    Scenario,
    Speak,
    Tick,
    text_token,
)

Move = Callable[[Scenario], Iterator[Scenario]]


def shrink(
    scenario: Scenario,
    still_fails: Callable[[Scenario], bool],
    max_tries: int,
) -> Scenario:
    """Greedy descent until no move helps. The result depends only on the arguments."""
    tried: set[Scenario] = set()

    def improve(move: Move, best: Scenario, skip: int) -> tuple[Scenario, int] | None:
        size = _size(best)
        for index, candidate in enumerate(move(best)):
            if index < skip or len(tried) >= max_tries or candidate.config.max_model_len < 2:
                continue
            candidate = replace(candidate, config=make_room(candidate.config, best.config))
            if candidate in tried or _size(candidate) >= size or first_problem(candidate):
                continue
            tried.add(candidate)
            if still_fails(candidate):
                return candidate, index
        return None

    while True:
        before = scenario
        for move in MOVES:
            # After a success, go on from the same place instead of retrying what just failed.
            position = 0
            while step := improve(move, scenario, position):
                scenario, position = step
        if scenario == before:
            break
    renamed = _rename(scenario)
    return renamed if renamed == scenario or still_fails(renamed) else scenario


def _size(scenario: Scenario) -> tuple[int, ...]:
    config, connector = scenario.config, scenario.config.connector
    return (
        len(preconditions_of(scenario)),
        len(config.nodes) + (connector is not None and connector.kind != "simulated"),
        len(scenario.events),
        get_args(Drafter).index(config.drafter) if config.drafter else -1,
        sum(len(arrive.prompt) for arrive in scenario.arrivals),
        _weight(plain(scenario)),
    )


def _weight(value: object) -> int:
    """Defaults are left out of the plain form, so they weigh nothing."""
    if isinstance(value, dict):
        return sum(100 + _weight(item) for key, item in value.items() if key != "prompt")
    if isinstance(value, list | tuple):
        return sum(1 + _weight(item) for item in value)
    return abs(value) if isinstance(value, int) else 0


def _lower(value: int, floor: int = 0) -> list[int]:
    return [n for n in dict.fromkeys((floor, value // 2, value - 1)) if floor <= n < value]


def _with_events(scenario: Scenario, change: Callable[[Event], Event | None]) -> Scenario:
    return replace(scenario, events=tuple(filter(None, map(change, scenario.events))))


def _with_arrivals(scenario: Scenario, change: Callable[[Arrive], Arrive]) -> Scenario:
    return _with_events(scenario, lambda e: change(e) if isinstance(e, Arrive) else e)


def _with_config(scenario: Scenario, **changes: object) -> Scenario:
    return replace(scenario, config=replace(scenario.config, **changes))


def _on_all_nodes(scenario: Scenario, **changes: object) -> Scenario:
    nodes = scenario.config.nodes
    return _with_config(scenario, **{name: replace(nodes[name], **changes) for name in nodes})


def _defaults(value: Event | NodeConfig | ConnectorConfig) -> Iterator[Mapping[str, object]]:
    for name, default in defaults(type(value)).items():
        if default is not msgspec.NODEFAULT and getattr(value, name) != default:
            yield {name: default}


# Events


def _drop_events(scenario: Scenario) -> Iterator[Scenario]:
    events = scenario.events
    for kind in dict.fromkeys(map(type, events)):
        yield replace(scenario, events=tuple(e for e in events if type(e) is not kind))
    length = len(events) // 2
    while length:
        for end in range(len(events), 0, -length):
            yield replace(scenario, events=events[: max(end - length, 0)] + events[end:])
        length //= 2


def _merge_ticks(scenario: Scenario) -> Iterator[Scenario]:
    events = scenario.events
    for i, (first, second) in enumerate(pairwise(events)):
        if isinstance(first, Tick) and isinstance(second, Tick) and first.node == second.node:
            merged = replace(first, times=first.times + second.times)
            yield replace(scenario, events=(*events[:i], merged, *events[i + 2 :]))


def _simplify_events(scenario: Scenario) -> Iterator[Scenario]:
    events = scenario.events
    for i, event in enumerate(events):
        for changes in _simpler_fields(event):
            simpler = replace(event, **changes)
            yield replace(scenario, events=(*events[:i], simpler, *events[i + 1 :]))


def _simpler_fields(event: Event) -> Iterator[Mapping[str, object]]:
    yield from _defaults(event)
    if isinstance(event, Tick):
        yield from ({"times": times} for times in _lower(event.times, 1))
    if isinstance(event, Arrive):
        for length in _lower(len(event.prompt), 1):
            media, prefix_len = _media_in(event, range(length)), min(event.prefix_len, length)
            yield {"prompt": event.prompt[:length], "media": media, "prefix_len": prefix_len}
        for name in ("media", "turns", "turn_options"):
            items = getattr(event, name)
            yield from ({name: items[:i] + items[i + 1 :]} for i in range(len(items)))
        yield from ({"turns": tuple(t[:n] for t in event.turns)} for n in (1, 2) if event.turns)
        for i, item in enumerate(event.media):
            for length in _lower(item.length, 1):
                yield {
                    "media": (*event.media[:i], replace(item, length=length), *event.media[i + 1 :])
                }
        for name in ("max_tokens", "min_tokens", "external_tokens", "deferred_lookups", "stop_at"):
            yield from ({name: value} for value in _lower(getattr(event, name) or 0))
        yield from ({"accepts": (count,)} for count in event.accepts)


def _media_in(arrive: Arrive, kept: Sequence[int]) -> tuple[Media, ...]:
    """Its media, once only these positions of its prompt are left."""
    spans = (
        (item, bisect_left(kept, item.offset), bisect_left(kept, item.end)) for item in arrive.media
    )
    return tuple(
        Media(start, end - start, item.variant, min(item.breaks, end - start - 1))
        for item, start, end in spans
        if end > start
    )


# Features


def _drop_features(scenario: Scenario) -> Iterator[Scenario]:
    config = scenario.config
    yield from _plainer_connectors(scenario)
    yield _with_config(_on_all_nodes(scenario, num_drafts=0, dynamic_drafts=False), drafter=None)
    yield from (_with_config(scenario, drafter=drafter) for drafter in get_args(Drafter))
    yield _with_config(scenario, match_unit=0)
    yield _with_config(scenario, pooling=False)
    yield from _plainer_models(scenario)
    for name in config.nodes:  # With room in its limits.
        roomy = make_room(config).nodes[name]
        yield _with_config(scenario, **{name: replace(roomy, num_blocks=roomy.num_blocks + 1)})
    plain_turns = _with_arrivals(scenario, lambda arrive: replace(arrive, turn_options=()))
    yield plain_turns
    causal = _with_arrivals(scenario, lambda arrive: replace(arrive, prefix_len=0))
    yield _on_all_nodes(causal, scheduler="default")
    text = _with_arrivals(scenario, _without_media)
    text = _with_config(text, encoder_connector=False, spare_media=0, encoder_only=False)
    yield _with_config(_on_all_nodes(text, whole_media=False), max_media=0)
    yield _with_config(scenario, encoder_connector=False)
    yield _with_config(scenario, spare_media=0)
    yield _with_arrivals(
        scenario, lambda a: replace(a, media=tuple(replace(m, breaks=0) for m in a.media))
    )
    yield _with_config(scenario, audits_memory=False)
    yield _with_config(scenario, checkpoint_alignment=0)
    yield _with_config(scenario, junction_checkpoints=False)
    for option in (
        {"client": 0},
        {"logprobs": False},
        {"skips_cache": False},
        {"reports_hits": False},
        {"external_persists": False},
    ):
        yield _with_arrivals(scenario, partial(replace, **option))
    yield _on_all_nodes(_with_arrivals(scenario, lambda a: replace(a, adapter=0)), max_adapters=0)
    yield _on_all_nodes(
        scenario, **dict.fromkeys(ADMISSION_SWITCHES, 0) | {"adaptive_threshold": False}
    )
    yield _with_arrivals(scenario, lambda arrive: replace(arrive, turns=(), turn_options=()))
    yield _with_arrivals(
        scenario, lambda arrive: replace(arrive, grammar=False, grammar_failure="none")
    )
    yield _with_arrivals(scenario, lambda arrive: replace(arrive, grammar_failure="none"))
    yield _with_events(
        scenario,
        lambda e: replace(e, connector=False, while_busy=False) if isinstance(e, ResetCache) else e,
    )
    dense = _on_all_nodes(scenario, retention_interval=None)
    dense = _with_config(dense, match_unit=0, chunk_alignment=0)
    for i, group in enumerate(config.groups):
        rest = config.groups[:i] + config.groups[i + 1 :] or (CacheGroup("full", group.block_size),)
        yield _with_config(scenario, groups=rest)
        yield _with_config(dense, groups=rest)
    yield _on_all_nodes(dense, prefix_cache=False, kv_events=False)
    for node in config.nodes.values():
        yield from (_on_all_nodes(scenario, **changes) for changes in _defaults(node))
    # Async scheduling is the plainer way to have steps in flight.
    for steps in (1, 2) if config.main.async_steps else ():
        yield _on_all_nodes(scenario, pipeline_stages=1, async_steps=steps)
    yield _with_arrivals(scenario, lambda arrive: replace(arrive, load_failure="none"))


def _without_media(arrive: Arrive) -> Arrive:
    later = tuple(replace(options, media=()) for options in arrive.turn_options)
    return replace(arrive, media=(), turn_options=later)


def _plainer_models(scenario: Scenario) -> Iterator[Scenario]:
    """Towards one layer of each kind, all alike and on one rank, with full attention first."""
    layers = scenario.config.groups
    plain_layers = [CacheGroup(each.kind, each.block_size, each.window) for each in layers]
    by_kind = {"full": CacheGroup("full", layers[0].block_size)} | {g.kind: g for g in plain_layers}
    size = min(layer.block_size for layer in layers)
    same_size = tuple(replace(layer, block_size=size) for layer in layers)
    yield _with_config(scenario, groups=tuple(by_kind.values()), chunk_alignment=0)
    yield _with_config(scenario, groups=tuple(plain_layers))
    yield _with_config(scenario, groups=tuple(sorted(layers, key=lambda g: g.kind != "full")))
    yield _with_config(scenario, chunk_alignment=0)
    yield _with_config(scenario, context_parallel=1)
    yield _with_config(scenario, context_parallel=1, groups=same_size)
    yield _with_config(scenario, encoder_only=False)


def _plainer_connectors(scenario: Scenario) -> Iterator[Scenario]:
    config, connector = scenario.config, scenario.config.connector
    if connector is None:
        return
    local = _with_arrivals(scenario, lambda a: replace(a, disaggregated=False, load_failure="none"))
    for node in config.nodes.values():
        yield _with_config(local, main=node, prefill=None, connector=None)
    if config.prefill is not None:
        yield _with_config(scenario, connector=replace(connector, kind="nixl-pull"))
        yield _with_config(scenario, prefill=config.main)
    for changes in _defaults(connector):
        yield _with_config(scenario, connector=replace(connector, **changes))


# Sizes


def _drop_positions(scenario: Scenario) -> Iterator[Scenario]:
    """Cut the same positions out of every prompt, so that shared prefixes stay shared."""
    config = scenario.config
    size = max(group.block_size for group in config.groups)
    for block in range(config.max_model_len // size):
        cut = _without(scenario, range(block * size, (block + 1) * size))
        yield _with_config(cut, max_model_len=config.max_model_len - size)
        yield cut
    unit = min(group.block_size for group in config.groups)
    for offset in range(unit if unit > 2 and not config.match_unit else 0):
        positions = range(offset, config.max_model_len, unit)
        groups = tuple(
            replace(
                g,
                block_size=g.block_size - g.block_size // unit,
                window=g.window - g.window // unit,
            )
            for g in config.groups
        )
        limit = config.max_model_len - len(positions)
        yield _with_config(_without(scenario, positions), groups=groups, max_model_len=limit)
    longest = max((len(arrive.prompt) for arrive in scenario.arrivals), default=0)
    for length in range(longest - 1, 0, -1):
        yield _without(scenario, range(length, longest))


def _hollow_blocks(scenario: Scenario) -> Iterator[Scenario]:
    """From production sizes: cut the middle out of each block, keeping all that is near an edge."""
    config = scenario.config
    unit = config.match_unit or min(group.block_size for group in config.groups)
    for kept in (n for n in dict.fromkeys((4, 8, unit // 4 * 2)) if 4 <= n < unit > 8):
        middle = range(kept // 2, unit - kept // 2)

        def scaled(tokens: int, middle: range = middle) -> int:
            blocks, rest = divmod(tokens, unit)
            return tokens - blocks * len(middle) - len(range(middle.start, min(rest, middle.stop)))

        nodes = {
            name: replace(
                node,
                token_budget=scaled(node.token_budget),
                long_prefill_threshold=scaled(node.long_prefill_threshold),
                retention_interval=node.retention_interval and scaled(node.retention_interval),
            )
            for name, node in config.nodes.items()
        }
        yield _with_config(
            _without(scenario, {p for p in range(config.max_model_len) if p % unit in middle}),
            groups=tuple(
                replace(group, block_size=scaled(group.block_size), window=scaled(group.window))
                for group in config.groups
            ),
            max_model_len=scaled(config.max_model_len),
            max_media=config.max_media and min(scaled(config.max_media) + kept, config.max_media),
            match_unit=scaled(config.match_unit),
            **nodes,
        )


def _without(scenario: Scenario, positions: Container[int]) -> Scenario:
    def cut(arrive: Arrive) -> Arrive:
        kept = [(p, token) for p, token in enumerate(arrive.prompt) if p not in positions]
        prompt = tuple(text_token(i) if t == text_token(p) else t for i, (p, t) in enumerate(kept))
        external = sum(p not in positions for p in range(arrive.external_tokens))
        return replace(
            arrive,
            prompt=prompt or arrive.prompt[:1],
            external_tokens=external,
            prefix_len=sum(p not in positions for p in range(arrive.prefix_len)),
            media=_media_in(arrive, [p for p, _ in kept]),
        )

    return _with_arrivals(scenario, cut)


def _lower_sizes(scenario: Scenario) -> Iterator[Scenario]:
    config = scenario.config
    for name, node in config.nodes.items():
        for changes in (*_defaults(node), *_lower_node_sizes(node)):
            yield _with_config(scenario, **{name: replace(node, **changes)})
    yield from (_with_config(scenario, max_model_len=n) for n in _lower(config.max_model_len, 2))
    yield from (_with_config(scenario, max_media=n) for n in _lower(config.max_media, 1))
    for alignment in _lower(config.checkpoint_alignment, 1):
        yield _with_config(scenario, checkpoint_alignment=alignment)
    yield from (_with_config(scenario, groups=groups) for groups in _smaller_groups(config))


def _lower_node_sizes(node: NodeConfig) -> Iterator[Mapping[str, object]]:
    for name in ("num_drafts", "max_requests", "token_budget", "num_blocks", "pipeline_stages"):
        yield from ({name: value} for value in _lower(getattr(node, name), 1))
    for name in ("async_steps", "long_prefill_threshold"):
        yield from ({name: value} for value in _lower(getattr(node, name)))


def _smaller_groups(config: Config) -> Iterator[tuple[CacheGroup, ...]]:
    groups = config.groups
    for size in (2, min(group.block_size for group in groups)):
        yield tuple(replace(group, block_size=size) for group in groups)
    for i, group in enumerate(groups):
        for window in _lower(group.window, 2):
            yield (*groups[:i], replace(group, window=window), *groups[i + 1 :])


def _rename(scenario: Scenario) -> Scenario:
    """Call the requests a, b, c... in order of arrival."""
    arrivals = scenario.arrivals
    if len(arrivals) > 26:
        return scenario
    names = {arrive.request: chr(ord("a") + i) for i, arrive in enumerate(arrivals)}

    def rename(event: Event) -> Event | None:
        if not isinstance(event, Arrive | Abort | Speak):
            return event
        return replace(event, request=names[event.request]) if event.request in names else None

    return _with_events(scenario, rename)


MOVES: tuple[Move, ...] = (
    _hollow_blocks,
    _drop_events,
    _drop_features,
    _merge_ticks,
    _drop_positions,
    _simplify_events,
    _lower_sizes,
)
