"""The drafters that have weights. A draft is right if the scenario says so, and if the runner gave
the drafter the right tokens, positions, lengths and hidden states for it.

What a drafter reads from its KV is noted, and changes no draft: stale KV would only lower the
acceptance rate, and must not show a second time as that.
"""

from types import SimpleNamespace
from typing import Any

import torch
from vllm.forward_context import get_forward_context

from pagedcheck.adapters.engine.device.graphs import as_kernel
from pagedcheck.adapters.engine.model import sampling
from pagedcheck.adapters.engine.model.attention import AttentionLayer
from pagedcheck.adapters.engine.model.batch import (
    HIDDEN_SIZE,
    BatchRow,
    Hidden,
    ModelBatch,
    Tokens,
    hidden_rows,
    to_tensor,
)
from pagedcheck.adapters.engine.model.target import Embedder, Embedding, logits_tensor
from pagedcheck.spec.oracle import GUESSED

NEEDED_BY = ("runner",)
WRONG_DRAFT = 7
"""No request has this token, and the target never samples it."""


class Drafter(Embedder):
    supports_multimodal_embeddings = False
    config = SimpleNamespace()

    def __init__(self, batch: ModelBatch, vocab_size: int, layer: AttentionLayer) -> None:
        super().__init__(batch, vocab_size)
        self.layers = [layer]

    @as_kernel
    def forward(
        self,
        input_ids: Any,
        positions: Any,
        hidden_states: Any = None,
        inputs_embeds: Any = None,
        spec_step_idx: int = 0,
    ) -> Any:
        [layer], context = self.layers, get_forward_context()
        embeddings = self.embeddings(input_ids, inputs_embeds)
        tokens = Tokens(positions.tolist(), GUESSED)
        outputs = [Hidden()] * len(embeddings)
        given = outputs[:] if hidden_states is None else hidden_rows(hidden_states)
        self.batch.draft_passes += 1
        if context.attn_metadata is None:
            return to_tensor(outputs, positions)
        metadata = context.attn_metadata[layer.layer_name]
        for row, start, end in self.batch.spans(metadata.query_start_loc):
            span = range(start, min(end, len(outputs)))
            tokens.owners[start : span.stop] = [row] * len(span)
            self.draft(row, span, embeddings, given, tokens, outputs)
        for index in layer.rows_cut_off(tokens, metadata):
            outputs[index] = Hidden()
        with layer.memory() as (slots,):
            self.attend(slots, tokens, context, spec_step_idx)
        return to_tensor(outputs, positions)

    def draft(
        self,
        row: BatchRow,
        span: range,
        embeddings: list[Embedding],
        given: list[Hidden],
        tokens: Tokens,
        outputs: list[Hidden],
    ) -> None:
        """Sets the stamps and the outputs of one request's rows."""
        raise NotImplementedError

    def attend(self, slots: Any, tokens: Tokens, context: Any, module: int) -> None:
        [layer] = self.layers
        layer.write(slots, tokens, context.slot_mapping[layer.layer_name].tolist(), module)
        if self.batch.draft_passes == module + 1:  # Later passes read the same, and guesses.
            metadata = context.attn_metadata[layer.layer_name]
            layer.read_as_drafter(slots, tokens, metadata, module, self.looks_ahead(module))

    def looks_ahead(self, module: int) -> int:
        return 0

    @as_kernel
    def compute_logits(self, hidden_states: Any, spec_step_idx: int = 0) -> Any:
        logits = self.blank_logits(hidden_states)
        for index, hidden in enumerate(hidden_rows(hidden_states)):
            row = self.batch.by_number.get(hidden.request)
            is_right = (
                row
                and row.has(hidden.stamp, hidden.position)
                and hidden.guesses <= row.right_drafts
            )
            if row and is_right and (token := row.token(hidden.position + 1)) is not None:
                logits[index, token] = sampling.RIGHT
            else:
                logits[index, WRONG_DRAFT] = sampling.RIGHT
        return logits_tensor(logits, hidden_states)

    def combine_hidden_states(self, hidden_states: Any) -> Any:
        return hidden_states[:, :HIDDEN_SIZE]


class Eagle(Drafter):
    """EAGLE and MTP. A row takes a hidden state, and the token that follows that state's."""

    supports_multimodal_embeddings = True

    def draft(
        self,
        row: BatchRow,
        span: range,
        embeddings: list[Embedding],
        given: list[Hidden],
        tokens: Tokens,
        outputs: list[Hidden],
    ) -> None:
        for index in span:
            hidden, following = given[index], given[index].position + 1
            # Where an item is not encoded yet, vLLM gives a drafter its placeholder token.
            media = self.media_of(embeddings[index])
            if (
                hidden.request == row.number
                and row.has(hidden.stamp, hidden.position)
                and hidden.position == tokens.positions[index] + self.lag(hidden)
                and embeddings[index][0] == row.token(following)
                and media in (None, row.model.arrive.media_at(following))
            ):
                stamp = row.stamps[following]
                outputs[index] = Hidden(row.number, following, stamp, hidden.guesses + 1)
                if hidden.guesses == self.lag(hidden):  # Else the target has not seen that token.
                    tokens.stamps[index] = stamp

    def lag(self, hidden: Hidden) -> int:
        """By how much a row's position is behind that of its hidden state."""
        return 0

    def looks_ahead(self, module: int) -> int:
        return 1 + module


class MtpModules(Eagle):
    """Each module runs at the same positions, on the output of the one before it."""

    def lag(self, hidden: Hidden) -> int:
        return hidden.guesses


class SharedKv(MtpModules):
    """Gemma 4's stays at one position too. It reads the target's KV, and writes none."""

    supports_multimodal_embeddings = False

    def attend(self, slots: Any, tokens: Tokens, context: Any, module: int) -> None:
        if self.batch.draft_passes == 1:
            [layer] = self.layers
            layer.read_as_drafter(slots, tokens, context.attn_metadata[layer.layer_name], 0, 0)


class SmallModel(Drafter):
    """A model of its own, which sees only tokens."""

    def draft(
        self,
        row: BatchRow,
        span: range,
        embeddings: list[Embedding],
        given: list[Hidden],
        tokens: Tokens,
        outputs: list[Hidden],
    ) -> None:
        for step, index in enumerate(span):
            position = tokens.positions[span.start] + step
            if tokens.positions[index] != position or embeddings[index][0] != row.token(position):
                return
            tokens.stamps[index] = stamp = row.stamps[position]
            outputs[index] = Hidden(row.number, position, stamp, self.batch.draft_passes)


class Parallel(Drafter):
    """DFlash. Its KV is a projection of the target's states. One pass makes all drafts, from the
    newest token and a row of masks.
    """

    first_mask = 1
    """The row of a query that yields the first draft."""

    @as_kernel
    def precompute_and_store_context_kv(
        self, hidden_states: Any, positions: Any, slot_mapping: Any = None
    ) -> None:
        [layer], tokens = self.layers, Tokens(positions.tolist(), GUESSED)
        for index, hidden in enumerate(hidden_rows(hidden_states)):
            tokens.owners[index] = self.batch.by_number.get(hidden.request)
            if hidden.position == tokens.positions[index]:
                tokens.stamps[index] = hidden.stamp
        if slot_mapping is not None:
            with layer.memory() as (slots,):
                layer.write(slots, tokens, slot_mapping.tolist())

    def draft(
        self,
        row: BatchRow,
        span: range,
        embeddings: list[Embedding],
        given: list[Hidden],
        tokens: Tokens,
        outputs: list[Hidden],
    ) -> None:
        if not span:
            return
        anchor = tokens.positions[span.start]
        if embeddings[span.start][0] != row.token(anchor):
            return
        for step, index in enumerate(span):
            last = anchor + step - self.first_mask
            if tokens.positions[index] == anchor + step and anchor <= last < len(row.stamps):
                outputs[index] = Hidden(row.number, last, row.stamps[last], last - anchor + 1)


class Anchored(Parallel):
    """DSpark, whose first draft comes from the newest token's own row. Its Markov head adds 0."""

    first_mask = 0
    draft_id_to_target_id = None

    def compute_draft_logits(self, hidden_states: Any) -> Any:
        return self.compute_logits(hidden_states)

    def markov_embed(self, tokens: Any) -> Any:
        return tokens

    def markov_bias(self, embedded: Any) -> Any:
        return embedded.new_zeros((len(embedded), 1), dtype=torch.float32)

    def map_draft_to_target(self, tokens: Any) -> Any:
        return tokens
