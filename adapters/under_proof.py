"""The parts of vLLM that `proofs` has theorems about."""

from vllm.utils import math_utils
from vllm.v1 import kv_cache_interface
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.core.sched import utils
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

__all__ = [
    "KVCacheManager",
    "Request",
    "Scheduler",
    "kv_cache_interface",
    "managers",
    "math_utils",
    "utils",
]
