"""A real GPU as Triton's device."""

from typing import Any

import torch
from triton.runtime.jit import JITFunction

from pagedcheck.spec.timers import timers_paused

_launch = JITFunction.run


def run(kernel: Any, *positional: Any, **named: Any) -> Any:
    """A launch only queues work. But the first of its kind compiles, for longer than a hang."""
    with timers_paused():
        return _launch(kernel, *positional, **named)


def start() -> None:
    with timers_paused():
        torch.cuda.synchronize()  # The first call makes the process's context.


def has_faulted() -> bool:
    """After an illegal access or a failed assertion, every call of the process into CUDA fails."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
