"""The reference's steps, through vLLM's block tables, slot mapping, KV write and attention, and
beside them through the reference's own. The two must agree at each stage.

The KV of a position depends only on the tokens up to it, as in a model. So each request must also
get what dense attention gives over its own tokens, whoever wrote the blocks and whenever.
"""

from typing import Any

import numpy as np

from pagedcheck.kernels.differential import TOLERANCES, expect
from pagedcheck.kernels.families import attention, tables
from pagedcheck.kernels.family import Family
from pagedcheck.kernels.recording import Recorded, record
from pagedcheck.kernels.rig import Rig, if_taken, takes
from pagedcheck.reference.kernels import attention as reference
from pagedcheck.reference.kernels.arrays import Array
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.reference.kernels.tables import gather, slot_mapping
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
        self.pools = [self._noise(layout.node.num_blocks, 2, g.block_size, 1) for g in self.groups]
        """The reference's."""
        self.caches = list(map(rig.tensor, self.pools))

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
            for cache, pool in zip(self.caches, self.pools, strict=True):
                cache[targets] = cache[sources]
                reference.copy_blocks(pool, sources, targets)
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
                    reference.dense_attention(queries[row.tokens], kv, group)
                    for row, kv in zip(step, contexts, strict=True)
                ]
                expect("output", actual, np.concatenate(expected), TOLERANCES["float32"])
                self._compare_cache(step, number, new_kv, gathered[number], slots[number])
                paged = reference.paged_attention(step, number, queries, self.pools[number])
                expect("paged output", actual, paged, TOLERANCES["float32"])
        self.rig.synchronize()

    def _compare_cache(
        self, step: StepInputs, number: int, kv: Array, gathered: Any, slots: Any
    ) -> None:
        """The reference writes the step's KV too. Each stage on the way must be as vLLM's was."""
        table = gathered.cpu().numpy().copy()
        hides_released = takes(type(self.tables).gather_block_tables, "num_computed_tokens")
        gather(step, number, table, hides_released)
        expect("gathered table", gathered, table)
        expect("slot mapping", slots, mapping := slot_mapping(step, number))
        reference.write_kv(self.pools[number], mapping, kv)
        expect("cache", self.caches[number], self.pools[number])


@family.test("end-to-end", takes=Serving, is_composite=True)
def serve(case: Serving, rig: Rig) -> None:
    if not (steps := record(case.scenario, case.steps)):
        raise Unsupported("its scenario runs no token")
    model = _Model(case, rig)
    for recorded in steps:
        model.forward(recorded)
