"""How much of a gate's search runs on the whole engine, or on one connector. The files that changed
decide it.
"""

from collections.abc import Iterable

from pagedcheck.spec.config import PD_CONNECTORS, STORE_CONNECTORS, ConnectorKind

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


_V1 = "vllm/distributed/kv_transfer/kv_connector/v1"
CONNECTORS_IN: dict[str, tuple[ConnectorKind, ...]] = {
    f"{_V1}/nixl/pull": ("nixl-pull",),
    f"{_V1}/nixl/push": ("nixl-push",),
    f"{_V1}/nixl": ("nixl-pull", "nixl-push"),
    f"{_V1}/mooncake_store": ("mooncake-store",),
    f"{_V1}/mooncake/store": ("mooncake-store",),
    f"{_V1}/mooncake": ("mooncake",),
    f"{_V1}/offloading": ("offloading",),
    f"{_V1}/simple_cpu_offload": ("simple-offload",),
    "vllm/v1/kv_offload/": ("offloading",),
    "vllm/v1/simple_kv_offload/": ("simple-offload",),
    "vllm/distributed/kv_transfer/": (*PD_CONNECTORS, *STORE_CONNECTORS),
}
"""By the start of a path. The first that fits counts."""


def connectors_in(changed: Iterable[str]) -> tuple[ConnectorKind, ...]:
    found = (next((k for p, k in CONNECTORS_IN.items() if n.startswith(p)), ()) for n in changed)
    return tuple(sorted({kind for kinds in found for kind in kinds}))


def runner_percent(changed: Iterable[str]) -> int:
    return DEEP if any(name.startswith(BELOW_THE_SCHEDULER) for name in changed) else SHALLOW
