"""The KV write, and paged attention against dense attention over each request alone."""

import math
from typing import Any

import numpy as np

from pagedcheck.kernels import strategies
from pagedcheck.kernels.differential import TOLERANCES, expect
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.rig import Rig, find
from pagedcheck.reference.kernels import attention as reference
from pagedcheck.reference.kernels.arrays import Array, junk, stacked
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.reference.kernels.tables import slot_mapping
from pagedcheck.spec import rules
from pagedcheck.spec.config import CacheGroup
from pagedcheck.spec.features.runner import TABLE_ALIGNMENT
from pagedcheck.spec.kernel_cases import AttentionCase

WRITE_FILES = ("attention/ops/triton_reshape_and_cache_flash.py",)
READ_FILES = ("attention/ops/triton_unified_attention.py",)
family = Family(takes=AttentionCase, files=READ_FILES)


def table_width(tokens: int, block_size: int) -> int:
    """Attention reads the table entries of a whole tile, so vLLM pads its tables."""
    aligned = rules.blocks_for(tokens, TABLE_ALIGNMENT) * TABLE_ALIGNMENT
    return rules.blocks_for(aligned, block_size)


def write_kv(rig: Rig, kv: Array, cache: Any, slots: Any) -> None:
    """`cache` is [block, key or value, offset, head, channel]."""
    new, one = rig.tensor(kv), rig.tensor(np.float32(1))
    find("attention.ops.triton_reshape_and_cache_flash:triton_reshape_and_cache_flash")(
        key=new[:, 0],
        value=new[:, 1],
        key_cache=cache[:, 0],
        value_cache=cache[:, 1],
        slot_mapping=slots,
        kv_cache_dtype="auto",
        k_scale=one,
        v_scale=one,
    )


def attend(
    rig: Rig,
    step: StepInputs,
    group: CacheGroup,
    queries: Array,
    cache: Any,
    table: Any,
    **more: Any,
) -> Any:
    out = rig.tensor(junk(*queries.shape, dtype=queries.dtype))
    find("attention.ops.triton_unified_attention:unified_attention")(
        q=rig.tensor(queries),
        k=cache[:, 0],
        v=cache[:, 1],
        out=out,
        cu_seqlens_q=rig.tensor(step.query_start_loc),
        max_seqlen_q=max(request.rows for request in step.requests),
        seqused_k=rig.tensor(step.seq_lens),
        max_seqlen_k=int(step.seq_lens.max()),
        softmax_scale=1 / math.sqrt(queries.shape[2]),
        causal=True,
        window_size=(group.window - 1, 0) if group.window else (-1, -1),
        chunk_lookback=0 if group.kind == "chunked-local" else -1,
        block_table=table,
        q_descale=None,
        k_descale=None,
        v_descale=None,
        **{"softcap": 0, **more},
    )
    return out


def _floats(case: AttentionCase, step: StepInputs, *shape: int) -> Array:
    values = step.random.standard_normal((*shape, case.head_size), np.float32)
    return values.astype(np.float16) if case.half else values


def _pool(case: AttentionCase, step: StepInputs, rig: Rig) -> tuple[Array, Any]:
    """Every slot holds something, so that a read of the wrong one changes the result."""
    blocks = 1 + max(max(table) for table in step.tables[0])
    pool = _floats(case, step, blocks, 2, case.batch.groups[0].block_size, case.kv_heads)
    if case.heads_first:
        return pool, rig.tensor(pool.swapaxes(2, 3)).transpose(2, 3)
    return pool, rig.tensor(pool)


@family.test("kv-write", files=WRITE_FILES, cases=strategies.attentions([16, 24, 704]), examples=30)
def kv_write(case: AttentionCase, rig: Rig) -> None:
    step = StepInputs(case.batch)
    pool, cache = _pool(case, step, rig)
    slots = slot_mapping(step, 0)
    kv = _floats(case, step, len(slots), 2, case.kv_heads)
    write_kv(rig, kv, cache, rig.tensor(slots))
    reference.write_kv(pool, slots, kv)
    expect("cache", cache, pool)


@family.test("split-attention", cases=strategies.split_attentions(), examples=30)
@family.test("attention", cases=strategies.attentions([16, 24]), examples=40)
def paged_attention(case: AttentionCase, rig: Rig) -> None:
    step, group = StepInputs(case.batch), case.batch.groups[0]
    pool, cache = _pool(case, step, rig)
    queries = _floats(case, step, step.num_tokens, case.kv_heads * case.queries_per_kv)
    expected, tables = reference.paged_attention(step, 0, queries, pool, case.softcap), []
    for request, table in zip(step.requests, step.tables[0], strict=True):
        released = group.first_block(request.computed)
        tables.append([0] * released + table[released:])
    width = table_width(step.max_model_len, group.block_size)
    table, scratch = rig.tensor(stacked(tables, width)), _scratch(case, queries, rig)
    actual = attend(rig, step, group, queries, cache, table, softcap=case.softcap, **scratch)
    expect("output", actual, expected, TOLERANCES[queries.dtype.name])


def _scratch(case: AttentionCase, queries: Array, rig: Rig) -> dict[str, Any]:
    if not case.segments:
        return {}
    shape, channels = (*queries.shape[:2], case.segments), 1 << (case.head_size - 1).bit_length()
    return {
        "seq_threshold_3D": len(queries),
        "num_par_softmax_segments": case.segments,
        "softmax_segm_output": rig.tensor(np.full((*shape, channels), np.nan, np.float32)),
        "softmax_segm_max": rig.tensor(np.full(shape, np.nan, np.float32)),
        "softmax_segm_expsum": rig.tensor(np.full(shape, np.nan, np.float32)),
    }
