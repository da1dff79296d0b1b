"""What a plugin's own set-up is given, before any of its classes is loaded."""

from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from pagedcheck.adapters.hardware import copies, libraries

NEEDED_BY = ()


class PluginSetup:
    def __init__(self) -> None:
        self._config_hooks: list[Callable[[Any], object]] = []

    def fake_module(self, name: str, /, **members: object) -> ModuleType:
        """From now on `import name` gives a module with these members."""
        return libraries.add(name, members)

    def copy(self, targets: Iterable[int], sources: Iterable[int], sizes: Iterable[int]) -> None:
        """Queues copies by address on the current stream. The scenario says when they happen."""
        copies.on_current_stream(zip(targets, sources, sizes, strict=True))

    def on_config(self, hook: Callable[[Any], object]) -> None:
        """It is called with each `VllmConfig` before the engine starts, and may change it."""
        self._config_hooks.append(hook)

    def _configure(self, vllm_config: Any) -> None:
        for hook in self._config_hooks:
            hook(vllm_config)
