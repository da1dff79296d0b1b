"""The scopes of the exhaustive search: the smallest sizes at which each feature does something."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from pagedcheck.properties.exhaustive.explore import Scope
from pagedcheck.properties.exhaustive.limits import MAX_REQUESTS
from pagedcheck.spec.config import CacheGroup, Config, ConnectorConfig, NodeConfig
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.room import make_room
from pagedcheck.spec.scenario import Arrive, Scenario

BLOCK_SIZE = 2

# They share a block, end on and off a block edge, and don't all fit in the smallest legal pool.
_REQUESTS = (
    Arrive("a", (10, 11, 12), max_tokens=3, priority=1, accepts=(1, 0)),
    Arrive("b", (10, 11, 1, 13), max_tokens=2, stop_at=1),
    Arrive("c", (10, 11, 12), priority=2),
)
_FULL = CacheGroup("full", BLOCK_SIZE)
_NODE = NodeConfig(0, 3, 2, prefix_cache=True, chunked_prefill=True, admit_whole_prompt=False)


def _config(*groups: CacheGroup, node: dict[str, Any] | None = None, **rest: Any) -> Config:
    return make_room(Config(7, (_FULL, *groups), replace(_NODE, **node or {}), **rest))


def built_in(num_requests: int, names: Collection[str] = ()) -> list[Scope]:
    """Those named, or all."""
    every = {scope.name: scope for scope in _every_scope(num_requests)}
    for name in names:
        if name not in every:
            raise UsageError(f"Unknown scope {name!r}. Choose from: {', '.join(every)}.")
    return [scope for name, scope in every.items() if not names or name in names]


def _every_scope(num_requests: int) -> list[Scope]:
    plain = _REQUESTS[:num_requests]
    loaded = tuple(replace(request, external_tokens=3) for request in plain)
    split = tuple(
        replace(request, disaggregated=True, max_tokens=1, stop_at=None) for request in plain
    )
    drafting, queued = {"num_drafts": 1}, {"async_steps": 1}
    simulated = ConnectorConfig("simulated", "kv_both", delay_sends="finished")
    pair = _config(
        node=drafting,
        drafter="eagle",
        prefill=replace(_NODE, token_budget=4, **drafting),
        connector=ConnectorConfig("nixl-pull"),
    )
    return [
        Scope("connector", _config(node=queued, connector=simulated), loaded),
        Scope("pd", pair, split, aborts=0),
        Scope("prefix-cache", _config(), plain),
        Scope("priority", _config(node={"priority": True}), plain),
        Scope("async", _config(node=queued), plain),
        Scope("spec", _config(node=drafting | queued, drafter="eagle"), plain),
        Scope("sliding-window", _config(CacheGroup("sliding-window", BLOCK_SIZE, 2)), plain),
        Scope("mamba", _config(CacheGroup("mamba", BLOCK_SIZE)), plain),
    ]


def from_scenario(name: str, scenario: Scenario) -> Scope:
    """Its configuration and its requests, in every order and not just its own."""
    if not 1 <= len(scenario.arrivals) <= MAX_REQUESTS:
        raise UsageError(
            f"{name} has {len(scenario.arrivals)} requests. Every order can be tried for 1 to"
            f" {MAX_REQUESTS}."
        )
    config, connector = scenario.config, scenario.config.connector
    # Both make decisions depend on step numbers, which merging states leaves out.
    if any(node.pipeline_stages > 1 and node.async_steps for node in config.nodes.values()):
        raise UsageError(
            f"{name} has async scheduling in a pipeline, whose states can't be merged."
        )
    has_failure = any(arrive.load_failure != "none" for arrive in scenario.arrivals)
    if connector and connector.sync_loads and has_failure:
        raise UsageError(f"{name} has a synchronous load that fails, whose states can't be merged.")
    return Scope(name, config, tuple(scenario.arrivals))
