"""Starts vLLM's whole `EngineCore` for a configuration, on a model of one or two small layers."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pagedcheck.kernels.runner.cpu_worker import CpuWorker  # isort: skip

from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.layers.mamba.short_conv import ShortConv
from vllm.model_executor.models import registry
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from pagedcheck.adapters.compat import call
from pagedcheck.adapters.drift.errors import first_line
from pagedcheck.adapters.planner import models
from pagedcheck.spec.config import Config
from pagedcheck.spec.errors import Unsupported

_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "vocab_size": 128,
    "torch_dtype": "float32",  # The interpreter's bfloat16 is garbage.
    "tie_word_embeddings": False,
}
_FOR_DRAFTERS = {
    "eagle_aux_hidden_state_layer_ids": [1],
    "num_aux_hidden_states": 1,
    "mask_token_id": 1,
    "markov_rank": 4,
}
_LAYER_TYPES = {"full": "full_attention", "sliding-window": "sliding_attention", "mamba": "conv"}
# LFM2's short convolution is the cheapest layer that keeps a recurrent state.
_RECURRENT = {
    "model_type": "lfm2",
    "architectures": ["Lfm2ForCausalLM"],
    "block_dim": 32,
    "block_ff_dim": 32,
    "block_auto_adjust_ff_dim": False,
    "conv_dim": 32,
}


@contextmanager
def running(config: Config) -> Iterator[Any]:
    # vLLM would inspect each model class in a new interpreter, which has no tree.
    registry._run_in_subprocess = lambda inspect: inspect()
    # The simulator's recurrent layers are of the kind that leaves no checkpoint inside a chunk.
    ShortConv.get_cache_checkpoint_alignment = lambda _: None
    with tempfile.TemporaryDirectory() as folder:
        try:
            vllm_config = _arguments(config, Path(folder)).create_engine_config()
        except (ValueError, NotImplementedError) as error:
            refusal = f"vLLM refuses the configuration: {first_line(error)}"
            raise Unsupported(refusal) from error
        core = call(
            EngineCore,
            vllm_config=vllm_config,
            executor_class=UniProcExecutor,
            collect_stats=False,
            log_stats=False,
        )
        worker_of(core).is_serving = True
        yield core


def worker_of(core: Any) -> Any:
    return core.model_executor.driver_worker.worker


def _arguments(config: Config, folder: Path) -> Any:
    """Through vLLM's own arguments, which the adapter only imitates."""
    node = config.main
    recipe = models.RECIPES[config.drafter] if config.drafter else models.Recipe("")
    speculative = None
    if config.drafter:
        speculative = {"method": recipe.method, "num_speculative_tokens": node.num_drafts}
        if recipe.draft:
            speculative["model"] = _model(config, recipe.draft, folder / "draft")
    return call(
        EngineArgs,
        model=_model(config, recipe.target, folder / "target"),
        skip_tokenizer_init=True,
        load_format="dummy",
        dtype="float32",
        enforce_eager=True,
        compilation_config={"mode": 0, "custom_ops": ["none"]},
        worker_cls=f"{CpuWorker.__module__}.{CpuWorker.__name__}",
        max_model_len=config.max_model_len,
        block_size=config.groups[0].block_size,
        num_gpu_blocks_override=node.num_blocks,
        max_num_batched_tokens=node.token_budget,
        max_num_seqs=node.max_requests,
        enable_prefix_caching=node.prefix_cache,
        prefix_cache_retention_interval=node.retention_interval,
        enable_chunked_prefill=node.chunked_prefill,
        long_prefill_token_threshold=node.long_prefill_threshold,
        scheduling_policy="priority" if node.priority else "fcfs",
        scheduler_reserve_full_isl=node.admit_whole_prompt,
        async_scheduling=node.async_steps > 0,
        speculative_config=speculative,
    )


def _model(config: Config, name: str, folder: Path) -> str:
    """One layer for each cache group."""
    fields = models.hf_config(name) | _SHAPE | _FOR_DRAFTERS
    fields["num_hidden_layers"] = len(config.groups)
    # With room to spare, a runner that miscounts shows as wrong slots and not as a crash.
    fields["max_position_embeddings"] = 4 * config.max_model_len
    if config.drafter == "multi-module-mtp":
        fields["num_nextn_predict_layers"] = config.main.num_drafts
    if len(config.groups) > 1:
        fields["layer_types"] = [_LAYER_TYPES[group.kind] for group in config.groups]
    if config.has_group("sliding-window"):
        fields["sliding_window"] = max(group.window for group in config.groups)
    if config.has_group("mamba"):
        fields |= _RECURRENT
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(fields))
    return str(folder)
