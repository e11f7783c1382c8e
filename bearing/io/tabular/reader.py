"""Parse delimited text, LabVIEW's LVM files and spreadsheets into tables."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest
from typing import TextIO

from bearing.config.reading import ReadOptions
from bearing.io.columns import Column, Metadata, Table
from bearing.io.errors import OptionError
from bearing.io.metadata import parse_metadata, parse_rates, parse_start_time
from bearing.io.tabular import edge_rows, layout
from bearing.io.tabular.body import MIN_SAMPLE_COUNT, BodyParser
from bearing.io.tabular.cells import VALUE_TYPES, CellType, classify_cell, get_notation
from bearing.io.tabular.layout import WHITESPACE, Row, RowSchema, Sheet, parse_header, split_line
from bearing.utils.errors import InputError

HEAD_LENGTH = 500
"""The layout is inferred from this many non-blank rows after ``skip_rows``, so the data must start within them."""

BLOCK_LENGTH = 2**21
MAX_METADATA_CELLS = 4
"""In a transposed table, a row with at most this many cells is a title or metadata."""

NON_BLANK = re.compile(r'[^\s,;|"]')
QUOTED_CELL = re.compile(r'(?<![^,;\t\n])"[^"]{1,200}"(?![^,;\t\n])')
QUOTED_LINE = re.compile(r'"[^"]*\d[,;\t][^"]*"')
DETACHED_SIGN = re.compile(r"(?<![^\s,;|])([-+]) +(?=\.?\d)")
INLINE_NAME = re.compile(r"\b([A-Za-z]\w*) ?[:=] ?(?=[-+]?\d)")
SPECIAL_START, SPECIAL_END = "***Start_Special", "***End_Special"
LVM_SPECIAL_BLOCK = re.compile(f"{re.escape(SPECIAL_START)}.*?{re.escape(SPECIAL_END)}", re.DOTALL)


def parse_sheets(sheets: Sequence[Sheet], options: ReadOptions) -> list[Table]:
    """Parse a table from every sheet that has samples. The other sheets of a workbook contribute metadata."""
    tables = {sheet: _parse_sheet(sheet, options) for sheet in sheets}
    lengths = {sheet: max((len(column.values) for column in tables[sheet].columns), default=0) for sheet in sheets}
    if not any(lengths.values()):
        raise OptionError(
            "no table of numbers was found in it. Export the samples, one to a row, or specify the layout "
            "with {separator}, {skip_rows} and {header}."
        )
    others = [sheet for sheet in sheets if lengths[sheet] < min(MIN_SAMPLE_COUNT, max(lengths.values()))]
    shared = parse_metadata([split_line(line, "\t") for sheet in others for line in islice(sheet.open(), HEAD_LENGTH)])
    notes = tuple(f"Sheet {sheet.name!r} holds no recording." for sheet in others if sheet.open().read(1))
    for sheet, table in tables.items():
        metadata = table.metadata if parse_rates(table.metadata) else [*table.metadata, *shared]
        tables[sheet] = replace(table, name=sheet.name, metadata=metadata, notes=table.notes + sheet.notes + notes)
    return [tables[sheet] for sheet in sheets if sheet not in others]


def _parse_sheet(sheet: Sheet, options: ReadOptions) -> Table:
    """Infer the layout from the head, and then parse all the data rows."""
    skip_rows = options.skip_rows or 0
    max_rows = _count_rows(sheet) - skip_rows - options.skip_footer if options.skip_footer else None
    with sheet.open() as file:
        skipped_lines = [line.rstrip("\n") for line in deque(islice(file, skip_rows), HEAD_LENGTH)]
        blocks = _read_blocks(file, max_rows)
        text = next(blocks, "").removeprefix("\ufeff")
        # A quoted name may contain a line break.
        text = QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", " "), text[:2000]) + text[2000:]
        clean_text, inline_names = _create_text_cleaner(text[:20_000].split("\n")[:-1])
        lines = clean_text(text).split("\n", 2 * HEAD_LENGTH)
        indices = [i for i, line in enumerate(lines[: 2 * HEAD_LENGTH]) if NON_BLANK.search(line)][:HEAD_LENGTH]
        separator = sheet.separator or layout.detect_separator([lines[index] for index in indices])
        head: list[Row] = [split_line(lines[index], separator) for index in indices]
        if _is_transposed(head):
            return _parse_transposed(head, options)

        schema = layout.infer_schema(head)
        start = layout.find_first_data_row(head, schema) if schema.types else None
        if schema.types and options.header is not None:
            start = options.header if options.skip_rows is not None else max(start or 0, options.header)
        if start is None or not any(map(schema.may_be_data, head[start:])):
            return Table([])
        row_numbers = [skip_rows + index + 1 for index in indices]
        body = BodyParser(head, row_numbers, start, schema, separator, is_large=len(text) >= BLOCK_LENGTH)
        for block in chain(["\n".join(lines[indices[start] :])], map(clean_text, blocks)):
            body.parse_block(block)
    return _create_table(body, skipped_lines, [lines[index] for index in indices[:start]], inline_names, options)


def _create_table(
    body: BodyParser, skipped_lines: list[str], header_lines: list[str], inline_names: Row, options: ReadOptions
) -> Table:
    """Combine the parsed data with the lines above it."""
    schema, separator = body.schema, body.separator
    boundaries, notes = body.finish_parsing(detect_footer=options.skip_footer is None)
    # An empty column is a margin or a trailing separator, and needs no name.
    filled_indices = [index for index, parser in enumerate(body.parsers) if parser.cell_type is not CellType.BLANK]
    header_schema = replace(schema, width=max([*filled_indices, *schema.types]) + 1)
    names, units, header_notes = parse_header(header_lines, header_schema, separator, options.header)
    lines = skipped_lines + header_lines
    preamble = [[line] if separator == WHITESPACE else split_line(line, separator) for line in lines]
    columns = _create_columns(body, names or inline_names, units, preamble)
    signals = [values for index in schema.types.keys() - schema.axes if len(values := columns[index].values)]
    if options.skip_rows is None and options.header is None:
        notes += edge_rows.check_first_rows(body, signals, has_names=bool(names))
    if options.skip_footer is None:
        edge_rows.check_last_rows(body, signals)
    # An empty margin is not counted, so that channel indices do not depend on where the table starts.
    margin = next(index for index, column in enumerate(columns) if index in filled_indices or column.name)
    is_lvm = bool(preamble) and preamble[0][0].startswith("LabVIEW Measurement")
    # With an explicit `header`, any text within the data is a comment.
    boundaries = boundaries if is_lvm or options.header is None else []
    metadata = _collect_metadata(preamble, names, body.first_rows, schema)
    return Table(columns[margin:], metadata, is_standard=is_lvm, boundaries=boundaries, notes=(*notes, *header_notes))


def _collect_metadata(preamble: Sequence[Row], names: Row, first_rows: Sequence[Row], schema: RowSchema) -> Metadata:
    """Collect the fields above and left of the data, those that only the first row fills, and its timestamps."""
    left_rows = [*filter(any, (row[: min(schema.types)] for row in first_rows[:50] if not schema.starts_with_text))]
    first_row_fields = [pair for i, pair in enumerate(zip(names, first_rows[0], strict=False)) if i not in schema.types]
    fields = [*parse_metadata(preamble), *parse_metadata(left_rows), *first_row_fields]
    timestamps = [("date", cell) for cell in first_rows[0] if classify_cell(cell) is CellType.TIME]
    # A timestamp without a date may be an elapsed time, so a declared start takes precedence over it.
    return timestamps + fields if parse_start_time(timestamps) else fields + timestamps


def _create_columns(body: BodyParser, names: Row, units: Row, preamble: Sequence[Row]) -> list[Column]:
    """Create the columns. A row such as ``Delta_X, 0.001, 0.002`` in `preamble` has a field for each column."""
    width = max(body.schema.types) + 1
    rows = [row for row in preamble if sum(map(bool, row)) > 2 and len({classify_cell(c) for c in row[1:] if c}) == 1]
    fields = [(row[0], row[1:] if len(row) > width and row[width] else ["", *row[1:]]) for row in rows]
    columns = []
    for index, parser in enumerate(body.parsers):
        name, unit = (cells[index] if index < len(cells) else "" for cells in (names, units))
        metadata = [(key, cells[index]) for key, cells in fields if index < len(cells) and cells[index]]
        columns.append(parser.create_column(name, body.length, unit, metadata))
    return columns


def _count_rows(sheet: Sheet) -> int:
    """Count the rows up to the last non-blank one."""
    with sheet.open() as file:
        return max((number for number, line in enumerate(file, 1) if NON_BLANK.search(line)), default=0)


def _read_blocks(file: TextIO, max_rows: int | None) -> Iterator[str]:
    """Yield blocks of whole lines, up to `max_rows` in total. The first block contains the whole head."""
    block = "".join(islice(file, HEAD_LENGTH))
    while (block := block + file.read(BLOCK_LENGTH) + file.readline()) and (max_rows is None or max_rows > 0):
        # LVM's special blocks can be skipped only if they are complete.
        while "*" in block and block.rfind(SPECIAL_START) > block.rfind(SPECIAL_END) and (line := file.readline()):
            block += line
        if max_rows is not None:
            lines = block.removesuffix("\n").split("\n")
            block, max_rows = "\n".join(lines[:max_rows]), max_rows - len(lines)
        yield block
        block = ""


def _create_text_cleaner(lines: Sequence[str]) -> tuple[Callable[[str], str], Row]:
    """Return a function that reduces text like `lines` to plain cells, and any inline names, as in ``x:0.5``."""
    sample, later_lines = lines[-11:], lines[len(lines) // 2 :]
    # A spreadsheet that imported the table as one column saves each line in quotes.
    is_quoted = all(QUOTED_LINE.fullmatch(line) and classify_cell(line[1:-1]) is CellType.TEXT for line in sample)
    # Arduino's serial monitor writes an arrow after the time.
    has_arrows = bool(sample) and all(" -> " in line for line in sample)
    # Unlike a dash for a missing value, a detached sign adds a token to some lines, or is a plus sign.
    token_counts = [{len(DETACHED_SIGN.sub(sign, line).split()) for line in later_lines} for sign in (r"\1", r"\1 ")]
    has_detached_signs = len(token_counts[0]) < len(token_counts[1]) or any(" + " in f" {line}" for line in sample)
    separator = next((mark for mark in "\t;," if sample and mark in sample[0]), " ")
    names_by_line = {tuple(INLINE_NAME.findall(line)) for line in sample}
    names = list(names_by_line.pop()) if len(names_by_line) == 1 else []

    def clean_text(text: str) -> str:
        if "*" in text:
            text = LVM_SPECIAL_BLOCK.sub(lambda block: "# " + block[0].replace("\n", "\n# "), text)
        if sample and is_quoted:
            text = text.replace('"', "")
        if has_detached_signs:
            text = DETACHED_SIGN.sub(r"\1", text)
        if has_arrows:
            text = text.replace(" -> ", separator)
        return INLINE_NAME.sub(lambda name: "" if name[1] in names else name[0], text) if names else text

    return clean_text, ["time"] * has_arrows + names if names else []


def _is_transposed(head: Sequence[Row]) -> bool:
    """Test whether the channels are rows, on the assumption that there are more samples than channels."""
    counts = ([*map(classify_cell, row[: 2 * HEAD_LENGTH])].count(CellType.NUMBER) for row in head[-2:])
    return len(head) < HEAD_LENGTH and max(counts, default=0) > max(len(head), 16)


def _parse_transposed(rows: Sequence[Row], options: ReadOptions) -> Table:
    """Parse a table whose channels are rows, each with an optional name in its first cell."""
    titles = [row for row in rows if sum(map(bool, row)) <= MAX_METADATA_CELLS]
    channels = [row for row in rows if sum(map(bool, row)) > MAX_METADATA_CELLS]
    for first, *_ in channels:
        if classify_cell(first) not in VALUE_TYPES and re.search(r"[,;\t|\[]\s*-?\d+[.,]\d+$", first):
            raise InputError(f"it holds a waveform inside one cell, from {first[:40]!r} on. Save one sample to a cell.")
    text = "\n".join("\t".join(cells) for cells in zip_longest(*channels, fillvalue=""))
    options = ReadOptions(header=options.header, skip_footer=None if options.skip_footer is None else 0)
    # An integer after a row of decimals may be a class label.
    endings = ([*map(get_notation, [*filter(None, row)][-200:])] for row in channels)
    if options.skip_footer is not None or not all(last is None and all(others) for *others, last in endings):
        with suppress(edge_rows.AmbiguousRowError):
            table = _parse_sheet(Sheet(partial(io.StringIO, text), "\t"), options)
            notes = [f"Skipped the rows that hold no samples ({len(titles):,})."] if titles else []
            return replace(table, metadata=[*table.metadata, *parse_metadata(titles)], notes=(*table.notes, *notes))
    raise OptionError(
        "its channels are rows, whose first or last cells may be a label, a speed or a summary. Delete such cells, or "
        "give {header} the number of leading cells to skip, and {skip_footer}0 to read the last cells as samples."
    )
