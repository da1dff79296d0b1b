"""Changes to a scenario that keep much of what made it interesting."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from pagedcheck.properties.generate.configs import draw_config
from pagedcheck.properties.generate.histories import History
from pagedcheck.properties.generate.swarm import draw_features
from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import Config
from pagedcheck.spec.features import features_of
from pagedcheck.spec.room import make_room
from pagedcheck.spec.scenario import Arrive, Event, Scenario, Tick, text_token

MAX_EVENTS = 40
"""For each node. Without a limit, variations of variations would only ever grow."""


def vary(sizes: Choices, choose: Choices, parent: Scenario, allowed: Collection[str]) -> Scenario:
    """It may be illegal. Variations with equal `sizes` mostly share their configuration."""
    features, way = frozenset(features_of(parent)), sizes.integer(0, 9)
    most = MAX_EVENTS * len(parent.config.nodes)
    if way < 2:
        edited = edit(choose, replace(parent, events=parent.events[:most]), choose.integer(1, 4))
        return Scenario(make_room(edited.config, parent.config), edited.events)
    if way < 4:
        kept = choose.integer(len(parent.events) // 3, len(parent.events))
        start = replace(parent, events=parent.events[: min(kept, most - 8)])
        events = start.events + _history(start).draw_events(choose)
        return replace(parent, events=events[:most])
    if way < 6:
        return _with_history(choose, parent.config, features)
    if way == 6:  # More features.
        features = draw_features(sizes, allowed, features)
    elif way == 7:  # Fewer.
        features = draw_features(sizes, features, [f for f in sorted(features) if sizes.chance(60)])
    return _with_history(choose, draw_config(sizes, features), features)


def _with_history(choose: Choices, config: Config, features: frozenset[str]) -> Scenario:
    return Scenario(config, History(config, features).draw_events(choose))


def edit(choose: Choices, scenario: Scenario, times: int) -> Scenario:
    for _ in range(times):
        scenario = choose.pick(_EDITS)(choose, scenario)
    return scenario


def _history(scenario: Scenario) -> History:
    history = History(scenario.config, frozenset(features_of(scenario)))
    history.arrivals = scenario.arrivals
    return history


def _nudge(choose: Choices, value: int) -> int:
    return max(choose.pick((value - 1, value + 1, value + 2, value // 2, value * 2)), 1)


def _resize_node(choose: Choices, scenario: Scenario) -> Scenario:
    name, node = choose.pick(list(scenario.config.nodes.items()))
    size = choose.pick(("token_budget", "num_blocks", "max_requests", "long_prefill_threshold"))
    if getattr(node, size):
        node = replace(node, **{size: _nudge(choose, getattr(node, size))})
    return scenario.with_config(**{name: node})


def _lengthen_context(choose: Choices, scenario: Scenario) -> Scenario:
    return scenario.with_config(max_model_len=scenario.config.max_model_len + choose.integer(1, 8))


def _change_request(choose: Choices, scenario: Scenario) -> Scenario:
    if not scenario.arrivals:
        return scenario
    old = choose.pick(scenario.arrivals)
    length = min(_nudge(choose, len(old.prompt)), scenario.config.max_prompt_len)
    prompt = (*old.prompt, *map(text_token, range(len(old.prompt), length)))[:length]
    media = tuple(item for item in old.media if item.end <= length)
    changed = (
        replace(old, prompt=prompt, media=media, prefix_len=min(old.prefix_len, length)),
        replace(old, max_tokens=max(_nudge(choose, old.max_tokens), old.min_tokens)),
        replace(old, priority=choose.integer(0, 2)),
    )
    new = choose.pick(changed)
    return replace(scenario, events=tuple(new if e is old else e for e in scenario.events))


def restage(choose: Choices, scenario: Scenario) -> Scenario:
    """Space the arrivals out and rank them anew. That forces by input much of what another queue
    order or choice of victim would do.
    """
    events: list[Event] = []
    is_pair = scenario.config.prefill is not None
    for event in scenario.events:
        if isinstance(event, Arrive):
            if events and (gap := choose.pick((0, 0, 1, 1, 2, 3))):
                events.append(Tick(gap, "prefill" if event.disaggregated and is_pair else "main"))
            event = replace(event, priority=choose.integer(0, 3))
        events.append(event)
    return replace(scenario, events=tuple(events))


def _move_event(choose: Choices, scenario: Scenario) -> Scenario:
    events = list(scenario.events)
    if events:
        event = events.pop(choose.integer(0, len(events) - 1))
        events.insert(choose.integer(0, len(events)), event)
    return replace(scenario, events=tuple(events))


def _add_event(choose: Choices, scenario: Scenario) -> Scenario:
    history, events = _history(scenario), list(scenario.events)
    kinds: list[Callable[[Choices], Event]] = [history.tick, history.land, history.arrive]
    event = choose.pick(kinds)(choose)
    events.insert(choose.integer(0, len(events)), event)
    return replace(scenario, events=tuple(events))


def _continue_at_random(choose: Choices, scenario: Scenario) -> Scenario:
    return replace(scenario, events=scenario.events + _history(scenario).draw_events(choose)[:12])


_EDITS = (
    _resize_node,
    _resize_node,
    _lengthen_context,
    _change_request,
    _change_request,
    restage,
    _move_event,
    _add_event,
    _continue_at_random,
)
