"""Loads, stores and atomic updates. A lane that strays is left out, and the launch goes on."""

from typing import Literal

from pagedcheck.kernels.ir.ttir import Operation, Untranslatable
from pagedcheck.kernels.native.elementwise import formula
from pagedcheck.kernels.native.function import Function
from pagedcheck.kernels.native.values import Value

_UPDATES = {
    "and": "arith.andi",
    "or": "arith.ori",
    "xor": "arith.xori",
    "add": "arith.addi",
    "fadd": "arith.addf",
    "max": "arith.maxsi",
    "min": "arith.minsi",
    "umax": "arith.maxui",
    "umin": "arith.minui",
}


def access(function: Function, operation: Operation, operands: list[Value]) -> list[Value] | None:
    """None for any other kind of operation."""
    if operation.name not in ("tt.load", "tt.store", "tt.atomic_rmw", "tt.atomic_cas"):
        return None
    pointer, *rest = operands
    type = pointer.type.pointee
    memory = Value(type, f"(*({type.c} *)ADDRESS({pointer.code}))")

    def allowed(kind: Literal["load", "store"], masks: list[Value]) -> str:
        site = function.site(kind, operation)
        check = f"in_bounds(memory, {pointer.code}, {type.bytes}, {kind.upper()}, {site})"
        return " && ".join([*(mask.code for mask in masks), check])

    if operation.name == "tt.store":
        stored = f"if ({allowed('store', rest[1:])}) {memory.code} = {rest[0].code};"
        function.each_lane(type, stored)
        return []
    if operation.name == "tt.load":
        other = rest[1].code if rest[1:] else "0"
        return [function.compute(type, f"{allowed('load', rest[:1])} ? {memory.code} : {other}")]

    kind = operation.text.partition(",")[0]
    if operation.name == "tt.atomic_cas":
        masks, new = [], f"{memory.code} == {rest[0].code} ? {rest[1].code} : {memory.code}"
    elif kind == "exch":
        masks, new = rest[1:], rest[0].code
    elif kind in _UPDATES:
        masks, new = rest[1:], formula(_UPDATES[kind], type, [memory, rest[0]])
    else:
        raise Untranslatable(f"the atomic update {kind}")
    old = function.variable(type)
    update = f"{old.code} = {memory.code}, {memory.code} = {new};"
    function.each_lane(type, f"if ({allowed('store', masks)}) {update} else {old.code} = 0;")
    return [old]
