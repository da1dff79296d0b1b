"""On a device that lags, the warm-up after a rescale writes KV into a block of an old request."""

from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import torch
from harness import Engine
from vllm.v1.worker.gpu import block_table, buffer_utils, warmup

DRAFTS, BLOCK, CACHED = 4, 16, [5, 6, 7]
queued = []


class Queued:
    """A kernel that starts only when the host waits for the device."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return lambda *args, **options: queued.append(lambda: self.kernel[grid](*args, **options))


def wait():
    while queued:
        queued.pop(0)()


def shared_buffer(size, dtype):
    """Memory that the host writes and kernels read in place, as with UVA."""
    memory = torch.zeros(size, dtype=dtype)
    return SimpleNamespace(cpu=memory, np=memory.numpy(), uva=lambda n=None: memory[:n])


def blocks_written(waits_for_each_step):
    """vLLM makes the steps and keeps the table. A stand-in for the runner applies them."""
    engine = Engine(method="mtp", drafts=DRAFTS, block_size=BLOCK, max_num_seqs=2, caching=True)
    tables = block_table.BlockTables([BLOCK], 2, 64, [8], torch.device("cpu"))
    for row in range(2):  # Requests that have ended leave their blocks in the table.
        tables.append_block_ids(row, (CACHED,), overwrite=True)
    tables.apply_staged_writes()
    wait()
    rows, written = {}, set()

    def execute(step):
        starts, old = {}, step.scheduled_cached_reqs
        for new in step.scheduled_new_reqs:
            rows[new.req_id], starts[new.req_id] = len(rows), 0
            tables.append_block_ids(rows[new.req_id], new.block_ids, overwrite=True)
        for name, start, blocks in zip(
            old.req_ids, old.num_computed_tokens, old.new_block_ids, strict=True
        ):
            starts[name] = start
            if blocks:
                tables.append_block_ids(rows[name], blocks, overwrite=False)
        tables.apply_staged_writes()
        for name, count in step.num_scheduled_tokens.items():
            positions = torch.arange(count) + starts[name]
            slots = tables.compute_slot_mappings(
                torch.tensor([rows[name]]), torch.tensor([0, count]), positions, count
            )
            queued.append(lambda slots=slots: written.update((slots[0] // BLOCK).tolist()))
        if waits_for_each_step:
            wait()

    runner = MagicMock(
        vllm_config=engine.config,
        scheduler_config=engine.config.scheduler_config,
        speculative_config=engine.config.speculative_config,
        model_config=engine.config.model_config,
        kv_cache_config=engine.scheduler.kv_cache_config,
        block_tables=tables,
        decode_query_len=1 + DRAFTS,
        max_num_tokens=64,
        max_model_len=8 * BLOCK,
        is_pooling_model=False,
        is_encoder_decoder=False,
        extensible_kv_cache=None,
    )
    with warmup.preserve_serving_state(runner):
        warmup._warmup_kernels(runner, execute, lambda grammar: None)
    return sorted(written)


with (
    patch.object(torch.accelerator, "synchronize", wait),
    patch.multiple(
        buffer_utils,
        is_uva_available=lambda: True,
        UvaBuffer=shared_buffer,
        _apply_write_kernel=Queued(buffer_utils._apply_write_kernel),
    ),
    patch.object(
        block_table,
        "_compute_slot_mappings_kernel",
        Queued(block_table._compute_slot_mappings_kernel),
    ),
):
    prompt, lagging = blocks_written(True), blocks_written(False)
print(f"Old requests had the blocks {CACHED}, and the warm-up should write block 0 only.")
print(f"If the device keeps up it writes {prompt}, and if it lags {lagging}.")
assert prompt == [0] and set(lagging) & set(CACHED)
