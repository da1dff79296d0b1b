"""A scenario is plain data: a configuration, and events that carry every choice.

An event that no longer applies does nothing, so any part of a scenario is a scenario. After the
last event the world runs until it is idle.
"""

from collections.abc import Callable
from typing import Literal

from msgspec.structs import asdict, replace

from pagedcheck.spec.config import Config, Data, NodeName

STOP_TOKEN = 0
DEVIATIONS = (1, 2, 3)
"""Tokens that leave the common text. Few, so that two requests often leave it alike."""
FIRST_TEXT_TOKEN = 10


def text_token(position: int) -> int:
    """The token at `position` of the common text, which prompts and outputs follow by default."""
    return FIRST_TEXT_TOKEN + position


def adapter_name(adapter: int) -> str:
    return f"a{adapter}"


class Media(Data, frozen=True):
    """An image in a prompt. Two are the same image if their lengths and variants are equal."""

    offset: int
    length: int
    variant: int = 0
    breaks: int = 0
    """How many of its last positions are plain tokens, which take nothing from the encoder."""

    @property
    def embeds(self) -> int:
        return self.length - self.breaks

    @property
    def end(self) -> int:
        return self.offset + self.length

    @property
    def name(self) -> str:
        return f"image{self.length}v{self.variant}" + (f"b{self.breaks}" if self.breaks else "")

    def overlaps(self, start: int, end: int) -> bool:
        """Whether these positions read its embeddings."""
        return self.offset < end and start < self.offset + self.embeds


LoadFailure = Literal["none", "request", "first-block", "last-block"]
GrammarFailure = Literal["none", "compiling", "token"]
Sampling = Literal[
    "greedy", "temperature", "top-k", "top-p", "min-p", "penalties", "bias", "allowed", "bad-words"
]


class TurnOptions(Data, frozen=True):
    """What a session's later turn asks for, in place of what its first did."""

    max_tokens: int = 1
    min_tokens: int = 0
    logprobs: bool = False
    skips_cache: bool = False
    media: tuple[Media, ...] = ()
    """Their offsets count from the start of the turn."""


class Arrive(Data, frozen=True, tag="arrive", tag_field="event"):
    """A request arrives."""

    request: str
    prompt: tuple[int, ...]
    max_tokens: int = 1
    min_tokens: int = 0
    samples: tuple[int, ...] = ()
    """Its first output tokens. After them it follows the common text."""
    stop_at: int | None = None
    """The output position at which it samples a stop token, unless `min_tokens` forbids it."""
    priority: int = 0
    salt: str | None = None
    accepts: tuple[int, ...] = (0,)
    """How many drafts are right, for each verification in turn. The list repeats."""
    proposes: tuple[int, ...] = ()
    """ngram, suffix: how many drafts are found, for each proposal in turn. Empty: all K."""
    disaggregated: bool = False
    """P/D: it goes to the prefill node first."""
    external_tokens: int = 0
    """Simulated connector: how many of its tokens are held outside."""
    deferred_lookups: int = 0
    """Simulated and encoder connectors: how often the lookup answers "ask again" first."""
    load_failure: LoadFailure = "none"
    """What fails in its first load."""
    external_persists: bool = False
    """Simulated connector: it offers those tokens at every lookup, and each load fails alike."""
    adapter: int = 0
    """LoRA: the number of its adapter. 0 is the base model."""
    media: tuple[Media, ...] = ()
    turns: tuple[tuple[int, ...], ...] = ()
    """Streaming: its further input."""
    turn_options: tuple[TurnOptions, ...] = ()
    """For each of those turns. A turn without any has the limits and options of the first."""
    prefix_len: int = 0
    """Prefix LM: its first tokens attend to each other in both directions."""
    grammar: bool = False
    """Structured output: it waits for a grammar, whose compiling lands as a transfer does."""
    grammar_failure: GrammarFailure = "none"
    """Its grammar does not compile, or rejects the first token. The request then fails."""
    client: int = 0
    """The front end that it comes from."""
    logprobs: bool = False
    skips_cache: bool = False
    """It takes nothing from the prefix cache, as one that wants its prompt's logprobs."""
    reports_hits: bool = False
    """KV events announce the blocks that it hits as well."""
    repeats: Literal[0, 2, 3] = 0
    """It ends once its output ends in so many copies of one token, or of two. 0: never."""
    sampling: Sampling = "greedy"
    """Runner: its sampling parameters. They leave one token, so its output is the same."""

    @property
    def has_options(self) -> bool:
        options = self.client or self.logprobs or self.skips_cache or self.reports_hits
        later = any(turn.logprobs or turn.skips_cache for turn in self.turn_options)
        return bool(options) or later or self.grammar_failure != "none"

    def media_at(self, position: int) -> tuple[str, int] | None:
        """The item whose embedding the model gets there, and the index in it."""
        items = (item for item in self.media if item.overlaps(position, position + 1))
        return next(((item.name, position - item.offset) for item in items), None)

    def turn(self, index: int) -> "Arrive":
        """One of its later turns, as a request of its own."""
        turn = replace(self, prompt=self.turns[index], media=())
        if index < len(self.turn_options):
            return replace(turn, **asdict(self.turn_options[index]))
        return turn


class Speak(Data, frozen=True, tag="speak", tag_field="event"):
    """A streaming session sends its next turn. After the last one, it closes its input."""

    request: str


class Tick(Data, frozen=True, tag="tick", tag_field="event"):
    """Turns of an engine's loop: schedule a step, and retire the oldest once the queue fills."""

    times: int = 1
    node: NodeName = "main"


class Land(Data, frozen=True, tag="land", tag_field="event"):
    """One transfer in flight completes (`pick`, modulo their number), or all of them."""

    pick: int | None = None


class Wait(Data, frozen=True, tag="wait", tag_field="event"):
    """Time passes, as far as a connector's own worker half can tell."""

    seconds: int = 1
    times: int = 1
    """The nodes step in between, so heartbeats go out."""


FaultKind = Literal["transfer", "notification", "connection", "store", "restart"]


class Fault(Data, frozen=True, tag="fault", tag_field="event"):
    """Under a connector's own worker half: the next transfer or notification fails, an open
    connection breaks or else the next one, the outside store loses half of what it has, or the
    prefill node restarts.
    """

    kind: FaultKind = "transfer"


class Abort(Data, frozen=True, tag="abort", tag_field="event"):
    request: str
    mid_step: bool = False
    """It takes effect while the next step runs, just before that step's output is processed."""


class ResetCache(Data, frozen=True, tag="reset-cache", tag_field="event"):
    preempt: bool = False
    node: NodeName = "main"
    connector: bool = False
    """If no request or transfer is live, the connector's store is emptied too."""
    while_busy: bool = False
    """It is emptied even if some are."""


class ResetMedia(Data, frozen=True, tag="reset-media", tag_field="event"):
    """The encoder cache is emptied, if no request is live. vLLM warns against it otherwise."""


class WarmUp(Data, frozen=True, tag="warm-up", tag_field="event"):
    """The worker makes a dummy run between steps, as it does when expert parallelism rescales."""

    guard: Literal["save-restore", "null-block"] = "save-restore"
    raises: bool = False


class Rescale(Data, frozen=True, tag="rescale", tag_field="event"):
    """Runner: expert parallelism rescales, so the worker warms up again, if no request is live."""

    raises: bool = False
    """The warm-up fails half-way."""


Holding = Literal["nothing", "prefills", "admissions", "everything"]


class Pause(Data, frozen=True, tag="pause", tag_field="event"):
    """From now on the engine holds this back. Prefills are throttled as between data-parallel
    ranks, and the others are its two ways to pause.
    """

    holds: Holding = "nothing"
    node: NodeName = "main"


class Allocate(Data, frozen=True, tag="allocate", tag_field="event"):
    """Scripted: the next step is to compute up to so many more tokens of the request. With 0 it
    gives its blocks back at once.
    """

    request: str
    tokens: int = 1


Event = (
    Arrive
    | Tick
    | Land
    | Wait
    | Fault
    | Abort
    | ResetCache
    | ResetMedia
    | WarmUp
    | Rescale
    | Speak
    | Pause
    | Allocate
)


class Scenario(Data, frozen=True):
    config: Config
    events: tuple[Event, ...]

    @property
    def arrivals(self) -> list[Arrive]:
        return [event for event in self.events if isinstance(event, Arrive)]

    def with_config(self, **changes: object) -> "Scenario":
        return Scenario(replace(self.config, **changes), self.events)

    def on_nodes(self, **changes: object) -> "Scenario":
        return Scenario(self.config.on_nodes(**changes), self.events)

    def with_arrivals(self, change: Callable[[Arrive], Arrive]) -> "Scenario":
        events = (change(event) if isinstance(event, Arrive) else event for event in self.events)
        return Scenario(self.config, tuple(events))
