"""The truth about each request: every token it will ever have, and the stamp of each prefix.

A stamp stands for "the KV computed from exactly this salt, adapter, tokens and media". Memory holds
stamps where a GPU holds floats, so a slot is right if and only if its stamp is the reader's own.
"""

from collections.abc import Sequence

from pagedcheck.spec import rules
from pagedcheck.spec.config import Config
from pagedcheck.spec.protocols.engine import Leg
from pagedcheck.spec.scenario import STOP_TOKEN, Arrive, text_token

# Stamps that belong to no prefix.
UNWRITTEN = -1
REJECTED = -2
GUESSED = -3
FAILED = -4

DISCARDED_TOKEN = 9
"""What a prefill node samples. Sampling is random, so the decode node's first token may differ."""
CORRUPT_TOKEN = 8
"""What a step samples from KV that failed to load."""

_NOT_A_PREFIX = {
    UNWRITTEN: "nothing (it was never written)",
    REJECTED: "the KV of a rejected draft or a padded row",
    GUESSED: "draft KV computed from guessed tokens",
    FAILED: "the remains of a failed load",
}


_Root = tuple[str | None, int, tuple[int, ...]]
"""A salt, an adapter, and the tokens that a prefix LM reads in both directions."""


class Stamps:
    """Numbers every prefix seen in an episode."""

    def __init__(self) -> None:
        self._ids: dict[tuple[int | _Root, int | str], int] = {}

    def of_prefixes(self, arrive: Arrive, tokens: Sequence[int]) -> list[int]:
        ids, stamps = self._ids, []
        parent: int | _Root = arrive.salt, arrive.adapter, arrive.prompt[: arrive.prefix_len]
        inputs: list[int | str] = list(tokens)
        for item in arrive.media:  # The token there is a placeholder, and the model sees the item.
            for position in range(item.offset, item.end):
                inputs[position] = f"{tokens[position]}:{item.name}.{position - item.offset}"
        for token in inputs:
            parent = stamp = ids.setdefault((parent, token), len(ids))
            stamps.append(stamp)
        return stamps

    def of_request(self, name: str) -> int:
        """The stamp of what belongs to one request alone."""
        return self._ids.setdefault(((None, 0, ()), f"scratch of {name}"), len(self._ids))

    def describe(self, stamp: int) -> str:
        if stamp < 0:
            return _NOT_A_PREFIX[stamp]
        links, tokens = list(self._ids), []
        parent: int | _Root = stamp
        while isinstance(parent, int):
            parent, token = links[parent]
            tokens.append(token)
        shown = " ".join(map(str, reversed(tokens[:12])))
        salt, adapter, prefix = parent
        salted = f" with salt {salt!r}" * bool(salt) + f" under adapter {adapter}" * bool(adapter)
        salted += f" in a two-way prefix of {len(prefix)}" * bool(prefix)
        return f"KV of the {len(tokens)} tokens [{'... ' * (len(tokens) > 12)}{shown}]{salted}"


class Story:
    def __init__(
        self, arrive: Arrive, leg: Leg, config: Config, stamps: Stamps, prompt_len: int
    ) -> None:
        """`prompt_len` is less than the prompt's where a connector has cut it short."""
        self.arrive = arrive
        self.prompt_len = prompt_len
        # Steps in flight may run past a stop, and drafters read further still.
        length = config.max_model_len + max(n.num_drafts for n in config.nodes.values()) + 2
        samples = (DISCARDED_TOKEN,) if leg == "prefill" else arrive.samples
        self.tokens = [*arrive.prompt[:prompt_len], *samples]
        self.tokens += range(text_token(len(self.tokens)), text_token(length))

        max_tokens = 0 if not config.emits_tokens else 1 if leg == "prefill" else arrive.max_tokens
        self.num_outputs = rules.output_limit(prompt_len, max_tokens, config.max_model_len)
        stop_at = None if leg == "prefill" else arrive.stop_at
        if stop_at is not None and arrive.min_tokens <= stop_at < self.num_outputs:
            self.tokens[prompt_len + stop_at] = STOP_TOKEN
            self.num_outputs = stop_at + 1
        self.stamps = stamps.of_prefixes(arrive, self.tokens)
