"""Starts vLLM's `EngineCore` over workers that only describe their layers.

So vLLM's own planner makes the cache config, and its own start-up checks judge the pool. What the
engine hands to its scheduler is kept, and each episode gets a fresh scheduler made from that.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from vllm.v1.engine import core

from pagedcheck.adapters.drift import has, needed_by, vocabulary
from pagedcheck.adapters.planner import layers, models, runner_order
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Traits


class Setup(NamedTuple):
    layout: Layout
    """As planned."""
    traits: Traits
    kv_cache_config: Any
    make_scheduler: Callable[[], Any]
    block_hasher: Any
    core: Any


class DescribingExecutor:
    def __init__(self, layout: Layout, vllm_config: Any) -> None:
        self.describe = partial(layers.by_worker, layout, vllm_config.max_concurrent_batches)

    def get_kv_cache_layer_configs(self) -> list[dict[str, Any]]:
        return self.describe()

    get_kv_cache_specs = get_kv_cache_layer_configs

    def determine_available_memory(self) -> list[int]:
        """Any amount does, since `num_gpu_blocks_override` sets the pool."""
        return [1 << 50 for _ in self.describe()]

    def get_supported_kv_cache_layouts(self) -> list[list[str]]:
        """Layers outermost, as in most backends, and one that packed pages need."""
        return [["LBNHC", "LBHNC", "BLNHC"] for _ in self.describe()]

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        """All else is an order to the workers, and the simulator is the worker."""
        return lambda *_, **__: []


def prepare() -> None:
    # It collects garbage three times over, which takes longer than a hundred episodes.
    core.freeze_gc_heap = lambda: None


def start_up(
    layout: Layout, vllm_config: Any, executor: Callable[[Any], Any] | None = None
) -> Setup:
    scheduler_config, scheduler_args = vllm_config.scheduler_config, dict[str, Any]()
    scheduler_type, unused = scheduler_config.get_scheduler_cls(), []

    def record(**arguments: Any) -> Any:
        """In the place of the scheduler's class. The first episode gets the one that it makes."""
        scheduler_args.update(arguments)
        unused.append(scheduler_type(**arguments))
        return unused[0]

    chosen, scheduler_config.scheduler_cls = scheduler_config.scheduler_cls, record
    engine = core.EngineCore(
        vllm_config,
        executor or partial(DescribingExecutor, layout),
        log_stats=layout.node.stats,
        include_finished_set=layout.node.stats,
    )
    scheduler_config.scheduler_cls = chosen
    if layout.recurrent:
        _as_hybrid(vllm_config).validate_block_size()
    _require_as_asked(layout, vllm_config)
    if not layout.config.runner:
        _without_masks(engine)

    cache = scheduler_args["kv_cache_config"]
    planned = layers.as_planned(layout, cache)
    traits = _traits(layout, planned, vllm_config, engine, scheduler_args)
    if traits.steps_in_flight > layout.node.steps_in_flight:
        raise Unsupported("vLLM keeps more steps in flight than the configuration asks for")

    def make_scheduler() -> Any:
        return unused.pop() if unused else scheduler_type(**scheduler_args)

    return Setup(planned, traits, cache, make_scheduler, engine.request_block_hasher, engine)


def _traits(
    layout: Layout, planned: Layout, vllm_config: Any, engine: Any, scheduler_args: dict[str, Any]
) -> Traits:
    lookahead = 0
    if has("VllmConfig.num_hash_lookahead_tokens"):
        lookahead = vllm_config.num_hash_lookahead_tokens
    is_v2 = vllm_config.use_v2_model_runner if has("VllmConfig.use_v2_model_runner") else True
    row_lengths, planned_blocks = layers.worker_limits(
        planned, scheduler_args["kv_cache_config"], vllm_config
    )
    reads_unhashed = layout.lookahead.reads > 0 and not lookahead
    return Traits(
        engine.batch_queue_size,
        scheduler_args["hash_block_size"],
        lookahead,
        runner_order.phases(vocabulary.current().root, is_v2),
        drops_last_hit=reads_unhashed and _drops_last_hit(vllm_config),
        fails_by_request=has("KVConnectorOutput.failed_recving"),
        fixed_rows=is_v2,
        row_lengths=row_lengths,
        planned_blocks=planned_blocks,
    )


@needed_by("structured-output")
def _without_masks(engine: Any) -> None:
    """A real mask would take a tokenizer. Which requests get one is the scheduler's part."""
    if has("structured_output_manager"):
        engine.structured_output_manager.grammar_bitmask = lambda *_, **__: None


@needed_by("mamba")
def _as_hybrid(vllm_config: Any) -> Any:
    """vLLM has limits for models with Mamba layers."""
    hybrid = copy.copy(vllm_config)
    hybrid.model_config = copy.copy(vllm_config.model_config)
    models.make_hybrid(hybrid.model_config)
    return hybrid


@needed_by("spec")
def _drops_last_hit(vllm_config: Any) -> bool:
    """How a drafter that reads hidden states is protected where hashes have no lookahead."""
    speculative = vllm_config.speculative_config
    if has("SpeculativeConfig.use_eagle_block_drop"):
        return bool(speculative.use_eagle_block_drop())
    return has("SpeculativeConfig.use_eagle") and bool(speculative.use_eagle())


def _require_as_asked(layout: Layout, built: Any) -> None:
    """vLLM turns some features off instead of refusing them, and that must not pass as checked."""
    node = layout.node
    for name, asked, got in (
        ("prefix caching", node.prefix_cache, built.cache_config.enable_prefix_caching),
        ("chunked prefill", node.chunked_prefill, built.scheduler_config.enable_chunked_prefill),
        ("async scheduling", node.async_steps > 0, built.scheduler_config.async_scheduling),
        ("the context limit", layout.max_model_len, built.model_config.max_model_len),
    ):
        if asked != got:
            raise Unsupported(f"vLLM overrides {name} in this configuration")
