"""Parse a table's data rows in blocks. Every row becomes samples, a segment boundary or a note."""

import re
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from bearing.io.columns import Column, Metadata, SegmentBoundary
from bearing.io.metadata import parse_metadata
from bearing.io.stream import MAX_GAP_LENGTH, make_gap_error
from bearing.io.tabular import cells as cell_parsing
from bearing.io.tabular.cells import NUMBER, CellType, classify_cell, normalize_cell
from bearing.io.tabular.layout import COMMENT, WHITESPACE, Row, RowSchema, split_line
from bearing.utils.errors import InputError

MIN_ARROW_BLOCK_LENGTH = 100_000
"""Python parses a block of this many characters in less time than Arrow takes to import."""

TAIL_ROW_COUNT = 30
MIN_SAMPLE_COUNT = 32
MAX_LABELS = 1000
ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d{3,9}")


class ColumnParser:
    """Parses and accumulates one column.

    Parameters
    ----------
    first_cells : sequence of str
        The leading cells, which determine the number notation.
    cell_type : CellType or None
        None for a column that is blank in the later rows: a shorter channel, annotations or a margin.
    is_large : bool, default False
        Store float32 for as long as that is lossless, to halve the memory.
    """

    def __init__(self, first_cells: Sequence[str], cell_type: CellType | None, *, is_large: bool = False) -> None:
        filled = [cell for cell in first_cells if cell]
        if cell_type is None:
            number_count = sum(classify_cell(cell) is CellType.NUMBER for cell in filled)
            is_numeric = number_count >= max(MIN_SAMPLE_COUNT, len(filled) / 2)
            cell_type = CellType.NUMBER if is_numeric else CellType.TEXT if filled else CellType.BLANK
        self.first_cell = filled[0] if filled else ""
        self.cell_type = CellType.TEXT if cell_type is CellType.TIME and ":" not in self.first_cell else cell_type
        self.is_iso_timestamp = bool(ISO_TIMESTAMP.fullmatch(self.first_cell))
        text = "\n".join(filled)
        is_plain = self.cell_type is not CellType.NUMBER or not re.search(r",|\..*\.", text)
        self.thousands_mark = "" if is_plain else cell_parsing.detect_thousands_mark(filled)
        self.has_decimal_comma = not is_plain and "," in text and not self.thousands_mark
        self.unit = (number["unit"] or "") if (number := NUMBER.fullmatch(normalize_cell(self.first_cell))) else ""
        self.labels: dict[str, int] = {}
        self.first_invalid: tuple[int, str] | None = None
        self.values = array("f" if is_large else "d")  # Unlike an ndarray, it grows in place.

    def parse_cells(self, cells: Any) -> np.ndarray:
        """Convert a block's cells to numbers, seconds or label indices. An ndarray is already converted."""
        if isinstance(cells, np.ndarray):
            return cells
        if self.cell_type is CellType.NUMBER:
            return cell_parsing.parse_numbers(cells, self.thousands_mark or "", self.unit)
        if self.cell_type is CellType.TIME:
            return cell_parsing.parse_times_of_day(cells)
        if len(self.labels) > MAX_LABELS:
            return np.zeros(len(cells))
        codes = {cell: self.labels.setdefault(cell.strip(), len(self.labels)) for cell in dict.fromkeys(cells)}
        return np.fromiter(map(codes.__getitem__, cells), np.float64, len(cells))

    def append_values(self, values: np.ndarray, cells: Any, rows: np.ndarray) -> None:
        """Store the elements `rows` of a block's `values`, which were parsed from `cells`."""
        if self.cell_type is CellType.NUMBER and not self.first_invalid and not isinstance(cells, np.ndarray):
            unparsed = ((len(self.values) + int(i), cells[rows[i]]) for i in np.flatnonzero(np.isnan(values[rows])))
            missing_types = (CellType.BLANK, CellType.MISSING)
            self.first_invalid = next((pair for pair in unparsed if classify_cell(pair[1]) not in missing_types), None)
        values = values if len(rows) == len(values) else values[rows]
        if self.values.typecode == "f" and not np.array_equal(values, values.astype(np.float32), equal_nan=True):
            self.values = array("d", self.values)
        self.values.frombytes(np.ascontiguousarray(values, self.values.typecode).view(np.uint8).data)

    def create_column(self, name: str, length: int, unit: str = "", metadata: Metadata = ()) -> Column:
        """Create a column from the first `length` values."""
        values = np.frombuffer(self.values, self.values.typecode)[: 0 if len(self.labels) > MAX_LABELS else length]
        invalid_cell = self.first_invalid[1][:40] if self.first_invalid and self.first_invalid[0] < length else ""
        is_ambiguous, is_time = self.thousands_mark is None, self.cell_type is CellType.TIME
        notes = (f"Assumed a decimal comma in numbers such as {self.first_cell}.",) if is_ambiguous else ()
        return Column(name, values, unit or self.unit, metadata, is_time, tuple(self.labels), invalid_cell, notes)


class BodyParser:
    """Parses the rows below a table's header.

    Parameters
    ----------
    head : list of Row
        The leading non-blank rows of the table.
    row_numbers : list of int
        Their positions in the file, from 1.
    start : int
        The index in `head` of the first data row.
    schema : RowSchema
        The structure of the data rows.
    separator : str
        The cell separator.
    is_large : bool
        As for `ColumnParser`.
    """

    def __init__(
        self, head: list[Row], row_numbers: list[int], start: int, schema: RowSchema, separator: str, is_large: bool
    ) -> None:
        self.preamble, self.first_rows, self.first_row_numbers = head[:start], head[start:], row_numbers[start:]
        self.header_rows, self.schema, self.separator = self.preamble[-3:], schema, separator
        columns = list(zip_longest(*filter(schema.may_be_data, self.first_rows[:200]), fillvalue=""))[: schema.width]
        self.parsers = [ColumnParser(cells, schema.types.get(i), is_large=is_large) for i, cells in enumerate(columns)]
        # The first rows may be wider than the rest, with metadata or comments beside their samples.
        self.wide_row_count = next((i for i, row in enumerate(self.first_rows) if len(row) <= schema.width), 0)
        self.next_row_number, self.length = self.first_row_numbers[0], 0
        self.tail: deque[tuple[int, Row]] = deque(maxlen=TAIL_ROW_COUNT)
        # Skipped blank rows and text rows, by the number of samples before them.
        self.blank_counts: Counter[int] = Counter()
        self.text_rows: dict[int, list[tuple[int, Row]]] = defaultdict(list)
        self.comment_row_numbers: list[int] = []

    @property
    def last_row_number(self) -> int:
        """The position in the file of the last non-blank row."""
        return max([self.tail[-1][0], *self.comment_row_numbers, *(rows[-1][0] for rows in self.text_rows.values())])

    def parse_block(self, block: str) -> None:
        """Parse the next block of whole lines."""
        block = block.removesuffix("\n")
        columns = self._parse_with_arrow(block) if len(block) > MIN_ARROW_BLOCK_LENGTH else None
        lines = block.split("\n") if columns is None else []
        if columns is None:
            rows = [line.split(self.separator.strip(WHITESPACE) or None) for line in lines]
            if '"' in block:
                rows = [split_line(line, self.separator) for line in lines]
            padded_columns = list(zip_longest([""] * len(self.parsers), *rows, fillvalue=""))
            columns = [cells[1:] for cells in padded_columns[: len(self.parsers)]]
        values = [parser.parse_cells(cells) for parser, cells in zip(self.parsers, columns, strict=True)]

        # Only the rows that may not be samples are examined individually.
        is_irregular = np.isnan(values[min(self.schema.types)])
        if lines:
            is_irregular |= [len(row) > self.schema.width for row in rows]
            if not self.schema.starts_with_text and 0 not in self.schema.types:
                is_irregular |= [bool(cell) for cell in columns[0]]
        is_sample, skipped_count = np.ones(len(is_irregular), bool), 0
        lines = lines or (block.split("\n") if is_irregular.any() else [])
        for index in np.flatnonzero(is_irregular).tolist():
            if not self._accept_row(lines[index], self.next_row_number + index, self.length + index - skipped_count):
                is_sample[index], skipped_count = False, skipped_count + 1
        sample_rows = np.flatnonzero(is_sample)
        for parser, column_values, cells in zip(self.parsers, values, columns, strict=True):
            parser.append_values(column_values, cells, sample_rows)
        last_lines = lines or block[-1000 * TAIL_ROW_COUNT * self.schema.width :].split("\n")
        for index in sample_rows[-TAIL_ROW_COUNT:].tolist():
            row = split_line(last_lines[index - len(is_sample)], self.separator)
            self.tail.append((self.next_row_number + index, row))
        self.next_row_number, self.length = self.next_row_number + len(is_sample), self.length + len(sample_rows)

    def _accept_row(self, line: str, row_number: int, sample_index: int) -> bool:
        """Return whether an irregular row is a sample, and record it otherwise."""
        row = split_line(line, self.separator)
        if line == '""':  # pandas writes this for the missing value of a single column.
            return True
        if not any(row):
            self.blank_counts[sample_index] += 1
        elif COMMENT.match(line) and classify_cell(row[0]) is CellType.TEXT and not self.text_rows.get(sample_index):
            self.comment_row_numbers.append(row_number)
        elif row in self.header_rows or not self.schema.may_be_data(row):
            self.text_rows[sample_index].append((row_number, row))
        else:
            extra_cells = row[self.schema.width :]
            is_expected = sample_index < self.wide_row_count or len(row) <= max(map(len, self.header_rows), default=0)
            if not is_expected and CellType.NUMBER in map(classify_cell, extra_cells):
                raise InputError(
                    f"row {sample_index + 1:,} of its data has more cells than the {self.schema.width} of the others, "
                    f"as if a line break were missing. Correct or delete row {row_number:,} of the file."
                )
            self.comment_row_numbers += [row_number] * any(extra_cells)
            return True
        return False

    def _parse_with_arrow(self, block: str) -> list[Any] | None:
        """Parse a block into columns, or return None if any row is irregular."""
        import pyarrow as pa
        from pyarrow import csv

        if any(parser.thousands_mark for parser in self.parsers):
            return None
        if self.separator == WHITESPACE and re.search(r"  |\t|^ | $", block[:2000], re.MULTILINE):
            block = "\n".join([" ".join(line.split()) for line in block.split("\n")])
        arrow_types = {CellType.NUMBER: pa.float64(), CellType.BLANK: pa.null()}
        types = {
            str(i): pa.timestamp("ns") if parser.is_iso_timestamp else arrow_types.get(parser.cell_type, pa.string())
            for i, parser in enumerate(self.parsers)
        }
        decimal_mark = "," if any(parser.has_decimal_comma for parser in self.parsers) else "."
        try:
            table = csv.read_csv(
                pa.py_buffer(f"{block}\n".encode()),
                csv.ReadOptions(column_names=list(types), block_size=2**18),
                csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                csv.ConvertOptions(column_types=types, null_values=[""], decimal_point=decimal_mark),
            )
        except pa.ArrowInvalid:
            return None
        if any(cells.null_count and cells.type != pa.null() for cells in table.columns):
            return None

        def convert_column(cells: Any) -> Any:
            if cells.type in (pa.null(), pa.string()):
                return cells.to_pylist() if cells.type == pa.string() else np.full(len(cells), np.nan)
            # `to_numpy` would import pandas.
            dtype = np.float64 if cells.type == pa.float64() else np.int64
            values = np.concatenate([np.frombuffer(chunk.buffers()[1], dtype, len(chunk)) for chunk in cells.chunks])
            return values if dtype is np.float64 else values % (86_400 * 10**9) / 1e9

        return [*map(convert_column, table.columns)] if len(table) == block.count("\n") + 1 else None

    def finish_parsing(self, *, detect_footer: bool) -> tuple[list[SegmentBoundary], list[str]]:
        """Remove the footer. Return the segment boundaries, and notes on every skipped row."""
        footer, tail = [], self.tail
        is_truncated = len(tail) > 1 and len(tail[-1][1]) < min(self.schema.width, len(tail[-2][1]))
        while detect_footer and len(tail) > 1 and (is_truncated or not self.schema.is_data(tail[-1][1])):
            footer.append(tail.pop())
            self.length, is_truncated = self.length - 1, False
        footer += [rows[0] for index, rows in self.text_rows.items() if index >= self.length]
        boundaries = [
            SegmentBoundary(index, rows[0][0], " ".join(rows[0][1]).strip()[:40], parse_metadata([r for _, r in rows]))
            for index, rows in self.text_rows.items()
            if 0 < index < self.length
        ]
        blank_counts = {index: count for index, count in self.blank_counts.items() if 0 < index < self.length}
        for index, count in blank_counts.items():
            # A few blank rows are spacing, but a run of them is a gap in every channel.
            if count > MAX_GAP_LENGTH:
                raise make_gap_error(count, index)
        notes = [f"Skipped the blank rows among the data ({sum(blank_counts.values()):,})."] if blank_counts else []
        if numbers := [rows[0][0] for index, rows in self.text_rows.items() if index < self.length]:
            notes.append(f"Skipped the text among the data ({len(numbers):,}), the first in row {numbers[0]:,}.")
        if numbers := self.comment_row_numbers:
            notes.append(f"Skipped comments and extra cells ({len(numbers):,}), from row {numbers[0]:,} on.")
        if footer:
            row_number, row = min(footer)
            notes.append(f"Skipped the footer, from row {row_number:,} ({' '.join(row).strip()[:40]!r}) on.")
        return boundaries, notes
