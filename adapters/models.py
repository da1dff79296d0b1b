"""Tiny model configurations for each drafter. No weights are ever read."""

import copy
import json
import re
import traceback
import zlib
from functools import cache
from typing import Any, NamedTuple

import torch
from vllm.config import ModelConfig, ParallelConfig, SpeculativeConfig
from vllm.model_executor.models import ModelRegistry

from pagedcheck.adapters.compat import first_module
from pagedcheck.adapters.releases import cache_dir, filling
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.errors import ASSERTS, Unsupported
from pagedcheck.spec.legality import MAX_DRAFTS, MAX_MODEL_LEN, MAX_TOKEN

_SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_hidden_layers": 8,
    "vocab_size": MAX_TOKEN + 1,
    "max_position_embeddings": MAX_MODEL_LEN,
    "torch_dtype": "float16",
}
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
    gemma = first_module("vllm.v1.worker.gpu.spec_decode.gemma4.config")
    for name in _ARCHITECTURES:
        # Where a model class declares its own speculator, the stand-in must do so too.
        fields = {}
        if name == "Gemma4MTPModel" and gemma is not None:
            fields["speculator_config_class"] = gemma.Gemma4MTPSpeculatorConfig
        ModelRegistry.register_model(name, type(name, (_StandIn,), fields))


def hf_config(name: str) -> dict[str, Any]:
    return {**_SHAPE, **HF_CONFIGS[name]}


@cache
def _folder(name: str) -> str:
    text = json.dumps(hf_config(name))
    target = cache_dir() / "models" / f"{name}-{zlib.crc32(text.encode()):08x}"
    with filling(target) as scratch:
        if scratch is not None:
            (scratch / "config.json").write_text(text)
    return str(target)


@cache
def _template(name: str, runner: str = "auto") -> Any:
    return ModelConfig(
        model=_folder(name),
        runner=runner,
        skip_tokenizer_init=True,
        dtype="float16",
        max_model_len=MAX_MODEL_LEN,
    )


def model_config(drafter: Drafter | None, max_model_len: int, pooling: bool = False) -> Any:
    name = RECIPES[drafter].target if drafter else "llama"
    return _with_context(_template(name, "pooling") if pooling else _template(name), max_model_len)


def _with_context(template: Any, max_model_len: int) -> Any:
    """Building a `ModelConfig` takes as long as ten episodes, and only this field varies."""
    config = copy.copy(template)
    config.max_model_len = config.original_max_model_len = max_model_len
    return config


@cache
def _speculative_template(drafter: Drafter, num_drafts: int, stages: int) -> Any:
    recipe = RECIPES[drafter]
    try:
        config = SpeculativeConfig(
            method=recipe.method,
            model=_folder(recipe.draft) if recipe.draft else None,
            num_speculative_tokens=num_drafts,
            target_model_config=_template(recipe.target),
            target_parallel_config=parallel_config(stages),
        )
    except (ValueError, NotImplementedError, ImportError) as error:
        return Unsupported(f"drafter {drafter}: {first_line(error)}")
    if drafter == "multi-module-mtp" and not hasattr(config, "use_multi_module_mtp"):
        return Unsupported(f"drafter {drafter}: this vLLM runs one MTP module only")
    return config


def speculative_config(drafter: Drafter, num_drafts: int, stages: int, model: Any) -> Any:
    template = _speculative_template(drafter, num_drafts, stages)
    if isinstance(template, Unsupported):
        raise Unsupported(str(template))
    config = copy.copy(template)
    config.target_model_config = model
    if template.draft_model_config is not None:
        config.draft_model_config = _with_context(template.draft_model_config, model.max_model_len)
    return config


def parallel_config(stages: int) -> Any:
    return copy.copy(_parallel_template(stages))


@cache
def _parallel_template(stages: int) -> Any:
    # Naming the executor stops vLLM from counting GPUs. None is ever started.
    return ParallelConfig(pipeline_parallel_size=stages, distributed_executor_backend="mp")


def refusal(error: Exception) -> Unsupported:
    # pydantic wraps what a validator raises, and says of which kind that was.
    is_assertion = isinstance(error, AssertionError) or "type=assertion_error" in str(error)
    how = ASSERTS if is_assertion else "vLLM refuses the configuration"
    return Unsupported(f"{how}: {first_line(error)}")


def first_line(error: Exception) -> str:
    """The gist of a refusal, without the numbers that would make each one look different."""
    text = str(error) or traceback.extract_tb(error.__traceback__)[-1].line or ""
    lines = [line.strip() for line in text.splitlines()] or [type(error).__name__]
    # pydantic puts a heading of its own first, and the whole input last.
    line = " ".join(lines[1:3]) if "validation error" in lines[0] else lines[0]
    gist = line.split(" [type=")[0].removeprefix("Value error, ")
    return re.sub(r"\(\d+\)", "(n)", gist)[:160]
