"""The operations that work lane by lane, as C expressions."""

import re
import struct

from pagedcheck.kernels.ir.ttir import Operation, Untranslatable
from pagedcheck.kernels.native.values import Type, Value, types_in

# `a`, `b` and `c` are the operands, `sa` and `sb` the same with a sign, and `f` is the suffix of
# libm's functions. Where the IR leaves a result open, as for a division by zero, a GPU does not
# trap, and so neither may these.
_SAME_TYPE = {
    "arith.addi": "{a} + {b}",
    "arith.subi": "{a} - {b}",
    "arith.muli": "{a} * {b}",
    "arith.divsi": "{sb} == -1 ? -{a} : {b} ? {sa} / {sb} : 0",
    "arith.remsi": "{sb} == -1 || !{b} ? 0 : {sa} % {sb}",
    "arith.divui": "{b} ? {a} / {b} : 0",
    "arith.remui": "{b} ? {a} % {b} : 0",
    "arith.andi": "{a} & {b}",
    "arith.ori": "{a} | {b}",
    "arith.xori": "{a} ^ {b}",
    "arith.shli": "{b} < {bits} ? {a} << {b} : 0",
    "arith.shrui": "{b} < {bits} ? {a} >> {b} : 0",
    "arith.shrsi": "{sa} >> ({b} < {bits} ? {b} : {bits} - 1)",
    "arith.minsi": "{sa} < {sb} ? {a} : {b}",
    "arith.maxsi": "{sa} > {sb} ? {a} : {b}",
    "arith.minui": "{a} < {b} ? {a} : {b}",
    "arith.maxui": "{a} > {b} ? {a} : {b}",
    "math.absi": "{sa} < 0 ? -{a} : {a}",
    "tt.mulhiui": "({twice}){a} * {b} >> {bits}",
    "arith.addf": "{a} + {b}",
    "arith.subf": "{a} - {b}",
    "arith.mulf": "{a} * {b}",
    "arith.divf": "{a} / {b}",
    "tt.precise_divf": "{a} / {b}",
    "arith.negf": "-{a}",
    "arith.remf": "__builtin_fmod{f}({a}, {b})",
    "arith.minnumf": "{a} < {b} || {b} != {b} ? {a} : {b}",
    "arith.maxnumf": "{a} > {b} || {b} != {b} ? {a} : {b}",
    "arith.minimumf": "{a} < {b} || {a} != {a} ? {a} : {b}",
    "arith.maximumf": "{a} > {b} || {a} != {a} ? {a} : {b}",
    "math.absf": "__builtin_fabs{f}({a})",
    "math.rsqrt": "1 / __builtin_sqrt{f}({a})",
    "tt.precise_sqrt": "__builtin_sqrt{f}({a})",
    "math.fma": "__builtin_fma{f}({a}, {b}, {c})",
}
_LIBM = "ceil cos erf exp exp2 expm1 floor log log1p log2 pow rint round sin sqrt tanh trunc"
_CONVERSIONS = {
    "arith.extsi": "{sa}",
    "arith.extui": "{a}",
    "arith.trunci": "{a}",
    "arith.extf": "{a}",
    "arith.truncf": "{a}",
    "tt.fp_to_fp": "{a}",
    "arith.sitofp": "{sa}",
    "arith.uitofp": "{a}",
    "arith.fptosi": "to_signed({a}, {bits})",
    "arith.fptoui": "to_unsigned({a}, {bits})",
    "tt.ptr_to_int": "ADDRESS({a})",
    "tt.int_to_ptr": "to_pointer(memory, {a})",
}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def lane_by_lane(operation: Operation, operands: list[Value]) -> Value | None:
    """The result, not yet in a variable. None for any other kind of operation."""
    name, text = operation.name, operation.text
    if name in _SAME_TYPE or (name in _CONVERSIONS and "rounding = rtz" not in text):
        type = types_in(text)[-1]
        return Value(type, formula(name, type, operands))
    match name:
        case "arith.cmpi" | "arith.cmpf":
            return Value(Type("i1", operands[0].type.shape), _comparison(operation, *operands))
        case "arith.select":
            condition, yes, no = operands
            return Value(yes.type, f"{condition.code} ? {yes.code} : {no.code}")
        case "tt.bitcast" | "arith.bitcast":
            type, [source] = types_in(text)[-1], operands
            return Value(type, f"BITS({source.type.c}, {type.c}, {source.code})")
        case "tt.addptr":
            pointer, offset = operands
            step = pointer.type.pointee.bytes
            return Value(pointer.type, f"{pointer.code} + (s64){offset.signed} * {step}")
        case "tt.clampf" if "propagateNan = none" in text:
            type, (value, least, most) = operands[0].type, operands
            raised = Value(type, formula("arith.maxnumf", type, [value, least]))
            return Value(type, formula("arith.minnumf", type, [raised, most]))
        case "tt.extern_elementwise":
            symbol = re.findall(r'symbol = "(\w+)"', text)[0]
            if (result := _libm(symbol.removeprefix("__nv_"), operands)) is None:
                raise Untranslatable(f"the function {symbol}")
            return result
    return _libm(name.removeprefix("math."), operands) if name.startswith("math.") else None


def formula(name: str, type: Type, operands: list[Value]) -> str:
    numbers = dict(zip("abc", (operand.number for operand in operands), strict=False))
    signed = dict(zip(("sa", "sb"), (operand.signed for operand in operands), strict=False))
    twice = "unsigned __int128" if type.bits == 64 else "u64"
    template = _SAME_TYPE.get(name) or _CONVERSIONS[name]
    fields = numbers | signed | {"bits": type.bits, "twice": twice, "f": _suffix(type)}
    return type.stored(template.format_map(fields))


def constant(operation: Operation) -> Value:
    literal = operation.text.partition(" : ")[0].removeprefix("dense<").removesuffix(">")
    if literal.startswith("["):
        raise Untranslatable("a constant whose lanes differ")
    type = types_in(operation.text)[-1] if " : " in operation.text else Type("i1")
    if not type.is_float:
        bits = int({"true": "1", "false": "0"}.get(literal, literal)) % 2**type.bits
        return Value(type, f"(({type.c}){bits}ULL)")
    if literal.startswith("0x"):  # The bits of an infinity, a NaN, or a value with many digits.
        return Value(type, f"BITS(u{type.bits}, {type.c}, {literal}ULL)")
    [bits] = struct.unpack("Q", struct.pack("d", float(literal)))
    return Value(type, f"({type.stored(f'BITS(u64, double, {bits}ULL)')})")


def _suffix(type: Type) -> str:
    return "" if type.bits == 64 else "f"


def _libm(function: str, operands: list[Value]) -> Value | None:
    type, names = operands[0].type, _LIBM.split()
    function = function if function in names else function.removesuffix("f")
    if function not in names:
        return None
    arguments = ", ".join(operand.number for operand in operands)
    return Value(type, type.stored(f"__builtin_{function}{_suffix(type)}({arguments})"))


def _comparison(operation: Operation, left: Value, right: Value) -> str:
    predicate = operation.text.partition(",")[0]
    if predicate[-2:] not in _RELATIONS:
        raise Untranslatable(f"the comparison {predicate}")
    relation = _RELATIONS[predicate[-2:]]
    if operation.name == "arith.cmpi":
        a, b = (left.signed, right.signed) if predicate[0] == "s" else (left.code, right.code)
        return f"{a} {relation} {b}"
    a, b = left.number, right.number
    ordered = f"({a} == {a} && {b} == {b})"
    return f"{a} {relation} {b} " + (f"&& {ordered}" if predicate[0] == "o" else f"|| !{ordered}")
