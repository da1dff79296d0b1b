"""Theorems about vLLM's own integer functions, which run unmodified on symbolic integers.

A method runs on an instance of its real class that has only the attributes given here. If it comes
to need another, its theorem is `unknown` and names it.
"""

from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock

from pagedcheck.adapters.backend import PLAINEST
from pagedcheck.adapters.compat import parameters
from pagedcheck.adapters.planner import configs, start_up
from pagedcheck.adapters.under_proof import (
    KVCacheManager,
    Request,
    Scheduler,
    kv_cache_interface,
    managers,
    math_utils,
    utils,
)
from pagedcheck.proofs.symbolic.logic import Natural, Positive, all_of, assume, implies, list_of
from pagedcheck.proofs.symbolic.theorem import Theorem, collects
from pagedcheck.spec import rules
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.scenario import STOP_TOKEN

THEOREMS: list[Theorem] = []
theorem = collects(THEOREMS)

_CACHED_MAMBA = ("prefix-cache", "chunked-prefill", "mamba")


def _instance(real: type, **attributes: Any) -> Any:
    """They are set on a subclass, since some are properties of the real class."""
    return object.__new__(type(real.__name__, (real,), attributes))


@theorem("vllm.cdiv", ())
def _(tokens: Natural, block_size: Positive) -> bool:
    """`cdiv` is the block count."""
    return all_of(math_utils.cdiv(tokens, block_size) == rules.blocks_for(tokens, block_size))


@theorem("vllm.get_block_ids_for_computed_tokens", ("pd",))
def _(held: Natural, computed: Natural, block_size: Positive) -> bool:
    """A connector is handed the blocks of the computed tokens (A2)."""
    assume(computed <= held * block_size, "the table covers the computed tokens")
    layout = Layout(PLAINEST, "main")
    setup = start_up.start_up(layout, configs.vllm_config(layout, None, None, {}))
    [group] = setup.kv_cache_config.kv_cache_groups
    # A frozen dataclass, and older releases keep the block size in the spec.
    object.__setattr__(getattr(group, "kv_cache_spec", group), "block_size", block_size)
    manager = _instance(
        KVCacheManager,
        kv_cache_config=SimpleNamespace(kv_cache_groups=[group]),
        coordinator=SimpleNamespace(single_type_managers=[SimpleNamespace(block_size=block_size)]),
        get_block_ids=lambda *_: (list_of(held),),
    )
    [table] = manager.get_block_ids_for_computed_tokens("", computed)
    return len(table) == rules.blocks_for(computed, block_size)


@theorem("vllm._update_waiting_for_remote_kv", ("connector",))
def _(loaded: Positive, known: Positive) -> bool:
    """After a load one token is left to compute (D2)."""
    fits = loaded <= rules.max_claim(known, 0, is_async=True)
    assume(fits, "the claim fits, the load succeeded, and the model replays no window")
    request = _instance(Request, request_id="", num_tokens=known, num_computed_tokens=loaded)
    scheduler = _instance(
        Scheduler,
        connector=Mock(),
        kv_cache_manager=Mock(),
        failed_recving_kv_req_ids=set(),
        finished_recving_kv_req_ids={""},
        prefix_replay_tokens=0,
        prefix_replay_group_ids=(),
    )
    scheduler._update_waiting_for_remote_kv(request)
    return all_of(request.num_computed_tokens == rules.computed_after_load(loaded, known))


@theorem("vllm._reserve_prefill_lookahead", ("chunked-prefill", "spec"))
def _(
    computed: Natural, new: Natural, known: Positive, reads: Natural, alignment: Positive
) -> bool:
    """A chunk leaves either nothing or all that the drafter reads ahead (C5)."""
    assume(alignment == 1, "no layer needs its chunks aligned")
    scheduler = _instance(Scheduler, num_prefill_lookahead=reads, prefill_chunk_alignment=alignment)
    chunk = scheduler._reserve_prefill_lookahead(
        _instance(Request, num_tokens=known), computed, new
    )
    return all_of(chunk == rules.chunk_leaving_lookahead(computed, new, known, reads))


@theorem("vllm.get_reusable_prefix_length", _CACHED_MAMBA)
def _(known: Natural, lookahead: Natural, alignment: Positive) -> bool:
    """The reusable prefix is the longest sound hit (C3)."""
    length = kv_cache_interface.get_reusable_prefix_length(known, lookahead, alignment)
    return all_of(length == rules.reusable_prefix(known, lookahead, alignment))


@theorem("vllm.get_max_cache_hit_length", ("prefix-cache",))
def _(known: Positive) -> bool:
    """A hit leaves one token to compute, and no more need be left."""
    request = _instance(Request, num_tokens=known, prefix_cache_hit_limit=None)
    return all_of(request.get_max_cache_hit_length() == rules.computed_after_load(known, known))


@theorem("vllm._mamba_block_aligned_split", _CACHED_MAMBA)
def _(
    start: Natural,
    new: Positive,
    prompt_len: Positive,
    block_size: Positive,
    lookahead: Natural,
    budget: Positive,
    shared_prefix: Natural,
) -> bool:
    """A prefill chunk stops at the checkpoint, and leaves no block behind with a state from its
    middle. It is cut to nothing only if a later step can do better (C3).
    """
    assume(
        (start + new <= prompt_len) & (new <= budget),
        "the chunk fits the prompt and the budget, with no partial hits, long-prefill threshold or"
        " checkpoints inside a chunk",
    )
    scheduler = _instance(
        Scheduler,
        cache_config=SimpleNamespace(block_size=block_size),
        scheduler_config=SimpleNamespace(long_prefill_token_threshold=0),
        block_size=block_size,
        hash_block_size=block_size,
        num_hash_lookahead_tokens=lookahead,
        max_num_scheduled_tokens=budget,
        mamba_partial_cache_hit=False,
        mamba_has_prefill_checkpoint_blocks=False,
        mamba_shared_prefix_checkpoint=False,
    )
    request = _instance(
        Request,
        num_computed_tokens=start,
        num_tokens=prompt_len,
        num_prompt_tokens=prompt_len,
        shared_prefix_boundary=shared_prefix,
    )
    chunk = scheduler._mamba_block_aligned_split(request, new)
    end, checkpoint = start + chunk, rules.reusable_prefix(prompt_len, lookahead, block_size)
    stays = rules.state_index(end, block_size) <= rules.state_index(start, block_size)
    return all_of(
        all_of(chunk >= 0, chunk <= new, implies(chunk == 0, new < budget)),
        implies(start < checkpoint, end <= checkpoint),
        implies(start % block_size != 0, stays),
    )


@theorem("vllm.get_num_skipped_tokens.sliding-window", ("sliding-window",))
def _(computed: Natural, window: Positive, provisional: Natural) -> bool:
    """A window skips what lies before that of the first position that may be computed again."""
    kind = managers.SlidingWindowManager
    manager = _instance(kind, sliding_window=window, extra_retained_tokens=provisional)
    if hasattr(kind, "Params"):
        params = _instance(kind.Params, sliding_window=window, extra_retained_tokens=provisional)
        manager.num_retained_tokens = kind.sliding_window_reach(SimpleNamespace(params=params))
    elif "extra_retained_tokens" not in parameters(kv_cache_interface.SlidingWindowSpec):
        assume(provisional == 0, "no drafter computes a position again")
    skipped = manager.get_num_skipped_tokens(computed)
    return all_of(skipped == rules.window_start(computed - provisional, window))


@theorem("vllm.get_num_skipped_tokens.chunked-local", ("chunked-local",))
def _(computed: Natural, chunk_size: Positive) -> bool:
    """Chunked-local attention skips the chunks before the current one."""
    manager = _instance(managers.ChunkedLocalAttentionManager, attention_chunk_size=chunk_size)
    skipped = manager.get_num_skipped_tokens(computed)
    return all_of(skipped == rules.local_chunk_start(computed, chunk_size))


@theorem("vllm.get_num_skipped_tokens.mamba", _CACHED_MAMBA)
def _(computed: Positive, block_size: Positive) -> bool:
    """A recurrent layer keeps the block of its last state, and none before it."""
    skipped = _instance(managers.MambaManager).get_num_skipped_tokens(computed)
    return rules.table_index(skipped, block_size) == rules.state_index(computed, block_size)


@theorem("vllm.check_stop", ())
def _(
    prompt_len: Positive,
    emitted: Positive,
    max_tokens: Positive,
    min_tokens: Natural,
    max_model_len: Positive,
    token: Natural,
) -> bool:
    """A request stops exactly at a stop token, at max_tokens or at the context limit."""
    assume(min_tokens <= max_tokens, "min_tokens <= max_tokens")
    assume(implies(token == STOP_TOKEN, emitted > min_tokens), "min_tokens masks the stop token")
    sampling = SimpleNamespace(
        eos_token_id=None,
        stop_token_ids=[STOP_TOKEN],
        stop_token_ids_set=[STOP_TOKEN],  # A set would hash the token.
        min_tokens=min_tokens,
        repetition_detection=None,
    )
    request = _instance(
        Request,
        pooling_params=None,
        sampling_params=sampling,
        output_token_ids=[token],
        num_tokens=prompt_len + emitted,
        num_output_tokens=emitted,
        max_tokens=max_tokens,
    )
    is_spent = emitted >= rules.output_limit(prompt_len, max_tokens, max_model_len)
    return all_of(utils.check_stop(request, max_model_len) == (is_spent | (token == STOP_TOKEN)))
