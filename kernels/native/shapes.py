"""The operations that only say which lane of a tensor is which."""

import math
import re
from collections.abc import Sequence

from pagedcheck.kernels.ir.ttir import Operation
from pagedcheck.kernels.native.values import Type, Value, types_in


def rearranged(operation: Operation, operands: list[Value]) -> list[Value] | None:
    """None for any other kind of operation."""
    match operation.name, operands:
        case "tt.make_range", []:
            start = attribute(operation, "start")
            return [Value(types_in(operation.text)[-1], f"((u32)({start} + @))")]
        case "tt.splat" | "tt.expand_dims" | "tt.reshape", [source]:
            return [Value(types_in(operation.text)[-1], source.code)]
        case "tt.unsplat", [source]:
            return [source.lane("0")]
        case "tt.broadcast", [source]:
            type, shape = types_in(operation.text)[-1], source.type.shape
            steps = [step * (size > 1) for size, step in zip(shape, _strides(shape), strict=True)]
            return [Value(type, source.at(_lane(type.shape, steps)))]
        case "tt.trans", [source]:
            order = re.findall(r"array<i32: ([\d, ]+)>", operation.text)[0].split(",")
            type, strides = types_in(operation.text)[-1], _strides(source.type.shape)
            return [Value(type, source.at(_lane(type.shape, [strides[int(n)] for n in order])))]
        case "tt.join", [left, right]:
            type = Type(left.type.element, (*left.type.shape, 2))
            return [Value(type, f"(@ % 2 ? {right.at('@ / 2')} : {left.at('@ / 2')})")]
        case "tt.split", [source]:
            type = Type(source.type.element, source.type.shape[:-1])
            lane = "@" if type.shape else "0"
            return [Value(type, source.at(f"2 * {lane} + {half}")) for half in (0, 1)]
    return None


def attribute(operation: Operation, name: str) -> int:
    return int(re.findall(rf"\b{name} = (-?\d+)", operation.text)[0])


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _lane(shape: Sequence[int], steps: Sequence[int]) -> str:
    """The source's lane for each lane of `shape`, if a move along an axis takes these steps."""
    axes = zip(shape, _strides(shape), steps, strict=True)
    terms = [f"@ / {stride} % {size} * {step}" for size, stride, step in axes if step]
    return " + ".join(terms) or "0"
