"""Quantized caches at production addresses. Each is filled by its own kernel, and then read."""

from typing import Any

from pagedcheck.kernels.families.addresses import (
    DECODE,
    HEAD_SIZE,
    HEADS,
    SCALE,
    SPLITS,
    UNIFIED,
    WRITE,
    new_kv,
    op,
    unified_attention,
)
from pagedcheck.kernels.placement import BLOCK_SIZE, CONTEXTS, Placement
from pagedcheck.kernels.relocation import Relocations
from pagedcheck.kernels.rig import find, if_taken

_MODES = "kv_cache_interface:KVQuantMode"
_TURBO_STORE, _TURBO_DECODE = "triton_turboquant_store", "triton_turboquant_decode"
_SOA_STORE, _SOA_DECODE, _SOA_UNIFIED = (
    f"turboquant_soa/triton_turboquant_{name}" for name in ("store", "decode", "unified_attention")
)
_ULTRA_STORE, _ULTRA_DEQUANT, _ULTRA_UNIFIED = (
    f"ultraquant/triton_{name}" for name in ("store", "dequant", "unified_attention")
)
_BITS = 4
_LONG_CONTEXT = 1024
"""Told of a context this long, the unified launchers split it."""
family = Relocations()


def _marker(name: str) -> str:
    """For `only_with`: a name that a tree has if it has this module of kernels."""
    return f"attention.ops.{name.replace('/', '.')}:triton"


def _per_token_head(place: Placement, mode: Any, dtype: str, data_bytes: int) -> list[Any]:
    """A key and a value are each followed by their scale, a float32."""
    half = data_bytes + 4
    cache = place.cache(HEADS, 2 * half, dtype)
    keys, values = cache.split(half, -1)
    words = cache.view(place.rig.torch.float32)
    scales = {"k_scale_cache": words[..., half // 4 - 1], "v_scale_cache": words[..., -1]}
    write = op(WRITE, f"{WRITE}_per_token_head_quant")
    caches = {"key_cache": keys, "value_cache": values, **scales}
    write(**new_kv(place), **caches, **if_taken(write, kv_quant_mode=mode))
    # The kernel may reach a value from its key's pointer, so that view has to span both.
    return unified_attention(place, k=cache, v=values, kv_quant_mode=mode, **scales)


@family.of("int8", WRITE, UNIFIED, only_with=f"{_MODES}.INT8_PER_TOKEN_HEAD")
def int8(place: Placement) -> list[Any]:
    return _per_token_head(place, find(_MODES).INT8_PER_TOKEN_HEAD, "int8", HEAD_SIZE)


@family.of("int4", "int4_per_token_head", only_with=f"{_MODES}.INT4_PER_TOKEN_HEAD")
def int4(place: Placement) -> list[Any]:
    return _per_token_head(place, find(_MODES).INT4_PER_TOKEN_HEAD, "uint8", HEAD_SIZE // 2)


def _turboquant_cache(place: Placement, store: str, key_fp8: bool) -> dict[str, Any]:
    """Fills one, and returns the arguments that all of its readers take."""
    torch, codes = place.rig.torch, HEAD_SIZE * _BITS // 8
    # Float16s follow the codes: a key's norm, and a value's scale and zero point.
    key_bytes, value_bytes = HEAD_SIZE if key_fp8 else codes + 2, codes + 4
    centroids, rotation = torch.linspace(-0.6, 0.6, 2**_BITS), torch.eye(HEAD_SIZE)
    shared = {
        "kv_cache": place.cache(HEADS, key_bytes + value_bytes, "uint8", layouts="dense"),
        "PiT": rotation,
        "mse_bits": _BITS,
        "key_packed_size": key_bytes,
        "value_quant_bits": _BITS,
        "key_fp8": key_fp8,
    }
    midpoints = (centroids[1:] + centroids[:-1]) / 2
    op(store, "triton_turboquant_store")(**new_kv(place), midpoints=midpoints, **shared)
    requests = {"block_table": place.block_table, "seq_lens": place.seq_lens}
    return shared | requests | {"Pi": rotation, "centroids": centroids, "scale": SCALE}


def _turboquant_decode(place: Placement, module: str, shared: dict[str, Any]) -> Any:
    query = place.floats(len(DECODE), HEADS, HEAD_SIZE)
    attend = op(module, "triton_turboquant_decode_attention")
    return attend(query=query, max_num_kv_splits=SPLITS, **shared)


def _turboquant_history(place: Placement, module: str, shared: dict[str, Any]) -> list[Any]:
    """The kernel that unpacks a context for a prefill. It has no launcher outside the backend."""
    kernel = op(module, "_tq_full_dequant_kv")
    cache, table = shared["kv_cache"], shared["block_table"]
    keys, values = (place.nans(1, HEADS, CONTEXTS[0], HEAD_SIZE) for _ in "kv")
    codes, is_soa = HEAD_SIZE * _BITS // 8, module == _SOA_DECODE
    layout = {"KPS": shared["key_packed_size"]}
    if is_soa:
        layout = {"KEY_DATA_BYTES": codes, "META_REGION_OFFSET": BLOCK_SIZE * HEADS * 2 * codes}
        layout |= {"NUM_SOA_FIELDS": 3, "SOA_K_NORM": 0, "SOA_V_SCALE": 1, "SOA_V_ZERO": 2}
    kernel[CONTEXTS[0], HEADS](
        *((cache, cache.view(place.rig.torch.uint16)) if is_soa else (cache,)),
        *(table, shared["centroids"], keys, values, *keys.stride()[:3], *values.stride()[:3]),
        *cache.stride()[: 1 if is_soa else 3],
        table.stride(0),
        HEAD_DIM=HEAD_SIZE,
        BLOCK_D=HEAD_SIZE,
        BLOCK_SIZE=BLOCK_SIZE,
        NUM_KV_HEADS=HEADS,
        MSE_BITS=_BITS,
        MSE_BYTES=codes,
        VQB=_BITS,
        VAL_DATA_BYTES=codes,
        KEY_FP8=0,
        **layout,
    )
    return [keys, values]


def _whole_and_split(place: Placement, attend: Any, head_size: int, **given: Any) -> list[Any]:
    return [
        attend(
            query=place.floats(len(DECODE), HEADS, head_size),
            query_start_loc=place.starts(DECODE),
            max_seq_len=context,
            num_kv_splits=SPLITS,
            **given,
        )
        for context in (max(CONTEXTS), _LONG_CONTEXT)
    ]


@family.of("turboquant", _TURBO_STORE, _TURBO_DECODE, only_with=_marker(_TURBO_DECODE))
def turboquant(place: Placement) -> list[Any]:
    shared = _turboquant_cache(place, _TURBO_STORE, key_fp8=False)
    history = _turboquant_history(place, _TURBO_DECODE, shared)
    return [*history, _turboquant_decode(place, _TURBO_DECODE, shared)]


@family.of("turboquant-fp8", _TURBO_STORE, only_with=_marker(_TURBO_STORE))
def turboquant_fp8(place: Placement) -> list[Any]:
    """Only the store has a kernel of its own for such keys."""
    _turboquant_cache(place, _TURBO_STORE, key_fp8=True)
    return []


@family.of("turboquant-soa", _SOA_STORE, _SOA_DECODE, _SOA_UNIFIED, only_with=_marker(_SOA_UNIFIED))
def turboquant_soa(place: Placement) -> list[Any]:
    shared = _turboquant_cache(place, _SOA_STORE, key_fp8=False)
    attend = op(_SOA_UNIFIED, "triton_turboquant_unified_attention")
    outputs = _whole_and_split(place, attend, HEAD_SIZE, value_packed_size=0, **shared)
    outputs += _turboquant_history(place, _SOA_DECODE, shared)
    return [*outputs, _turboquant_decode(place, _SOA_DECODE, shared)]


@family.of("turboquant-soa-fp8", _SOA_STORE, only_with=_marker(_SOA_STORE))
def turboquant_soa_fp8(place: Placement) -> list[Any]:
    _turboquant_cache(place, _SOA_STORE, key_fp8=True)
    return []


@family.of(
    "ultraquant", _ULTRA_STORE, _ULTRA_DEQUANT, _ULTRA_UNIFIED, only_with=_marker(_ULTRA_STORE)
)
def ultraquant(place: Placement) -> list[Any]:
    head_size, context = 64, max(CONTEXTS)
    width = op("ultraquant/format", "slot_size")(head_size)
    shared = {"kv_cache": place.cache(HEADS, width, "uint8", layouts="whole-pages")}
    op(_ULTRA_STORE, "ultraquant_store")(**new_kv(place, head_size, head_size), **shared)
    shared["block_table"] = place.block_table
    keys, values = (place.nans(len(CONTEXTS), HEADS, context, head_size) for _ in "kv")
    dequantize = op(_ULTRA_DEQUANT, "ultraquant_full_dequant_kv")
    dequantize(k_out=keys, v_out=values, alloc_len=context, **shared)
    attend = op(_ULTRA_UNIFIED, "ultraquant_unified_attention")
    outputs = _whole_and_split(
        place, attend, head_size, seq_lens=place.seq_lens, scale=SCALE, **shared
    )
    return [keys, values, *outputs]
