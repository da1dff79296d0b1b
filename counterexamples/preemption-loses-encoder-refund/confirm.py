"""A step reports the encoder tokens of a request that it has preempted."""

from harness import Engine

engine = Engine(
    num_blocks=8,
    max_model_len=112,
    max_num_batched_tokens=64,
    max_num_seqs=4,
    long_prefill_token_threshold=16,
    scheduler_reserve_full_isl=False,
    policy="priority",
    max_image=8,
)
engine.add("victim", 110, priority=1, images=[(80, 8)])
engine.step()
engine.add("urgent", 48, images=[(16, 8)])
engine.step()
engine.scheduler.collect_stats = True
engine.config.observability_config.enable_logging_iteration_details = True
step = engine.launch()
reported = step.iteration_details.num_encoder_output_tokens
print(f"The step encodes {step.scheduled_encoder_inputs}, of 8 tokens, and reports {reported}.")
assert step.preempted_req_ids == {"victim"}
assert (step.scheduled_encoder_inputs, reported) == ({"urgent": [0]}, 16)
