"""A one-token prompt and its placeholder drafts reach the recurrent layer as one prefill."""

from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import numpy as np
import torch
from harness import Engine, kv
from vllm.config import CUDAGraphMode
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.attention.backends.gdn_attn import GDNAttentionMetadataBuilder
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.model_states import mamba_hybrid

DRAFTS, CPU = 3, torch.device("cpu")


def runner_batch(step, prompts, computed):
    """The runner's view of a step. The lists are by row, and 'old' has the first."""
    rows = SimpleNamespace(
        req_id_to_index={"old": 0, "new": 1},
        prefill_len=SimpleNamespace(np=np.array(prompts)),
        num_computed_prefill_tokens=np.minimum(prompts, computed),
    )
    unused = dict.fromkeys(("adaptive_verification", "pcp_manager", "use_pp"))
    runner = SimpleNamespace(req_states=rows, decode_query_len=1 + DRAFTS, **unused)
    state, _ = GPUModelRunner.gather_batch_req_state(runner, step, False)
    starts = np.cumsum([0, *state.num_scheduled_tokens], dtype=np.int32)
    lengths = torch.tensor(np.array(computed)[state.idx_mapping_np] + state.num_scheduled_tokens)
    return MagicMock(
        **state._asdict(),
        num_reqs=len(state.req_ids),
        num_draft_tokens_per_req=state.num_draft_tokens_np,
        idx_mapping=torch.tensor(state.idx_mapping_np),
        query_start_loc=torch.tensor(starts),
        query_start_loc_np=starts,
        seq_lens=lengths,
        seq_lens_cpu_upper_bound=lengths,
        max_query_len=None,
    )


def layer_metadata(config, batch):
    """What a Gated DeltaNet layer gets for that batch."""
    model_state = MagicMock(
        vllm_config=config,
        num_speculative_tokens=DRAFTS,
        num_accepted_tokens_gpu=torch.ones(2, dtype=torch.int32),
        prefix_caching=False,
        _mamba_num_accepted_tokens_batch=None,
        _use_replayssm_trackers=False,
    )
    with patch.object(mamba_hybrid, "build_attn_metadata") as build:
        mamba_hybrid.MambaHybridModelState.prepare_attn(
            model_state, batch, CUDAGraphMode.NONE, (), None, [], None
        )
    given = build.call_args.kwargs
    kinds = given["model_specific_attn_metadata"]
    common = CommonAttentionMetadata(
        query_start_loc=batch.query_start_loc,
        query_start_loc_cpu=batch.query_start_loc,
        seq_lens=batch.seq_lens,
        seq_lens_cpu_upper_bound=batch.seq_lens,
        num_reqs=batch.num_reqs,
        num_actual_tokens=batch.num_tokens,
        max_query_len=given["max_query_len"],
        max_seq_len=given["max_seq_len"],
        block_table_tensor=torch.arange(1, 1 + 2 * (1 + DRAFTS), dtype=torch.int32).view(2, -1),
        slot_mapping=None,
        is_prefilling=kinds.is_prefilling,
    )
    spec = kv.MambaSpec(block_size=4096, shapes=((1, 8),), dtypes=(torch.float16,))
    builder = GDNAttentionMetadataBuilder(spec, ["layer"], config, CPU)
    return builder.build(0, common, **kinds.get_extra_attn_kwargs(builder, batch.num_reqs))


def surplus(prompt):
    """The tokens in a new request's state that the scheduler does not count."""
    engine = Engine(groups=("full", "mamba"), method="mtp", drafts=DRAFTS)
    engine.add("old", 8, max_tokens=9)
    engine.step()
    new = engine.add("new", prompt, max_tokens=9)
    step = engine.launch()
    drafts = step.scheduled_spec_decode_tokens.get("new", [])
    metadata = layer_metadata(engine.config, runner_batch(step, [8, prompt], [8, 0]))
    assert (metadata.num_spec_decodes, metadata.num_prefills) == (1, 1)
    engine.retire(step)
    print(
        f"Prompt of {prompt}, with the drafts {drafts}: the layer prefills"
        f" {metadata.num_prefill_tokens} tokens, and the request resumes after"
        f" {new.num_computed_tokens}."
    )
    return metadata.num_prefill_tokens - new.num_computed_tokens


assert surplus(1) == DRAFTS
assert surplus(2) == 0
