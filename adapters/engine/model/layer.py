"""What the layers share: how they describe themselves to vLLM, and how a stamp lies in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pagedcheck.adapters.engine.model.batch import BatchRow, ModelBatch, Tokens
from pagedcheck.spec.config import CacheGroup
from pagedcheck.spec.protocols.engine import DeviceFault

NEEDED_BY = ("runner",)
# Layers share memory, so the first word of a slot names its writer, and the next hold stamps.
# Zeroed memory then belongs to no layer. The recurrent ones count down, and the others up.
TAG = 0
STAMP = 1


class Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self, vllm_config: Any, batch: ModelBatch, number: int, kind: CacheGroup, description: Any
    ) -> None:
        super().__init__()
        self.layer_name = f"layers.{number}"
        self.batch, self.kind, self.description = batch, kind, description
        self.tag = -1 - number if kind.kind == "mamba" else 1 + number
        self.group = 0
        """Known once the cache is planned."""
        self.words: list[Any] = []
        """Its parts of the cache, as 32-bit words."""
        self._views: list[Any] = []
        vllm_config.compilation_config.static_forward_context[self.layer_name] = self

    def get_kv_cache_config(self, vllm_config: Any) -> Any:
        return self.description

    def take_words(self, *tensors: Any) -> None:
        self.words = list(tensors)
        self._views = [tensor.numpy() for tensor in tensors] if tensors[0].is_cpu else []

    @contextmanager
    def memory(self) -> Iterator[list[Any]]:
        """As arrays. From a GPU they are fetched, and written back."""
        if self._views:
            yield self._views
            return
        copies = [tensor.cpu() for tensor in self.words]
        yield [copy.numpy() for copy in copies]
        for tensor, copy in zip(self.words, copies, strict=True):
            tensor.copy_(copy)

    def require_block(self, block: int, access: str) -> None:
        if not 0 <= block < len(self.words[0]):
            pool = f"the cache has {len(self.words[0])}"
            raise DeviceFault(f"a layer {access} block {block}, and {pool}")

    def note_writer(self, owner: BatchRow | None, block: int, offset: int) -> None:
        if self.batch.writers is not None:
            self.batch.writers[self.layer_name, block, offset] = (
                repr(owner.name) if owner else "a row of padding"
            )

    def run(self, tokens: Tokens, context: Any) -> None:
        raise NotImplementedError

    def snapshot(self) -> Any:
        """The tag and the stamp of each block and slot."""
        raise NotImplementedError
