"""vLLM's `Request` for an arrival, as its front end would make it."""

import copy
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.pooling_params import PoolingParams
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from pagedcheck.spec.config import Config
from pagedcheck.spec.scenario import STOP_TOKEN, Arrive

_SAMPLING = SamplingParams(stop_token_ids=[STOP_TOKEN], detokenize=False)


def arguments(arrive: Arrive, config: Config, transfer_params: object) -> dict[str, Any]:
    """Those of `Request` that follow from the arrival. `transfer_params` is a P/D proxy's."""
    sampling = copy.copy(_SAMPLING)
    sampling.max_tokens, sampling.min_tokens = arrive.max_tokens, arrive.min_tokens
    if transfer_params is not None:
        sampling.extra_args = {"kv_transfer_params": transfer_params}
    if arrive.grammar:
        sampling.structured_outputs = StructuredOutputsParams(regex=".*")
    media = [
        MultiModalFeatureSpec(
            data=None,
            modality="image",
            identifier=item.name,
            mm_position=PlaceholderRange(item.offset, item.length),
        )
        for item in arrive.media
    ]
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
    }


class Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """Allows any text, and remembers what it is fed. Compiling a real one takes a tokenizer."""

    def __init__(self) -> None:
        self.tokens: list[int] = []

    def accept_tokens(self, request_id: str, tokens: Sequence[int]) -> bool:
        self.tokens += tokens
        return True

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


def begin_compiling(request: Any) -> "Future[Grammar]":
    request.structured_output_request.grammar = future = Future[Grammar]()
    return future
