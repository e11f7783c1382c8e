"""Read a manifest: a metadata table with a row for each recording."""

# Manifests list thousands of files, and os.path is several times as fast as pathlib.
# ruff: noqa: PTH111, PTH113, PTH114, PTH118

import os
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from bearing.datasets.metadata_table import read_metadata_rows
from bearing.io.errors import FileError
from bearing.vibration.geometry import GEOMETRY_COLUMNS

COLUMN_ALIASES = {
    "file": ("filename", "file_name", "filepath", "file_path", "path"),
    "sample_rate": ("sample_rate_hz", "samplerate", "sampling_rate", "sampling_rate_hz", "fs", "fs_hz"),
    "rpm": ("speed_rpm",),
    **dict.fromkeys((*GEOMETRY_COLUMNS, "contact_angle"), ()),
}
DATE_COLUMNS = ("timestamp", "datetime", "date_time", "date")
VERBATIM_COLUMNS = {"file", "channel", "tachometer", "time_column", "unit"}
"""Text in any other column is normalized by `NameNormalizer`."""


@dataclass(frozen=True)
class ManifestRow:
    """A row of a manifest. `name` is the path as written, and ``columns["file"]`` is the resolved path."""

    name: str
    columns: dict[str, Any]


class NameNormalizer:
    """Maps names that differ only in case or spacing, such as ``Pump A`` and ``pump  a``, to their first spelling."""

    def __init__(self) -> None:
        self.spellings: dict[tuple[str, str], str] = {}

    def __call__(self, column: str, name: str) -> str:
        # macOS stores file names in decomposed Unicode.
        name = unicodedata.normalize("NFC", name)
        return self.spellings.setdefault((column, " ".join(name.casefold().split())), name)


def read_manifest(path: Path, *, allow_missing: bool = False, encoding: str | None = None) -> list[ManifestRow]:
    """Read a manifest and resolve its paths, which are relative to its directory.

    Parameters
    ----------
    path : Path
        A CSV file or spreadsheet with a ``file`` column.
    allow_missing : bool, default False
        Return the rows of files that do not exist, instead of raising `FileError`.
    encoding : str, optional
        The text encoding. By default it is detected.

    Returns
    -------
    list of ManifestRow
        At least one row.
    """
    directory, normalize_name, rows = path.absolute().parent, NameNormalizer(), []
    find_file = cache(partial(_find_file, directory, cache(os.path.realpath)))
    for row_number, cells in read_metadata_rows(
        path, "file", aliases=COLUMN_ALIASES, encoding=encoding, is_valid_key=find_file
    ):
        name = cells["file"]
        if not (find_file(name) or allow_missing):
            raise FileError(
                path, f"row {row_number}: there is no file {name!r}. Paths are relative to the manifest, {directory}."
            )
        columns = {
            key: normalize_name(key, cell) if isinstance(cell, str) and key not in VERBATIM_COLUMNS else cell
            for key, cell in cells.items()
        }
        columns |= _combine_date_and_time(cells) | {"file": find_file(name) or str(directory / name)}
        rows.append(ManifestRow(name.replace("\\", "/"), columns))
    if not rows:
        raise FileError(path, "it lists no recordings. Add a row for each one below the header.")
    return rows


def _combine_date_and_time(cells: dict[str, Any]) -> dict[str, str]:
    """Build ``time`` from a date column, if ``time`` is absent or is only a time of day."""
    date, time = next((cells[name] for name in DATE_COLUMNS if name in cells), None), cells.get("time", "")
    return {"time": f"{date} {time}".strip()} if date is not None and re.match(r"\d\d?:|$", time) else {}


def _find_file(directory: Path, resolve_links: Callable[[str], str], cell: str) -> str | None:
    """Return the canonical path of the file that `cell` names, or None if it does not exist."""
    # Windows Explorer's "Copy as path" adds quotes, and macOS stores file names in decomposed Unicode.
    portable_path = cell.strip('"').replace("\\", "/")
    for candidate in (cell, portable_path, unicodedata.normalize("NFD", portable_path)):
        if os.path.isfile(path := os.path.join(directory, os.path.expanduser(candidate))):
            parent, name = os.path.split(path)
            return resolve_links(path) if os.path.islink(path) else os.path.join(resolve_links(parent), name)
    return None
