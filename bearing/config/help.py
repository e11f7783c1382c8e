"""Describe a class of settings, for `--help`."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bearing.config.fields import get_default, get_fields

DESCRIPTION_COLUMN = 37


def describe_fields(
    schema: type, prefix: str = "", preset: Mapping[str, Any] | None = None
) -> Iterator[tuple[str, str, str]]:
    """Yield the key, the default and the description of each setting. `preset` replaces defaults."""
    for name, field in get_fields(schema).items():
        if name == "name" and prefix in ("data.", "image.", "model.", "split."):  # Users write `model=NAME` instead.
            continue
        default = (preset or {}).get(name, get_default(field))
        description, choices = field.metadata["description"], field.metadata["choices"]
        if any(f"`{choice}`" not in description for choice in choices):
            description += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
        yield prefix + name, default if isinstance(default, str) else json.dumps(default), description


def format_help(schema: type, prefix: str = "", preset: Mapping[str, Any] | None = None) -> str:
    """Format the settings of `schema` as two columns."""
    rows = describe_fields(schema, prefix, preset)
    return format_two_columns((f"{name}={default}", description) for name, default, description in rows)


def format_two_columns(rows: Iterable[tuple[str, str]]) -> str:
    """Format each key beside its text, which is wrapped to the terminal's width."""
    width, indent = max(80, shutil.get_terminal_size((120, 24)).columns), " " * DESCRIPTION_COLUMN
    return "\n".join(
        textwrap.fill(
            text.replace("`", ""), width, initial_indent=f"  {key} ".ljust(DESCRIPTION_COLUMN), subsequent_indent=indent
        )
        for key, text in rows
    )
