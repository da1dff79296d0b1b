"""The pytest plugin. Every pytest run loads it, so it imports nothing until a test asks."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

if TYPE_CHECKING:
    from pagedcheck.adapters.trees.plugins import Plugins
    from pagedcheck.execution.pool import Pool

OpenPool = Callable[[str, "Plugins"], "Pool"]


class Nightly(NamedTuple):
    """What `--hypothesis-profile=nightly` asks for."""

    seed: int
    folder: Path
    """Of the example databases."""
    effort: int = 20
    """Budgets are this many times larger."""

    @property
    def options(self) -> str:
        return f"--hypothesis-profile=nightly --hypothesis-seed={self.seed}"


NIGHTLY = pytest.StashKey[Nightly]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pagedcheck").addoption(
        "--pagedcheck-vllm",
        metavar="V",
        help="The vLLM that pagedcheck's tests run on: a release, a folder, or 'installed'.",
    )


@pytest.hookimpl(tryfirst=True)  # Before Hypothesis's own plugin loads the profile.
def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--hypothesis-profile", None) != "nightly":
        return
    from hypothesis import settings
    from hypothesis.database import DirectoryBasedExampleDatabase
    from hypothesis.errors import InvalidArgument

    nightly = config.stash[NIGHTLY] = Nightly(_seed(config), config.rootpath / ".hypothesis")
    try:
        settings.get_profile("nightly")  # A conftest's own profile of that name stays.
    except InvalidArgument:
        # Under CI, Hypothesis turns the first two of these off unless a profile sets them.
        settings.register_profile(
            "nightly",
            derandomize=False,
            database=DirectoryBasedExampleDatabase(nightly.folder / "examples"),
            max_examples=100 * nightly.effort,
            deadline=None,
            print_blob=True,
        )


def _seed(config: pytest.Config) -> int:
    given = config.getoption("--hypothesis-seed")
    given = getattr(config, "workerinput", {}).get("pagedcheck_seed", given)
    try:
        return random.SystemRandom().randrange(1 << 30) if given is None else int(given)
    except ValueError:
        raise pytest.UsageError(f"--hypothesis-seed must be an integer, not {given!r}.") from None


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """xdist's workers all use the seed that is printed."""
    if NIGHTLY in node.config.stash:
        node.workerinput["pagedcheck_seed"] = node.config.stash[NIGHTLY].seed


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if NIGHTLY in config.stash:
        terminalreporter.write_line(f"pagedcheck: to repeat, pass {config.stash[NIGHTLY].options}")


def pytest_report_header(config: pytest.Config) -> list[str]:
    """Also at the start, in case the run is killed."""
    return [f"pagedcheck: {config.stash[NIGHTLY].options}"] if NIGHTLY in config.stash else []


@pytest.fixture(scope="session")
def _pagedcheck_pools(pytestconfig: pytest.Config) -> Iterator[OpenPool]:
    """Starts each tree's server once, and stops them all at the end."""
    from pagedcheck.cli.commands.actions import choose_target
    from pagedcheck.execution.pool import Pool, default_jobs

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
