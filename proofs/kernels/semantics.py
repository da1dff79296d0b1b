"""What a kernel's IR does, for one arbitrary program, loop iteration and lane.

That is enough while no value passes between iterations or lanes, and no store feeds a load. An
operation that could do so has no entry here. Integers are exact, so each result comes with the
goal of showing that it fits its type.
"""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import z3

from pagedcheck.kernels.ir.ttir import Operation, Untranslatable
from pagedcheck.proofs.kernels.launch import Pointer, SymbolicLaunch, Term, fits, within


class Access(NamedTuple):
    place: str
    active: Term
    pointer: Pointer
    value: Term = None
    """What a store writes."""


class Goal(NamedTuple):
    place: str
    active: Term
    claim: Term
    otherwise: str


def _quotient(a: Term, b: Term) -> Term:
    """Rounded towards zero, as in C."""
    magnitude = z3.Abs(a) / z3.Abs(b)
    signed = z3.If((a >= 0) == (b > 0), magnitude, -magnitude)
    return z3.If(z3.And(a >= 0, b > 0), a / b, signed)


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": _quotient,
    "arith.remsi": lambda a, b: a - _quotient(a, b) * b,
    "arith.minsi": lambda a, b: z3.If(a < b, a, b),
    "arith.maxsi": lambda a, b: z3.If(a > b, a, b),
}
_LOGIC = {"arith.andi": z3.And, "arith.ori": z3.Or, "arith.xori": z3.Xor}
_COMPARISONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "slt": operator.lt,
    "sle": operator.le,
    "sgt": operator.gt,
    "sge": operator.ge,
}
_AXES = {"x": 0, "y": 1}


class Execution:
    def __init__(self, kernel: Operation, launch: SymbolicLaunch) -> None:
        self.launch = launch
        self.loads: list[Access] = []
        self.stores: list[Access] = []
        self.goals: list[Goal] = []
        self.lane = z3.Int("lane")
        self.iterations: list[Term] = []
        self.width = 1
        self._values: dict[str, Any] = {f"%{name}": v for name, v in launch.arguments.items()}
        self._run(kernel.regions[0], z3.BoolVal(True))
        read = {load.pointer.tensor.name for load in self.loads}
        if both := read & {store.pointer.tensor.name for store in self.stores}:
            raise Untranslatable(f"both loads and stores of {min(both)}")

    def _run(self, region: list[Operation], active: Term, start: int = 0) -> Any:
        """Returns what the region yields."""
        for op in region[start:]:
            match op.name:
                case "tt.return":
                    return None
                case "scf.yield" if len(op.operands) <= 1:
                    return next(iter(self._operands(op)), None)
                case "cf.cond_br" if len(op.operands) == 1:
                    (condition,) = self._operands(op)
                    labels = [each.text if each.name == "^" else "" for each in region]
                    targets = re.findall(r"\^\w+", op.text)
                    for label, taken in zip(targets, (condition, z3.Not(condition)), strict=True):
                        self._run(region, z3.And(active, taken), labels.index(label) + 1)
                    return None
                case "scf.for":
                    self._loop(op, active)
                case "scf.if":
                    self._values[op.result] = self._choose(op, active)
                case "tt.store":
                    pointer, value, *mask = self._operands(op)
                    self.stores.append(Access(op.place, z3.And(active, *mask), pointer, value))
                case _:
                    self._values[op.result] = self._compute(op, active)
        return None

    def _operands(self, op: Operation, skip: int = 0) -> list[Any]:
        if missing := [name for name in op.operands[skip:] if name not in self._values]:
            raise Untranslatable(f"the argument {missing[0][1:]}, at {op.place}")
        return [self._values[name] for name in op.operands[skip:]]

    def _loop(self, op: Operation, active: Term) -> None:
        if op.result or not op.text.startswith("%"):
            raise Untranslatable(f"a loop that carries a value or is unsigned, at {op.place}")
        first, end, step = self._operands(op, skip=1)
        if not (z3.is_int_value(step) and step.as_long() > 0):
            raise Untranslatable(f"a loop whose step is not a positive constant, at {op.place}")
        self.iterations.append(iteration := z3.Int(f"iteration_{len(self.iterations)}"))
        index = self._values[op.operands[0]] = first + iteration * step
        inside = z3.And(active, iteration >= 0, index < end)
        self._checked(op, inside, index + step)
        self._run(op.regions[0], inside)

    def _choose(self, op: Operation, active: Term) -> Any:
        (condition,) = self._operands(op)
        branches = zip(op.regions, (condition, z3.Not(condition)), strict=False)
        yielded = [self._run(region, z3.And(active, taken)) for region, taken in branches]
        return self._select(op, condition, *yielded) if op.result else None

    def _select(self, op: Operation, condition: Term, this: Any, that: Any) -> Term:
        if isinstance(this, Pointer):
            raise Untranslatable(f"a choice between pointers, at {op.place}")
        return z3.If(condition, this, that)

    def _checked(self, op: Operation, active: Term, value: Term) -> Term:
        self.goals.append(Goal(op.place, active, fits(value, op.type), f"An {op.type} overflows"))
        return value

    def _compute(self, op: Operation, active: Term) -> Any:
        word = op.text.split()[0].rstrip(",") if op.text else ""
        if op.regions or re.search(r"tensor<\d+x\d", op.text):
            raise Untranslatable(f"{op.name} across lanes, at {op.place}")
        match op.name, self._operands(op):
            case "arith.constant", [] if found := re.fullmatch(r"(?:dense<)?(-?\d+)>?", word):
                return z3.IntVal(found[1])
            case "arith.constant", [] if found := re.fullmatch(r"(?:dense<)?(true|false)>?", word):
                return z3.BoolVal(found[1] == "true")
            case "tt.get_program_id", [] if word in _AXES:
                return self.launch.program[_AXES[word]]
            case "tt.get_num_programs", [] if word in _AXES:
                return self.launch.grid[_AXES[word]]
            case "tt.make_range", []:
                return self._range(op)
            case "tt.splat", [value]:
                return value
            case "arith.extsi", [value] if z3.is_int(value):
                return value
            case "arith.extui", [value] if z3.is_bool(value):
                return z3.If(value, 1, 0)
            case "arith.trunci", [value] if op.type != "i1":
                return self._checked(op, active, value)
            case name, [a, b] if name in _ARITHMETIC and op.type != "i1":
                if name in ("arith.divsi", "arith.remsi"):
                    self.goals.append(Goal(op.place, active, b != 0, "It divides by zero"))
                return self._checked(op, active, _ARITHMETIC[name](a, b))
            case name, [a, b] if name in _LOGIC and op.type == "i1":
                return _LOGIC[name](a, b)
            case "arith.cmpi", [a, b] if word in _COMPARISONS and op.type != "i1":
                return _COMPARISONS[word](a, b)
            case "arith.select", [condition, this, that]:
                return self._select(op, condition, this, that)
            case "tt.addptr", [Pointer() as pointer, step] if z3.is_int(step):
                return pointer._replace(offset=pointer.offset + step)
            # Truth values are loaded as bytes.
            case "tt.bitcast", [Pointer() as pointer] if op.type == "!tt.ptr<i8>":
                if pointer.tensor.kind == "u1":
                    return pointer
            case "tt.int_to_ptr", [address]:
                tensor = self.launch.tensors.get(f"*{address.decl().name()}")
                if tensor is not None and op.type == f"!tt.ptr<{tensor.kind}>":
                    return Pointer(tensor, z3.IntVal(0), which=address.arg(1))
            case "tt.load", [Pointer() as pointer, *rest]:
                return self._load(op, active, pointer, *rest)
        raise Untranslatable(f"{op.name} {op.text}, at {op.place}")

    def _range(self, op: Operation) -> Term:
        bounds = {name: int(value) for name, value in re.findall(r"(start|end) = (\d+)", op.text)}
        width = bounds["end"] - bounds["start"]
        if self.width not in (1, width) or width == 1:
            raise Untranslatable(f"tiles of different widths, at {op.place}")
        self.width = width
        return bounds["start"] + self.lane

    def _load(
        self, op: Operation, active: Term, pointer: Pointer, mask: Term = None, other: Term = None
    ) -> Term:
        value = pointer.tensor.read(pointer.which, pointer.offset)
        if mask is None:
            self.loads.append(Access(op.place, active, pointer))
            return value
        self.loads.append(Access(op.place, z3.And(active, mask), pointer))
        # A GPU leaves such a lane undefined, where the interpreter gives it zero.
        return z3.If(mask, value, z3.FreshInt("undefined") if other is None else other)

    @property
    def in_tile(self) -> Term:
        return within(self.lane, 0, self.width)
