"""What a client can ask for."""

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import NodeConfig
from pagedcheck.spec.features.base import Deployment, EventKind, Feature, Option, Workload
from pagedcheck.spec.features.media import draw_media
from pagedcheck.spec.scenario import DEVIATIONS, Arrive, Scenario, Speak, TurnOptions


class Lora(Feature):
    """One or two adapters a step."""

    name, frequency, exercised_by = "lora", "side", ("full set of adapters",)
    keys, other_keys = ("node.max_adapters",), ("arrive.adapter",)

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        return replace(node, max_adapters=choose.pick((1, 1, 2)))

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        return replace(arrive, adapter=choose.integer(0, 1 + workload.config.main.max_adapters))


class StructuredOutput(Feature):
    """Requests that wait for a grammar. The grammar is a stand-in that allows any text."""

    name, frequency, exercised_by = "structured-output", "side", ("grammar compiled",)
    keys, other_keys, has_landings = ("arrive.grammar",), ("arrive.grammar_failure",), True

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        return replace(arrive, grammar=choose.chance(50))


class Streaming(Feature):
    """Sessions whose input comes in turns, each with its own limits, options and media."""

    name, frequency, exercised_by = "streaming", "side", ("resumed session",)
    keys, other_keys = ("arrive.turns",), ("arrive.turn_options",)
    options = (Option("turn-options", "arrive.turn_options"),)

    def draw_events(self, choose: Choices, workload: Workload) -> list[EventKind]:
        def speak(choose: Choices) -> Speak:
            return Speak(choose.pick([a.request for a in workload.arrivals if a.turns][-3:] or "a"))

        return [speak] * choose.pick((2, 5))

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        if arrive.grammar or not choose.chance(65):
            return arrive
        longest = min(workload.unit + 1, workload.config.max_prompt_len)
        # The next turn replaces the last sampled token, so it should differ from that.
        turns = tuple(
            (choose.pick(DEVIATIONS),) * workload.near_edge(choose, longest)
            for _ in range(choose.integer(1, 3))
        )
        max_tokens = min(arrive.max_tokens, max(choose.integer(1, 4), arrive.min_tokens))
        options = (self._options(choose, workload, len(turn)) for turn in turns)
        arrive = replace(arrive, turns=turns, max_tokens=max_tokens, disaggregated=False)
        return replace(arrive, turn_options=tuple(options)) if choose.chance(50) else arrive

    def _options(self, choose: Choices, workload: Workload, num_tokens: int) -> TurnOptions:
        max_tokens, has_options = choose.integer(1, 4), "request-options" in workload.features
        has_media = "multimodal" in workload.features and choose.chance(50)
        return TurnOptions(
            max_tokens=max_tokens,
            min_tokens=choose.integer(1, max_tokens) if choose.chance(25) else 0,
            logprobs=has_options and choose.chance(50),
            skips_cache=has_options and choose.chance(30),
            media=draw_media(choose, workload, num_tokens) if has_media else (),
        )


class RequestOptions(Feature):
    """Several clients, logprobs, skipping the cache, announced hits, and grammars that fail."""

    name, frequency = "request-options", "optional"
    keys = ("arrive.client", "arrive.logprobs", "arrive.skips_cache", "arrive.reports_hits")
    other_keys = ("arrive.grammar_failure",)
    options = (
        Option("logprobs", "arrive.logprobs", "paired"),
        Option("skipped-cache", "arrive.skips_cache"),
        Option("reported-hits", "arrive.reports_hits", needs=("kv-events",)),
        Option("failed-grammar", "arrive.grammar_failure", needs=("structured-output",)),
    )

    def is_in(self, scenario: Scenario) -> object:
        return any(a.has_options for a in scenario.arrivals if a.turn_options or a.grammar)

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        fails = arrive.grammar and choose.chance(40)
        return replace(
            arrive,
            client=choose.integer(0, 2),
            logprobs=choose.chance(50),
            skips_cache=choose.chance(15) and not arrive.disaggregated,
            reports_hits="kv-events" in workload.features and choose.chance(40),
            grammar_failure=choose.pick(("compiling", "token")) if fails else "none",
        )


class Repetition(Feature):
    """Requests that end once their output repeats itself."""

    name, frequency, exercised_by = "repetition", "optional", ("end by repetition",)
    keys, excludes = ("arrive.repeats",), ("pooling", "encoder-only")

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        samples = tuple(choose.pick(DEVIATIONS[:2]) for _ in range(choose.integer(2, 8)))
        repeating = replace(arrive, repeats=choose.pick((2, 3)), samples=samples)
        return repeating if choose.chance(60) else arrive
