"""Sparse MLA and its indexer at production addresses. Most of these kernels are given slots."""

from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from pagedcheck.kernels.families.addresses import SCALE, SPLITS, TOKENS, op
from pagedcheck.kernels.placement import CONTEXTS, Layouts, Placement
from pagedcheck.kernels.relocation import Relocations
from pagedcheck.kernels.rig import find
from pagedcheck.reference.kernels.arrays import ints

_XPU, _ROCM = "xpu_mla_sparse", "rocm_aiter_mla_sparse"
_RAGGED = f"attention.ops.{_ROCM}:_rocm_sparse_attn_{{}}_triton"
_LOGITS = f"attention.ops.{_ROCM}:rocm_fp8_paged_mqa_logits_triton"
_MXFP4, _MXFP4_STORE = "mxfp4_mla/store", "attention.ops.mxfp4_mla.store:store_mxfp4_mla"
_LATENT, _ROPE = 512, 64
"""Some of these launchers take no other sizes."""
_QUERY_HEADS, _CHOSEN = 2, 16
family = Relocations()


def _chosen(place: Placement) -> Any:
    """The slots that an indexer picked: some in each page, and in 32 bits as it gives them."""
    return place.slot_mapping[:: -(-TOKENS // _CHOSEN)].int()


def _fill_with_small_numbers(place: Placement, cache: Any) -> None:
    """Each of these bytes makes a small number, as an fp8 and as any byte of a wider float."""
    for block in place.blocks:
        cache[block] = place.rig.tensor(place.random.integers(0x30, 0x40, cache.shape[1:]))


def _off_the_cpu(place: Placement) -> Any:
    """The ROCm launchers assert that no tensor is on the CPU."""
    return patch.object(place.rig.torch.Tensor, "is_cpu", False)


@family.of(
    "xpu-sparse-mla", _XPU, only_with=f"attention.ops.{_XPU}:triton_bf16_mla_sparse_interface"
)
def xpu_sparse_mla(place: Placement) -> list[Any]:
    width = _LATENT + _ROPE
    rows = place.cache(1, width, "bfloat16", layouts="dense").view(-1, 1, width)
    chosen = _chosen(place).view(1, 1, -1)
    attend = op(_XPU, "triton_bf16_mla_sparse_interface")
    query = place.floats(1, _QUERY_HEADS, width, dtype="bfloat16")
    return list(attend(q=query, kv=rows, indices=chosen, sm_scale=SCALE / 8))


def _latents(place: Placement) -> Any:
    return place.cache(1, _LATENT, "bfloat16", layouts="dense")


def _ragged(place: Placement, kind: str, cache: Any, rope: int = _ROPE, **more: Any) -> list[Any]:
    attend = find(_RAGGED.format(kind))
    with _off_the_cpu(place):
        output = attend(
            q=place.floats(1, _QUERY_HEADS, _LATENT, dtype="bfloat16"),
            kv=cache.view(-1, cache.shape[-1]),
            indices=_chosen(place),
            indptr=place.starts((_CHOSEN,)),
            scale=SCALE / 8,
            attn_sink=None,
            nope_head_dim=_LATENT - rope,
            rope_head_dim=rope,
            **more,
        )
    return [output]


@family.of("sparse-prefill", _ROCM, only_with=_RAGGED.format("prefill_ragged"))
def sparse_prefill(place: Placement) -> list[Any]:
    return _ragged(place, "prefill_ragged", _latents(place))


@family.of("sparse-decode", _ROCM, only_with=_RAGGED.format("decode_ragged_bf16"))
def sparse_decode(place: Placement) -> list[Any]:
    return _ragged(place, "decode_ragged_bf16", _latents(place), num_splits=SPLITS)


@family.of("sparse-fp8-decode", _ROCM, only_with=_RAGGED.format("decode_ragged"))
def sparse_fp8_decode(place: Placement) -> list[Any]:
    """A page has 576 bytes of data for each token, and then 8 of scales for each."""
    cache = place.cache(1, 584, "uint8", layouts="whole-pages")[:, :, 0]
    _fill_with_small_numbers(place, cache)
    for block in place.blocks:
        cache[block].view(-1)[-8 * cache.shape[1] :] = 127  # The exponent of 1.
    attend, outputs = find(_RAGGED.format("decode_ragged")), []
    # The GPU's model and the number of heads choose between three kernels.
    for is_gfx942, heads in ((False, _QUERY_HEADS), (True, _QUERY_HEADS), (True, 32)):
        with _off_the_cpu(place), patch.dict(attend.__globals__, _ON_GFX942=is_gfx942):
            output = attend(
                q=place.floats(1, heads, _LATENT, dtype="bfloat16"),
                main_cache=cache,
                main_indices=_chosen(place),
                main_indptr=place.starts((_CHOSEN,)),
                scale=SCALE / 8,
                attn_sink=None,
                nope_head_dim=_LATENT - _ROPE,
                rope_head_dim=_ROPE,
            )
        outputs.append(output)
    return outputs


@family.of("indexer", _ROCM, only_with=f"attention.ops.{_ROCM}:indexer_k_quant_and_cache_triton")
def indexer(place: Placement) -> list[Any]:
    """Writes its keys as fp8 with a float32 scale, and gathers them again."""
    torch, head_size = place.rig.torch, 128
    cache = place.cache(1, head_size + 4, "uint8", layouts="whole-pages")[:, :, 0]
    op(_ROCM, "indexer_k_quant_and_cache_triton")(
        k=place.floats(TOKENS, head_size),
        kv_cache=cache,
        slot_mapping=place.slot_mapping,
        quant_block_size=head_size,
        scale_fmt=None,
    )
    requests = [number for number, context in enumerate(CONTEXTS) for _ in range(context)]
    gather, outputs = op(_ROCM, "cp_gather_indexer_k_quant_cache_triton"), []
    for is_gfx950 in (False, True):
        keys = place.nans(TOKENS, head_size, dtype="float8_e4m3fn")
        scales = place.nans(TOKENS, 1, dtype="float32")
        with patch.dict(gather.__globals__, _ON_GFX950=is_gfx950):
            gather(
                k_cache=cache,
                k_fp8=keys,
                k_fp8_scale=scales.view(torch.uint8),
                block_table=place.block_table,
                cu_seqlen=place.starts(CONTEXTS),
                token_to_seq=place.rig.tensor(ints(requests)),
            )
        outputs += [keys, scales]
    return outputs


@family.of("indexer-logits", _ROCM, only_with=_LOGITS)
def indexer_logits(place: Placement) -> list[Any]:
    """It wants blocks of 64 tokens, so each context fits the first of its pages."""
    torch, head_size, heads = place.rig.torch, 128, 16
    cache = place.cache(4, head_size + 4, "uint8", layouts="whole-pages")
    _fill_with_small_numbers(place, cache)
    score = find(_LOGITS)
    # It would ask the GPU's size, and the runner's workspace for its output.
    workspace = SimpleNamespace(
        get_simultaneous=lambda *wanted: [torch.zeros(shape, dtype=kind) for shape, kind in wanted]
    )
    stand_ins = {"_decode_cu_count": lambda: 1, "current_workspace_manager": lambda: workspace}
    with patch.dict(score.__globals__, stand_ins):
        logits = score(
            q_fp8=place.floats(len(CONTEXTS), 1, heads, head_size, dtype="float8_e4m3fn"),
            kv_cache_fp8=cache.view(len(cache), -1, 1, head_size + 4),
            weights=place.floats(len(CONTEXTS), heads, dtype="float32"),
            context_lens=place.seq_lens,
            block_tables=place.block_table,
            max_model_len=max(CONTEXTS),
        )
    return [logits]


def _mxfp4_cache(place: Placement, layouts: Layouts) -> Any:
    width = op(_MXFP4, "row_bytes")(_LATENT)
    cache = place.cache(1, width, "uint8", layouts)[:, :, 0]
    latents = place.floats(TOKENS, _LATENT, dtype="bfloat16")
    find(_MXFP4_STORE)(kv_c_normed=latents, slot_mapping=place.slot_mapping, cache=cache)
    return cache


@family.of("mxfp4-store", _MXFP4, only_with=_MXFP4_STORE)
def mxfp4_store(place: Placement) -> list[Any]:
    _mxfp4_cache(place, "whole-pages")
    return []


@family.of("mxfp4-read", _ROCM, "mxfp4_mla/read", only_with=_MXFP4_STORE)
def mxfp4_read(place: Placement) -> list[Any]:
    return _ragged(place, "prefill_ragged", _mxfp4_cache(place, "dense"), rope=0, is_mxfp4=True)
