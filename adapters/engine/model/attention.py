"""Attention: it writes through the slot mapping, and reads through the block table."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from vllm.model_executor.layers.attention import chunked_local_attention
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend

from pagedcheck.adapters.engine.model.batch import BatchRow, Tokens
from pagedcheck.adapters.engine.model.layer import STAMP, TAG, Layer
from pagedcheck.spec import rules
from pagedcheck.spec.observations.worker import AttentionInputs, Read, StateBytes
from pagedcheck.spec.oracle import UNWRITTEN
from pagedcheck.spec.protocols.engine import DeviceFault

NEEDED_BY = ("runner",)


class _Backend(TritonAttentionBackend):  # type: ignore[misc]
    """Its metadata is Triton attention's own. Without that kernel, any block size will do."""

    @staticmethod
    def get_supported_kernel_block_sizes(*_: object, **__: object) -> list[Any]:
        return [MultipleOf(1)]

    @classmethod
    def supports_block_size(cls, block_size: object) -> bool:
        return True


class _RebuiltEachPass(_Backend.get_builder_cls()):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.supports_draft_decode_metadata_update = False


class _RebuildingBackend(_Backend):
    @staticmethod
    def get_builder_cls() -> type:
        return _RebuiltEachPass


class AttentionLayer(Layer, AttentionLayerBase):  # type: ignore[misc]
    num_heads = 1
    last_module = 0
    """The modules of a drafter share one layer, and each has a word of the slot."""
    rebuilds_metadata = False

    def get_attn_backend(self) -> Any:
        if self.kind.kind != "chunked-local":
            return _RebuildingBackend if self.rebuilds_metadata else _Backend
        create = chunked_local_attention.create_chunked_local_attention_backend
        return create(_Backend, self.kind.window)

    def bind_kv_cache(self, kv_cache: Any) -> None:
        self.kv_cache = kv_cache
        self.take_words(kv_cache.view(torch.int32)[:, 0])

    def snapshot(self) -> Any:
        with self.memory() as (slots,):
            return slots[:, :, [TAG, STAMP + self.last_module]]

    def run(self, tokens: Tokens, context: Any) -> None:
        metadata = context.attn_metadata[self.layer_name]
        mapping = context.slot_mapping[self.layer_name].tolist()
        with self.memory() as (slots,):
            # Within a layer every write precedes every read, but for a convolution's.
            if self.kind.reads_first:
                for row, start, end, length, table in self._queries(tokens, metadata):
                    history = length - (end - start)
                    row.seen.append(self._read(slots, row, "convolution", history, history, table))
            self.write(slots, tokens, mapping)
            for row, start, end, length, table in self._queries(tokens, metadata):
                position, before = tokens.positions[start], length - (end - start)
                row.inputs.placements.append(
                    AttentionInputs(self.group, position, before, mapping[start:end])
                )
                read = self._read(slots, row, "attention", before, length, table)
                # The table of a local chunk begins with that chunk.
                if self.kind.kind == "chunked-local":
                    read.start += self.kind.first_read(position)
                row.seen.append(read)
                truth = row.stamps[read.start : read.start + len(read.stamps)]
                right = (
                    len(truth) if read.stamps == truth else _common_prefix_len(read.stamps, truth)
                )
                for index in range(start, min(start + read.start + right - position, end)):
                    tokens.sound_layers[index] += 1

    def _queries(
        self, tokens: Tokens, metadata: Any
    ) -> Iterator[tuple[BatchRow, int, int, int, list[int]]]:
        """For each sequence: its request, its range of tokens, its length and its table."""
        starts, lengths = metadata.query_start_loc.tolist(), metadata.seq_lens.tolist()
        sequences = zip(pairwise(starts), lengths, metadata.block_table.tolist(), strict=False)
        for (start, end), length, table in sequences:
            if start < end and not (start >= 0 and end <= len(tokens.owners)):
                raise DeviceFault(f"attention reads row {end - 1} of {len(tokens.owners)}")
            if start < end and (row := tokens.owners[start]) is not None:
                # These two size the kernel's grid, so it never gets to what lies beyond them.
                rows = min(end - start, metadata.max_query_len)
                length = min(length - (end - start - rows), metadata.max_seq_len)
                yield row, start, start + rows, length, table

    def write(self, slots: Any, tokens: Tokens, mapping: list[int], word: int = 0) -> None:
        size, last_block = slots.shape[1], -1
        for owner, stamp, slot in zip(tokens.owners, tokens.stamps, mapping, strict=False):
            if slot < 0:
                continue
            block, offset = divmod(slot, size)
            if block != last_block:
                self.require_block(last_block := block, "writes")
                if owner and block and self.batch.has_states and slots[block, :, TAG].min() < 0:
                    position = tokens.positions[tokens.owners.index(owner)]
                    owner.seen.append(StateBytes(owner.name, block, position))
            if slots[block, offset, TAG] != self.tag:
                slots[block, offset] = UNWRITTEN
                slots[block, offset, TAG] = self.tag
            slots[block, offset, STAMP + word] = stamp
            self.note_writer(owner, block, offset)

    def rows_cut_off(self, tokens: Tokens, metadata: Any) -> Iterator[int]:
        """Those that lie past their sequence's length, and so don't attend to their own token."""
        for _, start, end, length, _ in self._queries(tokens, metadata):
            yield from (row for row in range(start, end) if tokens.positions[row] >= length)

    def read_as_drafter(
        self, slots: Any, tokens: Tokens, metadata: Any, word: int, ahead: int
    ) -> None:
        for row, start, end, length, table in self._queries(tokens, metadata):
            # At the context limit the length is clamped, which is not to move a window back.
            before = max(length - (end - start), min(tokens.positions[start], length))
            read = self._read(slots, row, "drafter", before, length, table, word)
            read.ahead = ahead
            row.seen.append(read)

    def _read(
        self,
        slots: Any,
        row: BatchRow,
        reader: Any,
        before: int,
        length: int,
        table: list[int],
        word: int = 0,
    ) -> Read:
        """All that queries need which have `before` tokens before them, up to `length`."""
        size = slots.shape[1]
        first = self.kind.first_read(max(before, 0)) if self.kind.kind != "chunked-local" else 0
        # A drafter's last queries may lie past the context limit, where a table ends.
        blocks = table[first // size : rules.blocks_for(max(length, 0), size)]
        for block in (min(blocks), max(blocks)) if blocks else ():
            self.require_block(block, "reads")
        found = slots[blocks, :, : STAMP + word + 1].reshape(-1, STAMP + word + 1).tolist()
        found = found[first % size :][: max(length - first, 0)]
        stamps = [slot[-1] if slot[TAG] == self.tag else UNWRITTEN for slot in found]
        return Read(row.name, reader, self.group, first, blocks, stamps)


def _common_prefix_len(first: Any, second: Any) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
