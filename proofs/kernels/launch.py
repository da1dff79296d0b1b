"""A launch of any size, in Z3 terms: its grid, its arguments, and what is assumed of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import z3

from pagedcheck.kernels.ir.signature import Signature
from pagedcheck.kernels.ir.ttir import Untranslatable
from pagedcheck.proofs.symbolic.execution import Int, explore, term_of

Term = Any
"""A Z3 integer or truth value."""

MAX_ELEMENTS = 2**30
"""Offsets are 32 bits wide, and the masked lanes of a tile run past the end of a tensor."""
_ONLY = z3.IntVal(0)


def within(value: Term, low: Term, end: Term) -> Term:
    return z3.And(low <= value, value < end)


def fits(value: Term, kind: str) -> Term:
    """Whether a value is in the range of a type such as `i32`."""
    if not (kind[0] in "iu" and kind[1:].isdigit()):
        raise Untranslatable(f"the type {kind}")
    if kind[1:] == "1":
        return within(value, 0, 2)
    half = 2 ** (int(kind[1:]) - 1)
    return within(value, -half, half)


def by_rule(rule: Callable[..., int], *arguments: Term) -> Term:
    """What a function of `spec.rules` gives. Where it would raise, the value is arbitrary."""
    value = z3.FreshInt("undefined")
    for path in explore(lambda: rule(*map(Int, arguments))):
        if path.error is None:
            value = z3.If(z3.And(*path.conditions, True), term_of(path.value), value)
    return value


@dataclass
class Tensor:
    """One tensor, or all those that a table of pointers leads to. `which` picks among these."""

    name: str
    kind: str
    size: Callable[[Term], Term]
    count: Term = 1
    claims: list[Callable[[Term, Term], Term]] = field(default_factory=list)
    reads: list[tuple[Term, Term]] = field(default_factory=list)

    def __getitem__(self, index: Term) -> Term:
        return self.read(_ONLY, index)

    def read(self, which: Term, index: Term) -> Term:
        self.reads.append((which, index))
        return self._content(which, index)

    def _content(self, which: Term, index: Term) -> Term:
        return z3.Function(self.name, *[z3.IntSort()] * 3)(which, index)

    def contains(self, which: Term, index: Term) -> Term:
        return z3.And(within(which, 0, self.count), within(index, 0, self.size(which)))

    def assumed_at(self, which: Term, index: Term) -> Term:
        value = self._content(which, index)
        claims = [claim(value, which) for claim in self.claims]
        return z3.And(
            fits(value, self.kind),
            z3.Implies(within(which, 0, self.count), self.size(which) <= MAX_ELEMENTS),
            z3.Implies(self.contains(which, index), z3.And(*claims, True)),
        )


class Pointer(NamedTuple):
    tensor: Tensor
    offset: Term
    which: Term = _ONLY


class ExpectedStores(NamedTuple):
    """What a program is to store: `value(i)` at `row + i`, for `first <= i < end`."""

    row: Pointer
    first: Term
    end: Term
    value: Callable[[Term], Term]
    shared_along: int | None = None
    """The axis of the grid whose programs divide this work among them, a tile each."""


class SymbolicLaunch:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.program = z3.Ints("program_0 program_1")
        self.grid = [z3.IntVal(1), z3.IntVal(1)]
        self.variables: dict[str, Term] = {str(axis): axis for axis in self.program}
        self.arguments: dict[str, Term | Pointer] = {}
        self.tensors: dict[str, Tensor] = {}
        self.assumptions = [
            f"Each tensor has at most 2^{MAX_ELEMENTS.bit_length() - 1} elements.",
            "The tensor that is written overlaps none that is read.",
        ]
        self._facts: list[Term] = []
        self._of_programs: list[Term] = []

    def size(self, name: str) -> Term:
        """Any number from 0 to the greatest size of a tensor."""
        variable = self.variables[name] = z3.Int(name)
        self._facts.append(within(variable, 0, MAX_ELEMENTS + 1))
        return variable

    def scalar(self, name: str) -> Term:
        variable = self.variables[name] = self.arguments[name] = z3.Int(name)
        self._facts.append(fits(variable, self._type_of(name)))
        return variable

    def tensor(self, name: str, size: Term) -> Tensor:
        tensor = self.tensors[name] = Tensor(name, self._type_of(name)[1:], lambda _: size)
        self.arguments[name] = Pointer(tensor, z3.IntVal(0))
        self._facts.append(size <= MAX_ELEMENTS)
        return tensor

    def pointed_to(self, name: str, count: Term, size: Callable[[Term], Term]) -> Tensor:
        """The argument is a table of pointers to `count` tensors of int32."""
        self.tensor(name, count)
        tensor = self.tensors[f"*{name}"] = Tensor(f"*{name}", "i32", size, count)
        return tensor

    def assume(self, text: str, *claims: Term) -> None:
        """Of the whole launch, and so of every program if the claims mention `program`."""
        self.assumptions.append(text)
        self._of_programs += claims

    def assume_each(self, text: str, tensor: Tensor, claim: Callable[[Term, Term], Term]) -> None:
        """`claim` takes an element and `which`."""
        self.assumptions.append(text)
        tensor.claims.append(claim)

    def constant(self, name: str) -> Any:
        if name not in self.signature.constants:
            raise Untranslatable(f"a signature without {name}")
        return self.signature.constants[name]

    def _type_of(self, name: str) -> str:
        if name not in self.signature.types:
            raise Untranslatable(f"a signature without {name}")
        return self.signature.types[name]

    def hypotheses(self) -> list[Term]:
        """The assumptions, for one arbitrary program and for each element that was read so far."""
        return [*self._facts, self._in_grid(), *self._of_programs, *self._at_reads()]

    def small_instance(self, limit: int) -> Iterator[Term]:
        """The assumptions for every program and every element, where all are few enough to list."""
        yield from (extent <= limit for extent in self.grid)
        of_any = z3.Implies(self._in_grid(), z3.And(*self._of_programs, True))
        numbers = [z3.IntVal(number) for number in range(limit)]
        for place in product(numbers, repeat=len(self.program)):
            yield z3.substitute(of_any, *zip(self.program, place, strict=True))
        for tensor in self.tensors.values():
            for which in numbers if z3.is_expr(tensor.count) else [_ONLY]:
                yield z3.And(tensor.count <= limit, tensor.size(which) <= limit)
                yield from (tensor.assumed_at(which, index) for index in numbers)

    def _in_grid(self) -> Term:
        axes = zip(self.program, self.grid, strict=True)
        return z3.And(*(within(place, 0, extent) for place, extent in axes))

    def _at_reads(self) -> Iterator[Term]:
        """Stating one assumption may read another tensor, whose own then apply too."""
        done: set[tuple[str, str, str]] = set()
        while fresh := self._reads().keys() - done:
            for key in sorted(fresh):
                tensor, which, index = self._reads()[key]
                yield tensor.assumed_at(which, index)
            done |= fresh

    def _reads(self) -> Mapping[tuple[str, str, str], tuple[Tensor, Term, Term]]:
        return {
            (tensor.name, which.sexpr(), index.sexpr()): (tensor, which, index)
            for tensor in self.tensors.values()
            for which, index in tensor.reads
        }
