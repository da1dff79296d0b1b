"""Turns a kernel's IR into a C function. This part has the control flow and the reductions."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pagedcheck.kernels.ir.ttir import VALUE_NAME, Operation, Untranslatable, parse_all
from pagedcheck.kernels.native.accesses import access
from pagedcheck.kernels.native.elementwise import constant, lane_by_lane
from pagedcheck.kernels.native.function import FaultSite, Function
from pagedcheck.kernels.native.microscaling import scaled_operands
from pagedcheck.kernels.native.shapes import attribute, rearranged
from pagedcheck.kernels.native.values import Type, Value, types_in

MAX_WORK = 1 << 33
"""Lanes that a launch's loops may compute: some seconds. No signal can interrupt native code."""
_NO_EFFECT = ("gpu.barrier", "ttg.barrier", "llvm.intr.assume", "tt.print", "tt.assert")
_I32 = Type("i32")
_ENTRY = """
char entered[{num_blocks}];

static void program(const u64 *arguments, const Memory *memory, const u32 *grid, const u32 *id,
                    char *restrict scratch, s64 *work_left) {{
{body}
}}

void launch(const u64 *arguments, const Region *regions, u64 count, u32 x, u32 y, u32 z,
            int in_reverse, char *scratch, Fault *fault) {{
    Memory memory = {{regions, count, fault}};
    u32 grid[] = {{x, y, z}};
    u64 programs = (u64)x * y * z;
    s64 work_left = {max_work};
    for (u64 n = 0; n < programs && work_left >= 0; n++) {{
        u64 p = in_reverse ? programs - 1 - n : n;
        u32 id[] = {{p / z / y, p / z % y, p % z}};
        program(arguments, &memory, grid, id, scratch, &work_left);
    }}
}}
"""


class Translation(NamedTuple):
    source: str
    parameters: list[Type]
    sites: list[FaultSite]
    scratch_bytes: int
    blocks: list[set[tuple[str, int]]]


def translate(ttir: str) -> Translation:
    """Raises `Untranslatable`, which names what it lacks."""
    kernel, *others = parse_all(ttir)
    function, parameters = Function(), _parameters(kernel.text)
    translator = _Translator(function, {_symbol(other): other for other in others})
    for number, (name, type) in enumerate(parameters):
        read = f"*(const {type.c} *)(arguments + {number})"
        translator.values[name] = function.compute(type, read)
    translator.body(kernel.regions[0])
    body = "\n".join([*function.declarations, *function.statements])
    source = _ENTRY.format(body=body, max_work=MAX_WORK, num_blocks=len(function.blocks))
    return Translation(
        source, [t for _, t in parameters], function.sites, function.scratch_bytes, function.blocks
    )


def _parameters(text: str) -> list[tuple[str, Type]]:
    """Of a function or a block."""
    return [(name, types_in(type)[0]) for name, type in re.findall(rf"({VALUE_NAME}): (\S+)", text)]


def _lines_of(operation: Operation) -> Sequence[tuple[str, int]]:
    """A constant is moved to the top, from wherever it was written."""
    return () if operation.name == "arith.constant" else operation.calls


def _symbol(operation: Operation) -> str:
    return str(re.findall(r'@("[^"]+"|[^(]+)\(', operation.text)[0])


def _result_names(operation: Operation) -> list[str]:
    name, _, count = operation.result.partition(":")
    return [f"{name}#{n}" for n in range(int(count))] if count else re.findall(VALUE_NAME, name)


class _Translator:
    """For one call of a function. Calls are inlined."""

    def __init__(
        self, function: Function, callees: dict[str, Operation], returned: Sequence[Value] = ()
    ) -> None:
        self.function, self.callees, self.returned = function, callees, returned
        self.prefix = function.name()
        """Of its labels."""
        self.values: dict[str, Value] = {}
        self.blocks: dict[str, list[Value]] = {}
        """The parameters of the function's own blocks."""

    def body(self, operations: list[Operation]) -> None:
        labels = [operation.text for operation in operations if operation.name == "^"]
        for label in labels:
            parameters = _parameters(label)
            variables = [self.function.variable(type) for _, type in parameters]
            self.blocks[re.findall(r"\w+", label)[0]] = variables
            self._bind([name for name, _ in parameters], variables)
        lines = self.function.begin_block()
        for operation in operations:
            self._run(operation)
            lines = self.function.begin_block() if operation.name == "^" else lines
            lines.update(_lines_of(operation))
        self.function.emit(f"{self.prefix}_end:;")

    def region(self, operations: list[Operation], arguments: Sequence[Value] = ()) -> list[Value]:
        """What it yields."""
        if operations and operations[0].name == "^":
            self._bind([name for name, _ in _parameters(operations[0].text)], arguments)
            operations = operations[1:]
        lines = self.function.begin_block()
        for operation in operations:
            lines.update(_lines_of(operation))
            if operation.name.endswith((".yield", ".condition", "reduce.return", "scan.return")):
                return self._read(operation.operands)
            self._run(operation)
        return []

    def _read(self, names: Sequence[str]) -> list[Value]:
        return [self.values[name] for name in names]

    def _bind(self, names: Sequence[str], values: Sequence[Value]) -> None:
        self.values.update(zip(names, values, strict=True))

    def _run(self, operation: Operation) -> None:
        self._bind(_result_names(operation), self._results(operation))

    def _results(self, operation: Operation) -> list[Value]:
        function, text = self.function, operation.text
        if handler := _STRUCTURED.get(operation.name):
            return handler(self, operation)
        match operation.name:
            case name if name in _NO_EFFECT:
                return []
            case "^":
                function.emit(self.prefix + re.findall(r"\w+", text)[0] + ":;")
                return []
            case "tt.return":
                function.assign_all(self.returned, self._read(operation.operands))
                function.emit(f"goto {self.prefix}_end;")
                return []
            case "arith.constant":
                return [constant(operation)]
            case "ub.poison":
                return [Value(types_in(text)[-1], "0")]
            case "tt.get_program_id" | "tt.get_num_programs":
                table = "id" if operation.name == "tt.get_program_id" else "grid"
                return [Value(_I32, f"{table}[{'xyz'.index(text[0])}]")]
            case "tt.elementwise_inline_asm" if text.startswith('"griddepcontrol'):
                return [Value(_I32, "0")]  # It lets launches overlap, and here none do.
        operands = self._read(operation.operands)
        if (result := lane_by_lane(operation, operands)) is not None:
            return [function.compute(*result)]
        results = rearranged(operation, operands) or access(function, operation, operands)
        if results is None:
            raise Untranslatable(f"the operation {operation.name}")
        return results

    # Control flow

    def _branch(self, operation: Operation) -> list[Value]:
        targets = re.findall(r"\^(\w+)(?:\(([^:]*):)?", operation.text)
        heads = [""]
        if operation.name == "cf.cond_br":
            heads = [f"if ({self.values[operation.operands[0]].code})", "else"]
        for head, (label, arguments) in zip(heads, targets, strict=True):
            with self.function.block(head):
                passed = self._read(re.findall(VALUE_NAME, arguments))
                self.function.assign_all(self.blocks[label], passed)
                self.function.emit(f"goto {self.prefix}{label};")
        return []

    def _call(self, operation: Operation) -> list[Value]:
        callee, result_types = self.callees[_symbol(operation)], operation.text.rpartition("->")[2]
        results = [self.function.variable(type) for type in types_in(result_types)]
        inner = _Translator(self.function, self.callees, results)
        inner._bind([name for name, _ in _parameters(callee.text)], self._read(operation.operands))
        inner.body(callee.regions[0])
        return results

    def _if(self, operation: Operation) -> list[Value]:
        results = [self.function.variable(type) for type in types_in(operation.text)]
        heads = f"if ({self.values[operation.operands[0]].code})", "else"
        for head, region in zip(heads, operation.regions, strict=False):
            with self.function.block(head):
                self.function.assign_all(results, self.region(region))
        return results

    def _carried(self, text: str) -> list[Value]:
        """A loop's variables, with their first values."""
        pairs = re.findall(rf"({VALUE_NAME}) = ({VALUE_NAME})", text)
        first = self._read([initial for _, initial in pairs])
        variables = [self.function.variable(value.type) for value in first]
        self.function.assign_all(variables, first)
        self._bind([name for name, _ in pairs], variables)
        return variables

    def _charge(self, loop: Operation, since: int) -> None:
        work, site = self.function.work - since + 1, self.function.site("loop", loop)
        self.function.emit(f"if ((*work_left -= {work}) < 0) return fail(memory, {site}, 0);")

    def _for(self, operation: Operation) -> list[Value]:
        function, (head, _, rest) = self.function, operation.text.partition("iter_args")
        name, *bounds = re.findall(VALUE_NAME, head)
        start, stop, step = self._read(bounds)
        carried = self._carried(rest)
        self.values[name] = index = function.compute(start.type, start.code)
        below = (
            (index.code, stop.code) if head.startswith("unsigned") else (index.signed, stop.signed)
        )
        before = function.work
        with function.block(f"for (; {below[0]} < {below[1]}; {index.code} += {step.code})"):
            function.assign_all(carried, self.region(operation.regions[0]))
            self._charge(operation, before)
        return carried

    def _while(self, operation: Operation) -> list[Value]:
        function, carried = self.function, self._carried(operation.text)
        before = function.work
        with function.block("for (;;)"):
            condition, *passed = self.region(operation.regions[0])
            results = [function.compute(*value) for value in passed]
            function.emit(f"if (!{condition.code}) break;")
            function.assign_all(carried, self.region(operation.regions[1], results))
            self._charge(operation, before)
        return results

    # Across lanes

    def _fold(self, operation: Operation) -> list[Value]:
        """A reduction or a scan, from one end of its axis to the other."""
        function, sources = self.function, self._read(operation.operands)
        axis, shape = attribute(operation, "axis"), sources[0].type.shape
        length, inner = shape[axis], math.prod(shape[axis + 1 :])
        is_scan = operation.name == "tt.scan"
        kept = shape if is_scan else shape[:axis] + shape[axis + 1 :]
        results = [function.variable(Type(source.type.element, kept)) for source in sources]
        totals = [function.variable(Type(source.type.element)) for source in sources]
        with function.counting(math.prod(shape) // length) as line:
            with function.counting(length) as n:
                along = f"{length - 1} - {n}" if "reverse = true" in operation.text else n
                lane = f"({line} / {inner} * {length} + {along}) * {inner} + {line} % {inner}"
                items = [source.lane(lane) for source in sources]
                with function.block(f"if (!{n})"):
                    function.assign_all(totals, items)
                with function.block("else"):
                    function.assign_all(totals, self.region(operation.regions[0], totals + items))
                if is_scan:
                    function.assign_all([result.lane(lane) for result in results], totals)
            if not is_scan:
                function.assign_all([result.lane(line) for result in results], totals)
        function.work += math.prod(shape)
        return results

    def _dot(self, operation: Operation) -> list[Value]:
        function = self.function
        left, right, addend = (
            scaled_operands(function, operation, self.values)
            if operation.name == "tt.dot_scaled"
            else self._read(operation.operands)
        )
        *_, rows, depth = left.type.shape
        type, columns = addend.type, addend.type.shape[-1]
        wide = Type("f32" if type.is_float and type.bits < 32 else type.element)
        a, b, total = (
            function.variable(Type(wide.element, v.type.shape)) for v in (left, right, addend)
        )
        for variable, value in ((a, left), (b, right), (total, addend)):
            function.assign(variable, value.number if type.is_float else value.signed)
        with (
            function.counting(type.lanes // columns) as row,
            function.counting(depth) as k,
            function.counting(columns) as column,
        ):
            product = (
                a.at(f"{row} * {depth} + {k}"),
                b.at(f"({row} / {rows} * {depth} + {k}) * {columns} + {column}"),
            )
            function.emit(f"{total.at(f'{row} * {columns} + {column}')} += {' * '.join(product)};")
        function.work += type.lanes * depth
        return [function.compute(type, type.stored(total.code))]

    def _histogram(self, operation: Operation) -> list[Value]:
        function, (source, *masks) = self.function, self._read(operation.operands)
        counts = function.variable(types_in(operation.text)[-1])
        function.assign(counts, "0")
        counted = " && ".join([f"{source.code} < {counts.type.lanes}", *(m.code for m in masks)])
        function.each_lane(source.type, f"if ({counted}) {counts.at(source.code)}++;")
        return [counts]

    def _gather(self, operation: Operation) -> list[Value]:
        source, indices = self._read(operation.operands)
        axis = int(re.findall(r"axis = (\d+)", operation.text)[0])
        length, inner = source.type.shape[axis], math.prod(source.type.shape[axis + 1 :])
        outer = f"@ / {inner * indices.type.shape[axis]} * {length}"
        lane = f"({outer} + {indices.code} % {length}) * {inner} + @ % {inner}"
        type = Type(source.type.element, indices.type.shape)
        return [self.function.compute(type, source.at(lane))]


_STRUCTURED: dict[str, Callable[[_Translator, Operation], list[Value]]] = {
    "cf.br": _Translator._branch,
    "cf.cond_br": _Translator._branch,
    "tt.call": _Translator._call,
    "scf.if": _Translator._if,
    "scf.for": _Translator._for,
    "scf.while": _Translator._while,
    "tt.reduce": _Translator._fold,
    "tt.scan": _Translator._fold,
    "tt.dot": _Translator._dot,
    "tt.dot_scaled": _Translator._dot,
    "tt.histogram": _Translator._histogram,
    "tt.gather": _Translator._gather,
}
