"""Tells a mistake in a JSON document by its place and the value expected, in JSON's own words."""

import difflib
import json
import re
from typing import Any

from msgspec import ValidationError, inspect

_WORDS: dict[type[inspect.Type], str] = {
    inspect.BoolType: "true or false",
    inspect.FloatType: "a number",
    inspect.IntType: "a whole number",
    inspect.NoneType: "null",
    inspect.StrType: "text in quotes",
    inspect.StructType: "an object",
    inspect.VarTupleType: "a list",
}
_LIMITS = {
    "ge": "at least {}",
    "le": "at most {}",
    "multiple_of": "a multiple of {}",
    "min_length": "of length {} or more",
    "max_length": "of length {} or less",
    "pattern": "like {}",
}


def explain(error: ValidationError, document: Any, kind: type) -> str:
    """`error` is what converting `document` to `kind` raised."""
    _, has_path, path = str(error).rpartition(" - at `$")
    steps = re.findall(r"\w+", path) if has_path else []
    value, expected, place = document, inspect.type_info(kind), ""
    while True:
        keys, required = _keys(value, expected) if isinstance(value, dict) else ({}, [])
        if problem := keys and _wrong_key(value, keys, required):
            return f"{place or 'The trace'} {problem}"
        if not steps:
            return f"{place} must be {_described(expected)}, not {_quoted(value)}."
        step = steps.pop(0)
        if isinstance(value, list | tuple):
            assert isinstance(expected, inspect.CollectionType)
            value, expected, place = value[int(step)], expected.item_type, f"{place}[{step}]"
        else:
            value, expected, place = value[step], keys[step], f"{place}.{step}".lstrip(".")


def _keys(value: dict[str, Any], kind: inspect.Type) -> tuple[dict[str, inspect.Type], list[str]]:
    """Those that this object may have, and those that it must."""
    members = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    structs = [each for each in members if isinstance(each, inspect.StructType)]
    keys: dict[str, inspect.Type] = {}
    if structs and (tag := structs[0].tag_field):
        keys[tag] = inspect.LiteralType(tuple(str(each.tag) for each in structs))
        structs = [each for each in structs if each.tag == value.get(tag)] or structs
        if len(structs) > 1:  # Without its kind, no other key can be judged.
            return dict.fromkeys(value, inspect.AnyType()) | keys, [tag]
    fields = structs[0].fields if structs else ()
    keys |= {field.encode_name: field.type for field in fields}
    return keys, [field.encode_name for field in fields if field.required]


def _wrong_key(value: dict[str, Any], keys: dict[str, inspect.Type], required: list[str]) -> str:
    for key in value:
        if key not in keys:
            close = difflib.get_close_matches(key[:60], list(keys), 1)
            advice = f'Did you mean "{close[0]}"?' if close else f"It takes {', '.join(keys)}."
            return f"can't have the key {_quoted(key)}. {advice}"
    missing = next((key for key in required if key not in value), None)
    return f'needs the key "{missing}": {_described(keys[missing])}.' if missing else ""


def _described(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.UnionType):
        return " or ".join(dict.fromkeys(map(_described, kind.types)))
    if isinstance(kind, inspect.LiteralType):
        return f"one of {', '.join(map(_quoted, kind.values))}"
    limits = ((words, getattr(kind, name, None)) for name, words in _LIMITS.items())
    return ", ".join([_WORDS[type(kind)], *(w.format(n) for w, n in limits if n is not None)])


def _quoted(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return text if len(text) <= 60 else f"{text[:57]}..."
