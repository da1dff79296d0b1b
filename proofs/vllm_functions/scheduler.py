"""Chunks, hits and stops."""

from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock

from pagedcheck.adapters.compat import parameters
from pagedcheck.adapters.drift import has
from pagedcheck.adapters.under_proof import (
    Request,
    Scheduler,
    kv_cache_interface,
    utils,
)
from pagedcheck.proofs.symbolic.logic import (
    Natural,
    Positive,
    all_of,
    assume,
    implies,
    list_of,
)
from pagedcheck.proofs.symbolic.theorem import Theorem, collects
from pagedcheck.proofs.vllm_functions.instances import CACHED_MAMBA, instance
from pagedcheck.spec import rules
from pagedcheck.spec.scenario import STOP_TOKEN

THEOREMS: list[Theorem] = []
theorem = collects(THEOREMS)

# Chunks


@theorem(
    "vllm._reserve_prefill_lookahead",
    ("chunked-prefill", "spec"),
    "_reserve_prefill_lookahead _clip_prefill_chunk_end",
)
def _(
    computed: Natural, new: Natural, known: Positive, reads: Natural, alignment: Positive
) -> bool:
    """A chunk leaves either nothing or all that the drafter reads ahead (C5)."""
    assume(alignment == 1, "no layer needs its chunks aligned")
    scheduler = instance(Scheduler, num_prefill_lookahead=reads, prefill_chunk_alignment=alignment)
    chunk = scheduler._reserve_prefill_lookahead(instance(Request, num_tokens=known), computed, new)
    return all_of(chunk == rules.chunk_leaving_lookahead(computed, new, known, reads))


@theorem(
    "vllm._reserve_prefill_lookahead.aligned",
    ("chunked-prefill", "mamba", "layers"),
    "_reserve_prefill_lookahead _clip_prefill_chunk_end",
)
def _(
    computed: Natural, new: Positive, known: Positive, reads: Natural, alignment: Positive
) -> bool:
    """Where kernels need it, each chunk but the last ends at a multiple of the alignment. It
    leaves what the drafter reads, and more than the one token that would pass for a decode.
    """
    assume(computed + new < known, "the chunk is not the last")
    if not has("prefill_chunk_alignment"):
        assume(alignment == 1, "no layer needs its chunks aligned")
    scheduler = instance(Scheduler, num_prefill_lookahead=reads, prefill_chunk_alignment=alignment)
    chunk = scheduler._reserve_prefill_lookahead(instance(Request, num_tokens=known), computed, new)
    end = computed + chunk
    is_safe = all_of(
        end % alignment == 0, end + reads <= known, (alignment == 1) | (end + 1 < known)
    )
    return all_of(chunk >= 0, chunk <= new, implies(chunk > 0, is_safe))


def _split(
    start: int,
    new: int,
    prompt_len: int,
    size: int,
    unit: int,
    lookahead: int,
    budget: int,
    junction: int,
) -> Any:
    """The chunk that a Mamba model gets. Hits end at multiples of `unit`."""
    assume(
        (start + new <= prompt_len) & (new <= budget),
        "the chunk fits the prompt and the budget, with no long-prefill threshold or checkpoints"
        " inside a chunk",
    )
    scheduler = instance(
        Scheduler,
        cache_config=SimpleNamespace(block_size=size),
        scheduler_config=SimpleNamespace(long_prefill_token_threshold=0),
        block_size=size,
        hash_block_size=unit,
        num_hash_lookahead_tokens=lookahead,
        max_num_scheduled_tokens=budget,
        mamba_partial_cache_hit=unit < size,
        mamba_has_prefill_checkpoint_blocks=False,
        mamba_shared_prefix_checkpoint=False,
    )
    request = instance(
        Request,
        num_computed_tokens=start,
        num_tokens=prompt_len,
        num_prompt_tokens=prompt_len,
        shared_prefix_boundary=junction,
    )
    return scheduler._mamba_block_aligned_split(request, new)


_SPLIT = "_mamba_block_aligned_split get_reusable_prefix_length"


@theorem("vllm._mamba_block_aligned_split", CACHED_MAMBA, _SPLIT)
def _(
    start: Natural,
    new: Positive,
    prompt_len: Positive,
    size: Positive,
    lookahead: Natural,
    budget: Positive,
    junction: Natural,
) -> bool:
    """A prefill chunk stops at the checkpoint and where its prompt parts from a cached one, and
    leaves no block behind with a state from its middle. It is cut to nothing only if a later step
    can do better (C3).
    """
    chunk = _split(start, new, prompt_len, size, size, lookahead, budget, junction)
    end, checkpoint = start + chunk, rules.reusable_prefix(prompt_len, lookahead, size)
    stays = rules.state_index(end, size) <= rules.state_index(start, size)
    return all_of(
        all_of(chunk >= 0, chunk <= new, implies(chunk == 0, new < budget)),
        implies(start < checkpoint, end <= checkpoint),
        implies((start < junction) & (junction % size == 0), end <= junction),
        implies(start % size != 0, stays),
    )


@theorem("vllm._mamba_block_aligned_split.partial-hits", (*CACHED_MAMBA, "partial-hits"), _SPLIT)
def _(
    start: Natural,
    new: Positive,
    prompt_len: Positive,
    size: Positive,
    unit: Positive,
    lookahead: Natural,
) -> bool:
    """With partial hits a chunk also stops inside a block, where a resend would resume (C3)."""
    whole, partial = (rules.reusable_prefix(prompt_len, lookahead, each) for each in (size, unit))
    assume((unit < size) & (whole <= partial), "the match unit divides a block")
    chunk = _split(start, new, prompt_len, size, unit, lookahead, new, 0)
    return all_of(chunk > 0, implies(start < partial, start + chunk <= partial))


# Hits and loads


@theorem("vllm.get_reusable_prefix_length", CACHED_MAMBA, "get_reusable_prefix_length")
def _(known: Natural, lookahead: Natural, alignment: Positive) -> bool:
    """The reusable prefix is the longest sound hit (C3)."""
    length = kv_cache_interface.get_reusable_prefix_length(known, lookahead, alignment)
    return all_of(length == rules.reusable_prefix(known, lookahead, alignment))


@theorem("vllm.get_max_cache_hit_length", ("prefix-cache",), "get_max_cache_hit_length")
def _(known: Positive) -> bool:
    """A hit leaves one token to compute, and no more need be left."""
    request = instance(Request, num_tokens=known, prefix_cache_hit_limit=None)
    return all_of(request.get_max_cache_hit_length() == rules.computed_after_load(known, known))


@theorem("vllm._update_waiting_for_remote_kv", ("connector",), "_update_waiting_for_remote_kv")
def _(loaded: Positive, known: Positive) -> bool:
    """After a load one token is left to compute (D2)."""
    fits = loaded <= rules.max_claim(known, 0, is_async=True)
    assume(fits, "the claim fits, the load succeeded, and the model replays no window")
    request = instance(Request, request_id="", num_tokens=known, num_computed_tokens=loaded)
    scheduler = instance(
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


@theorem("vllm._mark_prefix_replay", ("prefix-cache", "replayed-window"), "_mark_prefix_replay")
def _(hit: Natural, window: Positive, position: Natural) -> bool:
    """After a hit, just the positions of its last window are computed again."""
    mark, request = Scheduler._mark_prefix_replay, instance(Request)
    loaded = {"window_loaded": False} if "window_loaded" in parameters(mark) else {}
    replayed = mark(instance(Scheduler, prefix_replay_tokens=window), request, hit, **loaded)
    is_in_window = implies(
        position < hit, (position >= hit - replayed) == (hit - position <= window)
    )
    return all_of(request.replay_start == hit - replayed, replayed <= hit, is_in_window)


@theorem("vllm.truncate_block_hashes", ("prefix-cache", "spec", "pd"), "truncate_block_hashes")
def _(known: Natural, hashes: Natural, size: Positive, lookahead: Natural, index: Natural) -> bool:
    """A prompt that is cut keeps just the hashes whose blocks and lookahead it still has (C1)."""
    request = instance(
        Request, num_tokens=known, block_hashes=list_of(hashes), _prompt_embeds_per_block_hashes={}
    )
    request.truncate_block_hashes(size, lookahead)
    is_whole = (index < hashes) & ((index + 1) * size + lookahead <= known)
    return all_of((index < len(request.block_hashes)) == is_whole)


# Stops


@theorem("vllm.check_stop", (), "check_stop")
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
    request = instance(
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


def _in_flight(prompt_len: int, emitted: int, max_tokens: int, steps: int, drafts: int) -> Any:
    """A decode under async scheduling, with so many steps in flight and drafts in them."""
    assume(implies(steps == 0, drafts == 0), "only a step in flight has drafts")
    return instance(
        Request,
        num_prompt_tokens=prompt_len,
        num_output_tokens=emitted,
        num_tokens=prompt_len + emitted,
        max_tokens=max_tokens,
        num_computed_tokens=prompt_len + emitted - 1 + steps + drafts,
        num_output_placeholders=steps + drafts,
        num_output_placeholder_steps=steps,
    )


@theorem(
    "vllm._needs_no_more_steps",
    ("async", "spec"),
    "_needs_no_more_steps _min_in_flight_output_tokens",
)
def _(
    prompt_len: Positive, emitted: Natural, max_tokens: Positive, steps: Natural, drafts: Natural
) -> bool:
    """A request sits out exactly if its steps in flight end it even when every draft is wrong."""
    assume(emitted < max_tokens, "it has not ended")
    request = _in_flight(prompt_len, emitted, max_tokens, steps, drafts)
    sits_out = instance(Scheduler, num_sampled_tokens_per_step=1)._needs_no_more_steps(request)
    return all_of(sits_out == (emitted + steps >= max_tokens))


@theorem("vllm._drafts_unused", ("async", "spec"), "_drafts_unused _min_in_flight_output_tokens")
def _(
    prompt_len: Positive, emitted: Natural, max_tokens: Positive, steps: Natural, drafts: Natural
) -> bool:
    """A decode skips the drafter exactly if no later step of it could verify the drafts."""
    request = _in_flight(prompt_len, emitted, max_tokens, steps, drafts)
    scheduler = instance(Scheduler, num_sampled_tokens_per_step=1)
    is_unused = scheduler._drafts_unused(request, request.num_computed_tokens, 1)
    return all_of(is_unused == (emitted + steps + 1 >= max_tokens))
