"""The platform that vLLM is told it runs on.

The CPU platform would turn async scheduling off, and a GPU one would probe for a GPU.
"""

import vllm.platforms
from vllm.platforms.interface import UnspecifiedPlatform


def install() -> None:
    UnspecifiedPlatform.support_hybrid_kv_cache = classmethod(lambda cls: True)
    vllm.platforms._current_platform = UnspecifiedPlatform()
