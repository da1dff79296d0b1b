"""Shrinks a failing scenario by moves that know the domain."""

from bisect import bisect_left
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import get_args

import msgspec
from msgspec.structs import replace

from pagedcheck.spec.config import CacheGroup, Config, NodeConfig, changed_at, defaults, plain
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.features import declared, features_of, preconditions_of
from pagedcheck.spec.features.keys import without
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.room import make_room
from pagedcheck.spec.scenario import (
    Abort,
    Allocate,
    Arrive,
    Event,
    Media,
    Scenario,
    Speak,
    Tick,
    text_token,
)

Move = Callable[[Scenario], Iterator[Scenario]]


def shrink(scenario: Scenario, still_fails: Callable[[Scenario], bool], max_tries: int) -> Scenario:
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


def _defaults(value: Event | NodeConfig) -> Iterator[Mapping[str, object]]:
    for name, default in defaults(type(value)).items():
        if default is not msgspec.NODEFAULT and getattr(value, name) != default:
            yield {name: default}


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


def _merge_arrivals(scenario: Scenario) -> Iterator[Scenario]:
    """Where only the sum of the tokens matters, one request can bring them all."""
    for first, second in pairwise(scenario.arrivals):
        merged = replace(first, prompt=first.prompt + second.prompt)
        events = tuple(merged if e is first else e for e in scenario.events if e is not second)
        context = max(scenario.config.max_model_len, len(merged.prompt) + 1)
        yield replace(scenario, events=events).with_config(max_model_len=context)


def _simplify_events(scenario: Scenario) -> Iterator[Scenario]:
    for i, event in enumerate(scenario.events):
        for changes in _simpler_fields(event):
            yield replace(scenario, events=changed_at(scenario.events, i, **changes))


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
                yield {"media": changed_at(event.media, i, length=length)}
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


def _drop_features(scenario: Scenario) -> Iterator[Scenario]:
    config, features = scenario.config, declared(features_of(scenario))
    for setting in config.settings:
        yield scenario.with_config(settings=tuple(s for s in config.settings if s != setting))
    # Without its connector a scenario is much smaller, and so is every later try.
    for feature in sorted(features, key=lambda each: not each.connectors):
        yield from feature.simpler(scenario)
    sparse = "node.retention_interval", "config.match_unit", "config.chunk_alignment"
    dense = without(scenario, sparse)
    for i, group in enumerate(config.groups):
        rest = config.groups[:i] + config.groups[i + 1 :] or (CacheGroup("full", group.block_size),)
        yield from (each.with_config(groups=rest) for each in (scenario, dense))
    for node in config.nodes.values():
        yield from (scenario.on_nodes(**changes) for changes in _defaults(node))


def _drop_positions(scenario: Scenario) -> Iterator[Scenario]:
    """Cut the same positions out of every prompt, so that shared prefixes stay shared."""
    config = scenario.config
    size = max(group.block_size for group in config.groups)
    for block in range(config.max_model_len // size):
        cut = _cut(scenario, range(block * size, (block + 1) * size))
        yield cut.with_config(max_model_len=config.max_model_len - size)
        yield cut
    unit = min(group.block_size for group in config.groups)
    for offset in range(unit if unit > 2 and not config.match_unit else 0):
        positions = range(offset, config.max_model_len, unit)
        groups = _resized(config.groups, lambda tokens: tokens - tokens // unit)
        limit = config.max_model_len - len(positions)
        yield _cut(scenario, positions).with_config(groups=groups, max_model_len=limit)
    longest = max((len(arrive.prompt) for arrive in scenario.arrivals), default=0)
    for length in range(longest - 1, 0, -1):
        yield _cut(scenario, range(length, longest))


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
        hollow = _cut(scenario, {p for p in range(config.max_model_len) if p % unit in middle})
        yield hollow.with_config(
            groups=_resized(config.groups, scaled),
            max_model_len=scaled(config.max_model_len),
            max_media=config.max_media and min(scaled(config.max_media) + kept, config.max_media),
            match_unit=scaled(config.match_unit),
            **nodes,
        )


def _resized(groups: Sequence[CacheGroup], scale: Callable[[int], int]) -> tuple[CacheGroup, ...]:
    return tuple(replace(g, block_size=scale(g.block_size), window=scale(g.window)) for g in groups)


def _cut(scenario: Scenario, positions: Container[int]) -> Scenario:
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

    return scenario.with_arrivals(cut)


def _lower_sizes(scenario: Scenario) -> Iterator[Scenario]:
    config = scenario.config
    for name, node in config.nodes.items():
        for changes in (*_defaults(node), *_lower_node_sizes(node)):
            yield scenario.with_config(**{name: replace(node, **changes)})
    yield from (scenario.with_config(max_model_len=n) for n in _lower(config.max_model_len, 2))
    yield from (scenario.with_config(max_media=n) for n in _lower(config.max_media, 1))
    for alignment in _lower(config.checkpoint_alignment, 1):
        yield scenario.with_config(checkpoint_alignment=alignment)
    yield from (scenario.with_config(groups=groups) for groups in _smaller_groups(config))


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
            yield changed_at(groups, i, window=window)


def _rename(scenario: Scenario) -> Scenario:
    """Call the requests a, b, c... in order of arrival."""
    arrivals = scenario.arrivals
    if len(arrivals) > 26:
        return scenario
    names = {arrive.request: chr(ord("a") + i) for i, arrive in enumerate(arrivals)}

    def rename(event: Event) -> Event | None:
        if not isinstance(event, Arrive | Abort | Speak | Allocate):
            return event
        return replace(event, request=names[event.request]) if event.request in names else None

    return replace(scenario, events=tuple(filter(None, map(rename, scenario.events))))


MOVES: tuple[Move, ...] = (
    _hollow_blocks,
    _drop_events,
    _drop_features,
    _merge_ticks,
    _drop_positions,
    _simplify_events,
    _lower_sizes,
    _merge_arrivals,
)
