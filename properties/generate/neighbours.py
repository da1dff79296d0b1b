"""Scenarios near a given one: where a bug would be if a change of policy had only moved it."""

from collections.abc import Iterator

from msgspec.structs import replace

from pagedcheck.properties.generate.configs import draw_config
from pagedcheck.properties.generate.histories import History
from pagedcheck.properties.generate.swarm import draw_features
from pagedcheck.properties.generate.variations import edit, restage
from pagedcheck.properties.shrink.scenarios import MOVES
from pagedcheck.spec.choices import Choices, SeededChoices
from pagedcheck.spec.features import FEATURE, features_of, preconditions_of
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.room import make_room
from pagedcheck.spec.scenario import Abort, Scenario

NEAR, FAR, REMOTE = range(800), range(800, 2000), range(2000, 5200)
"""Neighbours by number. The near ones are small edits, the far ones keep the configuration, and
the remote ones little but the features.
"""


def neighbours(scenario: Scenario, numbers: range) -> Iterator[Scenario]:
    """Each is legal, and has no precondition that the scenario lacks. But a remote one may have a
    prefill threshold, which is how an input makes the chunks that another policy would.
    """
    preconditions = preconditions_of(scenario)
    for number in numbers:
        near = _neighbour(SeededChoices(f"neighbour {number}"), scenario, number)
        if "abort" not in preconditions:
            near = replace(near, events=tuple(e for e in near.events if not isinstance(e, Abort)))
        near = replace(near, config=make_room(near.config, scenario.config))
        spare = {"prefill-threshold"} if number in REMOTE else set()
        if preconditions_of(near) - spare <= preconditions and first_problem(near) is None:
            yield near


def _neighbour(choose: Choices, scenario: Scenario, number: int) -> Scenario:
    if number in NEAR and number % 2:
        return edit(choose, scenario, choose.integer(1, 5))
    if number in NEAR:
        return edit(choose, restage(choose, scenario), choose.integer(0, 1))
    if number in FAR:
        return _new_history(choose, edit(choose, scenario, choose.integer(1, 5)))
    if number % 3:
        return _new_config(choose, scenario)
    simpler = edit(choose, _simplified(choose, scenario), choose.integer(1, 3))
    return _new_history(choose, simpler) if choose.chance(50) else simpler


def _simplified(choose: Choices, scenario: Scenario) -> Scenario:
    """What head's policy needed to reach a bug, and so kept from shrinking, base may not need."""
    for _ in range(choose.integer(1, 6)):
        if candidates := list(choose.pick(MOVES)(scenario)):
            simpler = choose.pick(candidates)
            if simpler.config.max_model_len >= 2:
                simpler = replace(simpler, config=make_room(simpler.config, scenario.config))
                scenario = scenario if first_problem(simpler) else simpler
    return scenario


def _new_config(choose: Choices, scenario: Scenario) -> Scenario:
    """Most of the features, at sizes so small that a short history runs into every limit."""
    percent = choose.pick((90, 75))
    # A connector is often there only because it holds blocks, which a small pool does as well.
    odds = {f: 30 if FEATURE[f].one_of == "connector" else percent for f in features_of(scenario)}
    kept = [name for name in odds if choose.chance(odds[name])]
    features = draw_features(choose, kept, required=kept)
    size = 0 if "partial-hits" in features else choose.pick((2, 2, 3, 4))
    config = draw_config(choose, features, size, scenario.config.drafter)
    config = config.map_nodes(
        lambda node: replace(node, num_blocks=0, max_requests=max(node.max_requests, 3))
    )
    context = config.groups[0].block_size * choose.integer(3, 6) + choose.integer(-1, 1)
    config = make_room(replace(config, max_model_len=context))
    events = History(config, features).draw_events(choose)
    fresh = Scenario(config, events[: 12 * len(config.nodes)])
    return restage(choose, fresh) if choose.chance(50) else fresh


def _new_history(choose: Choices, scenario: Scenario) -> Scenario:
    """A shrunk trace has no room to spare, so its context must grow before others fit in it."""
    config = scenario.config
    longest = max(config.max_model_len, 4 * config.groups[0].block_size)
    config = replace(config, max_model_len=choose.integer(config.max_model_len, longest))
    if choose.chance(50):
        config = config.on_nodes(num_blocks=0)
    events = History(config, frozenset(features_of(scenario))).draw_events(choose)
    return Scenario(config, events[: 14 * len(config.nodes)])
