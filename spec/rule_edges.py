"""What the solver hands to the search: production sizes at which a rule changes its answer."""

from msgspec import Struct

from pagedcheck.spec.drafters import Drafter

MAX_OUTPUTS = 8


class Edge(Struct, frozen=True):
    """Sizes at which some comparison or division of a rule is at its turning point, or one off."""

    rule: str
    features: tuple[str, ...]
    """What it takes for the rule to be used."""
    drafter: Drafter | None
    num_drafts: int
    block_size: int
    window: int
    max_model_len: int
    prompt_len: int
    split: int
    """A place in the prompt: where a chunk, a load or the prefix shared with another ends."""
    max_tokens: int
