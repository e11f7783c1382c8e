"""Declare a setting once, with its description and its limits, and check values against that."""

import copy
import dataclasses
import difflib
import json
import math
from collections.abc import Collection, Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, get_args

import msgspec

from bearing.utils.errors import InputError

_TYPE_DESCRIPTIONS: dict[Any, str] = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    NoneType: "null",
    list[Any]: "a list, such as [1,2]",
    list[int]: "a list of whole numbers, such as [1,2]",
    list[float]: "a list of numbers, such as [0.5,2]",
    list[str]: "a list of names, such as [a,b]",
    list[list[int]]: "a list of lists of whole numbers, such as [[0,1],[2]]",
    dict[str, Any]: "a mapping, such as {key: value}",
}
_LIMITS = {
    "at_least": lambda value, limit: value >= limit,
    "above": lambda value, limit: value > limit,
    "at_most": lambda value, limit: value <= limit,
    "below": lambda value, limit: value < limit,
}


def setting(default: Any, description: str, *, choices: Collection[str] = (), **limits: float) -> Any:
    """Declare a dataclass field. `choices` limit text; `at_least`, `above`, `at_most` and `below` limit numbers."""
    metadata = {"description": description, "choices": choices, "limits": limits}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def get_fields(schema: Any) -> dict[str, dataclasses.Field]:
    """Return the settings of a dataclass or of an instance, by name."""
    return {field.name: field for field in dataclasses.fields(schema) if field.metadata}


def get_default(field: dataclasses.Field) -> Any:
    """Return a new copy of the default of `field`."""
    return field.default_factory() if callable(field.default_factory) else field.default


def find_closest_name(name: object, names: Iterable[object]) -> str:
    """Return the element of `names` that is most similar to `name`."""
    return difflib.get_close_matches(str(name), [str(item) for item in names], n=1, cutoff=0)[0]


def make_unknown_name_error(category: str, name: object, names: Iterable[object]) -> InputError:
    """Create the error for a `name` that is not among `names`. `category` says what they name."""
    choices = sorted({str(item) for item in names})
    if not choices:
        return InputError(f"There is no {category} {name!r}.")
    suffix = f" The choices are: {', '.join(choices)}." if len(choices) <= 24 else ""
    return InputError(f"There is no {category} {name!r}. Did you mean {find_closest_name(name, choices)!r}?{suffix}")


def build_section[Section](schema: type[Section], values: Mapping[str, Any], prefix: str = "") -> Section:
    """Convert `values` to the schema's types and check their limits."""
    fields, converted = get_fields(schema), {}
    for key, value in json.loads(json.dumps(values, default=str)).items():
        if key not in fields:
            raise make_unknown_name_error("setting", prefix + key, (prefix + name for name in fields))
        field = fields[key]
        try:
            converted[key] = msgspec.convert(_coerce_value(value, field.type), field.type, strict=False)
        except msgspec.ValidationError:
            raise InputError(f"{prefix}{key}={value} is not valid: it must be {_describe_type(field.type)}.") from None
        _check_constraints(prefix + key, converted[key], field.metadata["choices"], field.metadata["limits"])
    return schema(**converted)


def _coerce_value(value: Any, annotation: Any) -> Any:
    """YAML makes a number of a name such as 6205, and one item stands for a list of it."""
    if "list[" in str(annotation) and not isinstance(value, list | None):
        value = [value]
    if annotation == list[str] and isinstance(value, list):
        return [_coerce_value(item, str) for item in value]
    return str(value) if annotation in (str, str | None) and isinstance(value, int | float) else value


def _describe_type(annotation: Any) -> str:
    annotations = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    return " or ".join(_TYPE_DESCRIPTIONS.get(item, str(item)) for item in annotations)


def _check_constraints(key: str, value: Any, choices: Collection[str], limits: Mapping[str, float]) -> None:
    if isinstance(value, list) and limits:
        for item in value:
            _check_constraints(key, item, choices, limits)
    elif isinstance(value, str) and choices and value not in choices:
        raise make_unknown_name_error(f"value of {key} called", value, choices)
    elif isinstance(value, int | float):
        if not math.isfinite(value):
            raise InputError(f"{key}={value} is not valid: it must be a finite number.")
        for relation, limit in limits.items():
            if not _LIMITS[relation](value, limit):
                raise InputError(f"{key}={value} is not valid: it must be {relation.replace('_', ' ')} {limit}.")
