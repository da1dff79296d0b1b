"""A C function while it is being written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Literal, NamedTuple

from pagedcheck.kernels.ir.ttir import Operation
from pagedcheck.kernels.native.values import Type, Value

_ALIGNMENT = 64


class FaultSite(NamedTuple):
    """A place at which a launch can go wrong."""

    kind: Literal["load", "store", "loop"]
    calls: tuple[tuple[str, int], ...]


class Function:
    """All variables are declared at its top, so that a branch may jump anywhere."""

    def __init__(self) -> None:
        self.declarations: list[str] = []
        self.statements: list[str] = []
        self.sites: list[FaultSite] = []
        self.scratch_bytes = 0
        """Tensors lie in memory that all kernels share. Some would not fit on the stack."""
        self.work = 0
        """The lanes of all its statements so far."""
        self.blocks: list[set[tuple[str, int]]] = []
        """The source lines of each run of statements that is entered as one."""
        self._numbers = count()

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def variable(self, type: Type) -> Value:
        name = self.name()
        if not type.shape:
            self.declarations.append(f"{type.c} {name};")
            return Value(type, name)
        place = f"scratch + {self.scratch_bytes}"
        self.declarations.append(f"#define {name} (({type.c} *)({place}))")
        self.scratch_bytes += -(-type.lanes * type.bytes // _ALIGNMENT) * _ALIGNMENT
        return Value(type, f"{name}[@]")

    def compute(self, type: Type, code: str) -> Value:
        result = self.variable(type if "@" in code else Type(type.element))
        self.assign(result, code)
        return Value(type, result.code)

    def assign(self, variable: Value, code: str) -> None:
        self.each_lane(variable.type, f"{variable.code} = {code};")

    def assign_all(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        """At once, though a value may be one of the variables."""
        copies = [self.compute(value.type, value.code) for value in values]
        for variable, copy in zip(variables, copies, strict=True):
            self.assign(variable, copy.code)

    def each_lane(self, type: Type, statement: str) -> None:
        loop = f"for (u64 i = 0; i < {type.lanes}; i++) " if type.shape else ""
        self.emit(loop + statement.replace("@", "i"))
        self.work += type.lanes

    def emit(self, statement: str) -> None:
        self.statements.append(statement)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.emit(f"{head} {{")
        yield
        self.emit("}")

    @contextmanager
    def counting(self, stop: int) -> Iterator[str]:
        index = self.name()
        with self.block(f"for (u64 {index} = 0; {index} < {stop}; {index}++)"):
            yield index

    def begin_block(self) -> set[tuple[str, int]]:
        self.emit(f"entered[{len(self.blocks)}] = 1;")
        self.blocks.append(set())
        return self.blocks[-1]

    def site(self, kind: Literal["load", "store", "loop"], operation: Operation) -> int:
        """Counted from 1."""
        self.sites.append(FaultSite(kind, operation.calls))
        return len(self.sites)
