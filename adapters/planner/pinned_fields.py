"""Holds the fields that `--set` hands to vLLM against the tree's own config classes."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any, get_args

from vllm.config import VllmConfig

from pagedcheck.spec.errors import UsageError


def known_to_vllm(
    pinned: Mapping[str, Any], strict: bool, kind: Any = VllmConfig, path: str = ""
) -> dict[str, Any]:
    """Without those that the tree lacks. If `strict`, such a field is the user's mistake."""
    fields, known = {field.name: field.type for field in dataclasses.fields(kind)}, {}
    for name, value in pinned.items():
        if name in fields:
            sections = filter(dataclasses.is_dataclass, (fields[name], *get_args(fields[name])))
            if (section := next(sections, None)) is not None and isinstance(value, dict):
                value = known_to_vllm(value, strict, section, f"{path}{name}.")
            known[name] = value
        elif strict:
            close = difflib.get_close_matches(name, fields, 1)
            hint = f" Did you mean {path}{close[0]}?" if close else ""
            raise UsageError(f"--set: this vLLM's config has no field {path}{name}.{hint}")
    return known
