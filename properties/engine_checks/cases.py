"""The runs in which the real runner and the simulated worker are compared."""

from typing import NamedTuple

from pagedcheck.spec.config import CacheGroup, Config, NodeConfig
from pagedcheck.spec.drafters import Drafter, lookahead
from pagedcheck.spec.scenario import Arrive, Scenario, Tick, text_token

BLOCK_SIZE = 16
FULL = CacheGroup("full", BLOCK_SIZE)
WINDOW = CacheGroup("sliding-window", BLOCK_SIZE, window=12)
MAMBA = CacheGroup("mamba", BLOCK_SIZE)


class RunnerCase(NamedTuple):
    name: str
    scenario: Scenario
    needs: tuple[str, ...] = ()
    """Situations without which its agreement would say too little."""


def text(length: int, skip: int = 0) -> tuple[int, ...]:
    return tuple(text_token(skip + position) for position in range(length))


def _case(
    name: str,
    groups: tuple[CacheGroup, ...] = (FULL,),
    drafter: Drafter | None = None,
    async_steps: int = 0,
    max_model_len: int = 37,
) -> RunnerCase:
    """`a` comes in chunks and decodes into a third block, up to the context limit. `b` hits its
    first block with as little as possible left. `c` fills the pool, so that one has to give way.
    """
    num_drafts = 2 if drafter else 0
    events = (
        Arrive("a", text(26), max_tokens=11, accepts=(2, 0, 1)),
        Tick(2),
        Arrive(
            "b",
            text(BLOCK_SIZE + max(lookahead(drafter, num_drafts).depth, 1)),
            max_tokens=9,
            accepts=(1, 2),
        ),
        Arrive("c", text(4, skip=50), max_tokens=9),
    )
    node = NodeConfig(
        num_blocks=1 + 4 * len(groups),
        token_budget=20,
        max_requests=3,
        prefix_cache=True,
        chunked_prefill=True,
        async_steps=async_steps,
        num_drafts=num_drafts,
    )
    needs = ["chunked prompt", "prefix hit", "preemption"]
    if drafter:
        # The text never repeats itself, so a drafter that looks for repeats finds none.
        needs += ["rejected draft", *["accepted draft"] * (drafter != "ngram")]
    if async_steps:
        needs += ["overlapping steps"]
    config = Config(max_model_len, groups, node, drafter=drafter)
    return RunnerCase(name, Scenario(config, events), tuple(needs))


CASES = (
    _case("full attention"),
    _case("sliding window, async", (FULL, WINDOW), async_steps=1),
    _case("mamba, async", (FULL, MAMBA), async_steps=1),
    _case("ngram", drafter="ngram"),
    _case("eagle, async", drafter="eagle", async_steps=1),
    _case("draft model", drafter="draft-model"),
    _case("dflash", drafter="dflash"),
    # Clear of the context limit, where the scheduler cuts drafts short. See
    # counterexamples/cut-drafts-leave-stale-mtp-kv.
    _case("multi-module mtp, async", drafter="multi-module-mtp", async_steps=1, max_model_len=48),
)
