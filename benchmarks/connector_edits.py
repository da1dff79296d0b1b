"""Edits of the connectors of vLLM 0.36.0, for `gate_edits.py` and `mutation.py`."""

# ruff: noqa: E501

import random
from pathlib import Path

from edits import Edit
from mutants import Mutant, all_mutants

V1 = "../distributed/kv_transfer/kv_connector/v1"
NIXL, OFFLOADING = f"{V1}/nixl", f"{V1}/offloading"

# Each puts back a defect that a release had, and that only a real worker half can show.
REVERTS: dict[str, Edit] = {
    "an expired lease hides behind a renewed one": [
        (f"{NIXL}/base_worker.py", r"for req_id, expires in self\._reqs_to_send\.items\(\)\n", "for req_id, expires in itertools.takewhile(lambda e: now >= e[1], self._reqs_to_send.items())\n"),
    ],
    "a stale lookup answers a newer one": [
        ("kv_offload/async_lookup.py", r" and state\.phase is not LookupPhase\.IN_FLIGHT:", ":"),
        ("kv_offload/async_lookup.py", r"(\n {16}if state is None) or state\.generation != generation", r"\1"),
        ("kv_offload/async_lookup.py", r"assert state\.phase is LookupPhase\.IN_FLIGHT", "pass"),
    ],
    "a retried store shifts the pages of a chunk": [
        (f"{OFFLOADING}/store_triggers/candidates.py", r"block_ids\[start \+ b\] == 0\b", "False"),
        (f"{OFFLOADING}/store_triggers/candidates.py", r"( +)(src_block_ids\.append\(block_id\)\n +num_group_blocks \+= 1)", r"\1if block_id == 0:\n\1    start_gpu_block_idx += not num_group_blocks\n\1    continue\n\1\2"),
    ],
}  # fmt: skip

# By their paths under `vllm/v1`, each with a pattern for the names of its classes and functions.
# Statistics, metrics, events and the backends that we have no fake for are left out.
SCHEDULER_HALVES = {
    **dict.fromkeys((f"{NIXL}/{name}_scheduler.py" for name in ("base", "pull", "push")), ""),
    f"{V1}/mooncake/mooncake_connector.py": "ConnectorScheduler$",
    **dict.fromkeys((f"{V1}/mooncake_store/{name}.py" for name in ("scheduler", "coordinator")), ""),
    **dict.fromkeys((f"{OFFLOADING}/{name}.py" for name in ("scheduler", "state")), ""),
    **dict.fromkeys((f"{OFFLOADING}/store_triggers/{n}.py" for n in ("on_compute", "candidates", "boundary")), ""),
    **dict.fromkeys((f"kv_offload/{name}.py" for name in ("cpu/manager", "tiering/manager", "async_lookup")), ""),
    "simple_kv_offload/manager.py": "",
}  # fmt: skip
WORKER_HALVES = {
    **dict.fromkeys((f"{NIXL}/{name}_worker.py" for name in ("base", "pull", "push")), ""),
    f"{V1}/mooncake/mooncake_connector.py": "ConnectorWorker$",
    f"{V1}/mooncake_store/worker.py": "",
    f"{OFFLOADING}/worker.py": "",
    "kv_offload/cpu/worker.py": "",
    **dict.fromkeys((f"simple_kv_offload/{name}.py" for name in ("worker", "copy_backend")), ""),
}


def mutants(release: Path, seed: int, size: int) -> list[Mutant]:
    """By turns, one of a scheduler half and one of a worker half."""
    choose, halves = random.Random(seed), (SCHEDULER_HALVES, WORKER_HALVES)
    samples = [
        choose.sample(all_mutants(release / "vllm/v1", files), size // 2) for files in halves
    ]
    return [mutant for pair in zip(*samples, strict=True) for mutant in pair]
