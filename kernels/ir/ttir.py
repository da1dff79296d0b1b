"""Reads Triton's IR, as text, into a tree of operations."""

import re
from dataclasses import dataclass, field
from pathlib import Path

VALUE_NAME = r"%[\w$.#-]+"
_LOCATION = re.compile(r" loc\((#\w+|unknown)\)$")
_OPERATION = re.compile(r"(?:(%[^=]+) = )?\"?([\w.]+)\"? ?(.*)")


class Untranslatable(Exception):
    """The kernel does something that its reader has no meaning for."""


@dataclass
class Operation:
    result: str
    name: str
    text: str
    """All that follows the name: operands, attributes and types."""
    calls: tuple[tuple[str, int], ...] = ()
    """The path and line of its source, then those of the calls that were inlined around it."""
    regions: list[list["Operation"]] = field(default_factory=list)

    @property
    def place(self) -> str:
        """The file and line in the kernel itself."""
        return f"{Path(self.calls[-1][0]).name}:{self.calls[-1][1]}" if self.calls else ""

    @property
    def operands(self) -> list[str]:
        return re.findall(VALUE_NAME, self.text)

    @property
    def type(self) -> str:
        """The last type that it names. Of a tensor, that of the elements."""
        last = re.split(r" : | -> | to |, ", self.text.removesuffix(" {"))[-1]
        return re.sub(r"^tensor<\d+x(.*)>$", r"\1", last)


def parse(text: str) -> Operation:
    """The `tt.func` of a kernel that calls no other."""
    kernel, *others = parse_all(text)
    if others:
        raise Untranslatable("a function that is not inlined")
    return kernel


def parse_all(text: str) -> list[Operation]:
    """Each `tt.func`, the kernel's first. A label becomes an operation named `^`."""
    aliases = dict(re.findall(r"^(#\w+) = loc\((.*)\)$", text, re.M))
    top = Operation("", "", "", regions=[[]])
    open_operations = [top]
    for raw in text.splitlines():
        line = raw.partition("  //")[0].strip()
        location = _LOCATION.search(line)
        calls = _calls(location[1], aliases) if location else ()
        line = _LOCATION.sub("", line)
        if not line or line.startswith("#"):
            continue
        if line in ("} else {", "} do {"):
            open_operations[-1].regions.append([])
        elif line.startswith("}") and not line.endswith("{"):
            open_operations.pop().calls = calls
        elif line.startswith("^"):
            open_operations[-1].regions[-1].append(Operation("", "^", line.removesuffix(":")))
        elif parts := _OPERATION.fullmatch(line):
            operation = Operation(parts[1] or "", parts[2], parts[3], calls)
            open_operations[-1].regions[-1].append(operation)
            if line.endswith("{"):
                operation.regions.append([])
                open_operations.append(operation)
        else:
            raise Untranslatable(f"the line {line!r}")
    return top.regions[0][0].regions[0]


def _calls(location: str, aliases: dict[str, str]) -> tuple[tuple[str, int], ...]:
    if found := re.match(r'"(.*)":(\d+)', location):
        return ((found[1], int(found[2])),)
    inner = re.findall(r"#\w+", location)
    return tuple(call for alias in inner for call in _calls(aliases[alias], aliases))
