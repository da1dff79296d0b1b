"""Triton's front end for a Hopper GPU. It needs no driver."""

import copy
import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from pagedcheck.adapters.drift import vocabulary
from pagedcheck.adapters.trees.releases import cache_dir, filling

SM_90 = GPUTarget("cuda", 90, 32)
_TREE = "<tree>"


@cache
def _backend() -> Any:
    return make_backend(SM_90)


def binder(kernel: Any) -> Callable[..., tuple[dict[str, Any], list[Any], dict[str, Any]]]:
    """Sorts a launch's arguments as Triton does: by name, by type, and the options. Integers are
    not specialized on their values, so one IR stands for all that have its width.
    """
    parameters = [copy.copy(parameter) for parameter in kernel.params]
    for parameter in parameters:
        parameter.do_not_specialize = parameter.do_not_specialize_on_alignment = True
    bind: Callable[..., Any] = create_function_from_signature(
        kernel.signature, parameters, _backend()
    )
    return bind


def source_of(kernel: Any, arguments: dict[str, Any], types: list[Any]) -> ASTSource:
    _, signature, constants, attributes = kernel._pack_args(_backend(), {}, arguments, types, {})
    return ASTSource(kernel, signature, constants, attributes)


def ttir(source: ASTSource) -> str:
    """Cached by Triton's hash of the kernel and of all that it calls, so trees share entries."""
    root = str(vocabulary.current().root)
    key = hashlib.sha256(f"{triton.__version__} {source.fn.__module__} {source.hash()}".encode())
    target = cache_dir() / "ttir" / key.hexdigest()[:2] / key.hexdigest()[:32]
    with filling(target) as scratch:
        if scratch is not None:
            (scratch / "kernel.ttir").write_text(_lower(source).replace(root, _TREE))
    return (target / "kernel.ttir").read_text().replace(f"{_TREE}/", "")


def _lower(source: ASTSource) -> str:
    backend, context = _backend(), ir.context()
    options = backend.parse_options({})
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    module = source.make_ir(SM_90, options, functions, modules, context)
    # As for an older GPU, so that tensor descriptors become plain pointers.
    return str(backend.make_ttir(module, {}, options, 80))
