"""The target model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from vllm.forward_context import get_forward_context

from pagedcheck.adapters.engine.device.graphs import as_kernel
from pagedcheck.adapters.engine.model import recurrence, rope, sampling
from pagedcheck.adapters.engine.model.batch import (
    BatchRow,
    Hidden,
    ModelBatch,
    Tokens,
    from_tensor,
    hidden_rows,
    to_tensor,
)
from pagedcheck.adapters.engine.model.layer import Layer
from pagedcheck.spec.oracle import CORRUPT_TOKEN, REJECTED
from pagedcheck.spec.protocols.engine import DeviceFault

NEEDED_BY = ("runner",)
Embedding = Sequence[int]
"""A token, and for a position of a media item that item's number and the index in it."""


class Embedder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, batch: ModelBatch, vocab_size: int) -> None:
        super().__init__()
        self.batch, self.vocab_size = batch, vocab_size
        self.model = torch.nn.Module()  # Where vLLM looks for weights that two models can share.

    @as_kernel
    def embed_input_ids(
        self, input_ids: Any, multimodal_embeddings: Any = None, is_multimodal: Any = None
    ) -> Any:
        rows = self.embeddings(input_ids, None)
        items = [row for tensor in multimodal_embeddings or () for row in from_tensor(tensor, 3)]
        places = is_multimodal.nonzero().flatten().tolist() if items else []
        if len(places) != len(items):
            raise DeviceFault(f"{len(items)} media embeddings go into {len(places)} places")
        for place, item in zip(places, items, strict=True):
            rows[place] = rows[place][0], *item[1:]
        return to_tensor(rows, input_ids)

    def embeddings(self, input_ids: Any, inputs_embeds: Any) -> list[Embedding]:
        if inputs_embeds is not None:
            return list(from_tensor(inputs_embeds, 3))
        ids = input_ids.tolist()
        if strays := [token for token in ids if not 0 <= token < self.vocab_size]:
            raise DeviceFault(f"the embedding is read for the token {strays[0]}")
        return [(token, 0, 0) for token in ids]

    def media_of(self, embedding: Embedding) -> tuple[str, int] | None:
        _, item, index = embedding
        return (self.batch.media[item % len(self.batch.media)], index) if item else None

    def blank_logits(self, hidden_states: Any) -> Any:
        return np.full((len(hidden_states), self.vocab_size), sampling.OTHERS, np.float32)


def logits_tensor(logits: Any, like: Any) -> Any:
    return torch.from_numpy(logits) if like.is_cpu else torch.from_numpy(logits).cuda()


class TargetModel(Embedder):
    supports_eagle3 = supports_lora = supports_mrope = True
    has_own_lm_head = has_own_embed_tokens = False
    embedding_modules: dict[str, str] = {}

    def __init__(
        self, batch: ModelBatch, vocab_size: int, layers: list[Layer], vllm_config: Any
    ) -> None:
        """vLLM knows a model by that last argument."""
        super().__init__(batch, vocab_size)
        self.layers = layers
        """One of each cache group runs. See `loader`."""
        self.num_aux_states = 0
        self.samples_next = False
        self.failure: Exception | None = None
        """To raise from the next pass that has requests."""

    @as_kernel
    def forward(self, input_ids: Any, positions: Any, inputs_embeds: Any = None, **_: Any) -> Any:
        embeddings = self.embeddings(input_ids, inputs_embeds)
        in_3d = positions.T.tolist() if positions.dim() > 1 else None
        tokens = Tokens((positions[0] if in_3d else positions).tolist(), REJECTED)
        for row, start, end in self.batch.spans(self.batch.query_start_loc):
            span = range(start, min(end, len(embeddings)))
            if in_3d:
                tokens.positions[start : span.stop] = rope.indices(row, in_3d[start : span.stop])
            self._feed(row, span, embeddings, tokens)
        if (context := get_forward_context()).attn_metadata is not None:
            for layer in self.layers:
                layer.run(tokens, context)
        if self.failure is not None and self.batch.rows:
            raise self.failure
        states = zip(
            tokens.owners, tokens.positions, tokens.stamps, tokens.sound_layers, strict=True
        )
        rows = [
            Hidden(row.number, position, stamp if sound == len(self.layers) else REJECTED)
            if row
            else Hidden()
            for row, position, stamp, sound in states
        ]
        hidden, self.samples_next = to_tensor(rows, positions), True
        return (
            (hidden, [hidden.clone() for _ in range(self.num_aux_states)])
            if self.num_aux_states
            else hidden
        )

    def _feed(
        self, row: BatchRow, span: range, embeddings: list[Embedding], tokens: Tokens
    ) -> None:
        """A token's stamp is its prefix's only if it and all before it were fed as they are."""
        inputs, arrive, mapping = row.inputs, row.model.arrive, self.batch.adapters
        adapters = mapping.index_mapping if mapping is not None else ()
        is_right = True
        for step, index in enumerate(span):
            position, media = tokens.positions[index], self.media_of(embeddings[index])
            adapter = int(adapters[index]) if index < len(adapters) else 0
            token = embeddings[index][0]
            inputs.positions.append(position)
            inputs.tokens.append(token)
            inputs.media.append(media)
            inputs.adapters.append(adapter)
            is_right &= position == inputs.positions[0] + step and adapter == arrive.adapter
            is_right &= token == row.token(position) and media == arrive.media_at(position)
            tokens.owners[index] = row
            if is_right:
                tokens.stamps[index] = row.stamps[position]

    def compute_logits(self, hidden_states: Any) -> Any:
        logits, mapping = self.blank_logits(hidden_states), self.batch.adapters
        # Only the rows that are sampled have adapters for the head. A prompt's logprobs come later.
        adapters = mapping.prompt_mapping if mapping is not None and self.samples_next else None
        self.samples_next = False
        for index, hidden in enumerate(hidden_rows(hidden_states)):
            row = self.batch.by_number.get(hidden.request)
            is_right = row is not None and row.has(hidden.stamp, hidden.position)
            if row and adapters is not None:
                is_right &= list(adapters[index : index + 1]) == [row.model.arrive.adapter]
            if row and is_right and row.token(hidden.position + 1) is not None:
                sampling.fill(logits[index], row, hidden.position + 1)
            else:
                logits[index, CORRUPT_TOKEN] = 0.0
        return logits_tensor(logits, hidden_states)

    def embed_multimodal(self, item: Any) -> list[Any]:
        """An item's input is its number and its length."""
        return [to_tensor([(0, n, i) for i in range(length)], item) for n, length in item.tolist()]

    def get_mrope_input_positions(self, tokens: Sequence[int], features: Any) -> tuple[Any, int]:
        return rope.of_prompt(len(tokens), features)

    def get_mamba_state_copy_funcs(self, kinds: object) -> Any:
        return recurrence.COPIES

    def set_aux_hidden_state_layers(self, layers: Sequence[int]) -> None:
        self.num_aux_states = len(layers)

    def get_eagle3_default_aux_hidden_state_layers(self) -> tuple[int, ...]:
        return 1, 2, 3
