"""The truth about each request: every token it will ever have, and the stamp of each prefix.

A stamp stands for "the KV computed from exactly this salt, adapter, tokens and media". Memory holds
stamps where a GPU holds floats, so a slot is right if and only if its stamp is the reader's own.
The oracle knows the scenario, and nothing of what an engine or a worker does.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from pagedcheck.spec import rules
from pagedcheck.spec.config import Config
from pagedcheck.spec.protocols.engine import Leg
from pagedcheck.spec.scenario import STOP_TOKEN, Arrive, text_token

# Stamps that belong to no prefix.
UNWRITTEN, REJECTED, GUESSED, FAILED, GARBLED = -1, -2, -3, -4, -5
_NOT_A_PREFIX = {
    UNWRITTEN: "nothing (it was never written)",
    REJECTED: "the KV of a rejected draft or a padded row",
    GUESSED: "draft KV computed from guessed tokens",
    FAILED: "the remains of a failed load",
    GARBLED: "KV of another layer or head, or pieces that do not belong together",
}

DISCARDED_TOKEN = 9
"""What a prefill node samples. Sampling is random, so the decode node's first token may differ."""
CORRUPT_TOKEN = 8
"""What a step samples from KV that failed to load."""

_Root = tuple[str | None, int, tuple[int, ...]]
"""A salt, an adapter, and the tokens that a prefix LM reads in both directions."""


class Oracle:
    """Numbers every prefix seen in an episode."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._ids: dict[tuple[int | _Root, int | str], int] = {}

    def stamp(self, arrive: Arrive, tokens: Sequence[int], stamps: list[int]) -> None:
        """Append the stamps of those tokens that have none yet."""
        ids, start = self._ids, len(stamps)
        parent: int | _Root = stamps[-1] if stamps else _root(arrive)
        inputs: list[int | str] = list(tokens[start:])
        for item in arrive.media:  # The token there is a placeholder, and the model sees the item.
            for at in range(max(item.offset, start), min(item.end, len(tokens))):
                inputs[at - start] = f"{tokens[at]}:{item.name}.{at - item.offset}"
        for token in inputs:
            parent = stamp = ids.setdefault((parent, token), len(ids))
            stamps.append(stamp)

    def own_stamp(self, request: str) -> int:
        """That of what belongs to one request alone."""
        return self._ids.setdefault(((None, 0, ()), f"scratch of {request}"), len(self._ids))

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


def _root(arrive: Arrive) -> _Root:
    return arrive.salt, arrive.adapter, arrive.prompt[: arrive.prefix_len]


def _ends_in_copies(output: list[int], copies: int) -> bool:
    return any(len(output) >= n and output[-n * copies :] == output[-n:] * copies for n in (1, 2))


class TokenSequence:
    """One request, or one turn of a session. A worker sees it only as a `Model`."""

    def __init__(self, oracle: Oracle, arrive: Arrive, leg: Leg, prompt_len: int = 0) -> None:
        """`prompt_len` is given where a connector has cut the prompt short."""
        arrive = replace(arrive, min_tokens=0) if leg == "prefill" else arrive
        self.oracle, self.arrive, config = oracle, arrive, oracle.config
        self.prompt_len = prompt_len = prompt_len or len(arrive.prompt)
        # Steps in flight may run past a stop, and drafters read further still.
        length = config.max_model_len + max(n.num_drafts for n in config.nodes.values()) + 2
        samples = (DISCARDED_TOKEN,) if leg == "prefill" else arrive.samples
        self.tokens = [*arrive.prompt[:prompt_len], *samples]
        self.tokens += range(text_token(len(self.tokens)), text_token(length))

        max_tokens = 0 if not config.emits_tokens else 1 if leg == "prefill" else arrive.max_tokens
        self.num_outputs = rules.output_limit(prompt_len, max_tokens, config.max_model_len)
        self.ends_by = "length"
        stop_at = None if leg == "prefill" else arrive.stop_at
        if stop_at is not None and arrive.min_tokens <= stop_at < self.num_outputs:
            self.tokens[prompt_len + stop_at] = STOP_TOKEN
            self.num_outputs, self.ends_by = stop_at + 1, "stop token"
        for count in range(arrive.min_tokens, self.num_outputs) if arrive.repeats else ():
            if _ends_in_copies(self.tokens[prompt_len : prompt_len + count], arrive.repeats):
                self.num_outputs, self.ends_by = count, "repetition"
                break
        self.stamps: list[int] = []
        oracle.stamp(arrive, self.tokens, self.stamps)

    def stamp(self, tokens: Sequence[int], stamps: list[int]) -> None:
        done = len(stamps)
        is_expected = tokens[done:] == self.tokens[done : len(tokens)]
        if is_expected and (not done or stamps[-1] == self.stamps[done - 1]):
            stamps += self.stamps[done : len(tokens)]  # The same numbers, only sooner.
        else:
            self.oracle.stamp(self.arrive, tokens, stamps)

    def own_stamp(self) -> int:
        return self.oracle.own_stamp(self.arrive.request)

    def sample(self, start: int, end: int) -> list[int]:
        return self.tokens[start:end]

    def accepted_drafts(self, verification: int) -> int:
        return self.arrive.accepts[verification % len(self.arrive.accepts)]
