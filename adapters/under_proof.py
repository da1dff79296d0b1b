"""The parts of vLLM that `proofs` has theorems about."""

from importlib import import_module
from typing import Any

from vllm.utils import math_utils as math_utils
from vllm.v1 import kv_cache_interface as kv_cache_interface
from vllm.v1.core import kv_cache_coordinator, single_type_kv_cache_manager
from vllm.v1.core import kv_cache_utils as kv_cache_utils
from vllm.v1.core.kv_cache_manager import KVCacheManager as KVCacheManager
from vllm.v1.core.sched import utils as utils
from vllm.v1.core.sched.scheduler import Scheduler as Scheduler
from vllm.v1.request import Request as Request

managers, coordinators = single_type_kv_cache_manager, kv_cache_coordinator


def connector_module(name: str) -> Any:
    """Imported only when its theorem is proved, so a tree that lacks it loses only that."""
    return import_module(f"vllm.distributed.kv_transfer.kv_connector.{name}")
