"""How much of a gate's search runs on the whole engine. The files that changed decide it."""

from collections.abc import Iterable

BELOW_THE_SCHEDULER = (
    "vllm/distributed/elastic_ep/",
    "vllm/forward_context.py",
    "vllm/model_executor/layers/attention",
    "vllm/model_executor/layers/mamba/",
    "vllm/v1/attention/",
    "vllm/v1/engine/core.py",
    "vllm/v1/executor/",
    "vllm/v1/outputs.py",
    "vllm/v1/sample/",
    "vllm/v1/structured_output/",
    "vllm/v1/worker/",
)
"""The simulated worker runs little or nothing of these."""
DEEP, SHALLOW = 25, 1
"""Percentages of the episodes."""


def runner_percent(changed: Iterable[str]) -> int:
    return DEEP if any(name.startswith(BELOW_THE_SCHEDULER) for name in changed) else SHALLOW
