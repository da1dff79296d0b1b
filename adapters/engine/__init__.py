"""vLLM's whole engine, for the feature `runner`: its loop, executor, worker and model runner.

Only two things are ours. `device` stands in for a GPU, and `model` for the model's arithmetic.
"""
