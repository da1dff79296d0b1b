"""vLLM's `Request` for an arrival, as its front end would make it."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any

import torch
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.pooling_params import PoolingParams
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar
from vllm.v1.structured_output.request import StructuredOutputRequest

from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.scenario import STOP_TOKEN, Arrive, Media

_SAMPLING = SamplingParams(stop_token_ids=[STOP_TOKEN], detokenize=False)
_INPUT = {"pixel_values": None}
"""The scheduler passes an item's raw input on, or withholds it, and never reads it."""


def arguments(arrive: Arrive, layout: Layout, transfer_params: object) -> dict[str, Any]:
    """Those of `Request` that follow from the arrival. `transfer_params` is a P/D proxy's."""
    config, sampling = layout.config, copy.copy(_SAMPLING)
    sampling.max_tokens, sampling.min_tokens = arrive.max_tokens, arrive.min_tokens
    if transfer_params is not None:
        sampling.extra_args = {"kv_transfer_params": transfer_params}
    if arrive.reports_hits:
        sampling.extra_args = {**(sampling.extra_args or {}), "kv_cache_report_mode": "full"}
    if arrive.logprobs:
        sampling.logprobs = 0
    if arrive.skips_cache:
        sampling.skip_reading_prefix_cache = True
    if arrive.grammar:
        sampling.structured_outputs = StructuredOutputsParams(regex=".*")
    media = [_feature(item, item.name) for item in arrive.media]
    if layout.encoder_len:
        media = [_feature(Media(0, layout.encoder_len), f"input of {arrive.request}")]
    adapter = arrive.adapter and LoRARequest(f"a{arrive.adapter}", arrive.adapter, "adapter")
    return {
        "request_id": arrive.request,
        "prompt_token_ids": list(arrive.prompt),
        "sampling_params": None if config.pooling else sampling,
        "pooling_params": PoolingParams(task="embed") if config.pooling else None,
        "mm_features": media,
        "lora_request": adapter or None,
        "cache_salt": arrive.salt,
        "priority": arrive.priority,
        "resumable": bool(arrive.turns),
        "client_index": arrive.client,
    }


def _feature(item: Media, identifier: str) -> Any:
    is_embed = torch.arange(item.length) < item.embeds if item.breaks else None
    position = PlaceholderRange(item.offset, item.length, is_embed)
    return MultiModalFeatureSpec(
        data=_INPUT, modality="image", identifier=identifier, mm_position=position
    )


class Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """Allows any text or none, and remembers what it is fed. A real one takes a tokenizer."""

    def __init__(self, allows: bool) -> None:
        self.allows = allows
        self.tokens: list[int] = []

    def accept_tokens(self, request_id: str, tokens: Sequence[int]) -> bool:
        self.tokens += tokens
        return self.allows

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens

    def rollback(self, num_tokens: int) -> None:
        del self.tokens[len(self.tokens) - num_tokens :]

    def is_terminated(self) -> bool:
        return False

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        bitmask[batch_index] = -1

    def reset(self) -> None:
        self.tokens.clear()


def begin_compiling(request: Any, arrive: Arrive) -> Callable[[], Sequence[int]]:
    """Returns what ends the compiling, and gives the list of the tokens that the grammar is fed."""
    if arrive.grammar_failure == "compiling" and not _survives_a_bad_grammar():
        raise Unsupported("this vLLM leaves it to its front end to reject a bad grammar")
    request.structured_output_request.grammar = future = Future[Grammar]()

    def end() -> Sequence[int]:
        grammar = Grammar(allows=arrive.grammar_failure == "none")
        if arrive.grammar_failure == "compiling":
            future.set_exception(ValueError("The grammar does not compile."))
        else:
            future.set_result(grammar)
        return grammar.tokens

    return end


@cache
def _survives_a_bad_grammar() -> bool:
    """Whether the scheduler is handed the error as a value, for it to fail that one request."""
    return "Exception" in str(StructuredOutputRequest.grammar.fget.__annotations__["return"])
