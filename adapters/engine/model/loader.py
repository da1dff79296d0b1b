"""Builds the stand-in models for a layout, through vLLM's seam for loading weights."""

from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

from vllm.model_executor.layers.pooler.seqwise.methods import LastPool
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.base_loader import BaseModelLoader

from pagedcheck.adapters.engine.model import drafters, recurrence
from pagedcheck.adapters.engine.model.attention import AttentionLayer
from pagedcheck.adapters.engine.model.batch import ModelBatch
from pagedcheck.adapters.engine.model.layer import Layer
from pagedcheck.adapters.engine.model.target import TargetModel
from pagedcheck.adapters.planner import layers
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout

NEEDED_BY = ("runner",)
LOAD_FORMAT = "stamps"
_DRAFTERS: dict[str | None, type[drafters.Drafter]] = {
    "draft-model": drafters.SmallModel,
    "dflash": drafters.Parallel,
    "dspark": drafters.Anchored,
    "gemma4-mtp": drafters.SharedKv,
    "eagle": drafters.Eagle,
    "eagle3": drafters.Eagle,
    "mtp": drafters.Eagle,
    "multi-module-mtp": drafters.MtpModules,
}


class _Pooler(LastPool):  # type: ignore[misc]
    def get_supported_tasks(self) -> set[str]:
        return {"embed"}


class Models:
    """Those of one engine.

    A drafter's layer would upset the ratio of the model's layers, by which vLLM makes its groups,
    and the scenario's pool is sized for those groups. So beside a drafter the target has each of
    its layers twice, but for the one whose place the drafter's takes.
    """

    def __init__(self, layout: Layout, vocab_size: int, device: str) -> None:
        self.layout, self.vocab_size, self.device = layout, vocab_size, device
        self.batch = ModelBatch(layout.recurrent)
        self.layers: dict[str, Layer] = {}
        self.target: TargetModel | None = None
        self.draft_layer: Layer | None = None

    def load(self, vllm_config: Any) -> Any:
        if self.target is None:
            self.target = self._target(vllm_config)
            return self.target
        return self._drafter(vllm_config)

    def _target(self, vllm_config: Any) -> TargetModel:
        layout, count = self.layout, len(self.layout.groups)
        numbers = list(range(count))
        if layout.lookahead.has_kv:
            numbers += [count + number for number in numbers if number != layout.draft_group]
        self.context = vllm_config
        target = TargetModel(
            self.batch, self.vocab_size, [self._layer(number) for number in numbers], vllm_config
        )
        if layout.config.pooling:
            target.is_pooling_model, target.pooler = True, _Pooler()
        return target

    def _drafter(self, vllm_config: Any) -> Any:
        layout = self.layout
        self.draft_layer = layer = self._layer(len(layout.groups) + layout.draft_group)
        assert isinstance(layer, AttentionLayer)
        if layer.kind.kind == "chunked-local":
            raise Unsupported("the runner's drafter has no chunked local attention")
        layer.last_module = layout.lookahead.provisional
        drafter = _DRAFTERS[layout.config.drafter](self.batch, self.vocab_size, layer)
        if not layout.lookahead.has_kv:
            layer.kv_sharing_target_layer_name = name = f"layers.{layout.draft_group}"
            layer.tag, drafter.model.layers = self.layers[name].tag, []
        return drafter

    def _layer(self, number: int) -> Layer:
        layout, vllm_config = self.layout, self.context
        kind = layout.groups[number % len(layout.groups)]
        layer: Layer
        if kind.kind == "mamba":
            states = recurrence.states(
                kind.page * layers.page_bytes(layout), layout.node.num_drafts
            )
            description = layers.mamba(layout, kind, **states)
            layer = recurrence.RecurrentLayer(vllm_config, self.batch, number, kind, description)
            layer.alignment = layout.config.checkpoint_alignment
        else:
            description = layers.with_manager(layout, kind, vllm_config.max_concurrent_batches)
            layer = AttentionLayer(vllm_config, self.batch, number, kind, description)
            layer.rebuilds_metadata = layout.config.rebuilds_metadata
        self.layers[layer.layer_name] = layer
        return layer

    def assign_groups(self, kv_cache_config: Any) -> None:
        """Leaves the target one layer of each group. The others would do the same."""
        assert self.target is not None
        for index, group in enumerate(kv_cache_config.kv_cache_groups):
            for name in group.layer_names:
                self.layers[name].group = index
        if self.draft_layer is not None and (
            shared := self.draft_layer.kv_sharing_target_layer_name
        ):
            self.draft_layer.group = self.layers[shared].group
        first = {layer.group: layer for layer in reversed(self.target.layers)}
        self.target.layers = [first[group] for group in sorted(first)]


starting: list[Models] = []
"""Those of the engine that is starting up."""


@register_model_loader(LOAD_FORMAT)
class _ModelLoader(BaseModelLoader):  # type: ignore[misc]
    def download_model(self, model_config: Any) -> None:
        pass

    def load_weights(self, model: Any, model_config: Any) -> None:
        pass

    def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        return starting[-1].load(vllm_config)


def adapter_manager(batch: ModelBatch) -> Any:
    """For vLLM's, which loads and applies adapters' weights."""

    def set_active_adapters(requests: Any, mapping: Any) -> None:
        loaded = {request.lora_int_id for request in requests}
        # An adapter that was not asked for has no weights on the device.
        batch.adapters = SimpleNamespace(
            index_mapping=[each * (each in loaded) for each in mapping.index_mapping],
            prompt_mapping=[each * (each in loaded) for each in mapping.prompt_mapping],
        )

    return SimpleNamespace(
        set_active_adapters=set_active_adapters,
        dummy_lora_cache=nullcontext,
        get_dummy_lora_warmup_rank=lambda rank: rank,
        add_dummy_lora=lambda *_, **__: None,
        remove_all_adapters=lambda: None,
        supports_tower_connector_lora=lambda: False,
    )
