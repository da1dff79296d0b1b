"""Reads Triton's IR, as text, into a tree of operations."""

import re
from dataclasses import dataclass, field
from pathlib import Path

_LOCATION = re.compile(r" loc\((#\w+|unknown)\)$")
_OPERATION = re.compile(r"(?:(%[^=]+) = )?\"?([\w.]+)\"? ?(.*)")


class Untranslatable(Exception):
    """The kernel does something that the proofs have no meaning for."""


@dataclass
class Operation:
    result: str
    name: str
    text: str
    """All that follows the name: operands, attributes and types."""
    place: str = ""
    """The file and line of the kernel's source."""
    regions: list[list["Operation"]] = field(default_factory=list)

    @property
    def operands(self) -> list[str]:
        return re.findall(r"%[\w$.#-]+", self.text)

    @property
    def type(self) -> str:
        """The last type that it names. Of a tensor, that of the elements."""
        last = re.split(r" : | -> | to |, ", self.text.removesuffix(" {"))[-1]
        return re.sub(r"^tensor<\d+x(.*)>$", r"\1", last)


def parse(text: str) -> Operation:
    """The kernel's `tt.func`. A label becomes an operation named `^`."""
    aliases = dict(re.findall(r"^(#\w+) = loc\((.*)\)$", text, re.M))
    top = Operation("", "", "", regions=[[]])
    open_operations = [top]
    for raw in text.splitlines():
        line = raw.partition("  //")[0].strip()
        location = _LOCATION.search(line)
        place = _place(location[1], aliases) if location else ""
        line = _LOCATION.sub("", line)
        if not line or line.startswith("#"):
            continue
        if line == "} else {":
            open_operations[-1].regions.append([])
        elif line.startswith("}") and not line.endswith("{"):
            open_operations.pop().place = place
        elif line.startswith("^"):
            open_operations[-1].regions[-1].append(Operation("", "^", line.removesuffix(":")))
        elif parts := _OPERATION.fullmatch(line):
            operation = Operation(parts[1] or "", parts[2], parts[3], place)
            open_operations[-1].regions[-1].append(operation)
            if line.endswith("{"):
                operation.regions.append([])
                open_operations.append(operation)
        else:
            raise Untranslatable(f"the line {line!r}")
    functions = top.regions[0][0].regions[0]
    if len(functions) != 1:
        raise Untranslatable("a function that is not inlined")
    return functions[0]


def _place(location: str, aliases: dict[str, str]) -> str:
    """Of an inlined call, the place in the caller."""
    while inner := re.findall(r"#\w+", location):
        location = aliases[inner[-1]]
    found = re.match(r'"(.*)":(\d+)', location)
    return f"{Path(found[1]).name}:{found[2]}" if found else ""
