"""Imports one vLLM tree into this process, so that its scheduler runs on a CPU."""

import gc
import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import logging
import marshal
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING

from pagedcheck.adapters.drift import vocabulary
from pagedcheck.adapters.drift.errors import moved
from pagedcheck.adapters.drift.losses import lost_features
from pagedcheck.adapters.drift.renames import RENAMED
from pagedcheck.adapters.drift.respelling import AdapterFinder
from pagedcheck.adapters.trees.declarations import declarations_in
from pagedcheck.adapters.trees.releases import Tree, cache_dir
from pagedcheck.spec.errors import CouldNotCheck, UsageError

if TYPE_CHECKING:
    from pagedcheck.adapters.backend import VllmBackend

_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "TRITON_INTERPRET": "0",
    # No episode is to wait for `torch.compile`, and its decorator would import the whole compiler.
    "TORCHDYNAMO_DISABLE": "1",
    # Otherwise a GPU multiplies float32 matrices with ten bits of precision.
    "TRITON_F32_DEFAULT": "ieee",
    "VLLM_ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE": "1",
    "VLLM_CONFIGURE_LOGGING": "0",
    # Events then carry the very hashes that the cache is keyed by.
    "VLLM_KV_EVENTS_USE_INT_BLOCK_HASHES": "0",
    # Workers are forked, and threads do not survive a fork.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


modules_loading: list[ModuleType] = []
"""Those of the tree whose import is under way."""


def require_extra() -> None:
    for module in ("torch", "transformers"):
        if importlib.util.find_spec(module) is None:
            raise CouldNotCheck(
                f"Running vLLM needs the package {module!r}. Install pagedcheck with its vllm"
                " extra: pip install '.[vllm]' in its checkout."
            )


def load_backend(tree: Tree, device: str = "cpu") -> "VllmBackend":
    """A process can do this once."""
    with importing(tree, device):
        return backend_of_imported_tree(device)


def backend_of_imported_tree(device: str) -> "VllmBackend":
    lost = lost_features(vocabulary.current())
    from pagedcheck.adapters.backend import VllmBackend

    return VllmBackend(lost, device)


@contextmanager
def importing(
    tree: Tree, device: str = "cpu", install: Callable[[], None] | None = None
) -> Iterator[None]:
    """From here on `vllm` is that tree. What goes wrong in the block is "could not check".

    `install` gives vLLM a platform, other than the one with no device.
    """
    require_extra()
    for name in [name for name in os.environ if name.startswith("VLLM_")]:
        del os.environ[name]  # A verdict must not depend on the user's shell.
    # With no visible device vLLM keeps the real Triton, though Triton has no active driver.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0") if device == "cuda" else ""
    os.environ.update(
        _ENVIRONMENT, CUDA_VISIBLE_DEVICES=visible, VLLM_CACHE_ROOT=str(cache_dir() / "vllm")
    )
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # The other check would not survive a fork.
    gc.set_threshold(100_000)  # The import makes a million objects, and none of them is garbage.
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    RENAMED.update(declarations_in(tree.root).renamed)
    vocabulary.read_tree(tree.root)
    sys.meta_path[:0] = [_TreeFinder(tree.root), AdapterFinder()]
    _hide_vllm_plugins()
    _supply_version()
    try:
        if install is None:
            from pagedcheck.adapters.planner import no_device

            install = no_device.install
        install()
        if device == "cuda":
            _require_gpu()
        yield
    except ModuleNotFoundError as error:
        if error.name and not error.name.startswith("vllm"):
            raise CouldNotCheck(
                f"vLLM {tree.label} imports {error.name!r}, which is not installed. Install that:"
                " pagedcheck's vllm extra has only what the supported releases need."
            ) from error
        raise cannot_follow(error) from error
    except (CouldNotCheck, UsageError):
        raise
    except Exception as error:
        raise cannot_follow(error) from error


def cannot_follow(error: Exception) -> CouldNotCheck:
    return CouldNotCheck(f"{moved(error)}.")


def _require_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        raise CouldNotCheck(
            f"--device cuda needs a GPU, and torch {torch.__version__} sees none."
            " Leave the option out to use the CPU."
        )


def _supply_version() -> None:
    """vLLM turns Triton off unless its installed version is that of a GPU build."""
    real = importlib.metadata.version

    def version(name: str) -> str:
        return "0" if name == "vllm" else real(name)

    vars(importlib.metadata)["version"] = version


def _hide_vllm_plugins() -> None:
    """What else is installed must not change a verdict, and some releases would scan every
    installed package again for each scheduler.
    """
    real = importlib.metadata.entry_points

    def entry_points(**selection: str) -> object:
        return () if selection.get("group", "").startswith("vllm.") else real(**selection)

    vars(importlib.metadata)["entry_points"] = entry_points


class _TreeFinder:
    """Serves `vllm` from the tree, and nothing else that lies beside it."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        # vLLM imports a library that it vendors under that library's own name.
        is_vendored = any(entry.startswith(f"{self.root}/vllm/") for entry in path or ())
        if not (is_vendored or name.partition(".")[0] == "vllm"):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path or [str(self.root)])
        if spec is None:
            # An editable install's finder would otherwise fill the gap from another tree.
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        if isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _CachingLoader(name, spec.loader.path)
        return spec


class _CachingLoader(importlib.machinery.SourceFileLoader):
    """Keeps bytecode in our cache, so the tree is never written to.

    It is keyed by content. Python's own check, by size and whole seconds, can miss a quick edit.
    """

    def exec_module(self, module: ModuleType) -> None:
        modules_loading.append(module)
        try:
            super().exec_module(module)
        finally:
            modules_loading.pop()
        if module.__name__ == "vllm.platforms":
            # Some releases look for hardware as `vllm` itself is imported, before it can be given
            # a platform. On a machine with a GPU they would then want their compiled extension.
            getattr(module, "builtin_platform_plugins", {}).clear()

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        key = hashlib.sha256(importlib.util.MAGIC_NUMBER + source).hexdigest()
        cached = cache_dir() / "bytecode" / key[:2] / key
        try:
            return _relocated(marshal.loads(cached.read_bytes()), self.path)
        except (OSError, EOFError, ValueError):
            code: CodeType = compile(source, self.path, "exec", dont_inherit=True, optimize=0)
        # Atomic, and silent if it fails: a cache that is full or read-only costs only time.
        self.set_data(str(cached), marshal.dumps(code))
        return code


def _relocated(code: CodeType, path: str) -> CodeType:
    """Two trees share most of their files, and tracebacks must name the right one."""
    if code.co_filename == path:
        return code
    constants = tuple(_relocated(c, path) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=path, co_consts=constants)
