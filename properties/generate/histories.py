"""The grammar of events: prompts that share prefixes, with lengths around block edges."""

from collections.abc import Callable, Collection
from typing import get_args

from msgspec.structs import replace

from pagedcheck.properties.generate.configs import draw_config, draw_features
from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import Config, NodeName
from pagedcheck.spec.scenario import (
    Abort,
    Arrive,
    Event,
    GrammarFailure,
    Holding,
    Land,
    Media,
    Pause,
    ResetCache,
    ResetMedia,
    Scenario,
    Speak,
    Tick,
    TurnOptions,
    WarmUp,
    adapter_name,
    text_token,
)

_DEVIATIONS = (1, 2, 3)
"""Tokens that leave the common text. Few, so that two requests often leave it alike."""


class History:
    """Draws the events of one episode, each in the light of the requests so far."""

    def __init__(self, config: Config, features: frozenset[str]) -> None:
        self.config = config
        self.features = features
        self.arrivals: list[Arrive] = []
        self.unit = config.match_unit or min(group.block_size for group in config.groups)
        self.num_drafts = max(node.num_drafts for node in config.nodes.values())
        self.has_two_way_prefixes = config.emits_tokens and all(
            node.scheduler == "prefix-lm" and not node.chunked_prefill
            for node in config.nodes.values()
        )
        # The workload's temper, in percent. Rare states need a whole episode that leans one way.
        self.long_prompts, self.long_outputs, self.sharing = 65, 40, 70
        self.ever_more_urgent = False
        self.is_gallery = False
        """Prompts are long runs of small images, so that most chunks encode one."""

    @property
    def has_landings(self) -> bool:
        return self.config.connector is not None or "structured-output" in self.features

    def _near_edge(self, choose: Choices, limit: int) -> int:
        """A number from 1 to `limit`, most often within a draft window of a block edge."""
        if choose.chance(25):
            return choose.integer(1, limit)
        reach = choose.pick((1, 1, 1 + self.num_drafts))
        edge = self.unit * choose.integer(0, limit // self.unit)
        return min(max(edge + choose.integer(-reach, reach), 1), limit)

    def _prompt(self, choose: Choices, earlier: Arrive | None) -> tuple[int, ...]:
        limit = self.config.max_prompt_len
        short = min(self.unit + 1, limit)
        text: list[int] = []
        if earlier is not None:
            if choose.chance(40):
                return earlier.prompt
            text = [*earlier.prompt, *earlier.samples]  # The next turn, or a sibling.
        length = self._near_edge(choose, limit if choose.chance(self.long_prompts) else short)
        if self.is_gallery:
            length = max(length, limit - length)
        text = text[:length] + [text_token(position) for position in range(len(text), length)]
        if choose.chance(55):
            position = self._near_edge(choose, length) - 1 if choose.chance(65) else 0
            text[position] = choose.pick(_DEVIATIONS)
        elif choose.chance(10):
            text = [text[position % self.unit] for position in range(length)]
        return tuple(text)

    def _draft_counts(self, choose: Choices) -> tuple[int, ...]:
        return tuple(choose.integer(0, self.num_drafts) for _ in range(choose.integer(1, 3)))

    def arrive(self, choose: Choices) -> Arrive:
        features, limit = self.features, self.config.max_model_len
        shares = self.arrivals and choose.chance(self.sharing)
        earlier = choose.pick(self.arrivals) if shares else None
        prompt = self._prompt(choose, earlier)
        longest = (2 * self.unit + 2, limit) if choose.chance(self.long_outputs) else (1, 3)
        max_tokens = choose.integer(1, choose.pick(longest))
        simulated, drafts = "connector" in features, self.num_drafts > 0
        fails = "load-failure" in features and choose.chance(40)
        arrive = Arrive(
            request=_name(len(self.arrivals)),
            prompt=prompt,
            max_tokens=max_tokens,
            min_tokens=choose.integer(1, max_tokens) if choose.chance(10) else 0,
            samples=(choose.pick(_DEVIATIONS),) if choose.chance(25) else (),
            stop_at=choose.integer(0, max_tokens - 1) if choose.chance(25) else None,
            priority=self._priority(choose) if "priority" in features else 0,
            salt=self._salt(choose),
            accepts=self._draft_counts(choose) if drafts else (0,),
            proposes=self._draft_counts(choose) if drafts and choose.chance(40) else (),
            disaggregated="pd" in features and choose.chance(80),
            external_tokens=self._external(choose, len(prompt)) if simulated else 0,
            deferred_lookups=choose.integer(1, 3) if simulated and choose.chance(20) else 0,
            load_failure=choose.pick(("first-block", "last-block", "request")) if fails else "none",
        )
        if simulated and choose.chance(20):
            arrive = replace(arrive, external_persists=True)
        arrive = self._with_side_features(choose, arrive, earlier)
        if self.has_two_way_prefixes and not (arrive.turns or arrive.media) and choose.chance(70):
            shared = earlier.prefix_len if earlier is not None and choose.chance(70) else 0
            length = min(shared or self._near_edge(choose, len(prompt)), len(prompt))
            arrive = replace(arrive, prefix_len=length)
        self.arrivals.append(arrive)
        return arrive

    def _salt(self, choose: Choices) -> str | None:
        """Where a hash takes in names of other kinds, a salt is often one of those."""
        names = [adapter_name(arrive.adapter) for arrive in self.arrivals if arrive.adapter]
        names += [item.name for arrive in self.arrivals for item in arrive.media[:1]]
        if names and choose.chance(12):
            return choose.pick(names[-3:])
        return choose.pick(("x", "y")) if choose.chance(6) else None

    def _turn_options(self, choose: Choices, num_tokens: int) -> TurnOptions:
        max_tokens, has_options = choose.integer(1, 4), "request-options" in self.features
        has_media = "multimodal" in self.features and choose.chance(50)
        return TurnOptions(
            max_tokens=max_tokens,
            min_tokens=choose.integer(1, max_tokens) if choose.chance(25) else 0,
            logprobs=has_options and choose.chance(50),
            skips_cache=has_options and choose.chance(30),
            media=self._media(choose, num_tokens, None) if has_media else (),
        )

    def _with_side_features(
        self, choose: Choices, arrive: Arrive, earlier: Arrive | None
    ) -> Arrive:
        if "lora" in self.features:
            arrive = replace(arrive, adapter=choose.integer(0, 1 + self.config.main.max_adapters))
        if "multimodal" in self.features and choose.chance(85):
            arrive = replace(arrive, media=self._media(choose, len(arrive.prompt), earlier))
        if "encoder-cache" in self.features and choose.chance(25):
            arrive = replace(arrive, deferred_lookups=choose.integer(1, 4))
        if "request-options" in self.features:
            arrive = replace(
                arrive,
                client=choose.integer(0, 2),
                logprobs=choose.chance(50),
                skips_cache=choose.chance(15) and not arrive.disaggregated,
                reports_hits="kv-events" in self.features and choose.chance(40),
            )
        if "structured-output" in self.features and choose.chance(50):
            fails = "request-options" in self.features and choose.chance(40)
            failure: GrammarFailure = choose.pick(("compiling", "token")) if fails else "none"
            return replace(arrive, grammar=True, grammar_failure=failure)
        if "streaming" in self.features and choose.chance(65):
            # The next turn replaces the last sampled token, so it should differ from that.
            longest = min(self.unit + 1, self.config.max_prompt_len)
            turns = tuple(
                (choose.pick(_DEVIATIONS),) * self._near_edge(choose, longest)
                for _ in range(choose.integer(1, 3))
            )
            brief = min(arrive.max_tokens, max(choose.integer(1, 4), arrive.min_tokens))
            arrive = replace(arrive, turns=turns, max_tokens=brief, disaggregated=False)
            if choose.chance(50):
                options = tuple(self._turn_options(choose, len(turn)) for turn in turns)
                arrive = replace(arrive, turn_options=options)
        return arrive

    def _media(self, choose: Choices, prompt_len: int, earlier: Arrive | None) -> tuple[Media, ...]:
        """With an earlier request's text come its media, or those with one item changed."""
        if earlier is not None and earlier.media:
            items = [item for item in earlier.media if item.end <= prompt_len]
            if items and choose.chance(50):
                index = choose.integer(0, len(items) - 1)
                items[index] = replace(items[index], variant=items[index].variant + 1)
            return tuple(items)
        if self.is_gallery:
            length = choose.integer(1, min(self.config.max_media, self.unit))
            offsets = range(0, prompt_len - length + 1, length)
            return tuple(Media(offset, length, choose.integer(0, 15)) for offset in offsets)
        largest, items = choose.pick((self.config.max_media, self.config.max_media, 1)), []
        position = choose.pick((0, self._near_edge(choose, prompt_len) - 1))
        while position < prompt_len and (not items or choose.chance(75)):
            length = min(
                choose.pick((largest, choose.integer(1, largest), 1)), prompt_len - position
            )
            items.append(Media(position, length, choose.integer(0, 1)))
            if "encoder-cache" in self.features and choose.chance(25):
                items[-1] = replace(items[-1], breaks=choose.integer(0, length - 1))
            position += length + choose.pick((0, 0, 1, self.unit))
        if choose.chance(50):  # From the end of the prompt, where outputs join them in a block.
            items = [replace(item, offset=prompt_len - item.end) for item in reversed(items)]
        return tuple(items)

    def _priority(self, choose: Choices) -> int:
        # Priority changes most when each newcomer outranks those that are already running.
        return max(9 - len(self.arrivals), 0) if self.ever_more_urgent else choose.integer(0, 2)

    def _external(self, choose: Choices, prompt_len: int) -> int:
        return choose.pick((0, prompt_len, self._near_edge(choose, prompt_len)))

    def _node(self, choose: Choices) -> NodeName:
        return choose.pick(tuple(self.config.nodes))

    def tick(self, choose: Choices) -> Tick:
        return Tick(
            choose.pick((1, 2) if self.is_gallery else (1, 1, 1, 2, 3, 6)), self._node(choose)
        )

    def land(self, choose: Choices) -> Land:
        return Land(choose.integer(0, 3) if choose.chance(55) else None)

    def abort(self, choose: Choices) -> Abort:
        # The newest requests are the likeliest to be live.
        back = choose.integer(1, max(min(len(self.arrivals), 3), 1))
        return Abort(_name(max(len(self.arrivals) - back, 0)), mid_step=choose.chance(30))

    def reset_cache(self, choose: Choices) -> ResetCache:
        reset = ResetCache(choose.chance(60), self._node(choose))
        kind = self.config.connector and self.config.connector.kind
        if "store-reset" in self.features and kind in (None, "simulated", "offloading"):
            return replace(reset, connector=True, while_busy=choose.chance(50))
        return reset

    def speak(self, choose: Choices) -> Speak:
        sessions = [arrive.request for arrive in self.arrivals if arrive.turns]
        return Speak(choose.pick(sessions[-3:] or [_name(0)]))

    def pause(self, choose: Choices) -> Pause:
        return Pause(choose.pick(("nothing", *get_args(Holding))), self._node(choose))

    def warm_up(self, choose: Choices) -> WarmUp:
        return WarmUp(choose.pick(("save-restore", "null-block")), raises=choose.chance(30))

    def draw_events(self, choose: Choices) -> tuple[Event, ...]:
        self.long_prompts = choose.pick((75, 50, 95))
        self.long_outputs = choose.pick((40, 15, 90))
        self.sharing = choose.pick((70, 25, 90))
        self.ever_more_urgent = "priority" in self.features and choose.chance(50)
        if "encoder-cache" in self.features and choose.chance(60):
            self.is_gallery, self.long_prompts, self.sharing = True, 95, 25
            self.ever_more_urgent = "priority" in self.features
        # Each episode has its own mix of events too, from crowded to sparse.
        kinds: list[Callable[[Choices], Event]] = [self.arrive] * choose.pick((3, 5, 8))
        kinds += [self.tick] * 8 * len(self.config.nodes)
        kinds += [self.abort] * choose.pick((0, 0, 1, 2))
        if self.has_landings:
            kinds += [self.land] * choose.pick((2, 4, 8)) * len(self.config.nodes)
        if "cache-reset" in self.features:
            kinds.append(self.reset_cache)
        if "encoder-cache" in self.features:
            kinds.append(lambda _: ResetMedia())
        if "warm-up" in self.features:
            kinds.append(self.warm_up)
        if "streaming" in self.features:
            kinds += [self.speak] * choose.pick((2, 5))
        if "pause" in self.features:
            kinds += [self.pause] * 2
        count = choose.integer(8, 40) * len(self.config.nodes)
        # A steady load has each request well under way when the next comes.
        steady = count // 5 if self.is_gallery else choose.pick((0, 0, 0, count // 5))
        opening: list[Callable[[Choices], Event]] = [self.arrive, self.tick]
        opening = opening * steady or opening[:1]
        rest = (choose.pick(kinds) for _ in range(count - 2 * steady))
        return tuple(draw(choose) for draw in (*opening, *rest))


def _name(index: int) -> str:
    return chr(ord("a") + index) if index < 26 else f"r{index}"


def draw_scenario(choose: Choices, allowed: Collection[str]) -> Scenario:
    features = draw_features(choose, allowed)
    config = draw_config(choose, features)
    return Scenario(config, History(config, features).draw_events(choose))
