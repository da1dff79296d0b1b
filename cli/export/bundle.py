"""Makes the helper: `client`, followed by the source of all that `server` imports."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import msgspec

import pagedcheck
from pagedcheck.spec.scenario import Scenario

ROOT = Path(pagedcheck.__file__).parent
_IMPORTS_BY_NAME = re.compile(
    r"(import_module|iter_modules|resolve_name)\(.*__(name|package|path)__"
)


@cache
def helper_source() -> str:
    text = "# ruff: noqa\n# fmt: off\n" + Path(__file__).with_name("client.py").read_text("utf-8")
    text += "\n\n# A scenario is plain data. Its fields are in spec/config.py and scenario.py.\n"
    for name, schema in sorted(msgspec.json.schema(Scenario)["$defs"].items()):
        tags = schema["properties"].get("event", {}).get("enum")
        text += f"{name} = " + (
            f'lambda **keys: dict(keys, event="{tags[0]}")\n' if tags else "dict\n"
        )
    for name, source in sorted(_closure().items()):
        literal = repr(source) if "'''" in source else f"r'''{source.rstrip()}\n'''"
        text += f'\nFILES["pagedcopy/{name}"] = {literal}\n'
    # Under a name of its own, so that no installed pagedcheck can take its place.
    return re.sub(r"\bpagedcheck(?=\.\w| import)", "pagedcopy", text)


def _closure() -> dict[str, str]:
    sources: dict[str, str] = {}
    pending = [ROOT / "cli" / "export" / "server.py"]
    while pending:
        path = pending.pop()
        if (name := path.relative_to(ROOT).as_posix()) in sources or not path.is_file():
            continue
        sources[name] = text = path.read_text("utf-8")
        if path.suffix == ".py" and path.parent != ROOT:  # The public API loads on first use.
            pending += [ROOT / folder / "__init__.py" for folder in Path(name).parents]
            pending += [data for data in path.parent.glob("*.*") if data.name in text]
            pending += path.parent.rglob("*.py") if _IMPORTS_BY_NAME.search(text) else ()
            for module in _imports(text, ".".join(("pagedcheck", *Path(name).parent.parts))):
                if module.startswith("pagedcheck."):
                    stem = ROOT.joinpath(*module.split(".")[1:])
                    pending += [stem.with_suffix(".py"), stem / "__init__.py"]
    return sources


def _imports(source: str, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
