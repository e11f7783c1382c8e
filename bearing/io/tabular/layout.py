"""Infer a table's separator, the schema of its data rows, its first data row and its header, from its leading rows."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise, zip_longest
from typing import TextIO

import numpy as np

from bearing.io.metadata import parse_metadata, parse_rates
from bearing.io.roles import is_time_name
from bearing.io.tabular.cells import UNIT, VALUE_TYPES, CellType, classify_cell, get_notation, parse_numbers

Row = Sequence[str]

WHITESPACE = " "
"""The separator that stands for any run of spaces and tabs."""

LOOKAHEAD_ROWS = 20
DECIMAL_COMMA_NUMBER = r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?"
COMMENT = re.compile(r"\s*(#|//|%|;\s*\w|\*\*\*)")
SUMMARY = re.compile(r"((sub)?total|sum|mean|average|avg|min|max|rms|std)\b", re.IGNORECASE)

KEYWORD = re.compile(r"\W*(col(umn)?s?|names?|legend|headers?|fields|labels?|channels)\W*|.*[:=]|[#%;/]+", re.I)
"""A cell that introduces the names, and has no column."""

ANNOTATION_NAME = re.compile(r"|.*(comment|note|remark|event|mark|status|flag|quality|alarm|valid).*", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    """A text file or a worksheet, as lines of text. An empty `separator` is yet to be detected."""

    open: Callable[[], TextIO]
    separator: str = ""
    name: str = ""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class RowSchema:
    """The structure of a table's data rows.

    Attributes
    ----------
    width : int
        The number of cells.
    types : dict
        The type of every column of numbers or times, by index.
    axes : frozenset of int
        The indices of the columns that increase monotonically.
    starts_with_text : bool
        Whether the first column is text.
    """

    width: int
    types: dict[int, CellType]
    axes: frozenset[int]
    starts_with_text: bool

    def classify_row(self, row: Row) -> dict[int, CellType]:
        return {index: classify_cell(row[index]) if index < len(row) else CellType.BLANK for index in self.types}

    def may_be_data(self, row: Row) -> bool:
        """Test whether a row within the data has samples, even if some are missing or invalid."""
        if classify_cell(row[0]) is CellType.TEXT and not self.starts_with_text and min(self.types) < 2:
            is_invalid_sample = 0 in self.types.keys() - self.axes and (self.width > 1 or row[0].isalpha())
            if not is_invalid_sample or SUMMARY.match(row[0]):
                return False
            if self.width == 1:
                return True
        return any(actual in (self.types[index], CellType.MISSING) for index, actual in self.classify_row(row).items())

    def is_data(self, row: Row) -> bool:
        """Apply the stricter test for the first and last rows, which are adjacent to metadata and totals."""
        types = self.classify_row(row)
        has_title = classify_cell(row[0]) is CellType.TEXT and (0 in self.types or bool(SUMMARY.fullmatch(row[0])))
        # If each channel has a time column, the shorter ones end early.
        filled_axes = [index for index in self.axes if types[index] is not CellType.BLANK] or self.axes
        has_axes = all(types[index] in (self.types[index], CellType.MISSING) for index in filled_axes)
        text_count = list(types.values()).count(CellType.TEXT)
        return self.may_be_data(row) and has_axes and not has_title and text_count <= len(types) / 2

    def may_be_header(self, row: Row, min_text_fraction: float = 0.5) -> bool:
        return list(self.classify_row(row).values()).count(CellType.TEXT) >= min_text_fraction * len(self.types)


def detect_separator(lines: Sequence[str]) -> str:
    """Detect the separator from the second half of a file's leading `lines`, which is past any metadata."""
    sample = [line[:2000] for line in lines[len(lines) // 2 :] if re.search(r"\d", line)][-30:] or [""]

    def is_common(pattern: str) -> bool:
        return sum(bool(re.search(pattern, line)) for line in sample) >= len(sample) / 2

    for separator, pattern in ((";", ";"), ("|", r"\|"), ("\t", r"(^|[^,])\t")):
        if is_common(pattern):
            return WHITESPACE if separator == "\t" and is_common(r"(^|\s)-?[\d.]+ +-?\d+\.\d") else separator
    token_types = [*map(classify_cell, sample[0].split())]
    is_spaced = is_common(r"\S +\S") and CellType.NUMBER in token_types
    if is_spaced and not is_common(","):
        return WHITESPACE
    if is_spaced and CellType.TEXT not in token_types:
        return "," if is_common(r"\..*,|,.*\.|, | ,") else WHITESPACE
    return ";" if _is_single_decimal_comma_column(lines) else ","


def _is_single_decimal_comma_column(lines: Sequence[str]) -> bool:
    """Test whether ``0,25`` is one number: no pair of integers is written so, or the header has one name."""
    is_number = [bool(re.fullmatch(DECIMAL_COMMA_NUMBER, line.strip())) for line in lines]
    numbers = [line.strip() for line in compress(lines, is_number) if "," in line]
    if not numbers or sum(is_number[len(lines) // 2 :]) < 0.4 * len(lines):
        return False
    header = "".join(lines[: is_number.index(True)][-1:])
    is_indexed = len(numbers) > 8 and all(int(b.split(",")[0]) > int(a.split(",")[0]) for a, b in pairwise(numbers[1:]))
    is_unlike_integers = any(re.search(r"^-0,|,0\d|[eE]", number) for number in numbers)
    return is_unlike_integers or (bool(header) and "," not in header and not is_indexed)


def split_line(line: str, separator: str) -> list[str]:
    """Split a line into stripped and unquoted cells. There is always at least one."""
    if separator == WHITESPACE:
        # A unit in brackets belongs to the name before it.
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|[^ \t]+(?: [\[(][^\])]*[\])])?', line)] or [""]
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if '"' in line else None
    return [cell.strip() for cell in cells or line.split(separator)]


def infer_schema(head: Sequence[Row]) -> RowSchema:
    """Infer the schema from the second half of a table's leading rows, which is past any metadata."""
    sample = [row for row in head[len(head) // 2 :][-40:] if any(classify_cell(cell) in VALUE_TYPES for cell in row)]
    types, axes, is_text = {}, set(), []
    for index, cells in enumerate(zip_longest(*sample, fillvalue="")):
        counts = Counter(map(classify_cell, cells))
        cell_type = max(VALUE_TYPES, key=counts.__getitem__)
        is_text.append(counts[CellType.TEXT] > len(sample) / 2)
        if counts[cell_type] > max(counts[CellType.TEXT], len(sample) // 4):
            types[index] = cell_type
            steps = np.diff(parse_numbers([cell for cell in cells if classify_cell(cell) is cell_type]))
            is_increasing = len(steps) >= 8 and np.sum(steps <= 0) <= len(steps) // 16
            if counts[cell_type] > 0.8 * len(sample) and (cell_type is CellType.TIME or is_increasing):
                axes.add(index)
    width = Counter(map(len, sample)).most_common(1)[0][0] if sample else 0
    return RowSchema(max(width, max(types, default=0) + 1), types, frozenset(axes), any(is_text[:1]))


def find_first_data_row(head: Sequence[Row], schema: RowSchema) -> int | None:
    """Return the index of the first data row in `head`, or None if there is none."""
    lvm_start = next((index + 1 for index, row in enumerate(head) if row[0] == "X_Value"), 0)
    for index in range(lvm_start, len(head)):
        row, previous_row = head[index], head[index - 1] if index else [""]
        lacks_only_time = schema.may_be_header(previous_row) and not row[0] and any(map(get_notation, row[1:]))
        is_data = schema.is_data(row) or (lacks_only_time and schema.may_be_data(row))
        if len(row) <= max(schema.types) or not is_data or all(map(UNIT.fullmatch, row)):
            continue
        if lvm_start or not (_is_metadata_value(head, index, schema) or _has_header_below(head, index, schema)):
            return index + _starts_with_numbered_header(head[index:], schema)
    return None


def is_column_numbering(row: Row) -> bool:
    """Test whether a row counts up from 0 or 1, as pandas names columns, after an optional blank for its index."""
    names = list(row[row[0] == "" :])
    first = int(len(names) > 1 and names[0] == "1")
    return names == [str(first + index) for index in range(len(names))]


def _is_metadata_value(head: Sequence[Row], index: int, schema: RowSchema) -> bool:
    """Test for a number in a one-column file that is between two lines of text, or is the first line above text."""
    if schema.width > 1 or index + 1 == len(head):
        return False
    if index == 0:
        return schema.may_be_header(head[1])
    return classify_cell(head[index - 1][0]) is CellType.TEXT is classify_cell(head[index + 1][0])


def _has_header_below(head: Sequence[Row], index: int, schema: RowSchema) -> bool:
    """Test whether a header follows row `index`, which is then metadata even if it looks like data."""
    rows = head[index + 1 : index + (LOOKAHEAD_ROWS if schema.width > 1 else 4)]
    return any(
        schema.may_be_header(row, min_text_fraction=1) and not schema.may_be_data(row) and schema.is_data(next_row)
        for distance, (row, next_row) in enumerate(pairwise(rows))
        if row not in head[:index] and not (COMMENT.match(row[0]) and distance > 2)
    )


def _starts_with_numbered_header(rows: Sequence[Row], schema: RowSchema) -> bool:
    """Test for ``0,1,2``, or for ``0`` or ``0,1`` that is inconsistent with the decimals or times below it."""
    if len(rows) < 3 or not is_column_numbering(rows[0]):
        return False
    has_decimal_column = any(all(get_notation(row[i]) for row in rows[1:] if i < len(row)) for i in schema.types)
    first, second, third = parse_numbers([row[0] for row in rows[:3]])
    starts_axis = 0 in schema.axes and abs(first - 2 * second + third) < 0.1 * (third - second)
    return len(rows[0]) > 2 or ((has_decimal_column or 0 in schema.axes) and not starts_axis)


def parse_header(
    lines: Sequence[str], schema: RowSchema, separator: str, header_row_count: int | None
) -> tuple[Row, Row, list[str]]:
    """Parse the column names and units.

    Parameters
    ----------
    lines : sequence of str
        The non-blank lines above the data.
    schema : RowSchema
        The structure of the data rows.
    separator : str
        The cell separator.
    header_row_count : int or None
        The ``header`` option, or None to detect the rows.

    Returns
    -------
    names, units : sequence of str
        By column index. Either is empty if the table has no such row.
    notes : list of str
        Reports skipped lines, and names that do not align with the columns.
    """
    is_spaced = separator == WHITESPACE
    rows = [split_line(line.lstrip("#% ") if is_spaced else line, separator) for line in lines]
    indices = _find_header_rows(rows, schema)
    if (count := header_row_count) is not None:
        indices = (len(rows) - count if count else None, len(rows) - 1 if count > 1 else None)
    header: list[Row] = []
    notes = []
    for index in indices:
        cells = [] if index is None else _align_with_columns(rows[index], schema, is_spaced)
        if index is not None and cells is None:
            # Names that contain spaces can be split if wider gaps separate them.
            wide_cells = re.split(r"\s{2,}|\t", lines[index].lstrip("#%").strip())
            cells = wide_cells if len(wide_cells) == schema.width else rows[index] if header_row_count else None
            if cells is None:
                notes.append(f"The names in {lines[index][:60]!r} do not match the columns; header=1 applies them.")
        header.append(cells or [])
    if skipped := [" ".join(line.split()) for index, line in enumerate(lines) if index not in indices]:
        notes.append(f"Skipped the rows above the data ({len(skipped):,}), from {skipped[0][:40]!r} on.")
    return header[0], header[1], notes


def _find_header_rows(rows: Sequence[Row], schema: RowSchema) -> tuple[int | None, int | None]:
    """Return the indices of the names and the units. The names are the last text row that distinguishes the columns."""
    width = max(schema.types) + 1
    candidates = {
        index: row
        for index, row in list(enumerate(rows))[-6:]
        if len(row) >= width - (width > 1 and (0 in schema.axes or schema.starts_with_text))
        if not _is_metadata_row(row[:width]) and not re.fullmatch(r"[-=*_ ]*|\*\*\*.*", "".join(row))
    }
    text_indices = [index for index, row in candidates.items() if schema.may_be_header(row) or len(row) < width]
    units_index = None
    for index, row in list(candidates.items())[-2:]:
        if _is_unit_row(row[:width], [rows[other] for other in text_indices if other < index]):
            units_index = index
    ranks = {i: (len(rows[i]) >= width, not _is_uniform_row(rows[i]), i) for i in text_indices if i != units_index}
    names_index = max(ranks, key=ranks.__getitem__, default=None)
    # `time, 1, 2, 3` names its channels by number.
    is_numbered = len(rows) - 1 in candidates and (names_index is None or is_column_numbering(rows[-1]))
    return len(rows) - 1 if is_numbered else names_index, units_index


def _is_unit_row(row: Row, text_rows_above: Sequence[Row]) -> bool:
    """Test whether a row has only units or, if names are above it, whether its recognized units are convincing."""
    is_unit = [bool(UNIT.fullmatch(cell.lstrip("#% "))) for cell in row]
    if all(is_unit) or not text_rows_above:
        return all(is_unit)
    # Blanks and the letters that also name signals are no evidence.
    unit_count = sum(is_unit[i] and cell.lower() not in ("", "a", "c", "m", "n", "v") for i, cell in enumerate(row))
    has_time_unit = row[0] and is_unit[0] and is_time_name(text_rows_above[-1][0])
    has_only_channel_units = len(row) > 1 and all(is_unit[1:]) and len(row[1]) > 1
    return bool(has_time_unit or has_only_channel_units or (unit_count >= len(row) / 2 and not is_time_name(row[0])))


def _is_uniform_row(row: Row) -> bool:
    """Test for a row such as ``Enabled, ON, ON``."""
    return len(cells := [*filter(None, row[1:])]) > 1 and len({*cells}) == 1


def _is_metadata_row(row: Row) -> bool:
    """Test whether a row has a value, as ``Samples: 8192`` does. Small integers may be channel numbers."""
    has_value = any(classify_cell(cell) in VALUE_TYPES and not re.fullmatch(r"\d{1,3}", cell) for cell in row)
    return has_value or bool(re.fullmatch(r"[^:=]+[:=] *\d+", row[0]) or parse_rates(parse_metadata([row])))


def _align_with_columns(header: Row, schema: RowSchema, is_spaced: bool) -> Row | None:
    """Return `header` with a cell for each column, or None if the alignment is ambiguous."""
    names, width = list(header), max(schema.types) + 1
    while len(names) > width and ANNOTATION_NAME.fullmatch(names[-1]) and len(names) != schema.width:
        names.pop()
    starts_with_axis = 0 in schema.axes or schema.starts_with_text or 0 not in schema.types
    if len(names) > schema.width:
        is_keyword = KEYWORD.fullmatch(names[0]) or (is_time_name(names[1]) and not is_time_name(names[0]))
        if is_keyword or (COMMENT.match(names[0]) and not starts_with_axis and not is_spaced):
            return _align_with_columns(names[1:], schema, is_spaced)
        if is_spaced or not starts_with_axis:
            return None
    # R writes no name above the row numbers. The first name then belongs to the second column, and must fit it.
    if len(names) == width - 1 and starts_with_axis and is_time_name(names[0]) == (1 in schema.axes):
        return ["", *names]
    if len(names) < width and not is_time_name(names[0]):
        return None
    return [names[0].lstrip("#%;/ ").rstrip(":"), *names[1:]]
