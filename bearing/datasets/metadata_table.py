"""Read a metadata table, such as a manifest or a table of bearings, as rows of strings and numbers."""

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from bearing.config.reading import ReadOptions
from bearing.io.columns import normalize_name
from bearing.io.errors import OptionError, add_error_context, format_list, translate_read_errors
from bearing.io.formats import MB, TEXT, WORKBOOK, check_size, detect_format
from bearing.io.tabular.cells import NUMBER, THOUSANDS, UNIT, normalize_cell, parse_number
from bearing.io.tabular.layout import Sheet
from bearing.utils.errors import InputError

ColumnAliases = Mapping[str, Sequence[str]]

TEXT_COLUMNS = {"file", "label", "channel", "bearing", "tachometer", "separator", "time_column", "encoding"}
NULLABLE_TEXT_COLUMNS = {"time", "machine", "repaired", "unit"}
IDENTIFIER_COLUMNS = {"channel", "bearing", "tachometer", "time_column", "repaired"}
"""Their values may be integers, which pandas writes as 6205.0 if the column has an empty cell."""

MISSING_VALUE = re.compile(r"n/?a|#n/a|nan|null|-", re.IGNORECASE)

MILLIMETRES_PER_UNIT = {"mm": 1, "in": 25.4, "inch": 25.4, "inches": 25.4}
UNIT_SCALES: dict[str, Mapping[str, float]] = {
    "sample_rate": {"hz": 1, "khz": 1000},
    "rpm": {"rpm": 1, "r/min": 1, "1/min": 1},
    "ball_diameter": MILLIMETRES_PER_UNIT,
    "pitch_diameter": MILLIMETRES_PER_UNIT,
    "contact_angle": {"°": 1, "deg": 1, "degrees": 1, "rad": math.degrees(1)},
}
"""The columns that must be numeric, and the conversion factor of each accepted unit."""

ACCEPTED_UNITS = {unit for scales in UNIT_SCALES.values() for unit in scales}
BRACKETED_SUFFIX = re.compile(r"\s*[\[(](.*)[\])]$")
NUMERIC_IDENTIFIER = re.compile(r"[-+]?0\d|.*[eE][-+]?\d{3}|.*[dD]")
"""Identifiers such as 007, 1E100 or 6D2, which must not be converted to numbers."""

MOJIBAKE = re.compile(r"[\xa1-\xff]{4}|\ufffd")
"""The result of decoding Chinese or Cyrillic text with the wrong encoding."""

MAX_HEADER_ROW = 100
MAX_BYTES = 50 * MB


def read_metadata_rows(
    path: Path,
    key_column: str,
    *,
    aliases: ColumnAliases,
    encoding: str | None,
    is_valid_key: Callable[[str], object] = lambda _: False,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Read the table whose header contains `key_column`, from a text file or a spreadsheet.

    Parameters
    ----------
    path : Path
        The file.
    key_column : str
        The column that every row must fill.
    aliases : mapping
        The alternative names of each canonical column name.
    encoding : str or None
        The text encoding, or None to detect it.
    is_valid_key : callable, optional
        A row that looks like a comment or a row of units is skipped, unless this accepts its key.

    Yields
    ------
    row_number : int
        The position in the file, from 1.
    cells : dict
        The non-empty cells by column name. Quantities are in Hz, rpm, mm and degrees.
    """
    with translate_read_errors(path):
        file_format = detect_format(path)
        check_size(path.stat().st_size, MAX_BYTES, "metadata tables", "Check that it is the right file.")
        if file_format not in (TEXT, WORKBOOK):
            raise InputError(f"this is a {file_format.name} file, where a CSV or xlsx table was expected.")
    with translate_read_errors(path, file_format.name):
        sheets = file_format.reader.open_sheets(path, file_format, ReadOptions(encoding=encoding))
        sheet, separator, header_index = _find_header(sheets, key_column, aliases)
        header, *rows = _read_cells(sheet, separator)[header_index:]
        for cell in (cell for row in (header, *rows) for cell in row if not cell.isascii() and MOJIBAKE.search(cell)):
            raise OptionError(
                "{!r} is garbled. Save the table as UTF-8, or give its {encoding}, such as gbk.", cell[:30]
            )
        names = _parse_column_names(header, aliases)
        if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(f"it has more than one `{duplicates[0]}` column. Rename or remove one.")

    units = _parse_units(names, header)
    for row_number, row in enumerate(rows, start=header_index + 2):
        cells = {name: cell for name, cell in zip(names, row, strict=False) if name and cell}
        if not cells or row == header:
            continue
        if (_is_comment_row(row) or _is_unit_row(row)) and not is_valid_key(cells.get(key_column, "")):
            units |= _parse_units(names, row)
            continue
        with add_error_context(f"{path}: row {row_number}"):
            if any(row[len(header) :]):
                raise InputError(f"it has more cells than the header. Quote any that contain {separator!r}.")
            if key_column not in cells:
                raise InputError(f"it names no {key_column}. Fill in the `{key_column}` cell, or delete the row.")
            values = {
                name: _parse_cell(name, cell, units.get(name, ""), separator)
                for name, cell in cells.items()
                if name in TEXT_COLUMNS or not MISSING_VALUE.fullmatch(cell)
            }
        yield row_number, values


def _read_cells(sheet: Sheet, separator: str, max_rows: int | None = None) -> list[list[str]]:
    with sheet.open() as file:
        return [
            [unicodedata.normalize("NFC", cell).strip().strip("\0\ufeff\u200b") for cell in row]
            for row in islice(csv.reader(file, delimiter=separator, skipinitialspace=True), max_rows)
        ]


def _find_header(sheets: Sequence[Sheet], key_column: str, aliases: ColumnAliases) -> tuple[Sheet, str, int]:
    """Return the sheet, the separator and the row index of the header that contains `key_column`."""
    headers, widest_row = [], [""]
    for sheet in sheets:
        scores = {}
        for separator in sheet.separator or ",;\t|":
            for index, row in enumerate(_read_cells(sheet, separator, MAX_HEADER_ROW)):
                widest_row, names = max(widest_row, row, key=len), _parse_column_names(row, aliases)
                if key_column in names:
                    # The row with the most cells is the header: a title such as `File, notes.xlsx` may precede it.
                    scores[sheet, separator, index] = "label" in names, sum(map(bool, row))
        if scores:
            headers.append(max(scores, key=scores.__getitem__))
    if not headers:
        cells = format_list([repr(cell[:30]) for cell in widest_row if cell], max_count=8) or "nothing"
        raise InputError(f"it has no `{key_column}` column, only {cells}. Add a header row that names the columns.")
    if len(headers) > 1:
        raise InputError(f"{len(headers)} sheets have a `{key_column}` column. Keep the table on one sheet.")
    return headers[0]


def _parse_column_names(header: Sequence[str], aliases: ColumnAliases) -> list[str]:
    """Convert ``Load (hp)`` to ``load_hp``, and an alias such as ``Sampling rate (kHz)`` to its canonical name."""
    bare_header = [BRACKETED_SUFFIX.sub("", cell) if _extract_unit(cell) in ACCEPTED_UNITS else cell for cell in header]
    names, bare_names = ([normalize_name(cell).replace(" ", "_") for cell in row] for row in (header, bare_header))
    for canonical_name, alternatives in aliases.items():
        indices = (
            row.index(name) for name in (canonical_name, *alternatives) for row in (names, bare_names) if name in row
        )
        if (index := next(indices, None)) is not None:
            names[index] = canonical_name
    return names


def _parse_units(names: Sequence[str], row: Sequence[str]) -> dict[str, str]:
    """Return the units that a header, or a row of units, assigns to the numeric columns."""
    units = {name: _extract_unit(cell) for name, cell in zip(names, row, strict=False)}
    return {name: unit for name, unit in units.items() if unit in UNIT_SCALES.get(name, ())}


def _extract_unit(cell: str) -> str:
    return (match[1] if (match := BRACKETED_SUFFIX.search(cell)) else cell).lower()


def _is_unit_row(row: Sequence[str]) -> bool:
    # A single letter is more likely a label than a unit.
    return all(cell in ACCEPTED_UNITS or (UNIT.fullmatch(cell) and not re.fullmatch("[A-Za-z]", cell)) for cell in row)


def _is_comment_row(row: Sequence[str]) -> bool:
    first_cell = next(filter(None, row))
    return first_cell.startswith(("#", "```")) or first_cell.lower().rstrip(":") in ("total", "sum")


@lru_cache(maxsize=1024)
def _parse_cell(name: str, cell: str, column_unit: str, separator: str) -> str | int | float:
    """Parse a cell of the column `name`. A unit in the cell takes precedence over `column_unit`."""
    if name in IDENTIFIER_COLUMNS and re.fullmatch(r"\d+\.0", cell):
        return cell.removesuffix(".0")
    if name in TEXT_COLUMNS or name in NULLABLE_TEXT_COLUMNS:
        return cell
    if name not in UNIT_SCALES:
        number = _parse_localized_number(normalize_cell(cell), name, separator)
        return cell if number is None else number
    before_unit = rf"\s*(?=(?:{'|'.join(UNIT_SCALES[name])})?$)"
    digits, cell_unit = re.split(before_unit, normalize_cell(cell), maxsplit=1, flags=re.IGNORECASE)
    scale = UNIT_SCALES[name].get(cell_unit.lower() or column_unit, 1)
    bounds = re.split(r"\s*(?:[-–]|\.\.|to)\s*", digits.strip("[]"))
    if name == "rpm" and len(bounds) == 2 and all(re.match(r"\d.*(?<![eE])$", bound) for bound in bounds):
        return "-".join(str(_parse_cell(name, bound, column_unit, separator)) for bound in bounds)
    number = _parse_localized_number(digits, name, separator, is_large=scale == 1 and name in ("sample_rate", "rpm"))
    if number is None or number < 0 or (name == "sample_rate" and number == 0):
        raise InputError(f"{name} is {cell!r}. Give a positive number, or leave the cell empty.")
    return _convert_to_int_if_exact(round(number * scale, 9))


def _parse_localized_number(text: str, name: str, separator: str, *, is_large: bool = False) -> int | float | None:
    """Parse a number in any locale's notation. With `is_large`, 1,797 cannot mean 1.797."""
    if not (match := NUMBER.fullmatch(text)) or match["unit"] or NUMERIC_IDENTIFIER.match(text):
        return None
    if text.lstrip("+-").isdecimal():
        return int(text)
    grouped = THOUSANDS.fullmatch(text)
    mark = grouped["mark"] if grouped and text.count(grouped["mark"]) == 1 else ""
    number = parse_number(text, mark if mark and _is_thousands_mark(text, mark, name, separator, is_large) else "")
    return None if math.isnan(number) else _convert_to_int_if_exact(number)


def _is_thousands_mark(text: str, mark: str, name: str, separator: str, is_large: bool) -> bool:
    """Decide whether the single `mark` in a number such as 1.797 separates thousands or decimals."""
    if is_large and name == "sample_rate":
        return True
    if is_large and text.index(mark) == 3:  # 897,125 rpm is not a plausible shaft speed.
        return False
    if is_large and (mark == "," or separator == ";"):
        return True
    if not is_large and (mark == "." or separator in (",", ";")):
        return mark == separator
    raise InputError(
        f"{name} is {text!r}, which is ambiguous. Write {text.replace(mark, '')} or {text.replace(mark, '.')}0."
    )


def _convert_to_int_if_exact(number: float) -> int | float:
    return int(number) if float(number).is_integer() else number
