"""Speculative drafters, and the three different numbers that vLLM calls "lookahead"."""

from typing import Literal, NamedTuple

Drafter = Literal[
    "ngram",
    "suffix",
    "draft-model",
    "dflash",
    "dspark",
    "gemma4-mtp",
    "eagle",
    "eagle3",
    "mtp",
    "multi-module-mtp",
]


class Lookahead(NamedTuple):
    slots: int = 0
    """S: KV slots reserved for the drafter past the scheduled tokens."""
    reads: int = 0
    """R: prompt tokens that the drafter reads past the end of a chunk."""
    depth: int = 0
    """L: tokens after a position that its draft KV depends on, and that a hash must cover."""
    has_kv: bool = False
    """Whether the drafter keeps KV of its own in the pool."""
    inputs: int = 0
    """Input rows that the drafter adds to the batch for each request."""

    @property
    def provisional(self) -> int:
        """Computed positions that the drafter will come back to, so that a window keeps them."""
        return max(self.reads - 1, 0)


def lookahead(drafter: Drafter | None, num_drafts: int) -> Lookahead:
    k = num_drafts
    if k == 0 or drafter is None:
        return Lookahead()
    match drafter:
        case "ngram" | "suffix":
            return Lookahead()
        case "draft-model":
            return Lookahead(slots=k, has_kv=True, inputs=1)
        case "dflash":
            return Lookahead(slots=k + 1, reads=1, has_kv=True)
        case "dspark":  # Samples from the anchor, which saves a slot.
            return Lookahead(slots=k, reads=1, has_kv=True)
        case "gemma4-mtp":
            return Lookahead(slots=k, reads=1)
        case "eagle" | "eagle3" | "mtp":
            return Lookahead(slots=k, reads=1, depth=1, has_kv=True)
        case "multi-module-mtp":
            return Lookahead(slots=k, reads=k, depth=k, has_kv=True)
