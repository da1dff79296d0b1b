"""Draws the events: prompts that share prefixes, with lengths around block edges."""

from collections.abc import Collection

from pagedcheck.properties.generate.configs import draw_config
from pagedcheck.properties.generate.swarm import draw_features
from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import Config
from pagedcheck.spec.features import declared
from pagedcheck.spec.features.base import EventKind, Workload
from pagedcheck.spec.scenario import (
    DEVIATIONS,
    Abort,
    Arrive,
    Event,
    Land,
    Scenario,
    Tick,
    adapter_name,
    text_token,
)


class History(Workload):
    """Each event is drawn in the light of the requests so far."""

    def __init__(self, config: Config, features: frozenset[str]) -> None:
        super().__init__(config, features)
        self._declared = declared(features)

    def _prompt(self, choose: Choices) -> tuple[int, ...]:
        limit = self.config.max_prompt_len
        short = min(self.unit + 1, limit)
        text: list[int] = []
        if self.earlier is not None:
            if choose.chance(40):
                return self.earlier.prompt
            text = [*self.earlier.prompt, *self.earlier.samples]  # The next turn, or a sibling.
        length = self.near_edge(choose, limit if choose.chance(self.long_prompts) else short)
        if self.is_gallery:
            length = max(length, limit - length)
        text = text[:length] + [text_token(position) for position in range(len(text), length)]
        if choose.chance(55):
            position = self.near_edge(choose, length) - 1 if choose.chance(65) else 0
            text[position] = choose.pick(DEVIATIONS)
        elif choose.chance(10):
            text = [text[position % self.unit] for position in range(length)]
        return tuple(text)

    def _salt(self, choose: Choices) -> str | None:
        """Where a hash takes in names of other kinds, a salt is often one of those."""
        names = [adapter_name(arrive.adapter) for arrive in self.arrivals if arrive.adapter]
        names += [item.name for arrive in self.arrivals for item in arrive.media[:1]]
        if names and choose.chance(12):
            return choose.pick(names[-3:])
        return choose.pick(("x", "y")) if choose.chance(6) else None

    def arrive(
        self, choose: Choices, prompt: tuple[int, ...] = (), is_long: bool = False
    ) -> Arrive:
        """What is not given is drawn."""
        shares = self.arrivals and not prompt and choose.chance(self.sharing)
        self.earlier = choose.pick(self.arrivals) if shares else None
        is_long = is_long or choose.chance(self.long_outputs)
        longest = (2 * self.unit + 2, self.config.max_model_len) if is_long else (1, 3)
        max_tokens = choose.integer(1, choose.pick(longest))
        arrive = Arrive(
            request=_name(len(self.arrivals)),
            prompt=prompt or self._prompt(choose),
            max_tokens=max_tokens,
            min_tokens=choose.integer(1, max_tokens) if choose.chance(10) else 0,
            samples=(choose.pick(DEVIATIONS),) if choose.chance(25) else (),
            stop_at=choose.integer(0, max_tokens - 1) if choose.chance(25) else None,
            salt=self._salt(choose),
        )
        for feature in self._declared:
            arrive = feature.draw_request(choose, self, arrive)
        self.arrivals.append(arrive)
        return arrive

    def tick(self, choose: Choices) -> Tick:
        times = choose.pick((1, 2) if self.is_gallery else (1, 1, 1, 2, 3, 6))
        return Tick(times, self.node(choose))

    def land(self, choose: Choices) -> Land:
        return Land(choose.integer(0, 3) if choose.chance(55) else None)

    def abort(self, choose: Choices) -> Abort:
        # The newest requests are the likeliest to be live.
        back = choose.integer(1, max(min(len(self.arrivals), 3), 1))
        return Abort(_name(max(len(self.arrivals) - back, 0)), mid_step=choose.chance(30))

    def draw_kinds(self, choose: Choices) -> list[EventKind]:
        """Each episode leans its own way, and has its own mix of events, from crowded to sparse."""
        self.long_prompts = choose.pick((75, 50, 95))
        self.long_outputs = choose.pick((40, 15, 90))
        self.sharing = choose.pick((70, 25, 90))
        kinds: list[EventKind] = [self.arrive] * choose.pick((3, 5, 8))
        kinds += [self.tick] * 8 * len(self.config.nodes)
        kinds += [self.abort] * choose.pick((0, 0, 1, 2))
        if any(feature.has_landings for feature in self._declared):
            kinds += [self.land] * choose.pick((2, 4, 8)) * len(self.config.nodes)
        return kinds + [kind for each in self._declared for kind in each.draw_events(choose, self)]

    def draw_events(self, choose: Choices) -> tuple[Event, ...]:
        kinds, count = self.draw_kinds(choose), choose.integer(8, 40) * len(self.config.nodes)
        # A steady load has each request well under way when the next comes.
        steady = count // 5 if self.is_gallery else choose.pick((0, 0, 0, count // 5))
        opening: list[EventKind] = [self.arrive, self.tick]
        opening = opening * steady or opening[:1]
        rest = (choose.pick(kinds) for _ in range(count - 2 * steady))
        return tuple(draw(choose) for draw in (*opening, *rest))


def _name(index: int) -> str:
    return chr(ord("a") + index) if index < 26 else f"r{index}"


def draw_scenario(choose: Choices, allowed: Collection[str]) -> Scenario:
    features = draw_features(choose, allowed)
    config = draw_config(choose, features)
    return Scenario(config, History(config, features).draw_events(choose))
