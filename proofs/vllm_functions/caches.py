"""Block counts, and what the cache managers release and keep."""

from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, Mock

from pagedcheck.adapters.compat import call, parameters
from pagedcheck.adapters.under_proof import (
    coordinators,
    kv_cache_interface,
    kv_cache_utils,
    managers,
    math_utils,
)
from pagedcheck.proofs.symbolic.logic import (
    Natural,
    Positive,
    all_of,
    any_of,
    assume,
    covers_exactly,
    implies,
    list_of,
)
from pagedcheck.proofs.symbolic.theorem import Theorem, collects
from pagedcheck.proofs.vllm_functions.instances import CACHED_MAMBA, config_of, instance
from pagedcheck.spec import rules

THEOREMS: list[Theorem] = []
theorem = collects(THEOREMS)

# Block counts


@theorem("vllm.cdiv", (), "cdiv")
def _(tokens: Natural, block_size: Positive) -> bool:
    """`cdiv` is the block count."""
    return all_of(math_utils.cdiv(tokens, block_size) == rules.blocks_for(tokens, block_size))


def _manager(kind: Any, held: int, is_running: bool, **attributes: Any) -> Any:
    return instance(
        kind,
        req_to_blocks={"": list_of(held)},
        num_cached_block={"": 0} if is_running else {},
        max_admission_blocks_per_request=None,
        cached_block_ids_this_step=set(),
        _get_num_evictable_blocks=Mock(return_value=0),
        **attributes,
    )


def _wanted(manager: Any, tokens: int, computed: int, local: int) -> Any:
    return manager.get_num_blocks_to_allocate(
        request_id="",
        num_tokens=tokens,
        new_computed_blocks=list_of(0 * tokens),  # Empty, but symbolic if `tokens` is.
        total_computed_tokens=computed,
        num_local_computed_tokens=local,
        num_tokens_main_model=tokens,
    )


@theorem("vllm.get_num_blocks_to_allocate", ("spec",), "get_num_blocks_to_allocate")
def _(held: Natural, computed: Natural, tokens: Positive, size: Positive) -> bool:
    """A running request asks for the blocks that it lacks, and for none after a rollback."""
    manager = _manager(managers.FullAttentionManager, held, True, block_size=size)
    wanted = _wanted(manager, tokens, computed, computed)
    is_enough = held * size >= tokens
    return implies(is_enough, wanted == 0) & (
        is_enough | covers_exactly(held + wanted, tokens, size)
    )


@theorem(
    "vllm.get_num_blocks_to_allocate.window",
    ("sliding-window", "connector"),
    "get_num_blocks_to_allocate",
)
def _(loaded: Natural, new: Positive, window: Positive, size: Positive) -> bool:
    """A request that loads into a sliding window asks for the blocks from that window's start."""
    kind = managers.SlidingWindowManager
    manager = _manager(kind, 0 * new, False, block_size=size, num_retained_tokens=window - 1)
    first = rules.table_index(rules.window_start(loaded, window), size)
    return covers_exactly(first + _wanted(manager, loaded + new, loaded, 0), loaded + new, size)


@theorem(
    "vllm.max_admission_blocks.sliding-window",
    ("sliding-window", "tight-limits"),
    "max_admission_blocks",
)
def _(
    settled: Natural,
    ahead: Positive,
    in_flight: Positive,
    window: Positive,
    provisional: Natural,
    size: Positive,
    max_model_len: Positive,
) -> bool:
    """The blocks set aside for a sliding window are enough wherever it stands."""
    assume((ahead <= in_flight) & (settled + ahead <= max_model_len), "the steps in flight fit")
    kind = managers.SlidingWindowManager
    config = config_of(kind, sliding_window=window, extra_retained_tokens=provisional)
    first = rules.table_index(rules.window_start(settled - provisional, window), size)
    needed = rules.blocks_for(settled + ahead, size) - first
    return all_of(needed <= kind.max_admission_blocks(config, size, in_flight, max_model_len))


@theorem(
    "vllm.max_admission_blocks.chunked-local",
    ("chunked-local", "tight-limits"),
    "max_admission_blocks",
)
def _(
    first: Natural,
    offset: Natural,
    ahead: Positive,
    in_flight: Positive,
    chunk: Positive,
    size: Positive,
    max_model_len: Positive,
) -> bool:
    """The blocks set aside for local chunks are enough wherever in its chunk a request stands."""
    end = first * size + offset + ahead
    assume(offset < chunk, "a chunk starts where a block does")
    assume((ahead <= in_flight) & (end <= max_model_len), "the steps in flight fit")
    kind = managers.ChunkedLocalAttentionManager
    config = config_of(kind, attention_chunk_size=chunk)
    needed = rules.blocks_for(end, size) - first
    return all_of(needed <= kind.max_admission_blocks(config, size, in_flight, max_model_len))


@theorem("vllm.max_num_blocks_per_req.mamba", (*CACHED_MAMBA, "spec"), "max_num_blocks_per_req")
def _(tokens: Positive, max_model_len: Positive, drafts: Natural, size: Positive) -> bool:
    """A row of the worker's table has an entry for any state, and one after it for each draft."""
    assume(tokens <= max_model_len, "the tokens fit the context")
    kind = managers.MambaManager
    config = config_of(kind, enable_prefix_caching=True, num_speculative_blocks=drafts)
    row = kind.max_num_blocks_per_req(config, size, False, None, max_model_len)
    return all_of(rules.state_index(tokens, size) + drafts < row)


# What is released


@theorem(
    "vllm.get_num_skipped_tokens.sliding-window",
    ("sliding-window",),
    "get_num_skipped_tokens sliding_window_reach",
)
def _(computed: Natural, window: Positive, provisional: Natural) -> bool:
    """A window skips what lies before that of the first position that may be computed again."""
    kind = managers.SlidingWindowManager
    manager = instance(kind, sliding_window=window, extra_retained_tokens=provisional)
    if hasattr(kind, "Params"):
        params = instance(kind.Params, sliding_window=window, extra_retained_tokens=provisional)
        manager.num_retained_tokens = kind.sliding_window_reach(SimpleNamespace(params=params))
    elif "extra_retained_tokens" not in parameters(kv_cache_interface.SlidingWindowSpec):
        assume(provisional == 0, "no drafter computes a position again")
    skipped = manager.get_num_skipped_tokens(computed)
    return all_of(skipped == rules.window_start(computed - provisional, window))


@theorem("vllm.get_num_skipped_tokens.chunked-local", ("chunked-local",), "get_num_skipped_tokens")
def _(computed: Natural, chunk_size: Positive) -> bool:
    """Chunked-local attention skips the chunks before the current one."""
    manager = instance(managers.ChunkedLocalAttentionManager, attention_chunk_size=chunk_size)
    skipped = manager.get_num_skipped_tokens(computed)
    return all_of(skipped == rules.local_chunk_start(computed, chunk_size))


@theorem("vllm.get_num_skipped_tokens.mamba", CACHED_MAMBA, "get_num_skipped_tokens")
def _(computed: Positive, block_size: Positive) -> bool:
    """A recurrent layer keeps the block of its last state, and none before it."""
    skipped = instance(managers.MambaManager).get_num_skipped_tokens(computed)
    return rules.table_index(skipped, block_size) == rules.state_index(computed, block_size)


def _releases(manager: Any, entry: int, settled: int, prompt_len: int) -> bool:
    manager._remove_blocks_in_range = remove = Mock()
    manager.remove_skipped_blocks("", settled, prompt_len)
    ranges = (each.args[1:] for each in remove.call_args_list)
    return any_of(*((start <= entry) & (entry < end) for start, end in ranges))


@theorem("vllm.remove_skipped_blocks", ("sliding-window",), "remove_skipped_blocks")
def _(settled: Natural, held: Natural, entry: Natural, window: Positive, size: Positive) -> bool:
    """A sliding window releases exactly the blocks that no later token reads."""
    kind = managers.SlidingWindowManager
    manager = _manager(kind, held, True, block_size=size, num_retained_tokens=window - 1)
    is_passed = (entry + 1) * size + window - 1 <= settled
    return _releases(manager, entry, settled, 1) == ((entry < held) & is_passed)


@theorem(
    "vllm.remove_skipped_blocks.reference-window", ("reference-window",), "remove_skipped_blocks"
)
def _(
    settled: Natural, prompt_len: Positive, entry: Natural, window: Positive, size: Positive
) -> bool:
    """A reference window releases the blocks that hold nothing of the prompt or of the window."""
    manager = instance(managers.RSWAManager, block_size=size, rswa_window=window)
    is_between = (entry * size >= prompt_len) & ((entry + 1) * size + window <= settled)
    return _releases(manager, entry, settled, prompt_len) == is_between


@theorem(
    "vllm._num_unbacked_leading_blocks", ("spec", "draft-window"), "_num_unbacked_leading_blocks"
)
def _(tokens: Natural, tail: Positive, entry: Natural, size: Positive) -> bool:
    """A draft window goes without exactly the blocks that lie wholly before its tail."""
    manager = instance(managers.DFlashSlidingWindowManager, tail_tokens=tail, block_size=size)
    is_before = (entry + 1) * size + tail <= tokens
    return all_of((entry < manager._num_unbacked_leading_blocks(tokens)) == is_before)


# What is cached


@theorem(
    "vllm.get_num_cacheable_tokens",
    ("prefix-cache", "sliding-window"),
    "get_num_cacheable_tokens round_down",
)
def _(computed: Natural, blocks: Natural, size: Positive) -> bool:
    """A hybrid model caches up to each point at which a hit can end, and nothing uncomputed."""
    kind = coordinators.HybridKVCacheCoordinator
    coordinator = instance(kind, enable_partial_hash_hits=False, scheduler_block_size=size)
    cached = coordinator.get_num_cacheable_tokens(computed)
    return all_of(cached <= computed, implies(blocks * size <= computed, blocks * size <= cached))


@theorem("vllm._get_value_at", ("prefix-cache", "sliding-window"), "_get_value_at")
def _(entry: Natural, units: Positive, unit: Positive) -> bool:
    """A block of several hash units takes the hash that ends where it does, and so covers it."""
    hashes = MagicMock()
    hashes.__getitem__.side_effect = lambda index: (index + 1) * unit
    kind = kv_cache_utils.BlockHashListWithBlockSize
    covered = instance(kind, block_hashes=hashes, scale_factor=units)._get_value_at(entry)
    return all_of(covered == (entry + 1) * (units * unit))


@theorem("vllm._decode_resume_block_idx", CACHED_MAMBA, "_decode_resume_block_idx")
def _(settled: Natural, prompt_len: Positive, size: Positive) -> bool:
    """The state kept for the next turn is that of the last block boundary, if that is past the
    prompt.
    """
    manager = instance(
        managers.MambaManager,
        scheduler_block_size=size,
        block_size=size,
        req_to_blocks={},
        prefix_caching=True,
        _mid_block_states={"": ()},
    )
    entry = manager._decode_resume_block_idx("", settled, prompt_len)
    last = rules.round_down(settled, size)
    if entry is None:
        return last <= prompt_len
    return all_of(last > prompt_len, entry == rules.state_index(last, size))


@theorem(
    "vllm.is_mamba_prefill_checkpoint_valid",
    (*CACHED_MAMBA, "mamba-checkpoints"),
    "is_mamba_prefill_checkpoint_valid",
)
def _(
    start: Natural,
    end: Positive,
    position: Natural,
    unit: Positive,
    size: Positive,
    alignment: Positive,
) -> bool:
    """A kernel is asked for a state only strictly inside its chunk, where it has one."""
    is_valid = call(
        kv_cache_interface.is_mamba_prefill_checkpoint_valid,
        query_start=start,
        query_end=end,
        checkpoint_position=position,
        hash_block_size=unit,
        mamba_block_size=size,
        checkpoint_alignment=alignment,
    )
    has_one = all_of(start < position, position < end, (position - start) % alignment == 0)
    return implies(is_valid, has_one)
