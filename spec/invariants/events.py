"""A subscriber can rebuild the prefix cache from KV events (C7)."""

from collections import Counter
from collections.abc import Hashable, Sequence

from pagedcheck.spec import rules
from pagedcheck.spec.config import RARE_KINDS
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.observations.ledger import Chunk, InFlightStep
from pagedcheck.spec.oracle import TokenSequence
from pagedcheck.spec.protocols.engine import BlocksRemoved, BlocksStored
from pagedcheck.spec.protocols.reports import MediaEvent


class WellFormed(Invariant):
    """A stored event gives each hash its own parent, tokens, lookahead, adapter, group and flat
    extra keys.
    """

    name, _sees_empty_steps = "events.well-formed", True
    _only_with = ("node.kv_events",)

    def __init__(self) -> None:
        self.fields_of: dict[tuple[int, Hashable], object] = {}
        self.hash_of: dict[object, Hashable] = {}
        self.owners: dict[Hashable, tuple[TokenSequence, int]] = {}
        """For each hash, a request that has it and the token at which its block ends."""
        self.chains: dict[TokenSequence, list[Hashable]] = {}

    def on_chunk(self, chunk: Chunk) -> None:
        request, size = chunk.request, self.engine.traits.hash_block_size
        if request.session and request.session.num_resumed:
            return  # It may still have hashes of its last turn, which the `hash` family judges.
        chain = self.chains.setdefault(request.sequence, [])
        for block_hash in self.engine.hashes(request.name)[len(chain) :]:
            chain.append(block_hash)
            self.owners[block_hash] = request.sequence, len(chain) * size

    def on_retire(self, step: InFlightStep) -> None:
        for chunk in step.chunks:
            self.on_chunk(chunk)
        for event in step.cache_events:
            self.saw("KV event")
            if isinstance(event, BlocksStored) and event.hashes:
                self._check(event)

    def _malformed(self, signature: str, message: str) -> None:
        self.report(f"A stored event {message}", signature)

    def _check(self, event: BlocksStored) -> None:
        count, size = len(event.hashes), event.block_size
        depth, keys = self.engine.traits.hash_lookahead, event.extra_keys
        lookahead, group = event.lookahead_tokens or [()] * count, self.layout.groups[event.group]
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
            what = f"gives the lookahead tokens {event.lookahead_tokens} for {count} hashes"
            self._malformed("lookahead", f"{what}, each of which covers {depth}.")
        else:
            for i, parent in enumerate([event.parent, *event.hashes][:count]):
                tokens = [*event.tokens[i * size : (i + 1) * size], *lookahead[i]]
                self._check_block(event, event.hashes[i], parent, tokens, keys[i] if keys else None)

    def _check_block(
        self, event: BlocksStored, key: Hashable, parent: Hashable, tokens: list[int], extra: object
    ) -> None:
        # Whatever the hash function is, the event's fields and its hash determine each other.
        fields = parent, tuple(tokens), repr(extra), event.adapter
        same_fields = self.fields_of.setdefault((event.block_size, key), fields) == fields
        if not same_fields or self.hash_of.setdefault(fields, key) != key:
            self._malformed(
                "hash can't be rebuilt",
                "has a parent, tokens, lookahead and extra keys that an earlier event gave for"
                " another hash, or the reverse.",
            )
        if key not in self.owners:
            return
        (sequence, end), traits = self.owners[key], self.engine.traits
        start, arrive = end - event.block_size, sequence.arrive
        media = {item.name for item in arrive.media if item.overlaps(start, end)}
        before = self.chains[sequence][start // traits.hash_block_size - 1] if start > 0 else None
        for name, is_true in (
            ("tokens", tokens == sequence.tokens[start : end + traits.hash_lookahead]),
            ("parent", parent == before),
            ("adapter", event.adapter in (None, arrive.adapter)),
            # The reference gives no adapter, and has keys of its own for media.
            ("media", event.adapter is None or media.issubset(_parts(extra))),
        ):
            if not is_true:
                block = f"positions {start}-{end - 1} of {arrive.request!r}"
                self._malformed(f"wrong {name}", f"has the hash of {block}, and not their {name}.")


def _is_flat(keys: object) -> bool:
    """One tuple of keys, or None. A key is a scalar, or a media identifier with its offset."""
    if not isinstance(keys, tuple | list):
        return keys is None
    return all(isinstance(part, str | bytes | int) for part in _parts(keys))


def _parts(keys: object) -> list[object]:
    if not isinstance(keys, tuple | list):
        return []
    return [part for key in keys for part in (key if isinstance(key, tuple | list) else [key])]


class MirrorCache(Invariant):
    """A subscriber that applies the KV or encoder events ends up with the cache's keys."""

    name, _sees_empty_steps = "events.mirror-cache", True
    _only_with = ("node.kv_events", "config.encoder_connector")
    silent = (
        "A subscriber believes in too many blocks after a request had its hits announced: such an"
        " event looks like a second copy. The episode ends before a reset is announced."
    )

    def __init__(self) -> None:
        # Two blocks can have one hash, and each is announced and removed on its own.
        self.mirror: Counter[tuple[int, Hashable]] = Counter()
        self.media: set[str] = set()
        self.reset_pending = False
        kinds = [group.kind for group in self.layout.groups]
        self.full_group = kinds.index("full") if "full" in kinds else None
        """No other kind of group hits a prompt from its start."""
        self.hits_due: list[tuple[str, list[int]]] = []
        """The requests whose hits the next events must announce, with those tokens."""

    def on_reset(self) -> None:
        self.reset_pending = True  # Events go out with the next step's output.

    def on_admission(self, chunk: Chunk) -> None:
        asks = self.node.kv_events and chunk.sequence.arrive.reports_hits
        is_fresh = not (chunk.request.has_earlier_turn or chunk.request.external)
        hit = rules.round_down(chunk.admission.hit, self.layout.scheduler_block_size)
        if asks and is_fresh and hit and self.full_group is not None:
            self.hits_due.append((chunk.work.request, chunk.sequence.tokens[:hit]))

    def on_media_events(self, events: Sequence[MediaEvent]) -> None:
        for kind, names in events:
            if kind == "stored":
                self.media.update(names)
            else:
                self.media -= set(names if kind == "removed" else self.media)

    def on_retire(self, step: InFlightStep) -> None:
        self.reset_pending = False
        for event in step.cache_events:
            if isinstance(event, BlocksStored):
                self.mirror.update((event.group, block_hash) for block_hash in event.hashes)
                if self.hits_due and event.group == self.full_group and event.parent is None:
                    tokens = list(event.tokens)
                    self.hits_due = [d for d in self.hits_due if d[1] != tokens[: len(d[1])]]
            elif isinstance(event, BlocksRemoved):
                self.mirror.subtract((event.group, block_hash) for block_hash in event.hashes)
            else:
                self.mirror.clear()
        for name, _ in self.hits_due:
            message = f"Request {name!r} asks that its hit be announced, in vain."
            self.report(message, "missed a hit")

    def on_idle(self) -> None:
        if self.config.encoder_connector and self.media != set(self.ledger.media):
            what = f"By its events the encoder cache has {sorted(self.media)}"
            self.report(f"{what}, and the worker has {sorted(self.ledger.media)}.", "encoder")
        if self.reset_pending or not self.node.kv_events:
            return
        believed, cached = set(+self.mirror), {entry[:2] for entry in self.engine.pool.cached()}
        if any(request.sequence.arrive.reports_hits for request in self.ledger.requests.values()):
            believed &= cached
        if believed != cached:
            self.report(
                f"By the KV events the cache has {len(believed - cached)} entries that it doesn't"
                f" have, and lacks {len(cached - believed)} that it has.",
                "missed a removal" if believed - cached else "missed a store",
            )
