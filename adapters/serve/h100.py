"""vLLM's CUDA platform, on a machine of H100s that is not there. Nothing is ever launched."""

import os
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

GPUS = 1024
_PROPERTIES = SimpleNamespace(
    major=9, minor=0, name="NVIDIA H100 80GB HBM3", total_memory=80 << 30, multi_processor_count=132
)
_EXTENSIONS = """
    _C _C_stable_libtorch _moe_C _moe_C_stable_libtorch
    vllm_flash_attn._vllm_fa2_C vllm_flash_attn._vllm_fa3_C
"""


def install() -> None:
    import torch

    vars(torch.cuda).update(
        get_device_properties=lambda *_: _PROPERTIES,
        get_device_capability=lambda *_: (_PROPERTIES.major, _PROPERTIES.minor),
        get_device_name=lambda *_: _PROPERTIES.name,
        current_device=lambda: 0,
        Stream=MagicMock,
        Event=MagicMock,
    )
    sys.modules.update({f"vllm.{name}": MagicMock() for name in _EXTENSIONS.split()})
    torch.ops._C = torch.ops._moe_C = MagicMock()
    torch.library.register_fake = MagicMock()
    os.environ["VLLM_HOST_IP"] = "127.0.0.1"  # Or vLLM would ask the network for its address.

    import vllm.platforms
    from vllm.platforms.cuda import NonNvmlCudaPlatform

    NonNvmlCudaPlatform.device_count = classmethod(lambda cls: GPUS)
    vllm.platforms._current_platform = NonNvmlCudaPlatform()

    from vllm.model_executor.models import registry

    # Another process would find no platform, and no compiled extension.
    registry._run_in_subprocess = lambda inspect: inspect()
