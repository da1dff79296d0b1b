"""Compiles kernels for a Hopper GPU. It needs no driver."""

import os
import pkgutil
from collections.abc import Sequence

import triton
import triton.language as tl
from triton.compiler import ASTSource
from triton.errors import TritonError
from triton.runtime.jit import JITFunction

from pagedcheck.adapters.trees.releases import cache_dir
from pagedcheck.kernels.ir.frontend import SM_90
from pagedcheck.kernels.ir.signature import Compiled, DataType, Signature


def compile_all(signatures: Sequence[Signature]) -> list[Compiled]:
    os.environ["TRITON_CACHE_DIR"] = str(cache_dir() / "triton")
    return [_attempt(signature) for signature in signatures]


def _attempt(signature: Signature) -> Compiled:
    try:
        stages = triton.compile(_source(signature), target=SM_90).asm
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        gist = str(cause).strip().rpartition("\n")[2][:200]
        is_rejected = isinstance(error, TritonError)
        return Compiled(signature, error=f"{type(cause).__name__}: {gist}", is_rejected=is_rejected)
    return Compiled(signature, stages["ttir"], len(stages["cubin"]))


def _source(signature: Signature) -> ASTSource:
    kernel = pkgutil.resolve_name(f"{signature.module}:{signature.path}")
    while not isinstance(kernel, JITFunction):
        kernel = kernel.fn  # Under `triton.heuristics` or `triton.autotune`.
    types = {
        parameter.name: "constexpr"
        if parameter.name in signature.constants
        else parameter.annotation_type or signature.types[parameter.name]
        for parameter in kernel.params
    }
    constants = {
        name: tl.dtype(value.name) if isinstance(value, DataType) else value
        for name, value in signature.constants.items()
    }
    return ASTSource(kernel, types, constants)
