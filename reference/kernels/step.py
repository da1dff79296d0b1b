"""A batch as the arrays that a worker would hold for it."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from pagedcheck.reference.kernels.arrays import Array, ints, junk
from pagedcheck.spec import rules
from pagedcheck.spec.kernel_cases import PLACEHOLDER, BatchRequest, InputBatch

VOCABULARY = 70
"""More than two words of a packed token mask, and few enough for tokens to repeat."""


class InputRow(NamedTuple):
    number: int
    """Its place in the batch."""
    request: BatchRequest
    tokens: slice
    """Its part of the batch's tokens."""
    logits: slice


class StepInputs:
    def __init__(self, batch: InputBatch) -> None:
        self.batch = batch
        self.requests = requests = batch.requests
        self.random = np.random.default_rng(batch.seed)
        self.num_requests = len(requests)
        self.num_slots = max(request.slot for request in requests) + 1 + batch.padding
        self.max_drafts = max(1, *(request.drafts for request in requests))
        self.max_model_len = max(max(r.end, r.known) for r in requests) + batch.room
        self.idx_mapping = self.each(lambda request: request.slot)
        self.query_start_loc = ints([0, *np.cumsum([request.rows for request in requests])])
        self.cu_num_logits = ints([0, *np.cumsum([1 + request.drafts for request in requests])])
        self.num_tokens = int(self.query_start_loc[-1])
        self.num_logits = int(self.cu_num_logits[-1])
        self.seq_lens = self.each(lambda request: request.end)
        self.num_sampled = self.each(lambda request: request.sampled)
        self.num_rejected = self.each(lambda request: request.rejected)
        self.prefill_len = self.by_slot(lambda request: request.prefill_len)
        self.num_computed_tokens = self.by_slot(lambda request: request.computed)
        self.positions = ints([p for r in requests for p in range(r.computed, r.end)], np.int64)
        lengths = np.diff(self.cu_num_logits)
        self.expanded_idx_mapping = np.repeat(self.idx_mapping, lengths)
        self.expanded_local_pos = ints([place for length in lengths for place in range(length)])
        first_rows = np.repeat(self.query_start_loc[1:] - lengths, lengths)
        self.logits_indices = ints(first_rows + self.expanded_local_pos, np.int64)
        # One more than the context, for the token that its last position samples.
        self.all_token_ids = self.some_tokens(self.num_slots, self.max_model_len + 1)

    def __iter__(self) -> Iterator[InputRow]:
        for i, request in enumerate(self.requests):
            tokens, logits = self.query_start_loc[i : i + 2], self.cu_num_logits[i : i + 2]
            yield InputRow(i, request, slice(*tokens), slice(*logits))

    def named(self, *names: str) -> dict[str, Array]:
        """As keyword arguments: many of a kernel's have the names of these attributes."""
        return {name: getattr(self, name) for name in names}

    def each(self, value: Callable[[BatchRequest], int]) -> Array:
        """In batch order."""
        return ints([value(request) for request in self.requests])

    def by_slot(self, value: Callable[[BatchRequest], int]) -> Array:
        """In the order of the persistent state, with junk for requests that sit this step out."""
        array = junk(self.num_slots)
        array[self.idx_mapping] = self.each(value)
        return array

    def some_tokens(self, *shape: int, dtype: type = np.int32) -> Array:
        return self.random.integers(1, VOCABULARY, shape).astype(dtype)

    def with_placeholders(self, input_ids: Array) -> Array:
        marked = input_ids.copy()
        for _, request, tokens, _ in self:
            if request.is_padded:
                marked[tokens][1:] = PLACEHOLDER
        return marked

    def sampled_tokens(self) -> Array:
        """A sampler's output: for each request its tokens, and then placeholders."""
        tokens = self.some_tokens(self.num_requests, 1 + self.max_drafts)
        for number, request in enumerate(self.requests):
            tokens[number, request.sampled :] = PLACEHOLDER
        return tokens

    @cached_property
    def tables(self) -> list[list[list[int]]]:
        """For each group and request. Blocks that the case leaves out are distinct and shuffled."""
        groups = []
        for g, group in enumerate(self.batch.groups):
            given = [list(r.blocks[g]) if g < len(r.blocks) else [] for r in self.requests]
            lengths = [rules.blocks_for(request.end, group.block_size) for request in self.requests]
            first_free = 1 + max((block for table in given for block in table), default=0)
            spare, taken = first_free + self.random.permutation(sum(lengths)), count()
            for table, length in zip(given, lengths, strict=True):
                table += [int(spare[next(taken)]) for _ in range(length - len(table))]
            groups.append(given)
        return groups
