"""Attention over a cache of floats, and the kernels that write one, at production addresses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from pagedcheck.kernels.families import blocks
from pagedcheck.kernels.placement import BLOCK_SIZE, CONTEXTS, Placement
from pagedcheck.kernels.relocation import Relocations
from pagedcheck.kernels.rig import find

HEADS, HEAD_SIZE, SCALE = 4, 32, 0.125
"""With four heads the last can lie past 2^31 while their stride still fits 32 bits."""
TOKENS = sum(CONTEXTS)
PREFILL, DECODE = (3, 1), (1, 1)
"""The queries of each request."""
SPLITS = 2
WRITE, UNIFIED = "triton_reshape_and_cache_flash", "triton_unified_attention"
_DIFFKV, _DECODE = "triton_unified_attention_diffkv", "triton_decode_attention"
_PREFIX, _CHUNKED = "prefix_prefill", "chunked_prefill_paged_decode"
_VERIFY = f"attention.ops.{_DECODE}:decode_attention_fwd_verify"
_SEGMENTED = "attention.ops.segmented_attention:run_segmented_attention"
family = Relocations()


def op(module: str, name: str) -> Any:
    return find(f"attention.ops.{module.replace('/', '.')}:{name}")


def new_kv(
    place: Placement, key_size: int = HEAD_SIZE, value_size: int = HEAD_SIZE
) -> dict[str, Any]:
    """For all tokens of both contexts."""
    return {
        "key": place.floats(TOKENS, HEADS, key_size),
        "value": place.floats(TOKENS, HEADS, value_size),
        "slot_mapping": place.slot_mapping,
    }


def _unscaled(place: Placement) -> dict[str, Any]:
    one = place.rig.tensor(np.float32(1))
    return {"kv_cache_dtype": "auto", "k_scale": one, "v_scale": one}


def _whole_and_split(place: Placement, attend: Any, head_size: int, **given: Any) -> list[Any]:
    """A launcher of the unified kind, with its 2D grid and with its 3D one."""
    rows = len(DECODE), HEADS, SPLITS
    scratch = {
        "seq_threshold_3D": len(DECODE),
        "num_par_softmax_segments": SPLITS,
        "softmax_segm_output": place.nans(*rows, HEAD_SIZE, dtype="float32"),
        "softmax_segm_max": place.nans(*rows, dtype="float32"),
        "softmax_segm_expsum": place.nans(*rows, dtype="float32"),
    }
    outputs = []
    for queries, more in ((PREFILL, {}), (DECODE, scratch)):
        outputs.append(place.nans(sum(queries), HEADS, HEAD_SIZE))
        attend(
            q=place.floats(sum(queries), HEADS, head_size),
            out=outputs[-1],
            cu_seqlens_q=place.starts(queries),
            max_seqlen_q=max(queries),
            seqused_k=place.seq_lens,
            softmax_scale=SCALE,
            causal=True,
            window_size=(-1, -1),
            block_table=place.block_table,
            softcap=0,
            **given,
            **more,
        )
    return outputs


def unified_attention(place: Placement, **given: Any) -> list[Any]:
    descales = dict.fromkeys(("q_descale", "k_descale", "v_descale"))
    attend = op(UNIFIED, "unified_attention")
    return _whole_and_split(
        place, attend, HEAD_SIZE, max_seqlen_k=max(CONTEXTS), **descales, **given
    )


@family.of("unified", WRITE, UNIFIED)
def unified(place: Placement) -> list[Any]:
    keys, values = place.cache(HEADS, 2 * HEAD_SIZE).split(HEAD_SIZE, -1)
    op(WRITE, WRITE)(**new_kv(place), key_cache=keys, value_cache=values, **_unscaled(place))
    return unified_attention(place, k=keys, v=values)


@family.of("descriptors", UNIFIED)
def descriptors(place: Placement) -> list[Any]:
    """The same kernel, as it loads on Intel's GPUs: through tensor descriptors."""
    keys, values = place.cache(HEADS, 2 * HEAD_SIZE).split(HEAD_SIZE, -1)
    return unified_attention(place, k=keys, v=values, use_td=True)


@family.of("diffkv", WRITE, _DIFFKV, only_with=f"attention.ops.{_DIFFKV}:unified_attention_diffkv")
def diffkv(place: Placement) -> list[Any]:
    key_size = 2 * HEAD_SIZE
    cache = place.cache(HEADS, key_size + HEAD_SIZE)
    op(WRITE, f"{WRITE}_diffkv")(**new_kv(place, key_size), kv_cache=cache, **_unscaled(place))
    keys, values = cache.split(key_size, -1)
    return _whole_and_split(
        place, op(_DIFFKV, "unified_attention_diffkv"), key_size, k=keys, v=values
    )


def _decode_arguments(
    place: Placement, keys: Any, values: Any, rows: int, heads: int
) -> dict[str, Any]:
    return {
        "q": place.floats(rows, heads, keys.shape[-1]),
        "k_buffer": keys,
        "v_buffer": values,
        "o": place.nans(rows, heads, HEAD_SIZE),
        "lse": place.nans(rows, heads),
        "req_to_token": place.block_table,
        "attn_logits": place.nans(rows, heads, SPLITS, HEAD_SIZE + 1, dtype="float32"),
        "num_kv_splits": SPLITS,
        "sm_scale": SCALE,
        "page_size": BLOCK_SIZE,
    }


def _decode(place: Placement, keys: Any, values: Any, heads: int, **more: Any) -> list[Any]:
    arguments = _decode_arguments(place, keys, values, len(DECODE), heads)
    op(_DECODE, "decode_attention_fwd")(**arguments, b_seq_len=place.seq_lens, **more)
    return [arguments["o"], arguments["lse"]]


def _separate(place: Placement) -> Any:
    return place.cache(2, 2 * HEAD_SIZE, layouts="whole-pages").split(HEAD_SIZE, -1)


def _latent(place: Placement) -> tuple[Any, Any]:
    """MLA has one head, and its value is the start of its key."""
    keys = place.cache(1, 2 * HEAD_SIZE, layouts="whole-pages")
    return keys, keys[..., :HEAD_SIZE]


@family.of("decode", _DECODE)
def decode(place: Placement) -> list[Any]:
    keys, values = _separate(place)
    return _decode(place, keys, values, heads=2)


@family.of("grouped-decode", _DECODE)
def grouped_decode(place: Placement) -> list[Any]:
    keys, values = _separate(place)
    return _decode(place, keys, values, heads=4)


@family.of("mla-decode", _DECODE)
def mla_decode(place: Placement) -> list[Any]:
    return _decode(place, *_latent(place), heads=4, is_mla=True)


@family.of("mla-verify", _DECODE, only_with=_VERIFY)
def mla_verify(place: Placement) -> list[Any]:
    queries = 2
    arguments = _decode_arguments(place, *_latent(place), queries * len(CONTEXTS), heads=4)
    find(_VERIFY)(**arguments, seq_lens=place.seq_lens, real_seq_lens=None, qlen=queries)
    return [arguments["o"], arguments["lse"]]


def _head_major(place: Placement) -> tuple[Any, Any]:
    """The ROCm backend's views. To the pool, all keys are one head and all values another."""
    cache, packed = place.cache(2, HEADS * HEAD_SIZE), 8
    if cache.stride(1) < cache.stride(2):
        halves = cache.transpose(1, 2)
    else:
        halves = cache.view(len(cache), 2, -1)
    return (
        halves[:, 0].view(-1, HEADS, HEAD_SIZE // packed, BLOCK_SIZE, packed),
        halves[:, 1].view(-1, HEADS, HEAD_SIZE, BLOCK_SIZE),
    )


@contextmanager
def _without_rocm() -> Iterator[None]:
    """That platform's module can't be imported without its GPU. This one has no native kernel."""
    name = "vllm.platforms.rocm"
    questions = "on_gfx115x", "on_rdna", "use_rocm_custom_paged_attention"
    before: Any = sys.modules.get(name)
    sys.modules[name] = SimpleNamespace(**dict.fromkeys(questions, lambda *_: False))  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]
        if before is not None:
            sys.modules[name] = before


@family.of("chunked-prefill", WRITE, _PREFIX, _CHUNKED)
def chunked_prefill(place: Placement) -> list[Any]:
    """The first request goes to the prefix kernel, and the second to the decode kernel."""
    (keys, values), shape = _head_major(place), (sum(PREFILL), HEADS, HEAD_SIZE)
    caches = {"key_cache": keys, "value_cache": values, **_unscaled(place)}
    op(WRITE, WRITE)(**new_kv(place), **caches)
    attend, output = op(_CHUNKED, _CHUNKED), place.nans(*shape)
    with _without_rocm():
        attend(
            **{name: place.floats(*shape) for name in ("query", "key", "value")},
            output=output,
            block_table=place.block_table,
            query_start_loc=place.starts(PREFILL),
            seq_lens=place.seq_lens,
            max_seq_len=max(CONTEXTS),
            max_query_len=max(PREFILL),
            **caches,
        )
    return [output]


@family.of("alibi-prefill", _PREFIX)
def alibi_prefill(place: Placement) -> list[Any]:
    (keys, values), shape = _head_major(place), (sum(PREFILL), HEADS, HEAD_SIZE)
    output = place.nans(*shape)
    op(_PREFIX, "context_attention_fwd")(
        **{name: place.floats(*shape) for name in "qkv"},
        o=output,
        k_cache=keys,
        v_cache=values,
        b_loc=place.block_table,
        b_start_loc=place.starts(PREFILL),
        b_seq_len=place.seq_lens,
        max_seq_len=max(CONTEXTS),
        max_input_len=max(PREFILL),
        alibi_slopes=place.floats(HEADS, dtype="float32").abs() / 16,
        **_unscaled(place),
    )
    return [output]


@family.of("segmented", "segmented_attention", only_with=_SEGMENTED)
def segmented(place: Placement) -> list[Any]:
    head_size = 64  # Its smallest.
    keys, values = place.cache(2, 2 * head_size, layouts="whole-pages").split(head_size, -1)
    shape, one = (sum(PREFILL), 2, head_size), _unscaled(place)["k_scale"]
    output = place.nans(*shape)
    find(_SEGMENTED)(
        q=place.floats(*shape),
        out=output,
        kc=keys,
        vc=values,
        table=place.block_table,
        starts=place.starts(PREFILL),
        lengths=place.seq_lens,
        max_query_len=max(PREFILL),
        max_seq_len=max(CONTEXTS),
        k_scale=one,
        v_scale=one,
        scale=SCALE,
    )
    return [output]


def _words(place: Placement) -> Any:
    """[block, head, word], as the zeroer and the copy take a layer."""
    cache = place.cache(HEADS, HEAD_SIZE, "float32")
    if cache.stride(1) < cache.stride(2):
        return cache.transpose(1, 2).view(len(cache), HEADS, -1)
    return cache.view(len(cache), HEADS, -1)


@family.of("zero-blocks", files=blocks.FILES)
def zero_blocks(place: Placement) -> list[Any]:
    blocks.zero(place.rig, [_words(place)], place.blocks[1:])
    return []


@family.of("copy-blocks", files=blocks.FILES, only_with=blocks.COPY_KERNEL)
def copy_blocks(place: Placement) -> list[Any]:
    layer = _words(place)
    blocks.copy(place.rig, [layer], np.array(place.blocks[1:], np.int64).reshape(2, -1))
    return []
