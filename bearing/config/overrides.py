"""`key=value` arguments: reading them, and writing them back."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml

from bearing.config.fields import build_section, get_fields
from bearing.utils.errors import InputError

_OVERRIDE = re.compile(r"\+{0,2}[A-Za-z_][\w.]*=")
_INTERPOLATION = re.compile(r"\$\{(?:[^{}]|\{[^{}]*\})*\}")


def is_override(argument: str) -> bool:
    """Whether `argument` has the form `key=value`."""
    return _OVERRIDE.match(argument) is not None


def parse_overrides(arguments: Iterable[str]) -> dict[str, str]:
    """Map each key to the text of its last value. Hydra's `+key` is `key`."""
    overrides = {}
    for argument in arguments:
        if not is_override(argument):
            raise InputError(f"{argument!r} is not of the form key=value. See --help.")
        key, _, text = argument.partition("=")
        overrides[key.lstrip("+")] = text
    return overrides


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Separate positional arguments from overrides. An existing file is positional, even `rpm=1480.wav`."""
    positionals = [argument for argument in arguments if not is_override(argument) or os.path.isfile(argument)]  # noqa: PTH113
    if flags := [argument for argument in positionals if argument.startswith("--")]:
        raise InputError(f"{flags[0]!r} is not of the form key=value. See --help.")
    positional_set = set(positionals)
    return positionals, parse_overrides(argument for argument in arguments if argument not in positional_set)


def parse_value(text: str, annotation: Any = Any) -> Any:
    """Read a value in YAML's spelling or in Python's, which W&B's agents use."""
    if text in ("null", "None"):
        return None
    if annotation in (str, str | None) or _INTERPOLATION.fullmatch(text):
        return text
    if "${" in text and not re.search("['\"]", text) and text.startswith(("[", "{")):
        text = _INTERPOLATION.sub(r"'\g<0>'", text)  # YAML would take the braces for a mapping.
    try:
        return normalize_python_literals(yaml.safe_load(text))
    except yaml.YAMLError:
        raise InputError(f"Cannot read the value {text!r}. Lists look like [1,2].") from None


def normalize_python_literals(value: Any) -> Any:
    """Convert `1e-05` and `None`, which YAML parses as strings, to their Python values."""
    if isinstance(value, list):
        return [normalize_python_literals(item) for item in value]
    if isinstance(value, dict):
        return {str(key): normalize_python_literals(item) for key, item in value.items()}
    if isinstance(value, str) and re.fullmatch(r"-?\d+\.?\d*e[-+]?\d+", value):
        return float(value)
    if value == "None":
        return None
    return value if isinstance(value, int | float | None) else str(value)


def pop_options[Options](
    options: type[Options], overrides: dict[str, str], *, strict: bool = False, prefix: str = ""
) -> Options:
    """Remove a command's own options from `overrides`. With `strict` or under `prefix`, other keys are errors."""
    annotations = {name: field.type for name, field in get_fields(options).items()}
    values = {}
    for key in [key for key in overrides if key.startswith(prefix) and (strict or prefix or key in annotations)]:
        name = key.removeprefix(prefix)
        values[name] = parse_value(overrides.pop(key), annotations.get(name, str))
    return build_section(options, values, prefix)


def format_arguments(settings: Mapping[str, Any], *, escape: bool = True) -> list[str]:
    """Format `key=value` arguments. A string is copied as typed; with `escape`, text in a container stays literal."""
    arguments = []
    for key, value in settings.items():
        if not isinstance(value, str | os.PathLike):
            value = json.dumps(escape_interpolations(value) if escape else value, ensure_ascii=False, default=str)
        arguments.append(f"{key}={value}")
    return arguments


def escape_interpolations(value: Any) -> Any:
    """Escape each `${` in a string or a container of strings, so that OmegaConf resolves it to the same text."""
    if isinstance(value, dict):
        return {key: escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape_interpolations(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
