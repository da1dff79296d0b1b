"""The `events` family: a subscriber that rebuilds the prefix cache from KV events (C7)."""

from collections import Counter
from collections.abc import Hashable

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Launch, Ledger, Tenant
from pagedcheck.simulator.story import Story
from pagedcheck.spec import rules
from pagedcheck.spec.config import RARE_KINDS
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import BlocksRemoved, BlocksStored, Engine


class EventSubscriber(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        # Two blocks can have one hash, and each is announced and removed on its own.
        self.mirror: Counter[tuple[int, Hashable]] = Counter()
        self.recipes: dict[tuple[int, Hashable], object] = {}
        self.hashes: dict[object, Hashable] = {}
        self.owners: dict[Hashable, tuple[Story, int]] = {}
        """For each hash, a request that has it and the token at which its block ends."""
        self.chains: dict[Story, list[Hashable]] = {}
        self.reset_pending = False
        kinds = [group.kind for group in self.layout.groups]
        self.full_group = kinds.index("full") if "full" in kinds else None
        """No other kind of group hits a prompt from its start."""
        self.hits_due: list[tuple[str, list[int]]] = []
        """The requests whose hits the next events must announce, with those tokens."""

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        return layout.node.kv_events

    def on_reset(self) -> None:
        self.reset_pending = True  # Events go out with the next step's output.

    def on_launch(self, launch: Launch) -> None:
        size = self.layout.scheduler_block_size
        for job in launch.jobs:
            self._note_hashes(job.tenant)
            is_fresh = job.work.tokens is not None and not job.resumes_session
            hit = rules.round_down(job.hit, size) if is_fresh and not job.tenant.external else 0
            if hit and job.story.arrive.reports_hits and self.full_group is not None:
                self.hits_due.append((job.work.request, job.story.tokens[:hit]))

    def _note_hashes(self, tenant: Tenant) -> None:
        if tenant.session and tenant.session.num_resumed:
            return  # It may still have hashes of its last turn, which the `hash` family judges.
        chain = self.chains.setdefault(tenant.story, [])
        for block_hash in self.engine.hashes(tenant.name)[len(chain) :]:
            chain.append(block_hash)
            self.owners[block_hash] = tenant.story, len(chain) * self.engine.traits.hash_block_size

    def _note_announced(self, event: BlocksStored) -> None:
        if event.group == self.full_group and event.parent is None:
            tokens = list(event.tokens)
            self.hits_due = [due for due in self.hits_due if due[1] != tokens[: len(due[1])]]

    def on_retire(self, launch: Launch) -> None:
        self.reset_pending = False
        for job in launch.jobs:
            self._note_hashes(job.tenant)
        for event in self.engine.take_cache_events():
            self.observer.saw("KV event")
            if isinstance(event, BlocksStored):
                self._check_stored(event)
                if self.hits_due:
                    self._note_announced(event)
                self.mirror.update((event.group, block_hash) for block_hash in event.hashes)
            elif isinstance(event, BlocksRemoved):
                self.mirror.subtract((event.group, block_hash) for block_hash in event.hashes)
            else:
                self.mirror.clear()
        if self.hits_due:
            message = f"Request {self.hits_due[0][0]!r} asks that its hit be announced, in vain."
            self.observer.report("events.mirror-cache", "missed a hit", message)

    def _malformed(self, signature: str, message: str) -> None:
        self.observer.report("events.well-formed", signature, f"A stored event {message}")

    def _check_stored(self, event: BlocksStored) -> None:
        count, size = len(event.hashes), event.block_size
        depth, keys = self.engine.traits.hash_lookahead, event.extra_keys
        lookahead = event.lookahead_tokens or [()] * count
        if not count:
            return
        group = self.layout.groups[event.group]
        kind = group.kind, group.window * (group.kind == "sliding-window")
        if group.kind not in RARE_KINDS and event.kind not in (None, kind):
            self._malformed("group", f"describes group {event.group} as {event.kind}, not {kind}.")
        if len(event.tokens) != count * size:
            self._malformed(
                "tokens without a hash",
                f"of group {event.group} has {count} hashes for {len(event.tokens)} tokens in"
                f" blocks of {size}. A subscriber can't tell which tokens belong to which hash.",
            )
        elif keys is not None and (len(keys) != count or not all(map(_is_flat, keys))):
            self._malformed("extra keys", f"has the extra keys {keys} for {count} blocks.")
        elif len(lookahead) != count or any(len(tokens) != depth for tokens in lookahead):
            self._malformed(
                "lookahead",
                f"gives the lookahead tokens {event.lookahead_tokens} for {count} hashes, each of"
                f" which covers {depth}.",
            )
        else:
            parents = [event.parent, *event.hashes]
            for i, block_hash in enumerate(event.hashes):
                tokens = tuple(event.tokens[i * size : (i + 1) * size])
                recipe = (
                    parents[i],
                    tokens,
                    tuple(lookahead[i]),
                    repr(keys[i]) if keys else "None",
                    event.adapter,
                )
                self._check_recipe(size, block_hash, recipe)
                if block_hash in self.owners:
                    self._check_truth(event, i, *self.owners[block_hash])

    def _check_truth(self, event: BlocksStored, index: int, story: Story, end: int) -> None:
        """The event's block against a request that has its hash."""
        size, traits, arrive = event.block_size, self.engine.traits, story.arrive
        start, reach = end - size, end + traits.hash_lookahead
        lookahead = event.lookahead_tokens[index] if event.lookahead_tokens else ()
        keys = _parts(event.extra_keys[index]) if event.extra_keys else []
        media = {item.name for item in arrive.media if item.overlaps(start, end)}
        parent = self.chains[story][start // traits.hash_block_size - 1] if start > 0 else None
        tokens = [*event.tokens[index * size : (index + 1) * size], *lookahead]
        for name, is_true in (
            ("tokens", tokens == story.tokens[start:reach]),
            ("parent", [event.parent, *event.hashes][index] == parent),
            ("adapter", event.adapter in (None, arrive.adapter)),
            # The reference gives no adapter, and has keys of its own for media.
            ("media", event.adapter is None or media.issubset(keys)),
        ):
            if not is_true:
                block = f"positions {start}-{end - 1} of {arrive.request!r}"
                self._malformed(f"wrong {name}", f"has the hash of {block}, and not their {name}.")

    def _check_recipe(self, size: int, block_hash: Hashable, recipe: object) -> None:
        """Whatever the hash function is, the event's fields and its hash determine each other."""
        same_recipe = self.recipes.setdefault((size, block_hash), recipe) == recipe
        if not same_recipe or self.hashes.setdefault(recipe, block_hash) != block_hash:
            self._malformed(
                "hash can't be rebuilt",
                "has a parent, tokens, lookahead and extra keys that an earlier event gave for"
                " another hash, or the reverse.",
            )

    def on_idle(self) -> None:
        if self.reset_pending:
            return
        believed, cached = set(+self.mirror), {entry[:2] for entry in self.engine.pool.cached()}
        # A hit is announced as a second copy would be, and the two can't be told apart.
        if any(tenant.story.arrive.reports_hits for tenant in self.ledger.tenants.values()):
            believed &= cached
        if believed != cached:
            self.observer.report(
                "events.mirror-cache",
                "missed a removal" if believed - cached else "missed a store",
                f"By the KV events the cache has {len(believed - cached)} entries that it doesn't"
                f" have, and lacks {len(cached - believed)} that it has.",
            )


def _is_flat(keys: object) -> bool:
    """One tuple of keys, or None. A key is a scalar, or a media identifier with its offset."""
    if not isinstance(keys, tuple | list):
        return keys is None
    return all(isinstance(part, str | bytes | int) for part in _parts(keys))


def _parts(keys: object) -> list[object]:
    if not isinstance(keys, tuple | list):
        return []
    return [part for key in keys for part in (key if isinstance(key, tuple | list) else [key])]
