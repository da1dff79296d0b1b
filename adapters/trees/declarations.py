"""`.pagedcheck.toml`: what a checkout says of itself, so that an author can unblock their change.

Every entry is one line with a dotted key, which can be added at the end of any such file.
"""

import json
import re
from pathlib import Path

import msgspec

from pagedcheck.adapters.drift.renames import RENAMED
from pagedcheck.spec.errors import UsageError

FILE = ".pagedcheck.toml"
NEW_NAME = "ITS_NEW_NAME"
"""Stands in a suggested line until a gate has found the name in the change."""


class Declarations(msgspec.Struct, forbid_unknown_fields=True):
    renamed: dict[str, str] = {}
    """As `RENAMED`."""
    irrelevant: dict[str, str] = {}
    """Fields of a step's output or of a config, as `Class.field`, each with a reason."""
    accepted: dict[str, str] = {}
    """Causes, as `Cause.text` spells them, each with a reason."""


def line_for(table: str, key: str, value: str) -> str:
    """Any text that is printable reads the same in JSON and in TOML."""
    return f"{table}.{json.dumps(key, ensure_ascii=False)} = {json.dumps(value)}"


def text_in(root: Path) -> str:
    try:
        return (root / FILE).read_text("utf-8-sig") if (root / FILE).exists() else ""
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Could not read {root / FILE}: {error}") from error


def declarations_in(root: Path) -> Declarations:
    if not (text := text_in(root)):
        return Declarations()
    try:
        declared = msgspec.toml.decode(text, type=Declarations)
        _check_renames(RENAMED | declared.renamed)
    except (msgspec.MsgspecError, ValueError) as error:
        raise UsageError(f"{root / FILE}: {error}.") from error
    return declared


def _check_renames(renamed: dict[str, str]) -> None:
    for name in renamed:
        earlier = []
        while name not in earlier:
            if not re.fullmatch(r"vllm(\.\w+)+|[^\W\d]\w*", name):
                raise ValueError(f"{name!r} is neither a plain name nor a module of vLLM")
            earlier.append(name)
            if name not in renamed:
                break
            name = renamed[name]
        else:
            raise ValueError(f"the renames of {name!r} go round in a circle")
