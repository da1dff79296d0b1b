"""The names that a vLLM tree has, read from its source. Nothing looks at a version number."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

from pagedcheck.adapters.drift.renames import spellings

# Where the names that the adapter uses are defined. Reading all of vLLM would take seconds.
_SOURCES = (
    "*_params.py",
    "config/*.py",
    "distributed/kv_events.py",
    "distributed/ec_transfer/*.py",
    "distributed/ec_transfer/ec_connector/base.py",
    "distributed/kv_transfer/**/*.py",
    "lora/request.py",
    "model_executor/models/interfaces*.py",
    "model_executor/models/registry.py",
    "multimodal/inputs.py",
    "platforms/__init__.py",
    "platforms/interface.py",
    "v1/*.py",
    "v1/core/**/*.py",
    "v1/engine/__init__.py",
    "v1/engine/core.py",
    "v1/hisparse/*.py",
    "v1/kv_offload/**/*.py",
    "v1/metrics/stats.py",
    "v1/spec_decode/metrics.py",
    "v1/structured_output/*.py",
    "v1/worker/*.py",
    "v1/worker/gpu/*.py",
    "v1/worker/gpu/spec_decode/gemma4/*.py",
)
_WORDS = (
    bytes(c if chr(c).isalnum() or c == ord("_") else ord(" ") for c in range(128)) + b" " * 128
)
"""For `bytes.translate`: each byte that is no part of a name becomes a space."""
_DEFINITION = re.compile(r"^(?:class|def) (\w+)|^    (?:def )?(\w+)(?=[:(]| =)", re.MULTILINE)


def source_files(root: Path) -> set[Path]:
    return {path for pattern in _SOURCES for path in (root / "vllm").glob(pattern)}


class Vocabulary:
    """It answers for a word, for `Class.member`, and for a module's dotted path."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._names: set[str] = set()
        for path in source_files(root):
            source = path.read_bytes()
            self._names.update(source.translate(_WORDS).decode().split())
            self._names.update(_members(source.decode(errors="replace")))

    def __contains__(self, name: str) -> bool:
        return self.spelling(name) is not None

    def spelling(self, name: str) -> str | None:
        """What this tree calls it, if it has it."""
        if name.startswith("vllm."):
            return next(filter(self._is_module, _module_spellings(name)), None)
        candidates = map(".".join, product(*map(spellings, name.split("."))))
        return next((candidate for candidate in candidates if candidate in self._names), None)

    def _is_module(self, name: str) -> bool:
        path = self.root.joinpath(*name.split("."))
        return path.is_dir() or path.with_suffix(".py").is_file()


def _module_spellings(name: str) -> list[str]:
    """A package that moves takes its modules along."""
    package, _, module = name.rpartition(".")
    inherited = [f"{moved}.{module}" for moved in _module_spellings(package)] if package else []
    return [*spellings(name)[:-1], *(inherited or [name])]


def _members(source: str) -> Iterator[str]:
    owner = ""
    for top_level, member in _DEFINITION.findall(source):
        owner = top_level or owner
        if member:
            yield f"{owner}.{member}"


_current: Vocabulary


def read_tree(root: Path) -> None:
    """A process holds one tree."""
    global _current
    _current = Vocabulary(root)


def current() -> Vocabulary:
    return _current


@cache
def has(name: str) -> bool:
    """For what only some releases have. Prefer `Class.member`, written out as one string.

    Unlike `hasattr`, this can't lose a check in silence: `losses` knows which trees should say yes.
    """
    return name in _current
