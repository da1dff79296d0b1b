"""Ways in which a run could blame the scheduler for pagedcheck's own limits."""

import resource
import subprocess

import pytest
from scenarios import arrive, node, scenario

from pagedcheck.spec.config import CacheGroup, Config
from pagedcheck.spec.scenario import Scenario
from pagedcheck.spec.trace import Trace, dumps


@pytest.fixture
def replay(command, tmp_path):
    def run(episode, megabytes=1000):
        (path := tmp_path / "trace.json").write_text(dumps(Trace.of(episode)))
        return subprocess.run(
            [command, "replay", path],
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, [megabytes << 20] * 2),
        )

    return run


def long_answer(tokens):
    roomy = node(num_blocks=tokens // 16 + 10, token_budget=tokens + 16)
    config = Config(tokens + 16, (CacheGroup("full", 16),), roomy)
    return Scenario(config, (arrive("a", 1, max_tokens=tokens),))


def test_thousands_of_arrivals_are_no_hang(replay):
    requests = (arrive(f"r{number}", 2) for number in range(2000))
    crowd = scenario(*requests, main=node(num_blocks=2001, token_budget=4000, max_requests=2000))
    assert replay(crowd).returncode == 0


def test_a_long_answer_takes_little_memory(replay):
    assert replay(long_answer(10_000), megabytes=250).returncode == 0


def test_running_out_of_memory_is_no_violation(replay):
    done = replay(long_answer(10_000), megabytes=60)
    assert done.returncode == 3 and "pagedcheck ran out of memory" in done.stderr


def test_a_trace_past_a_limit_is_refused(replay):
    done = replay(long_answer(40_000))
    assert done.returncode == 2 and "max_model_len" in done.stderr
