"""A recurrent layer that takes Gated DeltaNet's metadata, and keeps its two kinds of state.

The temporal state has a block for each draft. The convolution has one block with a row for each,
and goes on from the row of the last accepted token.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from vllm.model_executor.layers.mamba import mamba_utils
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.v1.attention.backends.registry import MambaAttentionBackendEnum

from pagedcheck.adapters.engine.model.batch import Tokens
from pagedcheck.adapters.engine.model.layer import STAMP, TAG, Layer
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.observations.worker import Read
from pagedcheck.spec.oracle import UNWRITTEN
from pagedcheck.spec.protocols.engine import DeviceFault

NEEDED_BY = ("runner",)
KIND = MambaAttentionBackendEnum.GDN_ATTN
COPIES = {KIND: (mamba_utils.get_conv_copy_spec, mamba_utils.get_temporal_copy_spec)}
_PAIR = 2


def states(page_bytes: int, num_drafts: int) -> dict[str, Any]:
    """The fields of a `MambaSpec` that fill a page."""
    convolution = (1 + num_drafts, _PAIR)
    temporal = (page_bytes // (4 * _PAIR) - convolution[0], _PAIR)
    assert math.prod(temporal) > 0
    return {"shapes": (convolution, temporal), "dtypes": (torch.int32,) * 2, "mamba_type": KIND}


class _Sequence(NamedTuple):
    rows: list[int]
    blocks: list[int]
    """One for each draft, or else one."""
    resumes_from: int | None
    """Among those. None: it starts from zero."""
    checkpoint: tuple[int, int] | None = None


class RecurrentLayer(Layer, MambaBase):  # type: ignore[misc]
    mamba_type = KIND
    alignment = 0

    def get_state_shape(self) -> Any:
        return self.description.spec.shapes

    def get_state_dtype(self) -> Any:
        return self.description.spec.dtypes

    def get_cache_checkpoint_alignment(self) -> int | None:
        return self.alignment or None

    def bind_kv_cache(self, kv_cache: Any) -> None:
        MambaBase.bind_kv_cache(self, kv_cache)
        self.take_words(*self.kv_cache)

    def snapshot(self) -> Any:
        with self.memory() as (_, temporal):
            pairs = temporal[:, :1].copy()
            # A state that was copied only in part is none.
            pairs[(pairs != temporal[:, -1:]).any((1, 2))] = 0
            return pairs

    def run(self, tokens: Tokens, context: Any) -> None:
        metadata = context.attn_metadata.get(self.layer_name)
        sequences = [s for s in _sequences(metadata) if s.rows] if metadata else []
        with self.memory() as (convolution, temporal):
            for sequence in sequences:
                if not 0 <= min(sequence.rows) <= max(sequence.rows) < len(tokens.stamps):
                    raise DeviceFault(f"a recurrent layer reads rows {sequence.rows}")
                self._resume(sequence, tokens, convolution, temporal)
            for sequence in sequences:
                self._advance(sequence, tokens, convolution, temporal)

    def _resume(self, sequence: _Sequence, tokens: Tokens, convolution: Any, temporal: Any) -> None:
        row, position = tokens.owners[sequence.rows[0]], tokens.positions[sequence.rows[0]]
        offset, found = sequence.resumes_from, []
        if row is None:
            return
        if offset is not None:
            if not 0 <= offset < min(len(sequence.blocks), convolution.shape[1]):
                raise DeviceFault(f"a recurrent layer resumes after {offset + 1} accepted tokens")
            first, live = sequence.blocks[0], sequence.blocks[offset]
            for block in (first, live):
                self.require_block(block, "reads")
            found = [(first, convolution[first, offset].tolist())]
            found += [(live, temporal[live, end].tolist()) for end in (0, -1)]
        if position == 0:
            is_sound = not any(any(pair) for _, pair in found)
        else:
            stamps = [(b, pair[STAMP] if pair[TAG] == self.tag else UNWRITTEN) for b, pair in found]
            stamps = stamps or [(sequence.blocks[0], UNWRITTEN)]
            block, stamp = next((s for s in stamps if not row.has(s[1], position - 1)), stamps[-1])
            row.seen.append(Read(row.name, "state", self.group, position - 1, [block], [stamp]))
            is_sound = row.has(stamp, position - 1)
        for step, index in enumerate(sequence.rows):
            is_sound &= tokens.owners[index] is row and tokens.positions[index] == position + step
            tokens.sound_layers[index] += is_sound

    def _advance(
        self, sequence: _Sequence, tokens: Tokens, convolution: Any, temporal: Any
    ) -> None:
        stamps = [tokens.stamps[row] for row in sequence.rows]
        owner = tokens.owners[sequence.rows[0]]
        kept = stamps if len(sequence.blocks) > 1 else stamps[-1:]
        if len(kept) > len(sequence.blocks):
            raise DeviceFault(f"a recurrent layer verifies {len(kept)} tokens")
        # The temporal state's block, the stamp, and the convolution's block and row.
        writes = [
            (block, stamp, sequence.blocks[0], offset)
            for offset, (block, stamp) in enumerate(zip(sequence.blocks, kept, strict=False))
        ]
        if sequence.checkpoint is not None:
            offset, block = sequence.checkpoint
            if offset > len(stamps):
                raise DeviceFault(
                    f"a recurrent layer saves a state {offset} tokens into {len(stamps)}"
                )
            writes.append((block, stamps[offset - 1], block, 0))
            if owner is not None:
                owner.saved_a_checkpoint = True
        for block, stamp, window, offset in writes:
            if window != NULL_BLOCK:  # As the kernels tell padding.
                self.require_block(window, "writes")
                convolution[window, offset] = self.tag, stamp
            if block != NULL_BLOCK:
                self.require_block(block, "writes")
                temporal[block] = self.tag, stamp
                self.note_writer(owner, block, 0)


def _sequences(metadata: Any) -> Iterator[_Sequence]:
    is_mixed = (
        metadata.spec_sequence_masks is not None and metadata.num_prefills + metadata.num_decodes
    )

    def rows(starts: Any, order: Any, count: int) -> list[list[int]]:
        spans = [range(*span) for span in pairwise(starts[: count + 1].tolist())]
        picked = order.tolist() if is_mixed else None
        return [picked[span.start : span.stop] if picked else list(span) for span in spans]

    if metadata.spec_sequence_masks is not None:
        verified = rows(
            metadata.spec_query_start_loc, metadata.spec_token_indx, metadata.num_spec_decodes
        )
        blocks = metadata.spec_state_indices_tensor.tolist()
        accepted = metadata.num_accepted_tokens.tolist()
        yield from (
            _Sequence(r, b, a - 1) for r, b, a in zip(verified, blocks, accepted, strict=False)
        )
    if not (count := metadata.num_decodes + metadata.num_prefills):
        return
    others = rows(metadata.non_spec_query_start_loc, metadata.non_spec_token_indx, count)
    resumes = [True] * metadata.num_decodes
    resumes += metadata.prefill_has_initial_state.tolist() if metadata.num_prefills else []
    checkpoints = [(0, NULL_BLOCK)] * count
    if (saved := metadata.checkpoint) is not None:
        checkpoints = list(
            zip(saved.checkpoint_offsets.tolist(), saved.state_indices.tolist(), strict=True)
        )
    indices = metadata.non_spec_state_indices_tensor.tolist()
    for own, block, has_state, checkpoint in zip(
        others, indices, resumes, checkpoints, strict=False
    ):
        yield _Sequence(
            own, [block], 0 if has_state else None, checkpoint if checkpoint[0] else None
        )
