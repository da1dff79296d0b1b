"""The platform that vLLM is told it runs on.

The CPU platform would turn async scheduling off, and a GPU one would probe for a GPU.
"""

import vllm.platforms
from vllm.platforms.interface import UnspecifiedPlatform


def install() -> None:
    UnspecifiedPlatform.support_hybrid_kv_cache = classmethod(lambda cls: True)
    vllm.platforms._current_platform = platform = UnspecifiedPlatform()
    from vllm.utils import torch_utils

    # Some releases go straight to their compiled extension. Modules import this by name, so it is
    # replaced before any of them loads, and the platform's can then change with the episode.
    torch_utils.get_accelerator_view_from_cpu_tensor = lambda tensor: (
        platform.get_accelerator_view_from_cpu_tensor(tensor)
    )
