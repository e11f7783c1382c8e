"""How to read a file, where the file does not say so itself."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from bearing.config.fields import setting
from bearing.utils.errors import InputError

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "bar": "|"}


@dataclass
class ReadOptions:
    """Shared by the commands, `data.*`, a manifest's columns and `read_recording`. Null is worked out from the file."""

    channel: str | None = setting(None, "The channel's name or index. Training can read several together: 0,1,2.")
    sample_rate: float | None = setting(None, "The files' rate in Hz, where they do not state it.", above=0)
    skip_rows: int | None = setting(None, "Rows above a table's header, or above its data if it has none.", at_least=0)
    header: int | None = setting(None, "Rows in a table's header: 0, 1 for names, 2 for names and units.", at_least=0)
    skip_footer: int | None = setting(None, "Rows below a table's data, such as totals.", at_least=0)
    separator: str | None = setting(None, "What separates cells: comma, semicolon, tab, space, or any character.")
    time_column: str | None = setting(None, "The name or index of the column that holds time, or `none`.")
    encoding: str | None = setting(None, "The encoding of text that is not UTF-8, UTF-16 or Windows-1252, such as gbk.")

    def __post_init__(self) -> None:
        for name in ("skip_rows", "header", "skip_footer"):
            if (count := getattr(self, name)) is not None and not (isinstance(count, Integral) and int(count) >= 0):
                raise InputError(f"{name}={count} is not valid: it must be a number of rows, 0 or more.")
        if self.separator is not None and (len(self.separator_character) != 1 or self.separator in '"\r\n'):
            raise InputError(f"separator={self.separator} is not valid: give one character, or comma, tab or the like.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"encoding={self.encoding} is not known. Examples are gbk, cp1251 and shift_jis."
            ) from None

    @property
    def separator_character(self) -> str:
        return SEPARATORS.get(self.separator or "", self.separator or "")

    def get_read_arguments(self, columns: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return the options that are set as keywords for `open_channels`, with precedence for manifest `columns`.

        >>> ReadOptions(channel="DE", sample_rate=12_000).get_read_arguments({"channel": "FE", "rpm": 1797})
        {'channel': 'FE', 'sample_rate': 12000}
        """
        options = {name: (columns or {}).get(name, getattr(self, name)) for name in READ_OPTIONS}
        return {name: value for name, value in options.items() if value is not None}


READ_OPTIONS = tuple(field.name for field in fields(ReadOptions))


@dataclass
class InspectOptions(ReadOptions):
    """Options of `inspect`."""

    format: str = setting("table", "What is printed.", choices=("table", "json"))
