"""How the scheduler fills its steps."""

from collections.abc import Iterator
from typing import get_args

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import Config, NodeConfig
from pagedcheck.spec.drafters import Drafter, Lookahead, lookahead
from pagedcheck.spec.features.base import Deployment, EventKind, Feature, Option, Workload
from pagedcheck.spec.scenario import Arrive, Scenario


class PrefixCache(Feature):
    """Prefix caching, with sparse retention on hybrid models."""

    name, frequency, exercised_by = "prefix-cache", "common", ("prefix hit",)
    keys = ("node.prefix_cache",)
    other_keys = (
        "node.retention_interval",
        "node.kv_events",
        "config.match_unit",
        "config.chunk_alignment",
    )

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        is_sparse = not drawn.features.isdisjoint(("sliding-window", "mamba", "draft-window"))
        intervals = (None, 0, None, 0, 2 * drawn.block_size) if is_sparse else (None,)
        return replace(node, prefix_cache=True, retention_interval=choose.pick(intervals))


class ChunkedPrefill(Feature):
    """Chunked prefill, the long-prefill threshold, and admission without the whole prompt."""

    name, frequency, exercised_by = "chunked-prefill", "common", ("chunked prompt",)
    keys = ("node.chunked_prefill",)
    other_keys = ("node.long_prefill_threshold", "node.admit_whole_prompt")
    options = (
        Option("prefill-threshold", "node.long_prefill_threshold"),
        Option(
            "partial-reservation", "node.admit_whole_prompt", "paired", never_with=("hisparse",)
        ),
    )

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        threshold = choose.integer(1, 3 * drawn.block_size) if choose.chance(40) else 0
        node = replace(node, chunked_prefill=True, long_prefill_threshold=threshold)
        return replace(node, admit_whole_prompt=not choose.chance(40))


class Priority(Feature):
    """Priority scheduling."""

    name, exercised_by = "priority", ("preemption",)
    keys, other_keys = ("node.priority",), ("arrive.priority",)

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        return replace(node, priority=True)

    def draw_events(self, choose: Choices, workload: Workload) -> list[EventKind]:
        # Priority changes most when each newcomer outranks those that are already running.
        workload.ever_more_urgent = choose.chance(50)
        return []

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        rank = max(9 - len(workload.arrivals), 0)
        return replace(arrive, priority=rank if workload.ever_more_urgent else choose.integer(0, 2))


class Async(Feature):
    """Async scheduling, one or two steps ahead."""

    name, frequency, exercised_by = "async", "common", ("overlapping steps",)
    keys = ("node.async_steps",)

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        is_deep = "pipeline" not in drawn.features and choose.chance(20)
        return replace(node, async_steps=2 if is_deep else 1)


class Pipeline(Feature):
    """Two or three pipeline stages."""

    name, keys, exercised_by = "pipeline", ("node.pipeline_stages",), ("overlapping steps",)

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        return replace(node, pipeline_stages=2 if node.async_steps else choose.pick((2, 2, 3)))

    def simpler(self, scenario: Scenario) -> Iterator[Scenario]:
        yield from super().simpler(scenario)
        # Async scheduling is the plainer way to have steps in flight.
        for steps in (1, 2) if scenario.config.main.async_steps else ():
            yield scenario.on_nodes(pipeline_stages=1, async_steps=steps)


def _ahead(scenario: Scenario) -> Lookahead:
    config = scenario.config
    return lookahead(config.drafter, max(node.num_drafts for node in config.nodes.values()))


def _is_one_sided(scenario: Scenario) -> bool:
    nodes = scenario.config.nodes.values()
    return _ahead(scenario).slots > 0 and not all(node.num_drafts for node in nodes)


class Speculation(Feature):
    """Ten drafters, with 1 to 4 drafts."""

    name, frequency, exercised_by = "spec", "common", ("accepted draft", "rejected draft")
    keys, other_keys = ("config.drafter",), ("node.num_drafts", "node.dynamic_drafts")
    drafters = get_args(Drafter)
    _windows = ("draft-window", "reference-window")
    options = (
        Option("draft-slots", lambda scenario: _ahead(scenario).slots, "precondition"),
        Option("draft-lookahead", lambda scenario: _ahead(scenario).depth, never_with=_windows),
        Option("deep-lookahead", lambda scenario: _ahead(scenario).depth > 1, never_with=_windows),
        Option("one-sided-drafter", _is_one_sided, "precondition"),
    )

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        # Real blocks of states are hundreds of tokens, and no step's drafts fill one.
        caches_states = {"mamba", "prefix-cache"} <= drawn.features
        is_limited = caches_states and "tight-limits" not in drawn.features
        most = min(4, drawn.block_size // drawn.ranks - 1) if is_limited else 4
        return replace(node, num_drafts=choose.integer(1, most))

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        return replace(config, drafter=drawn.drafter)

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        def counts() -> tuple[int, ...]:
            length = choose.integer(1, 3)
            return tuple(choose.integer(0, workload.num_drafts) for _ in range(length))

        return replace(arrive, accepts=counts(), proposes=counts() if choose.chance(40) else ())

    def simpler(self, scenario: Scenario) -> Iterator[Scenario]:
        yield from super().simpler(scenario)
        yield from (scenario.with_config(drafter=drafter) for drafter in self.drafters)


class DynamicDrafts(Feature):
    """A number of drafts that follows the batch size."""

    name, frequency, keys, needs = "dynamic-drafts", "side", ("node.dynamic_drafts",), ("spec",)

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        return replace(node, dynamic_drafts=True)
