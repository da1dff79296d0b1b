"""The inputs of kernel tests, as plain data: sizes, short lists, and a seed for everything else.

The limits are far above any shrunk case, and keep a hand-edited one from exhausting a machine.
"""

from typing import Annotated, Literal, TypeVar

from msgspec import Meta

from pagedcheck.spec import legality
from pagedcheck.spec.config import CacheGroup, Config, Data
from pagedcheck.spec.scenario import Event, Scenario

PLACEHOLDER = -1
"""A draft that only pads a request (B5)."""
PAD_SLOT = -1
"""The slot of a token whose KV is not written."""
MAX_TOKENS = 4096
MAX_ELEMENTS = 20_000_000

T = TypeVar("T")
Few = Annotated[tuple[T, ...], Meta(min_length=1, max_length=16)]
Small = Annotated[int, Meta(ge=0, le=16)]
SmallSize = Annotated[int, Meta(ge=1, le=16)]
TokenCount = Annotated[int, Meta(ge=0, le=MAX_TOKENS)]
Size = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]
RequestSlot = Annotated[int, Meta(ge=0, le=63)]
Seed = Annotated[int, Meta(ge=0, le=2**32 - 1)]
VocabSize = Annotated[int, Meta(ge=2, le=16_384)]
Temperature = Annotated[float, Meta(ge=0, le=4)]
Table = Annotated[tuple[TokenCount, ...], Meta(max_length=MAX_TOKENS)]


def _fits(elements: int) -> tuple[bool, str]:
    claim = f"it needs {elements:,} elements, and may have {MAX_ELEMENTS:,}"
    return elements <= MAX_ELEMENTS, claim


class KernelCase(Data, frozen=True, kw_only=True, tag_field="type"):
    seed: Seed = 0

    def claims(self) -> legality.Claims:
        """What must hold between fields. Each claim may rely on those before it."""
        yield from ()

    @property
    def problem(self) -> str | None:
        return next((claim for holds, claim in self.claims() if not holds), None)


class BatchRequest(Data, frozen=True):
    """One request's share of a step."""

    slot: RequestSlot
    """Its row in the worker's persistent state."""
    computed: TokenCount = 0
    tokens: Size = 1
    """Scheduled tokens, without the drafts."""
    left: TokenCount = 0
    """Prompt tokens that remain after this step."""
    generated: TokenCount = 0
    """Tokens sampled since its admission. While there are none, its drafts are placeholders."""
    drafts: Small = 0
    accepted: Small = 0
    blocks: Annotated[tuple[Table, ...], Meta(max_length=16)] = ()
    """A table for each group. What is missing is made up."""

    @property
    def rows(self) -> int:
        return self.tokens + self.drafts

    @property
    def end(self) -> int:
        return self.computed + self.rows

    @property
    def known(self) -> int:
        return self.computed + self.tokens + self.left

    @property
    def prefill_len(self) -> int:
        return self.known - self.generated

    @property
    def sampled(self) -> int:
        return 0 if self.left else 1 + self.accepted

    @property
    def rejected(self) -> int:
        return self.drafts - self.accepted

    @property
    def is_padded(self) -> bool:
        return self.drafts > 0 and self.generated == 0


class InputBatch(KernelCase, frozen=True, tag="batch"):
    """One step, as a worker sees it."""

    requests: Few[BatchRequest]
    groups: Few[CacheGroup] = (CacheGroup("full", 4),)
    padding: Small = 0
    """Rows and tokens that a CUDA graph adds."""
    room: Small = 0
    """Context left after the longest request."""
    shards: SmallSize = 1
    """Context parallelism: tokens are dealt to this many ranks, `stripe` at a time."""
    rank: Small = 0
    stripe: SmallSize = 1

    def claims(self) -> legality.Claims:
        slots = [request.slot for request in self.requests]
        yield len(set(slots)) == len(slots), "two requests have the same slot"
        yield self.rank < self.shards, "rank must be less than shards"
        for group in self.groups:
            yield 1 <= group.block_size <= 256, "block_size must be from 1 to 256"
            yield group.block_size % self.stripe == 0, "stripe must divide each block_size"
            yield group.kind != "cross-attention", "no kernel test takes cross-attention"
            windowed = group.kind in ("sliding-window", "chunked-local")
            yield 0 <= group.window <= MAX_TOKENS, f"window must be from 0 to {MAX_TOKENS}"
            yield windowed == (group.window > 0), "exactly the local groups have a window"
        for request in self.requests:
            is_last = request.tokens == 1 and request.left == 0
            yield is_last or not request.generated, "a decode has one token and none left"
            yield is_last or not request.drafts, "drafts follow a request's last token alone"
            yield request.generated <= request.computed, "generated must not exceed computed"
            yield request.accepted <= request.drafts, "accepted must not exceed drafts"
            yield not (request.is_padded and request.accepted), "a placeholder can't be accepted"


class AttentionCase(KernelCase, frozen=True, tag="attention"):
    """One layer of the first group of a batch."""

    batch: InputBatch
    kv_heads: Annotated[int, Meta(ge=1, le=4)] = 1
    queries_per_kv: Annotated[int, Meta(ge=1, le=8)] = 1
    head_size: Annotated[int, Meta(ge=16, le=1024, multiple_of=8)] = 16
    half: bool = False
    """float16 in place of float32."""
    heads_first: bool = False
    """A block is laid out head by head, not token by token."""
    softcap: Small = 0
    segments: Literal[0, 2, 4, 16] = 0
    """Split each context over this many programs, where vLLM sees fit."""

    def claims(self) -> legality.Claims:
        yield from self.batch.claims()
        yield self.batch.groups[0].follows_tokens, "the first group must be one of attention"
        size, requests = self.batch.groups[0].block_size, self.batch.requests
        given = max((block for r in requests for table in r.blocks for block in table), default=0)
        slots = given * size + sum(request.end + size for request in requests)
        yield _fits(slots * self.kv_heads * self.queries_per_kv * self.head_size)


class States(KernelCase, frozen=True, tag="states"):
    """Recurrent layers after a batch: in each group a convolution and a temporal state."""

    batch: InputBatch
    channels: Annotated[int, Meta(ge=1, le=2048)] = 1
    state_size: Annotated[int, Meta(ge=1, le=8192)] = 1
    half: bool = False
    channels_first: bool = False

    def claims(self) -> legality.Claims:
        yield from self.batch.claims()
        groups, requests = self.batch.groups, self.batch.requests
        spare = 4 + max(request.drafts for request in requests)
        entries = max(request.end for request in requests) // groups[0].block_size + 2 * spare
        blocks = len(groups) * len(requests) * entries
        yield _fits(len(groups) * blocks * (spare * self.channels + self.state_size))


class Write(Data, frozen=True):
    row: Small
    start: TokenCount = 0
    length: TokenCount = 1
    tensor: Small = 0


class Writes(KernelCase, frozen=True, tag="writes"):
    """Staged writes into rows of one tensor or of several."""

    writes: Few[Write]

    def claims(self) -> legality.Claims:
        rows = [(write.tensor, write.row) for write in self.writes]
        yield len(set(rows)) == len(rows), "two writes go to the same row"


class Pages(KernelCase, frozen=True, tag="pages"):
    """A pool in which blocks are zeroed, or copied from the first half of `blocks` to the rest."""

    blocks: Few[Small]
    page: Size = 1
    """32-bit words in one head of one kernel block."""
    heads: Annotated[int, Meta(ge=1, le=4)] = 1
    layers: Annotated[int, Meta(ge=1, le=4)] = 1
    splits: Annotated[int, Meta(ge=1, le=4)] = 1
    """Kernel blocks in one block of the scheduler's."""
    heads_first: bool = False

    def claims(self) -> legality.Claims:
        yield len(set(self.blocks)) == len(self.blocks), "a block is listed twice"


class Addresses(KernelCase, frozen=True, tag="addresses"):
    """A pool of a real size, of which only a few pages are ever touched."""

    gibibytes: Annotated[int, Meta(ge=1, le=512)]
    layers: Annotated[int, Meta(ge=1, le=256)] = 1
    """Those whose pages lie side by side in each block, and so stretch one layer's stride."""
    heads_outermost: bool = False
    """Each head has a run of all blocks to itself, if the tree and the kernel have that layout."""


class Proposal(Data, frozen=True):
    drafts: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(max_length=8)] = ()
    placeholders: Annotated[int, Meta(ge=0, le=8)] = 0
    """They follow the drafts."""
    temperature: Temperature = 0.0

    @property
    def tokens(self) -> tuple[int, ...]:
        return self.drafts + (PLACEHOLDER,) * self.placeholders


class Verification(KernelCase, frozen=True, tag="verification"):
    """Drafts for a rejection sampler."""

    proposals: Few[Proposal]
    vocabulary: VocabSize = 2
    draft_probabilities: bool = False
    """The drafter sampled, and passes its distribution on."""
    method: Literal["standard", "synthetic", "block"] = "standard"

    def claims(self) -> legality.Claims:
        yield any(proposal.tokens for proposal in self.proposals), "no request has a draft"
        for proposal in self.proposals:
            yield all(t < self.vocabulary for t in proposal.drafts), "a draft is no known token"
            yield not 0 < proposal.temperature < 0.1, "temperature must be 0, or at least 0.1"


class Sampling(KernelCase, frozen=True, tag="sampling"):
    """Many requests with the same distributions, whose drafts are drawn from the drafter's."""

    samples: Size
    drafts: Annotated[int, Meta(ge=0, le=4)] = 0
    placeholders: Annotated[int, Meta(ge=0, le=4)] = 0
    draft_probabilities: bool = False
    method: Literal["standard", "block"] = "standard"

    def claims(self) -> legality.Claims:
        yield self.drafts + self.placeholders > 0, "there is no draft"


class Serving(KernelCase, frozen=True, tag="serving"):
    """The first steps that the reference scheduler makes of a scenario."""

    config: Config
    events: Annotated[tuple[Event, ...], Meta(max_length=200)]
    steps: Annotated[int, Meta(ge=1, le=200)]

    @property
    def scenario(self) -> Scenario:
        return Scenario(self.config, self.events)

    def claims(self) -> legality.Claims:
        problem, config = legality.first_problem(self.scenario), self.config
        yield problem is None, problem or ""
        yield config.connector is None, "no kernel test takes a connector"
        yield not config.has_group("cross-attention"), "no kernel test takes cross-attention"
        slots = config.main.num_blocks * max(group.block_size for group in config.groups)
        yield slots <= 100_000, "the pool may have at most 100,000 slots"
        yield config.max_model_len <= 1024, "max_model_len may be at most 1024"
        yield config.main.max_requests <= 16, "max_requests may be at most 16"
        yield config.main.token_budget <= MAX_TOKENS, f"token_budget may be at most {MAX_TOKENS}"


AnyCase = (
    InputBatch
    | AttentionCase
    | States
    | Writes
    | Pages
    | Addresses
    | Verification
    | Sampling
    | Serving
)
