"""The fields of a tree's configs that pagedcheck has not heard of, and values to try for each.

A gate draws those that only its head has. A scenario keeps them in `Config.settings`.
"""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

import vllm.config

from pagedcheck.adapters.drift import vocabulary
from pagedcheck.adapters.drift.renames import spellings
from pagedcheck.adapters.planner import pins
from pagedcheck.adapters.planner.fields import DRAWN, SET_ASIDE
from pagedcheck.adapters.planner.options import ALWAYS, WHEN_SET
from pagedcheck.adapters.trees.declarations import declarations_in

NEEDED_BY = ()
_VALUES: dict[object, tuple[object, ...]] = {
    bool: (True, False),
    int: (1, 2, 3, 4, 8, 16),
    float: (0.1, 0.5, 0.9, 2.0),
}
"""A scenario's limits are a few tokens, blocks or requests, and a larger value would not bind."""


@cache
def unknown_options() -> dict[str, tuple[str, ...]]:
    """By path, each value as JSON. A field of a kind that can't be drawn has none."""
    known = " ".join((*DRAWN.values(), *SET_ASIDE.values())).split()
    known += [option.field.partition(".")[2] for option in (*ALWAYS, *WHEN_SET)]
    spelt = {spelling for name in known for spelling in spellings(name)}
    tree = vocabulary.current()
    irrelevant = declarations_in(tree.root).irrelevant
    return {
        f"{section}.{field.name}": tuple(
            json.dumps(value) for value in _values(field.type) if value != _default(field)
        )
        for section, kind in pins.SECTIONS.items()
        if kind in DRAWN and (spelling := tree.spelling(kind)) and hasattr(vllm.config, spelling)
        for field in dataclasses.fields(getattr(vllm.config, spelling))
        if field.init and field.name not in spelt and f"{kind}.{field.name}" not in irrelevant
    }


def _default(field: dataclasses.Field[Any]) -> object:
    return getattr(field.default, "default", field.default)  # pydantic's `Field` wraps it.


def _values(kind: Any) -> Iterator[object]:
    if get_origin(kind) is Literal:
        yield from (value for value in get_args(kind) if isinstance(value, str | int))
    elif get_origin(kind) is Annotated:
        yield from _values(get_args(kind)[0])
    elif "Union" in str(get_origin(kind)):
        yield from (value for member in get_args(kind) for value in _values(member))
    elif isinstance(kind, type):
        yield from _VALUES.get(kind, ())


def for_vllm(settings: Iterable[str]) -> list[str]:
    """Those that this tree has. A trace is data, so it can't give a field a text of its own, which
    vLLM might take for a module to import.
    """
    options = unknown_options() if settings else {}
    parts = ((setting, *setting.split("=", 1)) for setting in settings)
    return [
        setting
        for setting, path, value in parts
        if options.get(path) and (value in options[path] or not value.startswith('"'))
    ]
