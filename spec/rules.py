"""The arithmetic of scheduling, as plain functions on integers.

The reference computes with these functions and the checks judge by them. They use only integer
operators, comparisons, `min` and `max`, so that they also run on symbolic integers. The labels
(A1, C3...) are those of docs/rules.md.
"""


def blocks_for(tokens: int, block_size: int) -> int:
    """The blocks that cover `tokens` positions. Also how many a connector is handed (A2)."""
    return (tokens + block_size - 1) // block_size


def round_down(tokens: int, alignment: int) -> int:
    return tokens // alignment * alignment


def table_index(position: int, block_size: int) -> int:
    """The table entry that holds `position`."""
    return position // block_size


def slot_of(block: int, position: int, block_size: int) -> int:
    """Where in the whole pool `position` lies, given the block at its table entry."""
    return block * block_size + position % block_size


def slots_for_step(computed: int, new: int, draft_slots: int, max_model_len: int) -> int:
    """The positions that need a KV slot in a step, the drafter's included (A1)."""
    return min(computed + new + draft_slots, max_model_len)


def computed_after_load(claimed: int, known: int) -> int:
    """Where a request resumes after a load: one token is always left to compute (D1, D2)."""
    return min(claimed, known - 1)


def max_claim(known: int, local: int, is_async: bool) -> int:
    """The most tokens that a connector may offer on top of a local hit (D3)."""
    return known - local if is_async else known - local - 1


def prefill_stop(prompt_len: int, hash_lookahead: int, recurrent: bool) -> int:
    """How much of a prompt a prefill node computes for a decode node (C8).

    The decode node recomputes the last prompt token anyway, so attention KV that reads one token
    ahead may go over whole. A deeper lookahead would rest on guesses, and a recurrent state can't
    be stepped back, unless to nothing.
    """
    if prompt_len == 1:
        return 1
    held_back = hash_lookahead if hash_lookahead > 1 else 1 if recurrent else 0
    return max(prompt_len - held_back, 0)


def num_hashes(known: int, hash_lookahead: int, hash_block_size: int) -> int:
    """The blocks that can be hashed: each hash waits for its lookahead tokens (C1)."""
    return max(known - hash_lookahead, 0) // hash_block_size


def publishable(computed: int, known: int, hash_lookahead: int, hash_block_size: int) -> int:
    """The tokens that may enter the prefix cache: both computed and hashed (C5, C6)."""
    return min(computed, num_hashes(known, hash_lookahead, hash_block_size) * hash_block_size)


def reusable_prefix(known: int, hash_lookahead: int, alignment: int) -> int:
    """The longest hit for a resent prompt, and so where a Mamba checkpoint belongs (C3)."""
    return round_down(max(known - max(1, hash_lookahead), 0), alignment)


def chunk_leaving_lookahead(computed: int, new: int, known: int, read_ahead: int) -> int:
    """Shorten a chunk so that it leaves either nothing or all that the drafter reads ahead (C5)."""
    left = known - computed - new
    if 0 < left < read_ahead:
        return max(new - (read_ahead - left), 0)
    return new


def padding_fits(computed: int, num_drafts: int, max_model_len: int) -> bool:
    """Whether 1+K rows and the token that they sample stay under the context limit (B2)."""
    return computed + 1 + num_drafts + 1 <= max_model_len


def computed_after_verify(computed: int, drafts: int, sampled: int) -> int:
    """Roll back the rejected drafts. A step samples one token more than it accepts (B4)."""
    return computed - (drafts - (sampled - 1))


def window_start(position: int, window: int) -> int:
    """The first position that `position` attends to in a sliding window."""
    return max(position - window + 1, 0)


def local_chunk_start(position: int, chunk_size: int) -> int:
    """The first position that `position` attends to in chunked-local attention."""
    return round_down(position, chunk_size)


def state_index(tokens: int, block_size: int) -> int:
    """The table entry that holds the recurrent state after `tokens` tokens."""
    return (tokens - 1) // block_size


def output_limit(prompt_len: int, max_tokens: int, max_model_len: int) -> int:
    """The most tokens that a request emits. `min_tokens` does not extend it."""
    return min(max_tokens, max_model_len - prompt_len)
