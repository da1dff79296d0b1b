"""The parts of vLLM that `proofs` has theorems about."""

from vllm.utils import math_utils as math_utils
from vllm.v1 import kv_cache_interface as kv_cache_interface
from vllm.v1.core import single_type_kv_cache_manager
from vllm.v1.core.kv_cache_manager import KVCacheManager as KVCacheManager
from vllm.v1.core.sched import utils as utils
from vllm.v1.core.sched.scheduler import Scheduler as Scheduler
from vllm.v1.request import Request as Request

managers = single_type_kv_cache_manager
