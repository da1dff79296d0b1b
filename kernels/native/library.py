"""Builds a translated kernel into a shared library, once for each machine."""

import ctypes
import hashlib
import importlib.util
import platform
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from pagedcheck.adapters.trees.releases import cache_dir, filling
from pagedcheck.spec.errors import CouldNotCheck

# For the plainest CPU of its kind, since CI restores a cache on whatever machine it gets. With
# no contraction, each operation rounds as the IR says.
_FLAGS = (
    *("-shared", "-fPIC", "-nostdlib", "-s", "-w", "-O2", "-mcpu=baseline", "-fwrapv"),
    *("-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=off", "-fno-unroll-loops"),
)
_LARGE, _UNOPTIMIZED = 100_000, ("-O0", "-fno-sanitize=undefined", "-fno-stack-protector")
"""The time to optimize a function grows much faster than its source, to minutes."""
_PARAMETERS = (
    *(ctypes.c_char_p, ctypes.c_char_p, ctypes.c_uint64),
    *(ctypes.c_uint32, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_int),
    *(ctypes.c_void_p, ctypes.c_void_p),
)


def load(translated: str) -> ctypes.CDLL:
    """The text is the IR's alone, so trees and releases share an entry."""
    source = _runtime() + translated
    flags = _FLAGS + _UNOPTIMIZED * (len(source) > _LARGE)
    key = hashlib.sha256(repr((source, flags, platform.machine())).encode()).hexdigest()
    target = cache_dir() / "native" / key[:2] / key[:32]
    with filling(target) as scratch:
        if scratch is not None:
            _compile(source, flags, scratch)
    library = ctypes.CDLL(str(target / "kernel.so"))
    library.launch.argtypes, library.launch.restype = _PARAMETERS, None
    return library


@cache
def _runtime() -> str:
    return Path(__file__).with_name("runtime.h").read_text()


def _compile(source: str, flags: tuple[str, ...], folder: Path) -> None:
    """With the Clang inside Zig's wheel, so that pip does all the set-up."""
    if (package := importlib.util.find_spec("ziglang")) is None or package.origin is None:
        raise CouldNotCheck("Compiling a kernel needs the package 'ziglang'. Install it with pip.")
    (folder / "kernel.c").write_text(source)
    zig = str(Path(package.origin).with_name("zig"))
    command = [zig, "cc", *flags, "-o", "kernel.so", "kernel.c"]
    with TemporaryDirectory() as zig_cache:
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), zig_cache)
        done = subprocess.run(command, cwd=folder, env=caches, capture_output=True, text=True)
    if done.returncode:
        raise CouldNotCheck(f"A translated kernel does not compile: {done.stderr[:300]}")
