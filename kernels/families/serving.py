"""A scenario's steps, through the real block tables, slot mapping, KV write and attention.

The KV of a position depends only on the tokens up to it, as in a model. So each request must get
what dense attention gives over its own tokens, whoever wrote the blocks and whenever.
"""

from typing import Any

import numpy as np

from pagedcheck.kernels.differential import TOLERANCES, Array, expect
from pagedcheck.kernels.families import attention, tables
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.recording import Recorded, record
from pagedcheck.kernels.rig import Rig, if_taken
from pagedcheck.kernels.step import StepInputs
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.kernel_cases import BatchRequest, Serving
from pagedcheck.spec.layout import Layout

_HEAD_SIZE = 16
family = Family(files=(*tables.FILES, *attention.WRITE_FILES, *attention.READ_FILES))


class _Model:
    def __init__(self, case: Serving, rig: Rig) -> None:
        layout = Layout(case.config, "main")
        self.rig, self.groups, self.seed = rig, layout.groups, case.seed
        self.random = np.random.default_rng(case.seed)
        longest = layout.max_model_len + layout.node.num_drafts
        widths = [
            attention.table_width(longest, group.block_size) + layout.node.num_drafts
            for group in self.groups
        ]
        rows, budget = layout.node.max_requests + 4, layout.node.token_budget + 4
        self.tables = tables.block_tables(rig, self.groups, widths, rows, budget)
        self.caches = [
            rig.tensor(self._noise(layout.node.num_blocks, 2, group.block_size, 1))
            for group in self.groups
        ]

    def _noise(self, *shape: int) -> Array:
        return self.random.standard_normal((*shape, _HEAD_SIZE), np.float32)

    def _kv(self, request: BatchRequest, stamps: list[int]) -> Array:
        """For the whole context. That of a rejected draft or a padded row is noise."""
        kv = self._noise(request.end, 2, 1)
        for position, stamp in enumerate(stamps[: request.end - request.rejected]):
            kv[position] = np.random.default_rng([self.seed, stamp]).normal(size=kv.shape[1:])
        return kv

    def _prepare(self, recorded: Recorded, step: StepInputs) -> tuple[Any, Any]:
        rig, real = self.rig, self.tables
        for work, request in zip(recorded.step.work, step.requests, strict=True):
            if work.blocks is not None:
                blocks = tuple(map(list, work.blocks))
                real.append_block_ids(request.slot, blocks, overwrite=work.tokens is not None)
        real.apply_staged_writes()
        if recorded.step.copies:
            sources, targets = map(list, zip(*recorded.step.copies, strict=True))
            for cache in self.caches:
                cache[targets] = cache[sources]
        mapping, padding = rig.tensor(step.idx_mapping), step.batch.padding
        computed = rig.tensor(step.num_computed_tokens)
        gathered = real.gather_block_tables(
            mapping,
            step.num_requests + padding,
            **if_taken(type(real).gather_block_tables, num_computed_tokens=computed),
        )
        starts, positions = rig.tensor(step.query_start_loc), rig.tensor(step.positions)
        slots = real.compute_slot_mappings(mapping, starts, positions, step.num_tokens + padding)
        return gathered, slots

    def forward(self, recorded: Recorded) -> None:
        step = StepInputs(recorded.batch)
        gathered, slots = self._prepare(recorded, step)
        contexts = [self._kv(*pair) for pair in zip(step.requests, recorded.stamps, strict=True)]
        new = [kv[request.computed :] for request, kv in zip(step.requests, contexts, strict=True)]
        new_kv = np.concatenate([*new, self._noise(step.batch.padding, 2, 1)])
        queries = self._noise(step.num_tokens, 2)
        for number, (group, cache) in enumerate(zip(self.groups, self.caches, strict=True)):
            if group.follows_tokens:
                attention.write_kv(self.rig, new_kv, cache, slots[number])
                actual = attention.attend(self.rig, step, group, queries, cache, gathered[number])
                expected = [
                    attention.dense_attention(queries[row.tokens], kv, group)
                    for row, kv in zip(step, contexts, strict=True)
                ]
                expect("output", actual, np.concatenate(expected), TOLERANCES["float32"])
        self.rig.synchronize()


@family.test("end-to-end", takes=Serving, is_composite=True)
def serve(case: Serving, rig: Rig) -> None:
    if not (steps := record(case.scenario, case.steps)):
        raise Unsupported("its scenario runs no token")
    model = _Model(case, rig)
    for recorded in steps:
        model.forward(recorded)
