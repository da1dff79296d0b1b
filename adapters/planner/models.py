"""Tiny model configurations for each drafter. No weights are ever read."""

import copy
import dataclasses
import json
import zlib
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import torch
from vllm import config as configs
from vllm.config import ModelConfig, ParallelConfig
from vllm.model_executor.models import ModelRegistry

from pagedcheck.adapters.drift import has, needed_by
from pagedcheck.adapters.drift.errors import at_start_up
from pagedcheck.adapters.trees.releases import cache_dir, filling
from pagedcheck.spec.config import MAX_TENSOR_PARALLEL
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.legality import MAX_DRAFTS, MAX_MODEL_LEN, MAX_TOKEN

_SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_hidden_layers": 8,
    "vocab_size": MAX_TOKEN + 1,
    "max_position_embeddings": MAX_MODEL_LEN,
    "torch_dtype": "float16",
}
_FOR_THE_RUNNER = {"torch_dtype": "float32", "mask_token_id": 1, "markov_rank": 4}
SPARE_TOKENS = 64
"""Of the runner's vocabulary: those below the common text, drafts past its end, and decoys."""
_LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
_MIMO = {"model_type": "qwen2", "architectures": ["MiMoForCausalLM"]}
HF_CONFIGS: dict[str, dict[str, Any]] = {
    "llama": _LLAMA,
    "mimo": {**_MIMO, "num_nextn_predict_layers": 1},
    "mimo-deep": {**_MIMO, "num_nextn_predict_layers": MAX_DRAFTS},
    "parallel": {"model_type": "qwen3", "architectures": ["DFlashDraftModel"]},
    "anchored": {"model_type": "qwen3", "architectures": ["Qwen3DSparkModel"]},
    "assistant": {
        "model_type": "gemma4_assistant",
        "backbone_hidden_size": _SHAPE["hidden_size"],
        "architectures": ["Gemma4AssistantForCausalLM"],
        "text_config": {
            **_SHAPE,
            "model_type": "gemma4_text",
            "head_dim": 32,
            "global_head_dim": 32,
            "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 0,
        },
    },
}
# Those above, and the names that vLLM derives from them for a drafter.
_ARCHITECTURES = (
    "LlamaForCausalLM",
    "EagleLlamaForCausalLM",
    "Eagle3LlamaForCausalLM",
    "MiMoForCausalLM",
    "MiMoMTPModel",
    "DFlashDraftModel",
    "DSparkDraftModel",
    "Qwen3DSparkModel",
    "Gemma4MTPModel",
)


class Recipe(NamedTuple):
    method: str
    target: str = "llama"
    draft: str | None = None


RECIPES: dict[Drafter, Recipe] = {
    "ngram": Recipe("ngram"),
    "suffix": Recipe("suffix"),
    "draft-model": Recipe("draft_model", draft="llama"),
    "dflash": Recipe("dflash", draft="parallel"),
    "dspark": Recipe("dspark", draft="anchored"),
    "gemma4-mtp": Recipe("mtp", draft="assistant"),
    "eagle": Recipe("eagle", draft="llama"),
    "eagle3": Recipe("eagle3", draft="llama"),
    "mtp": Recipe("mtp", target="mimo"),
    "multi-module-mtp": Recipe("mtp", target="mimo-deep"),
}


class _StandIn(torch.nn.Module):  # type: ignore[misc]
    """Has what vLLM looks for in a text model with pipelines and LoRA. It is never built."""

    supports_pp = supports_lora = True
    packed_modules_mapping: dict[str, list[str]] = {}
    embedding_modules: dict[str, str] = {}

    def __init__(self, vllm_config: Any, prefix: str = "") -> None: ...
    def embed_input_ids(self, input_ids: Any) -> None: ...
    def forward(self, input_ids: Any, positions: Any, intermediate_tensors: Any) -> None: ...
    def compute_logits(self, hidden_states: Any) -> None: ...
    def make_empty_intermediate_tensors(self) -> None: ...


def register_stand_ins() -> None:
    """To inspect a real model class vLLM imports it, with kernels that a checkout hasn't built."""
    for name in _ARCHITECTURES:
        fields = _own_speculator() if name == "Gemma4MTPModel" else {}
        ModelRegistry.register_model(name, type(name, (_StandIn,), fields))


@needed_by("spec")
def _own_speculator() -> dict[str, Any]:
    """Where a model class declares its own speculator, the stand-in must do so too."""
    module = "vllm.v1.worker.gpu.spec_decode.gemma4.config"
    if not (has(module) and has("Gemma4MTPSpeculatorConfig")):
        return {}
    from vllm.v1.worker.gpu.spec_decode.gemma4.config import Gemma4MTPSpeculatorConfig

    return {"speculator_config_class": Gemma4MTPSpeculatorConfig}


@needed_by("mamba")
def make_hybrid(model: Any) -> None:
    """The stand-in classes have no Mamba layers, by which vLLM would tell."""
    model._model_info = dataclasses.replace(model._model_info, is_hybrid=True)
    model.hf_config = copy.copy(model.hf_config)
    model.hf_config.layer_types = ["mamba"]


def vocab_size(layout: Layout) -> int:
    """The real runner computes logits, so its model knows little more than the common text."""
    if not layout.config.runner:
        return MAX_TOKEN + 1
    return 1 << max(layout.max_model_len + SPARE_TOKENS, 255).bit_length()


def _is_for_the_runner(vocab: int) -> bool:
    return vocab <= MAX_TOKEN


@cache
def _folder(name: str, vocab: int) -> str:
    fields = {**_SHAPE, **HF_CONFIGS[name], "vocab_size": vocab}
    if "text_config" in fields:
        fields["text_config"] = {**fields["text_config"], "vocab_size": vocab}
    if _is_for_the_runner(vocab):
        fields |= _FOR_THE_RUNNER
    text = json.dumps(fields)
    target = cache_dir() / "models" / f"{name}-{zlib.crc32(text.encode()):08x}"
    with filling(target) as scratch:
        if scratch is not None:
            (scratch / "config.json").write_text(text)
    return str(target)


def _key(pinned: Mapping[str, Any] | None) -> str:
    """What `--set` adds to a config, in a form that a cache can take."""
    return json.dumps(pinned or {})


@cache
def _template(name: str, vocab: int, runner: str, pinned: str) -> Any:
    dtype = "float32" if _is_for_the_runner(vocab) else "float16"
    fields = {"skip_tokenizer_init": True, "dtype": dtype, **json.loads(pinned)}
    return ModelConfig(
        model=_folder(name, vocab), runner=runner, max_model_len=MAX_MODEL_LEN, **fields
    )


def model_config(layout: Layout, pinned: Mapping[str, Any] | None) -> Any:
    config = layout.config
    name = RECIPES[config.drafter].target if config.drafter else "llama"
    template = _template(
        name, vocab_size(layout), "pooling" if config.pooling else "auto", _key(pinned)
    )
    model = _with_max_model_len(template, config.max_model_len)
    if config.has_real_workers:
        _give_heads(model, layout)
    for group in config.groups:
        if group.kind == "chunked-local":  # vLLM refuses this beside some drafters.
            model.attention_chunk_size = group.window
    return model


@needed_by("connector-workers")
def _give_heads(model: Any, layout: Layout) -> None:
    model.model_arch_config = shape = copy.copy(model.model_arch_config)
    shape.total_num_kv_heads, shape.is_deepseek_mla = layout.config.kv_heads, layout.config.mla
    if not layout.config.runner:
        shape.total_num_attention_heads = MAX_TENSOR_PARALLEL


def _with_max_model_len(template: Any, max_model_len: int) -> Any:
    """Building a `ModelConfig` takes as long as ten episodes, and only this field varies."""
    built = copy.copy(template)
    built.max_model_len = built.original_max_model_len = max_model_len
    return built


@cache
@needed_by("spec")
def _speculative_template(
    drafter: Drafter, num_drafts: int, stages: int, ranks: int, vocab: int, pinned: str
) -> Any:
    """A refusal is returned and not raised, so that it is cached too."""
    recipe = RECIPES[drafter]
    try:
        built = configs.SpeculativeConfig(
            method=recipe.method,
            model=_folder(recipe.draft, vocab) if recipe.draft else None,
            num_speculative_tokens=num_drafts,
            target_model_config=_template(recipe.target, vocab, "auto", "{}"),
            target_parallel_config=copy.copy(_parallel_template(stages, ranks, "{}")),
            **json.loads(pinned),
        )
    except Exception as error:
        return Unsupported(f"{at_start_up(error)} (drafter {drafter})")
    if drafter == "multi-module-mtp" and not has("SpeculativeConfig.use_multi_module_mtp"):
        return Unsupported(f"drafter {drafter}: this vLLM runs one MTP module only")
    return built


@needed_by("spec")
def speculative_config(layout: Layout, model: Any, pinned: Mapping[str, Any] | None) -> Any:
    drafter, node, ranks = layout.config.drafter, layout.node, layout.config.context_parallel
    stages = node.pipeline_stages
    template = _speculative_template(
        drafter, node.num_drafts, stages, ranks, vocab_size(layout), _key(pinned)
    )
    if isinstance(template, Unsupported):
        raise Unsupported(str(template))
    built = copy.copy(template)
    built.target_model_config = model
    if template.draft_model_config is not None:
        built.draft_model_config = _with_max_model_len(
            template.draft_model_config, model.max_model_len
        )
    return built


def parallel_config(layout: Layout, pinned: Mapping[str, Any] | None) -> Any:
    stages, ranks = layout.node.pipeline_stages, layout.config.context_parallel
    if layout.node.tensor_parallel > 1:
        pinned = {"tensor_parallel_size": layout.node.tensor_parallel, **(pinned or {})}
    return copy.copy(_parallel_template(stages, ranks, _key(pinned)))


@cache
def _parallel_template(stages: int, ranks: int, pinned: str) -> Any:
    # Naming the executor stops vLLM from counting GPUs. None is ever started.
    fields = {"distributed_executor_backend": "mp", **_stages(stages), **_ranks(ranks)}
    return ParallelConfig(**fields | json.loads(pinned))


@needed_by("pipeline")
def _stages(stages: int) -> dict[str, int]:
    return {"pipeline_parallel_size": stages} if stages > 1 else {}


@needed_by("context-parallel")
def _ranks(ranks: int) -> dict[str, int]:
    fields = {"tensor_parallel_size": ranks, "decode_context_parallel_size": ranks}
    return fields if ranks > 1 else {}
