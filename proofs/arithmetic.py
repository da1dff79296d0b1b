"""Theorems about `spec.rules`, for integers of any size. The labels are those of docs/rules.md.

Each says what a rule is for, in terms that don't repeat its formula.
"""

from pagedcheck.proofs.symbolic.logic import (
    Natural,
    Positive,
    all_of,
    assume,
    covers_exactly,
    implies,
    negate,
)
from pagedcheck.proofs.symbolic.theorem import Theorem, collects
from pagedcheck.spec import rules
from pagedcheck.spec.config import CacheGroup

THEOREMS: list[Theorem] = []
theorem = collects(THEOREMS)

# Block counts


@theorem("blocks.cover-exactly")
def _(tokens: Natural, block_size: Positive) -> bool:
    """The block count holds all the tokens, with no block to spare (A2)."""
    return covers_exactly(rules.blocks_for(tokens, block_size), tokens, block_size)


@theorem("blocks.step-has-its-slots")
def _(computed: Natural, new: Positive, draft_slots: Natural, max_model_len: Positive) -> bool:
    """A step reserves its own positions and the drafter's, and none past the context (A1)."""
    assume(computed + new <= max_model_len, "the step ends within the context")
    spare = rules.slots_for_step(computed, new, draft_slots, max_model_len) - computed - new
    room = max_model_len - computed - new
    return all_of(spare <= draft_slots, spare <= room, (spare == draft_slots) | (spare == room))


@theorem("blocks.unclipped-differ-at-edges")
def _(prompt_len: Positive, draft_slots: Natural, block_size: Positive, max_model_len: int) -> bool:
    """An unclipped table is too long exactly when the drafter's slots cross a block edge (A5)."""
    assume(prompt_len + draft_slots <= max_model_len, "the slots end within the context")
    slots = rules.slots_for_step(0, prompt_len, draft_slots, max_model_len)
    loaded = rules.blocks_for(prompt_len, block_size)
    left_in_block = (block_size - 1) - (prompt_len - 1) % block_size
    return (rules.blocks_for(slots, block_size) != loaded) == (draft_slots > left_in_block)


# Loads


@theorem("load.leaves-one-token")
def _(claimed: Natural, known: Positive) -> bool:
    """After any claim a token is left to compute, and no other loaded token is lost (D1, D2)."""
    computed = rules.computed_after_load(claimed, known)
    is_tight = (computed == claimed) | (computed == known - 1)
    return all_of(computed >= 0, computed < known, computed <= claimed, is_tight)


@theorem("load.prefill-sends-no-guess")
def _(prompt_len: Positive, lookahead: Natural, recurrent: bool, position: Natural) -> bool:
    """What the decode node keeps of a prefill rests on prompt tokens alone, and a recurrent state
    arrives just where it resumes, unless that is the start. Nothing is held back without one of
    these reasons (C8).
    """
    stop = rules.prefill_stop(prompt_len, lookahead, recurrent)
    kept = rules.computed_after_load(stop, prompt_len)
    return all_of(
        implies(position < kept, position + lookahead < prompt_len),
        implies(recurrent, (kept == stop) | (prompt_len == 1)),
        implies(prompt_len == 1, stop == 1),
        implies(negate(recurrent) & (lookahead <= 1), stop == prompt_len),
        all_of(stop >= 0, stop <= prompt_len, stop >= prompt_len - max(lookahead, 1)),
    )


# Hashes and hits


@theorem("hashes.count")
def _(known: Natural, lookahead: Natural, hash_size: Positive, index: Natural) -> bool:
    """A block is hashed exactly when it and its lookahead tokens are known (C1)."""
    is_known = (index + 1) * hash_size + lookahead <= known
    return (index < rules.num_hashes(known, lookahead, hash_size)) == is_known


@theorem("hashes.publish-only-the-final")
def _(
    computed: Natural, known: Natural, lookahead: Natural, hash_size: Positive, i: Natural
) -> bool:
    """A block is published exactly when it is computed and no draft KV in it is provisional
    (C5, C6).
    """
    end = (i + 1) * hash_size
    is_final = (end <= computed) & (end + lookahead <= known)
    return (end <= rules.publishable(computed, known, lookahead, hash_size)) == is_final


@theorem("hits.sound")
def _(known: Positive, lookahead: Natural, alignment: Positive, position: Natural) -> bool:
    """A hit is aligned, leaves a token to compute, and each of its positions reads only tokens
    that the request is known to have (C2).
    """
    hit = rules.reusable_prefix(known, lookahead, alignment)
    reads_known = implies(position < hit, position + lookahead < known)
    return all_of(hit >= 0, hit < known, hit % alignment == 0, reads_known)


@theorem("hits.complete")
def _(known: Positive, lookahead: Natural, alignment: Positive, blocks: Natural) -> bool:
    """No sound hit is longer than the reusable prefix (C3)."""
    hit = blocks * alignment
    assume((hit < known) & (hit + lookahead <= known), "the other hit is sound")
    return hit <= rules.reusable_prefix(known, lookahead, alignment)


@theorem("hits.resend-finds-it-published")
def _(
    known: Positive, lookahead: Natural, alignment: Positive, hash_size: Positive, n: int
) -> bool:
    """A finished prefill has published all that a resend may reuse (C3, C6)."""
    hit = rules.reusable_prefix(known, lookahead, alignment)
    assume(hit == n * hash_size, "a hit ends where a hash ends")
    return hit <= rules.publishable(known, known, lookahead, hash_size)


# Chunks


@theorem("chunks.leave-the-lookahead")
def _(computed: Natural, new: Positive, known: int, reads: Natural, other: Positive) -> bool:
    """A chunk is the longest that leaves either nothing or all that the drafter reads (C5)."""
    assume(computed + new <= known, "the chunk lies within the known tokens")

    def is_safe(tokens: int) -> bool:
        return (computed + tokens == known) | (computed + tokens + reads <= known)

    chunk = rules.chunk_leaving_lookahead(computed, new, known, reads)
    is_longest = implies((other <= new) & is_safe(other), other <= chunk)
    return all_of(chunk >= 0, chunk <= new, implies(chunk > 0, is_safe(chunk)), is_longest)


# Windows and recurrent states


def _releases_the_passed(group: CacheGroup, settled: int, position: int, is_read: bool) -> bool:
    """`is_read`: the token at `settled` attends to `position`."""
    first = group.first_read(settled)
    return all_of(
        first >= 0,
        implies(position <= settled, (position >= first) == is_read),
        group.first_block(settled) == rules.table_index(first, group.block_size),
        # So by induction no later token reads a released block either.
        group.first_block(settled) <= group.first_block(settled + 1),
    )


@theorem("window.sliding-release")
def _(block_size: Positive, window: Positive, settled: Natural, position: Natural) -> bool:
    """A sliding window releases exactly the blocks that no later token reads."""
    group = CacheGroup("sliding-window", block_size, window)
    return _releases_the_passed(group, settled, position, settled - position < window)


@theorem("window.local-release")
def _(block_size: Positive, window: Positive, settled: Natural, position: Natural) -> bool:
    """Chunked-local attention releases exactly the blocks that no later token reads."""
    group = CacheGroup("chunked-local", block_size, window)
    return _releases_the_passed(group, settled, position, position // window == settled // window)


@theorem("mamba.state-is-in-the-last-block")
def _(tokens: Positive, block_size: Positive) -> bool:
    """The state lies in the last block of its tokens, and all blocks before it may be released."""
    entry = rules.state_index(tokens, block_size)
    is_first_kept = CacheGroup("mamba", block_size).first_block(tokens) == entry
    return covers_exactly(entry + 1, tokens, block_size) & is_first_kept


@theorem("mamba.checkpoint-fills-its-block")
def _(prompt_len: Positive, lookahead: Natural, block_size: Positive) -> bool:
    """The checkpoint's state ends its block, and the next token's state goes to another (C3)."""
    checkpoint = rules.reusable_prefix(prompt_len, lookahead, block_size)
    assume(checkpoint > 0, "the prompt is long enough to have a checkpoint")
    entry = rules.state_index(checkpoint, block_size)
    moves_on = rules.state_index(checkpoint + 1, block_size) == entry + 1
    return ((entry + 1) * block_size == checkpoint) & moves_on


# Slot mapping


@theorem("slots.stay-in-their-block")
def _(block: Natural, position: Natural, block_size: Positive) -> bool:
    """A position's slot lies in its block, as far in as the position is in its table entry."""
    offset = rules.slot_of(block, position, block_size) - block * block_size
    entry = rules.table_index(position, block_size)
    return all_of(offset >= 0, offset < block_size, entry * block_size + offset == position)


@theorem("slots.never-collide")
def _(
    block: Natural, other_block: Natural, position: Natural, other: Natural, size: Positive
) -> bool:
    """Two positions of a request never share a slot, if no block is in its table twice."""
    same_entry = rules.table_index(position, size) == rules.table_index(other, size)
    assume(same_entry == (block == other_block), "each table entry has a block of its own")
    same_slot = rules.slot_of(block, position, size) == rules.slot_of(other_block, other, size)
    return same_slot == (position == other)
