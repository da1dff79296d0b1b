"""A pool whose workers are on the nodes of a Ray cluster.

Its server is a Ray driver (`cluster_driver`). So the command's own process never imports Ray, which
would take over its signals, write to its streams, and end it if the cluster's head were lost.
"""

import importlib.util
import re
import socket
import tempfile
from concurrent.futures import TimeoutError as FutureTimeout
from pathlib import Path

from pagedcheck.execution.archive import stage
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck, UsageError

REACH_SECONDS = 10
JOIN_SECONDS = 90


class Cluster(Pool):
    _SERVER = "pagedcheck.execution.cluster_driver"
    _ENVIRONMENT = {
        # Despite its name: otherwise Ray finds its own address by the route to a public DNS server.
        # A driver has no need to, as it takes the address of the node that it runs on.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # All that is staged must arrive, also under `ray job submit` with a folder of its own.
        "RAY_RUNTIME_ENV_IGNORE_GITIGNORE": "1",
        "RAY_OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES": "",
        "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",
    }

    def __init__(self, target: Target, address: str, jobs: int | None = None) -> None:
        """Takes every CPU that is free, or at most `jobs` of them."""
        self.address, self._limit = address, jobs
        # The driver uploads this folder as it joins.
        with tempfile.TemporaryDirectory(prefix="pagedcheck-") as self._folder:
            super().__init__(target)
            try:
                self.jobs = self._started.result(JOIN_SECONDS)
            except BaseException as error:
                self.close()
                if isinstance(error, FutureTimeout):
                    raise CouldNotCheck(
                        f"No Ray cluster at {address} let this machine join in {JOIN_SECONDS} s."
                        " Is that the port of its head, and is this machine one of its nodes?"
                    ) from None
                raise

    def _request(self) -> object:
        endpoint = _endpoint(self.address)
        if importlib.util.find_spec("ray") is None:
            raise CouldNotCheck(
                "--ray needs the package 'ray'. Install pagedcheck with its ray extra:"
                " pip install '.[ray]' in its checkout."
            )
        target = stage(self.target, Path(self._folder))
        if endpoint is not None:
            try:  # Ray itself would try for many minutes.
                socket.create_connection(endpoint, REACH_SECONDS).close()
            except (OSError, UnicodeError) as error:
                raise CouldNotCheck(f"Could not reach Ray at {self.address}: {error}.") from error
        return self.address, self._folder, target, self._limit


def _endpoint(address: str) -> tuple[str, int] | None:
    """None if Ray is to find the cluster itself."""
    if address == "auto":
        return None
    match = re.fullmatch(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):([0-9]{1,5})", address)
    if match is None or not 0 < int(match[2]) < 1 << 16:
        raise UsageError(
            f"--ray takes HOST:PORT of the cluster's head, or 'auto', and not {address!r}."
            " Run the command on one of the cluster's nodes."
        )
    return match[1].strip("[]"), int(match[2])
