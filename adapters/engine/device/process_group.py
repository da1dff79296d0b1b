"""torch's fake process group, which has no socket, no thread and no other process."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.testing._internal.distributed.fake_pg import FakeStore

NEEDED_BY = ("runner",)


@cache
def join_process_group(size: int) -> None:
    """As the first of `size` ranks. torch allows it once in a process."""
    distributed = torch.distributed
    distributed.init_process_group("fake", rank=0, world_size=size, store=FakeStore())
    new_group: Callable[..., Any] = partial(distributed.new_group, backend="fake")
    distributed.new_group = lambda ranks, **_: new_group(ranks)
