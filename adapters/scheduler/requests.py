"""vLLM's `Request` for an arrival, as its front end would make it."""

import copy
from typing import Any

import torch
from vllm import pooling_params, sampling_params
from vllm.sampling_params import SamplingParams
from vllm.v1.request import Request

from pagedcheck.adapters.drift import has, needed_by
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.scenario import STOP_TOKEN, Arrive, Media, adapter_name

_SAMPLING = SamplingParams(stop_token_ids=[STOP_TOKEN], detokenize=False)
_INPUT = {"pixel_values": None}
"""The scheduler passes an item's raw input on, or withholds it, and never reads it."""


def request(
    arrive: Arrive, layout: Layout, transfer_params: object, number: int, block_hasher: Any
) -> Any:
    """`transfer_params` is a P/D proxy's, and `number` counts the arrivals."""
    sampling, extra = copy.copy(_SAMPLING), dict[str, Any]()
    sampling.max_tokens, sampling.min_tokens = arrive.max_tokens, arrive.min_tokens
    if transfer_params is not None:
        extra |= _from_the_proxy(transfer_params)
    if arrive.prefix_len:
        extra |= _two_way_prefix(arrive)
    if arrive.has_options:
        extra |= _with_options(sampling, arrive)
    if arrive.grammar:
        _with_grammar(sampling)
    if arrive.repeats:
        _stop_on_repetition(sampling, arrive)
    sampling.extra_args = extra or None
    pooling = _pooling() if layout.config.pooling else None
    return Request(
        request_id=arrive.request,
        prompt_token_ids=list(arrive.prompt),
        sampling_params=None if pooling else sampling,
        pooling_params=pooling,
        cache_salt=arrive.salt,
        priority=arrive.priority,
        client_index=arrive.client,
        arrival_time=float(number),
        block_hasher=block_hasher,
        **_media(arrive, layout),
        **_adapter(arrive),
        **_session(arrive),
    )


@needed_by("pd")
def _from_the_proxy(params: object) -> dict[str, Any]:
    return {"kv_transfer_params": params}


@needed_by("scheduler-classes")
def _two_way_prefix(arrive: Arrive) -> dict[str, Any]:
    return {"prefix_lm_len": arrive.prefix_len}


@needed_by("request-options")
def _with_options(sampling: Any, arrive: Arrive) -> dict[str, Any]:
    if arrive.logprobs:
        sampling.logprobs = 0
    if arrive.skips_cache:
        sampling.skip_reading_prefix_cache = True
    if not arrive.reports_hits:
        return {}
    if not has("kv_cache_report_mode"):
        raise Unsupported("this vLLM does not announce hits")
    return {"kv_cache_report_mode": "full"}


@needed_by("structured-output")
def _with_grammar(sampling: Any) -> None:
    sampling.structured_outputs = sampling_params.StructuredOutputsParams(regex=".*")


@needed_by("repetition")
def _stop_on_repetition(sampling: Any, arrive: Arrive) -> None:
    detection = sampling_params.RepetitionDetectionParams
    sampling.repetition_detection = detection(max_pattern_size=2, min_count=arrive.repeats)


@needed_by("pooling")
def _pooling() -> Any:
    return pooling_params.PoolingParams(task="embed")


@needed_by("streaming")
def _session(arrive: Arrive) -> dict[str, Any]:
    return {"resumable": True} if arrive.turns else {}


@needed_by("lora")
def _adapter(arrive: Arrive) -> dict[str, Any]:
    if not arrive.adapter:
        return {}
    from vllm.lora.request import LoRARequest

    return {"lora_request": LoRARequest(adapter_name(arrive.adapter), arrive.adapter, "adapter")}


@needed_by("multimodal", "cross-attention")
def _media(arrive: Arrive, layout: Layout) -> dict[str, Any]:
    items = [(item, item.name) for item in arrive.media]
    if layout.encoder_len:
        items = [(Media(0, layout.encoder_len), f"input of {arrive.request}")]
    if not items:
        return {}
    from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange

    features = []
    for item, identifier in items:
        is_embed = torch.arange(item.length) < item.embeds if item.breaks else None
        position = PlaceholderRange(item.offset, item.length, is_embed)
        features.append(
            MultiModalFeatureSpec(
                data=_INPUT, modality="image", identifier=identifier, mm_position=position
            )
        )
    return {"mm_features": features}
