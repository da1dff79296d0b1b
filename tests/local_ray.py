"""A Ray cluster on the loopback interface that contacts nothing else.

    python tests/local_ray.py FOLDER NODES

It prints its address, and runs until its standard input closes. Give it and its clients the same
RAY_AUTH_TOKEN.
"""

import os
import sys
import time
from pathlib import Path
from unittest.mock import patch


def main(folder, nodes):
    os.environ.update(
        HOME=str(folder),
        RAY_TMPDIR=str(folder),
        # Bind to loopback, and don't look for the route to a public DNS server.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="",
        # On a busy machine Ray would give up on a process that is only slow.
        RAY_gcs_server_port_wait_time_s="600",
        RAY_agent_register_timeout_ms="600000",
        RAY_worker_register_timeout_seconds="600",
        RAY_health_check_timeout_ms="600000",
    )
    # With statistics and the dashboard off, Ray's API server still reports that they are off, and
    # asks the clouds' metadata addresses where it runs, unless it has no URL and this file.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")

    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    options = {
        "node_ip_address": "127.0.0.1",
        "num_cpus": 1,
        # Only a node that finds a TPU asks Google's metadata address about it.
        "resources": {"TPU": 0},
        "include_dashboard": False,
        "include_log_monitor": False,
        "no_monitor": True,
    }
    try:
        with patch.object(Node, "start_api_server"):  # Nothing here needs it.
            for _ in range(nodes):
                cluster.add_node(**options)
        # A node is listed before its CPU is, and a client takes only the CPUs that it sees.
        free = cluster.global_state.available_resources_per_node
        while sum(node.get("CPU", 0) for node in free().values()) < nodes:
            time.sleep(0.05)
        print(cluster.address, flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
