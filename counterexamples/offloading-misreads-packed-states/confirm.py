"""With only Mamba layers and a block-outermost layout, offloading copies other blocks' states."""

import os
from unittest.mock import Mock, patch

import torch
from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.worker import OffloadingConnectorWorker
from vllm.v1.core.single_type_kv_cache_manager import MambaManager
from vllm.v1.engine.core import EngineCore
from vllm.v1.kv_cache_interface import MambaSpec
from vllm.v1.worker.utils import allocate_kv_cache

BLOCKS, BLOCK = 8, 3


def copied(layout):
    """The blocks whose states the connector takes for that of `BLOCK`, in a model of two layers."""
    with patch.dict(os.environ, VLLM_KV_CACHE_LAYOUT=layout):
        config = Engine(("mamba",), num_blocks=BLOCKS, max_model_len=32, caching=True).config
    spec = MambaSpec(block_size=16, shapes=((1, 8),), dtypes=(torch.float16,))
    layer = MambaManager.layer_config(spec, enable_prefix_caching=True, num_speculative_blocks=0)
    executor = Mock()
    executor.get_kv_cache_layer_configs.return_value = [{"layers.0": layer, "layers.1": layer}]
    executor.determine_available_memory.return_value = [1 << 30]
    EngineCore._initialize_kv_caches(Mock(model_executor=executor), config)
    [plan] = executor.initialize_from_config.call_args.args[0]

    resolved = config.cache_config.get_resolved_kv_cache_layout()
    caches = allocate_kv_cache(plan, torch.device("cpu"), resolved)
    for cache in caches.values():
        for block in range(BLOCKS):
            cache[block] = block
    worker = Mock(vllm_config=config, kv_cache_config=plan)
    OffloadingConnectorWorker.register_kv_caches(worker, caches)
    [registered] = worker._init_worker.call_args.args
    return {int(byte) for each in registered.tensors for byte in each.tensor[BLOCK]}


default, packed = copied("LBNHC"), copied("BLNHC")
print(f"For block {BLOCK} it copies from {default} under LBNHC, and from {packed} under BLNHC.")
assert default == {BLOCK} and BLOCK not in packed
