"""The `hash` family (C1, C2), and whether the cache holds what its hashes say."""

from collections.abc import Hashable

from msgspec.structs import replace

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Launch, Ledger, Tenant
from pagedcheck.simulator.story import Story
from pagedcheck.spec import rules
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Engine


class Hashes(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.size = engine.traits.hash_block_size
        # An engine that claims no lookahead must protect draft KV some other way, and the
        # `content` family judges whether it does.
        self.depth = engine.traits.hash_lookahead
        self.num_checked: dict[Story, int] = {}
        self.meaning_of: dict[Hashable, tuple[Story, int]] = {}
        """For each hash, a request that has it and the token at which its block ends."""
        self.hash_of: dict[int, Hashable] = {}
        self.grown: dict[Tenant, None] = {}
        """Requests with output tokens in a hashed block."""

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        return layout.node.prefix_cache or layout.config.connector is not None

    def on_retire(self, launch: Launch) -> None:
        for job in launch.jobs:
            tenant = job.tenant
            hashes, checked = self.engine.hashes(tenant.name), self.num_checked.get(tenant.story, 0)
            if len(hashes) > checked:
                self.num_checked[tenant.story] = len(hashes)
                has_outputs = len(hashes) * self.size > tenant.story.prompt_len
                # A prefix LM's scheduler salts a request only as it takes it in.
                is_plain = tenant.session is None and not tenant.story.arrive.prefix_len
                if has_outputs and tenant.leg == "local" and is_plain:
                    self.grown[tenant] = None
                self._check_count(tenant, len(hashes))
                for index in range(checked, len(hashes)):
                    self._check_meaning(tenant, index, hashes[index])
        if launch.step.preempted:
            self._check_cache()

    def on_reset(self) -> None:
        """A reset follows new weights, under which all that was computed is wrong."""
        if self.layout.node.prefix_cache and (cached := self.engine.pool.cached()):
            message = f"The cache says that it was reset, and block {cached[0][2]} is still in it."
            self.observer.report("content.cached", "reset", message, [cached[0][2]])

    def on_idle(self) -> None:
        self._check_cache()
        if self.grown and not self.observer.violations:
            self._check_next_turn(max(self.grown, key=lambda t: len(t.story.arrive.media)))

    def _check_next_turn(self, tenant: Tenant) -> None:
        """Hashes that grew with the output equal those of a prompt that repeats it. Few episodes
        happen to send that prompt, so the engine is asked about the request with the most media.
        """
        story = tenant.story
        arrive = replace(story.arrive, prompt=tuple(story.tokens[: tenant.known]))
        for index, block_hash in enumerate(self.engine.hashes_of(arrive)):
            self._check_meaning(tenant, index, block_hash)

    def _check_count(self, tenant: Tenant, count: int) -> None:
        allowed = rules.num_hashes(tenant.known, self.depth, self.size)
        if count > allowed:
            self.observer.fail(
                "hash.lookahead-known",
                "",
                f"Request {tenant.name!r} has {tenant.known} tokens and {count} hashes. A hash"
                f" covers {self.size} tokens and the next {self.depth}, so only {allowed} can be"
                " known.",
            )

    def _content(self, story: Story, end: int) -> int:
        return story.stamps[end + self.depth - 1]

    def _check_meaning(self, tenant: Tenant, index: int, block_hash: Hashable) -> None:
        meaning = tenant.story, (index + 1) * self.size
        content = self._content(*meaning)
        other = self._content(*self.meaning_of.setdefault(block_hash, meaning))
        describe = self.observer.stamps.describe
        if other != content:
            self.observer.fail(
                "hash.equal-means-equal",
                "collision",
                f"Hash {index} of {tenant.name!r} stands for {describe(content)}. The same hash"
                f" also stands for {describe(other)}.",
            )
        if self.hash_of.setdefault(content, block_hash) != block_hash:
            message = f"Two requests give different hashes to the {describe(content)}."
            self.observer.fail("hash.equal-means-equal", "unstable", message)

    def _check_cache(self) -> None:
        """Few wrong blocks are ever hit in a short episode, so look at those that nobody holds."""
        if self.observer.violations or not self.layout.node.prefix_cache:
            return  # Whatever went wrong may well have spread to the cache.
        queued = (job for launch in self.ledger.queue for job in launch.jobs)
        unwritten = {block for job in queued for table in job.tables for block in table}
        unwritten.update(c.block for q in self.ledger.queue for c in q.step.checkpoints or ())
        unwritten.update(target for q in self.ledger.queue for _, target in q.step.copies)
        for group, block_hash, block in self.engine.pool.cached():
            meaning = self.meaning_of.get(block_hash)
            if meaning and block not in unwritten and self.engine.pool.is_free(block):
                self._check_block(group, block, *meaning)

    def _check_block(self, group: int, block: int, story: Story, end: int) -> None:
        memory, spec = self.ledger.memory, self.layout.groups[group]
        start = rules.round_down(end - 1, spec.block_size) if spec.follows_tokens else end - 1
        for offset, expected in enumerate(story.stamps[start:end]):
            if (found := memory.stamp(block, group, offset)) != expected:
                describe = self.observer.stamps.describe
                self.observer.fail(
                    "content.cached",
                    "attention" if spec.follows_tokens else "state",
                    f"Block {block} is cached as the {describe(story.stamps[end - 1])}."
                    f" For position {start + offset} it holds {describe(found)}. The next request"
                    " with that prefix will read it.",
                    [block],
                    writer=memory.blame(block, group, offset),
                )
