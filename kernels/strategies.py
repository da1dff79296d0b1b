"""Hypothesis strategies for kernel cases.

Sizes are mostly tiny, and now and then just over a kernel's own tile, so that its loops go round.
"""

from collections.abc import Sequence
from typing import Any, Literal

from hypothesis import strategies as st
from msgspec.structs import replace

from pagedcheck.spec.config import CacheGroup, GroupKind
from pagedcheck.spec.kernel_cases import (
    AttentionCase,
    BatchRequest,
    InputBatch,
    Pages,
    Proposal,
    States,
    Verification,
    Write,
    Writes,
)

ATTENTION_KINDS: tuple[GroupKind, ...] = ("full", "sliding-window", "chunked-local")
_PHASES = ("prefill", "decode", "chunk", "decode", "padded")
seeds = st.integers(0, 99)


def sizes(low: int, tile: int) -> st.SearchStrategy[int]:
    return st.sampled_from([*range(low, 13), tile - 1, tile, tile + 1, 2 * tile + 3])


@st.composite
def _requests(draw: st.DrawFn, slot: int, tile: int, phases: Sequence[str]) -> BatchRequest:
    computed = draw(sizes(0, tile))
    phase = draw(st.sampled_from(phases))
    if phase == "padded":
        return BatchRequest(slot, computed, drafts=draw(st.integers(1, 4)))
    if phase == "decode":
        drafts, generated = draw(st.integers(0, 4)), draw(st.integers(1, min(computed + 1, 9)))
        accepted = draw(st.sampled_from([*range(drafts), drafts, drafts]))
        return BatchRequest(slot, computed + 1, 1, 0, generated, drafts, accepted)
    left = draw(st.integers(1, 5)) if phase == "chunk" else 0
    return BatchRequest(slot, computed, draw(sizes(1, tile)), left)


@st.composite
def _groups(draw: st.DrawFn, kinds: Sequence[GroupKind], tile: int) -> CacheGroup:
    kind, size = draw(st.sampled_from(kinds)), draw(st.sampled_from([4, 1, 2, 6, 16]))
    is_local = kind in ("sliding-window", "chunked-local")
    return CacheGroup(kind, size, draw(sizes(1, tile)) if is_local else 0)


@st.composite
def batches(
    draw: st.DrawFn,
    tile: int = 1024,
    kinds: Sequence[GroupKind] = (*ATTENTION_KINDS, "mamba"),
    max_groups: int = 3,
    phases: Sequence[str] = _PHASES,
) -> InputBatch:
    slots = draw(st.lists(st.integers(0, 5), min_size=1, max_size=4, unique=True))
    groups = draw(st.lists(_groups(kinds, tile), min_size=1, max_size=max_groups))
    shards = draw(st.sampled_from([1, 1, 1, 2, 3]))
    stripes = [n for n in (1, 2, 4) if all(group.block_size % n == 0 for group in groups)]
    return InputBatch(
        tuple(draw(_requests(slot, tile, phases)) for slot in slots),
        tuple(groups),
        padding=draw(st.integers(0, 3)),
        room=draw(st.integers(0, 3)),
        shards=shards,
        rank=draw(st.integers(0, shards - 1)),
        stripe=draw(st.sampled_from(stripes)),
        seed=draw(seeds),
    )


def _legal(strategy: st.SearchStrategy[Any]) -> st.SearchStrategy[Any]:
    return strategy.filter(lambda case: case.problem is None)


def attentions(head_sizes: Sequence[int]) -> st.SearchStrategy[AttentionCase]:
    return st.builds(
        AttentionCase,
        batches(32, ATTENTION_KINDS, 1),
        kv_heads=st.sampled_from([1, 2, 3]),
        queries_per_kv=st.sampled_from([1, 2, 3]),
        head_size=st.sampled_from(head_sizes),
        half=st.booleans(),
        heads_first=st.booleans(),
        softcap=st.sampled_from([0, 0, 2]),
    )


@st.composite
def split_attentions(draw: st.DrawFn) -> AttentionCase:
    """Decodes alone, which is when vLLM splits a context into segments."""
    case = draw(attentions([16, 24]))
    contexts = draw(st.lists(sizes(0, 32), min_size=1, max_size=2))
    requests = tuple(BatchRequest(slot, computed) for slot, computed in enumerate(contexts))
    batch = replace(case.batch, requests=requests)
    return replace(case, batch=batch, segments=draw(st.sampled_from([2, 4])))


def states() -> st.SearchStrategy[States]:
    return _legal(
        st.builds(
            States,
            # A state moves within its request only when drafts are accepted.
            batches(16, ["mamba"], 2, (*_PHASES, *["decode"] * 4)),
            channels=st.sampled_from([1, 2, 3, 5, 1025]),
            state_size=st.sampled_from([1, 3, 7, 16, 4099]),
            half=st.booleans(),
            channels_first=st.booleans(),
        )
    )


def writes() -> st.SearchStrategy[Writes]:
    write = st.builds(Write, st.integers(0, 4), sizes(0, 1024), sizes(0, 1024), st.integers(0, 2))
    distinct = st.lists(write, min_size=1, max_size=5, unique_by=lambda w: (w.tensor, w.row))
    return st.builds(Writes, distinct.map(tuple), seed=seeds)


def pages(tile: int) -> st.SearchStrategy[Pages]:
    return st.builds(
        Pages,
        st.lists(st.integers(0, 6), min_size=2, max_size=4, unique=True).map(tuple),
        # An odd page above the tile would take a program for each word in some releases.
        page=st.sampled_from([1, 2, 3, 4, 6, 8, tile, tile + tile // 4]),
        heads=st.integers(1, 2),
        layers=st.integers(1, 2),
        splits=st.integers(1, 2),
        heads_first=st.booleans(),
        seed=seeds,
    )


@st.composite
def _verifications(
    draw: st.DrawFn, methods: Sequence[Literal["standard", "synthetic", "block"]]
) -> Verification:
    vocabulary = draw(st.sampled_from([2, 3, 4, 5, 8, 8, 1500, 12_000]))
    tokens = st.integers(0, min(vocabulary, 8) - 1)
    proposal = st.builds(
        Proposal,
        st.lists(tokens | tokens.map(lambda t: vocabulary - 1 - t), max_size=3).map(tuple),
        st.sampled_from([0, 0, 1, 2]),
        st.sampled_from([0.0, 1.0, 0.5]),
    )
    proposals = tuple(draw(st.lists(proposal, min_size=1, max_size=3)))
    method = draw(st.sampled_from(methods))
    return Verification(proposals, vocabulary, draw(st.booleans()), method, seed=draw(seeds))


def verifications(
    *methods: Literal["standard", "synthetic", "block"],
) -> st.SearchStrategy[Verification]:
    return _legal(_verifications(methods))
