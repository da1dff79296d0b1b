from types import SimpleNamespace
from unittest.mock import patch

import torch
from harness import Engine
from sessions import emit, speak
from vllm.v1.outputs import DraftTokenIds
from vllm.v1.worker.gpu.model_states.default import DefaultModelState
from vllm.v1.worker.gpu.model_states.mamba_hybrid import MambaHybridModelState

BLOCK = 1024


def entry_read_by_next_turn(caching, prompt_len, sampled):
    """A turn ends on a step that verifies 3 drafts. Returns the entry of the Mamba block table
    that holds its state, and the entry at which the worker looks for it.
    """
    engine = Engine(("full", "mamba"), BLOCK, caching=caching, method="ngram", drafts=3)
    session = speak(engine, "a", range(100, 100 + prompt_len), max_tokens=1 + len(sampled))
    while not session.num_output_tokens:
        engine.step()
    engine.scheduler.update_draft_token_ids(DraftTokenIds(["a"], [[1, 2, 3]]))
    last = engine.launch()
    assert last.num_scheduled_tokens == {"a": 4}
    emit(engine, last, sampled)
    speak(engine, "a", range(200, 210))
    step = engine.launch()
    assert not step.preempted_req_ids, "The session is recomputed."
    assert not step.kv_cache_block_copies

    # The two values that the kernels leave in the request's slot, by their source.
    column = (prompt_len + 4 - 1) // BLOCK if caching else 0
    worker = object.__new__(MambaHybridModelState)
    worker.prefix_caching = caching
    worker.cache_config = SimpleNamespace(mamba_block_size=BLOCK)
    worker._mamba_state_idx_gpu = torch.tensor([column])
    worker.num_accepted_tokens_gpu = torch.tensor([len(sampled)])

    def entry():
        return int(worker._mamba_state_idx_gpu + worker.num_accepted_tokens_gpu - 1)

    live = entry()
    with patch.object(DefaultModelState, "add_request"):  # Rotary and multimodal state.
        worker.add_request(0, step.scheduled_new_reqs[0])
    print(f"{len(sampled) - 1} drafts accepted: the state is in entry {live}, read at {entry()}.")
    return live, entry()


assert entry_read_by_next_turn(False, 20, [1, 2, 9]) == (2, 0)
assert entry_read_by_next_turn(True, BLOCK - 2, [9]) == (1, 0)
