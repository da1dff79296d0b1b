"""Settings that few deployments change."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import ADMISSION_SWITCHES, Config, NodeConfig
from pagedcheck.spec.features.base import Deployment, Feature, Option, Workload
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.room import make_room
from pagedcheck.spec.scenario import Arrive, Scenario


class AdmissionSwitches(Feature):
    """The watermark, cache-aware order, limits on loads, active requests and scheduled tokens, and
    the adaptive threshold.
    """

    name, frequency, keys = "admission", "side", [f"node.{name}" for name in ADMISSION_SWITCHES]
    options = [Option(n.replace("_", "-"), f"node.{n}", "paired") for n in ADMISSION_SWITCHES]

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        switches: dict[str, Any] = {
            "watermark": choose.pick((10, 30, 60)),
            "cache_aware_window": choose.integer(2, 4),
            "max_active_requests": choose.integer(1, node.max_requests),
            "max_loads": choose.integer(1, 2),
            "max_loads_per_step": choose.integer(1, 2),
            "adaptive_threshold": True,
            "max_scheduled_tokens": choose.integer(1, 2 * drawn.block_size),
        }
        surely = choose.pick(ADMISSION_SWITCHES)
        chosen = {k: v for k, v in switches.items() if k == surely or choose.chance(25)}
        usage = choose.pick((50, 0)) if "cache_aware_window" in chosen else node.cache_aware_usage
        return replace(node, **chosen, cache_aware_usage=usage)


@lru_cache(maxsize=64)
def _tight_limits(config: Config) -> tuple[bool, ...]:
    layouts = [Layout(config, name) for name in config.nodes]
    tight = ((each.has_tight_pool, each.has_tight_budget, each.has_long_drafts) for each in layouts)
    return tuple(map(any, zip(*tight, strict=True)))


class TightLimits(Feature):
    """Pools and budgets around the least that vLLM starts with, and drafts that fill a block of
    states.
    """

    name, frequency = "tight-limits", "optional"
    options = (
        Option("tight-pool", lambda scenario: _tight_limits(scenario.config)[0]),
        Option("tight-budget", lambda scenario: _tight_limits(scenario.config)[1], "precondition"),
        Option("long-drafts", lambda scenario: _tight_limits(scenario.config)[2], "precondition"),
    )

    def is_in(self, scenario: Scenario) -> object:
        return any(_tight_limits(scenario.config))

    def draw_limits(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        if config.has_group("mamba") and choose.chance(25):
            return config
        layout = Layout(config, choose.pick(tuple(config.nodes)))
        least, has_slack = layout.min_budget, layout.start_up_blocks < layout.min_blocks
        if "admission" in drawn.features and least > 1 and choose.chance(30 if has_slack else 90):
            limit = {"max_scheduled_tokens": choose.integer(max(least // 2, 1), least - 1)}
        elif layout.lookahead.slots and choose.chance(20 if has_slack else 80):
            limit = {"token_budget": least - 1}
        else:
            blocks = layout.start_up_blocks + choose.pick((0, 0, 0, 0, 1, -1))
            limit = {"num_blocks": max(blocks, 1)}
        return replace(config, **{layout.name: replace(layout.node, **limit)})

    def simpler(self, scenario: Scenario) -> Iterator[Scenario]:
        for name, roomy in make_room(scenario.config).nodes.items():
            yield scenario.with_config(**{name: replace(roomy, num_blocks=roomy.num_blocks + 1)})


class EngineOptions(Feature):
    """Another hash function, the pipeline's microbatches, and the hold on prefills."""

    name, frequency = "engine-options", "optional"
    keys = ("node.hash_algorithm", "node.microbatch_tokens", "node.prefill_hold")
    options = (Option("prefill-hold", "node.prefill_hold", "paired", never_with=("pipeline",)),)

    def draw_node(self, choose: Choices, drawn: Deployment, node: NodeConfig) -> NodeConfig:
        if choose.chance(30):
            return replace(node, hash_algorithm="sha256_cbor")
        if node.pipeline_stages > 1:
            return replace(node, microbatch_tokens=choose.integer(1, 2 * drawn.block_size))
        return replace(node, prefill_hold=True)


class SchedulerClasses(Feature):
    """vLLM's prefix-LM and diffusion schedulers."""

    name, frequency = "scheduler-classes", "optional"
    keys, other_keys = ("node.scheduler",), ("arrive.prefix_len",)
    options = (Option("prefix-lm", "arrive.prefix_len", "precondition"),)

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        config = config.on_nodes(scheduler=choose.pick(("prefix-lm", "prefix-lm", "diffusion")))
        caches_states = config.main.prefix_cache and config.has_group("mamba")
        if config.main.scheduler == "prefix-lm" and not caches_states and choose.chance(70):
            # As its models do, since a prefix must be computed in one step.
            return config.on_nodes(chunked_prefill=False, admit_whole_prompt=True)
        return config

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        config, earlier, length = workload.config, workload.earlier, len(arrive.prompt)
        nodes = config.nodes.values()
        is_whole = all(node.scheduler == "prefix-lm" and not node.chunked_prefill for node in nodes)
        is_plain = config.emits_tokens and not (arrive.turns or arrive.media)
        if not (is_whole and is_plain and choose.chance(70)):
            return arrive
        shared = earlier.prefix_len if earlier is not None and choose.chance(70) else 0
        return replace(arrive, prefix_len=min(shared or workload.near_edge(choose, length), length))
