"""Text files and spreadsheets, both opened as lines of text for `bearing.io.tabular`."""

import io
import re
import zipfile
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from bearing.config.reading import ReadOptions
from bearing.io import formats
from bearing.io.errors import OptionError, format_list
from bearing.io.tabular.layout import Sheet

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
PROBE_BYTES = 4 * 10**6
XLSX_DIMENSION = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
XLSX_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*?(?:/>|>.*?</c>)', re.DOTALL)
MAX_DISTANT_CELL_COUNT = 31


def open_sheets(path: Path, file_format: formats.FileFormat, options: ReadOptions) -> list[Sheet]:
    """Open a text file as one sheet, or a workbook as tab-separated sheets."""
    return _open_workbook(path) if file_format is formats.WORKBOOK else [_open_text(path, options)]


def _open_text(path: Path, options: ReadOptions) -> Sheet:
    import chardet

    with path.open("rb") as file:
        data = file.read(PROBE_BYTES)
    encoding = options.encoding or chardet.detect(data, max_bytes=PROBE_BYTES, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise OptionError(
            "it is neither text nor a supported format. If it is text, give its {encoding}. Otherwise save "
            "it as CSV (UTF-8), xlsx, MAT, HDF5, WAV, FLAC, NumPy, Parquet, TDMS, LVM or UFF58."
        )
    return Sheet(partial(path.open, encoding=encoding, errors="replace"), options.separator_character)


def _open_workbook(path: Path) -> list[Sheet]:
    from python_calamine import CalamineWorkbook

    formats.check_unpacked_size(path, formats.MAX_UNPACKED_WORKBOOK_BYTES)
    content, references = _remove_distant_cells(path) if zipfile.is_zipfile(path) else (path.read_bytes(), [])
    notes = (f"Skipped the cells far outside the table: {format_list(references, max_count=5)}.",) if references else ()
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = []
    for name in workbook.sheet_names:
        rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        text = "\n".join(["\t".join(map(_format_cell, row)) for row in rows])
        sheets.append(Sheet(partial(io.StringIO, text), "\t", name, notes))
    return sheets


def _remove_distant_cells(path: Path) -> tuple[bytes, list[str]]:
    """Return a workbook without the isolated cells of its sparse sheets, and the references of those cells.

    calamine allocates a sheet's bounding rectangle, so one comment in Z1048576 would take 27 million cells.
    """
    references = []
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(output := io.BytesIO(), "w") as copy:
        sparse_names = [member.filename for member in archive.infolist() if _is_sparse_sheet(archive, member)]
        for name in archive.namelist() if sparse_names else ():
            xml = archive.read(name)
            cells = [cell for cell in XLSX_CELL.finditer(xml) if b"</" in cell[0]] if name in sparse_names else []
            # In base 36, column letters have the order of their indices.
            positions = np.array([(int(cell[1], 36), int(cell[2])) for cell in cells]).reshape(-1, 2)
            limits = 2 * np.sort(positions, axis=0)[-MAX_DISTANT_CELL_COUNT - 1 :][:1] + 100
            for cell in compress(cells, (positions > limits).any(axis=1)):
                xml = xml.replace(cell[0], b"")
                references.append((cell[1] + cell[2]).decode())
            copy.writestr(name, xml)
    return output.getvalue() if references else path.read_bytes(), references


def _is_sparse_sheet(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    """Test whether an upper bound on the cells in a sheet's rectangle exceeds the bytes of its XML."""
    with archive.open(member) as file:
        corner = XLSX_DIMENSION.search(file.read(4096))
    return bool(corner and (int(corner[1], 36) - 9) * int(corner[2]) > max(member.file_size, 10**5))


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        # A fourth decimal prevents the point in 1.234 from being parsed as a thousands separator.
        text = repr(cell)
        return text + "0" if text[-4:-3] == "." and abs(cell) >= 1 else text.removesuffix(".0")
    text = re.sub(r"[\t\r\n]+", " ", str(cell))
    return '"{}"'.format(text.replace('"', '""')) if '"' in text else text
