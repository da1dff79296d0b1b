"""Which blocks and bytes cross from one node to another."""

from types import SimpleNamespace

from pagedcheck.adapters.backend import PLAINEST
from pagedcheck.adapters.planner import configs, start_up
from pagedcheck.adapters.under_proof import (
    KVCacheManager,
    connector_module,
    managers,
)
from pagedcheck.proofs.symbolic.logic import (
    Natural,
    Positive,
    all_of,
    assume,
    implies,
    item_at,
    list_of,
    run_of,
)
from pagedcheck.proofs.symbolic.theorem import Theorem, collects
from pagedcheck.proofs.vllm_functions.instances import config_of, instance
from pagedcheck.spec import rules
from pagedcheck.spec.layout import Layout

THEOREMS: list[Theorem] = []
theorem = collects(THEOREMS)


@theorem("vllm.get_block_ids_for_computed_tokens", ("pd",), "get_block_ids_for_computed_tokens")
def _(held: Natural, computed: Natural, block_size: Positive) -> bool:
    """A connector is handed the blocks of the computed tokens (A2)."""
    assume(computed <= held * block_size, "the table covers the computed tokens")
    layout = Layout(PLAINEST, "main")
    setup = start_up.start_up(layout, configs.vllm_config(layout, None, None, {}))
    [group] = setup.kv_cache_config.kv_cache_groups
    # A frozen dataclass, and older releases keep the block size in the spec.
    object.__setattr__(getattr(group, "kv_cache_spec", group), "block_size", block_size)
    manager = instance(
        KVCacheManager,
        kv_cache_config=SimpleNamespace(kv_cache_groups=[group]),
        coordinator=SimpleNamespace(single_type_managers=[SimpleNamespace(block_size=block_size)]),
        get_block_ids=lambda *_: (list_of(held),),
    )
    [table] = manager.get_block_ids_for_computed_tokens("", computed)
    return len(table) == rules.blocks_for(computed, block_size)


@theorem("vllm.clip_ssm_state_blocks", ("pd", "mamba", "spec"), "clip_ssm_state_blocks")
def _(tokens: Positive, drafts: Natural, size: Positive) -> bool:
    """Of a recurrent group just the state of the last token is sent, and no draft's block (A4)."""
    table = run_of(0, 1, rules.blocks_for(tokens, size) + drafts)
    sent = connector_module("utils").clip_ssm_state_blocks(table, drafts)
    return all_of(len(sent) == 1, item_at(sent, 0) == rules.state_index(tokens, size))


@theorem(
    "vllm._num_prefill_backoff_tokens",
    ("pd", "mamba", "spec"),
    "_num_prefill_backoff_tokens _prefill_backoff",
)
def _(prompt_len: Positive, provisional: Natural, recurrent: bool) -> bool:
    """NIXL's prefill node computes something. It holds back the tokens that a drafter will come
    back to, and the one that a state could not give back (C8).
    """
    assume(prompt_len > max(provisional, 1), "the prompt is longer than what is held back")
    scheduler = instance(
        connector_module("v1.nixl.base_scheduler").NixlBaseConnectorScheduler,
        vllm_config=SimpleNamespace(num_reprefillable_tokens=provisional),
        _has_mamba=recurrent,
        _bounded_replay=False,
        _mamba_checkpoint_backoff=False,
    )
    held_back = scheduler._num_prefill_backoff_tokens(prompt_len)
    is_needed = (held_back == provisional) | (recurrent & (held_back == 1))
    return all_of(held_back >= provisional, implies(recurrent, held_back > 0), is_needed)


@theorem(
    "vllm.load_window_size_in_chunks",
    ("offloading", "sliding-window"),
    "load_window_size_in_chunks",
)
def _(tokens: Positive, window: Positive, provisional: Natural, size: Positive) -> bool:
    """Offloading loads each chunk that the window of the next token reads."""
    config = config_of(
        managers.SlidingWindowManager, sliding_window=window, extra_retained_tokens=provisional
    )
    group = SimpleNamespace(
        manager_config=config, tokens_per_chunk=size, sliding_window_size_in_chunks=1
    )
    kind = connector_module("v1.offloading.state").GroupOffloadConfig
    end, loaded = -(-tokens // size) * size, kind.load_window_size_in_chunks(group, tokens) * size
    return all_of(end - loaded <= rules.window_start(tokens - provisional, window))


@theorem(
    "vllm._compute_sender_transfer_plan",
    ("pd", "connector-workers"),
    "_compute_sender_transfer_plan _get_tp_ratio",
)
def _(
    ranks: Positive, ratio: Positive, rank: Natural, share: Natural, length: Positive, gathers: bool
) -> bool:
    """Between unequal tensor parallelism, Mooncake pairs a small block with its own share of the
    large one.
    """
    assume((rank < ranks) & (share < ratio), "each rank of one node has its ranks of the other")
    plan = connector_module("v1.mooncake.mooncake_connector")._compute_sender_transfer_plan
    large, small = (rank, ranks, ratio * length), (rank * ratio + share, ranks * ratio, length)
    local, remote = (small, large) if gathers else (large, small)
    sends, source, target, count = plan(*local[:2], *remote[:2], local[2], remote[2], False)
    in_small, in_large = (source, target) if gathers else (target, source)
    return all_of(sends, count == length, in_small == 0, in_large == share * length)
