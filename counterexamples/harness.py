"""Builds vLLM's real scheduler on a CPU, for the `confirm.py` scripts. It uses vLLM alone.

    PYTHONPATH=<folder that holds vllm/>:counterexamples python counterexamples/<defect>/confirm.py

A script prints what it sees and exits with 0 if the defect is there. Run it on a release that
has the defect: 0.36.0 for an open one, and the last broken release for a fixed one.
"""

import importlib.metadata
import json
import logging
import os
import tempfile
from pathlib import Path
from unittest.mock import Mock

os.environ.update(VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1", CUDA_VISIBLE_DEVICES="")
os.environ["VLLM_ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE"] = "1"
logging.disable(logging.CRITICAL)
# Some scripts run the model runner's kernels. vLLM keeps Triton only if it finds itself installed.
os.environ["TRITON_INTERPRET"] = "1"
_version = importlib.metadata.version
importlib.metadata.version = lambda name: "0" if name == "vllm" else _version(name)

import torch
import vllm.platforms
from vllm.platforms.interface import UnspecifiedPlatform

UnspecifiedPlatform.support_hybrid_kv_cache = classmethod(lambda cls: True)
UnspecifiedPlatform.is_pin_memory_available = classmethod(lambda cls: False)
UnspecifiedPlatform.get_hisparse_backend_cls = classmethod(
    lambda cls: "vllm.v1.hisparse.backend.HiSparseBackend"
)
vllm.platforms._current_platform = UnspecifiedPlatform()

from vllm import config as vc
from vllm.lora.request import LoRARequest
from vllm.model_executor.models import ModelRegistry
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core import encoder_cache_manager, kv_cache_utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.engine.core import EngineCore
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

SAMPLED = 7
_MODEL = tempfile.TemporaryDirectory()


class _Model(torch.nn.Module):
    """Passes for a text model, so that vLLM need not import one with its kernels."""

    supports_pp = supports_lora = True
    packed_modules_mapping = embedding_modules = {}

    def __init__(self, vllm_config, prefix=""): ...
    def embed_input_ids(self, input_ids): ...
    def forward(self, input_ids, positions, intermediate_tensors): ...
    def compute_logits(self, hidden_states): ...
    def make_empty_intermediate_tensors(self): ...


for _name in ("MiMoForCausalLM", "MiMoMTPModel", "EagleMiMoMTPModel"):
    ModelRegistry.register_model(_name, _Model)


def _layer(kind, block_size, window, caching, drafts):
    if kind == "mamba":
        spec = kv.MambaSpec(block_size=block_size, shapes=((1, 8),), dtypes=(torch.float16,))
        return managers.MambaManager.layer_config(
            spec, enable_prefix_caching=caching, num_speculative_blocks=drafts
        )
    if kind in ("sparse", "indexer"):
        shape = {"num_kv_heads": 1, "head_size": 32, "head_size_v": None, "dtype": torch.float16}
        role = kv.SparseCacheRole[kind.upper()]
        spec = kv.MLAAttentionSpec(block_size=block_size, cache_role=role, **shape)
        return managers.FullAttentionManager.layer_config(spec)
    spec = kv.AttentionSpec(block_size=block_size, num_kv_heads=1, head_size=8, dtype=torch.float16)
    if kind == "sliding":
        return managers.SlidingWindowManager.layer_config(spec, sliding_window=window)
    if kind == "local":
        return managers.ChunkedLocalAttentionManager.layer_config(spec, attention_chunk_size=window)
    return managers.FullAttentionManager.layer_config(spec)


def _plan(config, layers):
    """The scheduler's `KVCacheConfig`, from vLLM's planner and after its startup checks. The
    workers are stand-ins, one for each pipeline stage, and each has one layer of every kind.
    """
    stages = range(config.parallel_config.pipeline_parallel_size)
    executor = Mock()
    executor.get_kv_cache_layer_configs.return_value = [
        {f"model.layers.{stage * len(layers) + i}.attn": layer for i, layer in enumerate(layers)}
        for stage in stages
    ]
    executor.get_supported_kv_cache_layouts.return_value = [["LBNHC", "BLNHC"] for _ in stages]
    executor.determine_available_memory.return_value = [1 << 30 for _ in stages]
    return EngineCore._initialize_kv_caches(Mock(model_executor=executor), config)


class Engine:
    """`groups` lists "full", "sliding", "local" and "mamba". `method` is a speculative method;
    "mtp" has `mtp_modules` modules. `transfer` holds the fields of a `KVTransferConfig`, `cache`
    those of a `CacheConfig`, and the remaining arguments those of a `SchedulerConfig`.
    `max_image` gives the model an encoder, whose largest item has that many tokens. `top_k` is for
    HiSparse, whose `groups` are "sparse" and "indexer".
    """

    def __init__(
        self,
        groups=("full",),
        block_size=16,
        window=128,
        num_blocks=1024,
        max_model_len=4096,
        caching=False,
        method=None,
        drafts=0,
        mtp_modules=1,
        stages=1,
        transfer=None,
        cache=None,
        kv_events=False,
        max_image=0,
        max_loras=0,
        top_k=0,
        **scheduling,
    ):
        folder = Path(_MODEL.name, str(mtp_modules))
        folder.mkdir(exist_ok=True)
        shape = {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
        names = {"model_type": "qwen2", "architectures": ["MiMoForCausalLM"]}
        depth = {"num_nextn_predict_layers": mtp_modules, "max_position_embeddings": 1 << 20}
        (folder / "config.json").write_text(json.dumps(shape | names | depth))
        model = vc.ModelConfig(
            str(folder), skip_tokenizer_init=True, dtype="float16", max_model_len=max_model_len
        )
        if top_k:
            model.hf_text_config.index_topk = top_k
        parallel = vc.ParallelConfig(stages, distributed_executor_backend="mp")
        speculative = method and vc.SpeculativeConfig(
            method=method,
            model=str(folder) if method in ("eagle", "draft_model") else None,
            num_speculative_tokens=drafts,
            target_model_config=model,
            target_parallel_config=parallel,
        )
        scheduling = {"max_num_batched_tokens": 8192, "async_scheduling": False} | scheduling
        self.config = config = vc.VllmConfig(
            model_config=model,
            device_config=vc.DeviceConfig("cpu"),
            parallel_config=parallel,
            speculative_config=speculative,
            scheduler_config=vc.SchedulerConfig(
                max_model_len, False, disable_hybrid_kv_cache_manager=False, **scheduling
            ),
            cache_config=vc.CacheConfig(
                block_size=block_size,
                enable_prefix_caching=caching,
                num_gpu_blocks_override=num_blocks,
                **(cache or {}),
            ),
            lora_config=vc.LoRAConfig(max_loras=max_loras) if max_loras else None,
            kv_transfer_config=transfer and vc.KVTransferConfig(**transfer),
            kv_events_config=vc.KVEventsConfig(True, "null") if kv_events else None,
        )
        state_size = block_size if caching else max_model_len
        layers = [
            _layer(kind, state_size if kind == "mamba" else block_size, window, caching, drafts)
            for kind in groups
        ]
        pool = _plan(config, layers)
        assert pool.num_blocks == num_blocks
        planned = [group.manager_cls for group in pool.kv_cache_groups]
        asked = [layer.manager_cls for layer in layers]
        assert top_k or planned == asked, "The planner regrouped them."
        sizes = kv_cache_utils.resolve_kv_cache_block_sizes(pool, config)
        kv_cache_utils.init_none_hash(sha256)
        self.hasher = kv_cache_utils.get_request_block_hasher(
            sizes[1], sha256, config.num_hash_lookahead_tokens
        )
        scheduler_type = config.scheduler_config.get_scheduler_cls()
        self.scheduler = scheduler_type(config, pool, StructuredOutputManager(config), *sizes)
        self.samples = {}
        if max_image:
            # The sizing and the startup check that a real model's processor would lead to.
            budget, size = encoder_cache_manager.compute_mm_encoder_budget(
                config.scheduler_config, {"image": max_image}
            )
            self.scheduler.max_num_encoder_input_tokens = budget
            self.scheduler.encoder_cache_manager = encoder_cache_manager.EncoderCacheManager(size)

    def add(self, name, prompt, max_tokens=1, priority=0, images=(), lora=0, **transfer_params):
        """`prompt` is a list of tokens, or a length. Each image is an offset and a length."""
        tokens = list(range(100, 100 + prompt)) if isinstance(prompt, int) else list(prompt)
        extra = {"kv_transfer_params": transfer_params} if transfer_params else None
        sampling = SamplingParams(max_tokens=max_tokens, extra_args=extra)
        media = [
            MultiModalFeatureSpec(
                data=None,
                modality="image",
                identifier=f"{name}-{offset}",
                mm_position=PlaceholderRange(offset, length),
            )
            for offset, length in images
        ]
        request = Request(
            name,
            tokens,
            sampling,
            None,
            mm_features=media,
            lora_request=LoRARequest(str(lora), lora, "adapter") if lora else None,
            priority=priority,
            block_hasher=self.hasher,
        )
        self.scheduler.add_request(request)
        return request

    def launch(self):
        """Schedule a step, and note which requests it brings to their last known token."""
        output, requests = self.scheduler.schedule(), self.scheduler.requests
        names = output.num_scheduled_tokens
        self.samples[id(output)] = [not requests[name].is_prefill_chunk for name in names]
        return output

    def retire(self, output, accepting=(), **connector_output):
        """Report a step, and return its outputs by request. The requests named in `accepting`
        accept all their drafts, and the others none.
        """
        names, drafts = list(output.num_scheduled_tokens), output.scheduled_spec_decode_tokens
        counts = [1 + len(drafts.get(name, ())) * (name in accepting) for name in names]
        result = ModelRunnerOutput(
            names,
            [
                [SAMPLED] * n * samples
                for n, samples in zip(counts, self.samples.pop(id(output)), strict=True)
            ],
            kv_connector_output=KVConnectorOutput(**connector_output) if connector_output else None,
        )
        batches = self.scheduler.update_from_output(output, result).values()
        return {item.request_id: item for batch in batches for item in batch.outputs}

    def step(self, **connector_output):
        output = self.launch()
        return output, self.retire(output, **connector_output)
