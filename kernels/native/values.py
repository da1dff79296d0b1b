"""The types and values of Triton's IR, as C has them."""

import math
import re
from typing import NamedTuple

from pagedcheck.kernels.ir.ttir import VALUE_NAME, Untranslatable

_TYPE = re.compile(r"tensor<((?:\d+x)+)(!tt\.ptr<\w+>|\w+)>|(!tt\.ptr<\w+>|\b(?:i|b?f)\d\w*)")
_C_TYPES = {"i1": "u8", "f32": "float", "f64": "double"}
_NARROW_FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f8E5M2": (5, 2), "f8E4M3FN": (4, 3)}
"""The bits of exponent and of fraction."""


class Type(NamedTuple):
    element: str
    shape: tuple[int, ...] = ()

    @property
    def lanes(self) -> int:
        return math.prod(self.shape)

    @property
    def is_pointer(self) -> bool:
        return self.element.startswith("!")

    @property
    def is_float(self) -> bool:
        return self.element.startswith(("f", "bf"))

    @property
    def pointee(self) -> "Type":
        return Type(self.element.removeprefix("!tt.ptr<").removesuffix(">"), self.shape)

    @property
    def bits(self) -> int:
        return 64 if self.is_pointer else int(re.findall(r"\d+", self.element)[0])

    @property
    def bytes(self) -> int:
        return max(self.bits // 8, 1)

    @property
    def c(self) -> str:
        """Integers have no sign in the IR. Each operation says how it reads them."""
        if self.is_float and self.bits < 32 and self.element not in _NARROW_FLOATS:
            raise Untranslatable(f"the type {self.element}")
        return _C_TYPES.get(self.element, f"u{self.bits}")

    def number(self, stored: str) -> str:
        """What to compute with."""
        if layout := _NARROW_FLOATS.get(self.element):
            return f"widen({stored}, {layout[0]}, {layout[1]})"
        return stored

    def signed(self, stored: str) -> str:
        return f"(-(s32){stored})" if self.bits == 1 else f"(s{self.bits}){stored}"

    def stored(self, number: str) -> str:
        if layout := _NARROW_FLOATS.get(self.element):
            return f"narrow({number}, {layout[0]}, {layout[1]})"
        return f"(({number}) & 1)" if self.bits == 1 else f"({self.c})({number})"


def types_in(text: str) -> list[Type]:
    return [
        Type(element or scalar, tuple(int(size) for size in sizes.split("x")[:-1]))
        for sizes, element, scalar in _TYPE.findall(re.sub(VALUE_NAME, "", text))
    ]


class Value(NamedTuple):
    type: Type
    code: str
    """A C expression in which `@` stands for the lane, counted in row-major order. So a change of
    shape only changes the index, and a value that is the same in all lanes is one scalar.
    """

    def at(self, lane: str) -> str:
        return self.code.replace("@", f"({lane})")

    def lane(self, lane: str) -> "Value":
        return Value(Type(self.type.element), self.at(lane))

    @property
    def number(self) -> str:
        return self.type.number(self.code)

    @property
    def signed(self) -> str:
        return self.type.signed(self.code)
