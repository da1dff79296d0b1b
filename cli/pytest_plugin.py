"""The pytest plugin. Every pytest run loads it, so it imports nothing until a test asks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pagedcheck.adapters.plugins import Plugins
    from pagedcheck.properties.pool import Pool

OpenPool = Callable[[str, "Plugins"], "Pool"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pagedcheck").addoption(
        "--pagedcheck-vllm",
        metavar="V",
        help="The vLLM that pagedcheck's tests run on: a release, a folder, or 'installed'.",
    )


@pytest.fixture(scope="session")
def _pagedcheck_pools(pytestconfig: pytest.Config) -> Iterator[OpenPool]:
    """Starts each tree's server once, and stops them all at the end."""
    from pagedcheck.cli.actions import choose_target
    from pagedcheck.properties.pool import Pool, default_jobs

    # Under xdist the test processes already fill the cores.
    jobs = 1 if hasattr(pytestconfig, "workerinput") else default_jobs()
    pools: dict[object, Pool] = {}
    with ExitStack() as stack:

        def open_pool(vllm: str, plugins: "Plugins") -> Pool:
            name = pytestconfig.getoption("--pagedcheck-vllm") or vllm
            if (name, plugins) not in pools:
                target = choose_target(name, plugins, lambda *_: None)
                pools[name, plugins] = stack.enter_context(Pool(target, jobs))
            return pools[name, plugins]

        yield open_pool
