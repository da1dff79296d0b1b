"""Drives vLLM's own engine loop, with an executor that answers as the GPU model runner does."""

from collections import deque
from unittest.mock import MagicMock

from harness import Engine
from vllm.v1.engine.core import EngineCore
from vllm.v1.outputs import DraftTokenIds

engine = Engine(stages=2, method="eagle", drafts=3)
engine.add("a", 100, max_tokens=50)

core = MagicMock(scheduler=engine.scheduler, deferred_step=None, check_for_draft_tokens=True)
core.async_scheduling = engine.config.scheduler_config.async_scheduling
core.batch_queue, core.batch_queue_size = deque(), engine.config.max_concurrent_batches
core.is_mm_encoder_only = core.is_pooling_model = False
core._should_throttle_prefills.return_value = False
core._wait_for_new_request.return_value = True  # Return once the second step is sent.
executor = core.model_executor
executor.take_draft_token_ids.return_value = DraftTokenIds(["a"], [[-1, -1, -1]])

for _ in range(2):
    _, executed = EngineCore.step_with_batch_queue(core)
    EngineCore.post_step(core, executed)

step = executor.execute_model.call_args.args[0]
assert "a" in step.num_scheduled_tokens, "The request waits for its sampled token."
rows, drafts = step.num_scheduled_tokens["a"], step.scheduled_spec_decode_tokens["a"]
print(f"The second step has {rows} rows for {len(drafts)} drafts, and needs {len(drafts) + 1}.")
assert rows == len(drafts) == 3
