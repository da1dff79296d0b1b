"""A hash stands for one content (C2), and the cache holds what its hashes say."""

from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from pagedcheck.spec import rules
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.observations.ledger import InFlightStep, RequestRecord
from pagedcheck.spec.oracle import TokenSequence


class EqualMeansEqual(Invariant):
    """Equal hashes mean an equal salt, adapter, prefix, media and lookahead; equal content has
    equal hashes.

    An engine that claims no lookahead must protect draft KV some other way, and `content.draft-kv`
    judges whether it does.
    """

    name = "hash.equal-means-equal"

    def __init__(self) -> None:
        self.content_of: dict[Hashable, int] = {}
        self.hash_of: dict[int, Hashable] = {}
        self.grown: dict[RequestRecord, None] = {}
        """Requests with output tokens in a hashed block."""

    def on_hashes(self, request: RequestRecord, hashes: Sequence[Hashable], first_new: int) -> None:
        sequence = request.sequence
        has_outputs = len(hashes) * self.engine.traits.hash_block_size > sequence.prompt_len
        # A prefix LM's scheduler salts a request only as it takes it in.
        is_plain = request.session is None and not sequence.arrive.prefix_len
        if has_outputs and request.leg == "local" and is_plain:
            self.grown[request] = None
        self._check(request, hashes, first_new)

    def on_idle(self) -> None:
        """Hashes that grew with the output equal those of a prompt that repeats it. Few episodes
        happen to send that prompt, so the engine is asked about the request with the most media.
        """
        if self.grown and self.is_first():
            request = max(self.grown, key=lambda each: len(each.sequence.arrive.media))
            prompt = tuple(request.sequence.tokens[: request.known])
            repeat = replace(request.sequence.arrive, prompt=prompt)
            self._check(request, self.engine.hashes_of(repeat), 0)

    def _check(self, request: RequestRecord, hashes: Sequence[Hashable], first: int) -> None:
        traits, describe = self.engine.traits, self.oracle.describe
        for index in range(first, len(hashes)):
            reach = (index + 1) * traits.hash_block_size + traits.hash_lookahead
            content = request.sequence.stamps[reach - 1]
            if (other := self.content_of.setdefault(hashes[index], content)) != content:
                what = f"Hash {index} of {request.name!r} stands for {describe(content)}"
                self.fail(f"{what}. The same hash also stands for {describe(other)}.", "collision")
            if self.hash_of.setdefault(content, hashes[index]) != hashes[index]:
                message = f"Two requests give different hashes to the {describe(content)}."
                self.fail(message, "unstable")


class CachedIsRight(Invariant):
    """A block in the prefix cache holds the KV or state that its hash stands for, and none outlives
    a reset.

    Few wrong blocks are ever hit in a short episode, so this looks at those that nobody holds.
    """

    name = "content.cached"
    _only_with = ("node.prefix_cache",)
    silent = "The episode has already broken another invariant."

    def __init__(self) -> None:
        self.meaning_of: dict[Hashable, tuple[TokenSequence, int]] = {}
        """For each hash, a request that has it and the token at which its block ends."""

    def on_hashes(self, request: RequestRecord, hashes: Sequence[Hashable], first_new: int) -> None:
        for index in range(first_new, len(hashes)):
            end = (index + 1) * self.engine.traits.hash_block_size
            self.meaning_of.setdefault(hashes[index], (request.sequence, end))

    def on_reset(self) -> None:
        """A reset follows new weights, under which all that was computed is wrong."""
        for *_, block in self.engine.pool.cached()[:1]:
            message = f"The cache says that it was reset, and block {block} is still in it."
            self.report(message, "reset", [block])

    def on_retire(self, step: InFlightStep) -> None:
        if step.preempted:
            self.on_idle()

    def on_idle(self) -> None:
        unwritten: set[int] = set()
        for step in self.ledger.queue:
            unwritten.update(*(table for chunk in step.chunks for table in chunk.tables))
            unwritten.update(checkpoint.block for checkpoint in step.checkpoints or ())
            unwritten.update(target for _, target in step.copies)
        for group, block_hash, block in self.engine.pool.cached() if self.is_first() else ():
            meaning = self.meaning_of.get(block_hash)
            if meaning and block not in unwritten and self.engine.pool.is_free(block):
                self._check(group, block, meaning[0].stamps, meaning[1])

    def _check(self, index: int, block: int, truth: list[int], end: int) -> None:
        group, describe = self.layout.groups[index], self.oracle.describe
        start = rules.round_down(end - 1, group.block_size) if group.follows_tokens else end - 1
        for offset, found in enumerate(self.memory.stamps(block, index)[: end - start]):
            if found != truth[start + offset]:
                self.fail(
                    f"Block {block} is cached as the {describe(truth[end - 1])}."
                    f" For position {start + offset} it holds {describe(found)}. The next request"
                    " with that prefix will read it.",
                    "attention" if group.follows_tokens else "state",
                    [block],
                    writer=self.memory.blame(block, index, offset),
                )
