"""The representation that every reader returns: tables of columns that were sampled together."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

Metadata = Sequence[tuple[str, Any]]
"""The names and values of the fields that a file stores with its samples."""

PROBE_LENGTH = 20_000
"""The number of leading values from which a column's role is inferred."""


@dataclass(frozen=True, eq=False)
class Column:
    """A column of a table.

    Attributes
    ----------
    values : ndarray of shape (row_count,)
        NaN where a cell has no number. Seconds if `is_timestamp`, and indices into `labels` if the column is text.
    invalid_cell : str
        The first cell that is neither a number nor blank.
    error : str
        Why the column cannot be read. It is raised only if the column is selected.
    """

    name: str
    values: np.ndarray
    unit: str = ""
    metadata: Metadata = ()
    is_timestamp: bool = False
    labels: tuple[str, ...] = ()
    invalid_cell: str = ""
    notes: tuple[str, ...] = ()
    error: str = ""


@dataclass(frozen=True)
class SegmentBoundary:
    """Rows of text within the data. They start at `row_number` of the file and precede sample `sample_index`."""

    sample_index: int
    row_number: int
    text: str
    metadata: Metadata


@dataclass(frozen=True, eq=False)
class Table:
    """A sheet or group of a file. `is_standard` means that the format's specification defines `metadata`."""

    columns: list[Column]
    metadata: Metadata = ()
    name: str = ""
    is_standard: bool = False
    boundaries: Sequence[SegmentBoundary] = ()
    notes: tuple[str, ...] = ()


@lru_cache(maxsize=1024)
def normalize_name(name: str) -> str:
    """Convert a name in any case style to lower-case words.

    >>> normalize_name("sampleRate (Hz)")
    'sample rate hz'
    """
    spaced = re.sub(r"(?<=[a-z])(?<![^A-Za-z]k)(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))
