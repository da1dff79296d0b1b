import importlib.metadata
import os

os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="", VLLM_NO_USAGE_STATS="1")
installed = importlib.metadata.version  # vLLM keeps Triton only if it finds itself installed.
importlib.metadata.version = lambda name: "0" if name == "vllm" else installed(name)


def redone(drafts_run, modules=3, start=10):
    """The earlier positions that the drafter computes again, when its first draft was wrong."""
    from types import SimpleNamespace

    import torch
    from vllm.v1.worker.gpu.spec_decode.multi_module_mtp.speculator import prepare_input_buffers

    def ints(*values):
        return torch.tensor(values, dtype=torch.int32)

    rows = 1 + drafts_run
    batch = SimpleNamespace(
        input_ids=ints(*[5] * rows),
        positions=torch.arange(start, start + rows),
        idx_mapping=ints(0),
        seq_lens=ints(start + rows),
    )
    buffers = SimpleNamespace(
        input_ids=ints(*[0] * rows),
        positions=torch.full((rows,), start),
        seq_lens=ints(0),
        query_start_loc=ints(0, rows),
    )
    prepare_input_buffers(
        num_reqs=1,
        input_batch=batch,
        cached_draft_input_ids=ints([5] * (modules - 1)),
        num_cached_tokens=ints(modules - 1),
        num_sampled=ints(1),
        num_rejected=ints(drafts_run),  # As the sampler counts: rows run, less tokens sampled.
        last_sampled=ints(6),
        next_prefill_tokens=ints(*[[0]] * modules),
        draft_input_id_overrides=torch.zeros(1, modules - 1, dtype=torch.int64),
        input_buffers=buffers,
        last_token_indices=ints(0),
        max_num_reqs=1,
        num_speculative_steps=modules,
    )
    return [position for position in buffers.positions.tolist() if position < start]


whole, cut = redone(drafts_run=3), redone(drafts_run=1)
print("The KV of positions 8 and 9 rests on a wrong draft.")
print(f"With all 3 drafts scheduled the drafter redoes {whole}, and with 1 it redoes {cut}.")
assert (whole, cut) == ([8, 9], [])
