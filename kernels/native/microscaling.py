"""The operands of `tt.dot_scaled`: narrow floats, of which each 32 share a power of two."""

import re

from pagedcheck.kernels.ir.ttir import VALUE_NAME, Operation, Untranslatable
from pagedcheck.kernels.native.function import Function
from pagedcheck.kernels.native.values import Type, Value

_GROUP = 32
_OPERAND = rf"({VALUE_NAME})(?: scale ({VALUE_NAME}))?"
_SYNTAX = re.compile(rf"{_OPERAND}, {_OPERAND}, (\S+) lhs = (\w+) rhs = (\w+)")


def scaled_operands(
    function: Function, operation: Operation, values: dict[str, Value]
) -> list[Value]:
    """Those of a plain dot with the same result."""
    parts = _SYNTAX.match(operation.text)
    if parts is None or "k_pack = false" in operation.text:
        raise Untranslatable("a scaled dot that is not packed along its depth")
    left, left_scale, right, right_scale, addend, left_format, right_format = parts.groups()
    return [
        _widened(function, values[left], values.get(left_scale), left_format, depth_axis=1),
        _widened(function, values[right], values.get(right_scale), right_format, depth_axis=0),
        values[addend],
    ]


def _widened(
    function: Function, matrix: Value, scale: Value | None, format: str, depth_axis: int
) -> Value:
    is_packed, shape = format == "e2m1", list(matrix.type.shape)
    has_byte_scales = scale is None or scale.type.element == "i8"
    if len(shape) != 2 or not (is_packed or matrix.type.is_float) or not has_byte_scales:
        raise Untranslatable(f"a scaled dot of {format} in {matrix.type.element}")
    shape[depth_axis] *= 1 + is_packed
    row, column = f"(@ / {shape[1]})", f"(@ % {shape[1]})"
    outer, depth = (row, column) if depth_axis else (column, row)
    number = matrix.number
    if is_packed:
        byte = matrix.at("@ / 2" if depth_axis else f"{row} / 2 * {shape[1]} + {column}")
        nibble = f"({byte} >> {depth} % 2 * 4)"
        size = f"(float[]){{0, .5, 1, 1.5, 2, 3, 4, 6}}[{nibble} & 7]"
        number = f"({nibble} & 8 ? -1 : 1) * {size}"
    if scale is not None:
        # A scale is a float32's exponent. 0 is still 2^-127, and 255 is NaN.
        power = scale.at(f"{outer} * {shape[depth_axis] // _GROUP} + {depth} / {_GROUP}")
        bits = f"{power} == 255 ? 0x7fc00000 : {power} ? (u32){power} << 23 : 1u << 22"
        number = f"{number} * BITS(u32, float, {bits})"
    return function.compute(Type("f32", tuple(shape)), number)
