"""Classify cells of text, and parse them as numbers and times of day in any locale's notation."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Enum
from functools import lru_cache

import numpy as np

NUMBER = re.compile(
    r"(?P<digits>([-+] *)?((\d{1,3}([., ']\d{3})+|\d+)([.,]\d+|\.)?|[.,]\d+))(?P<exponent>[eEdD][-+]?\d+)?"
    r"( ?(?P<unit>m?g|m?V|mm/s|m/s\^?2|m?s))?"
)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}((?P=mark)\d{3})*")
MISSING = re.compile(
    r"[-+]?(nan|inf|infinity)|n/?a|null|none|-|\?|#[a-z/0]+[!?]?|(about|approx\.?|ca\.?|[~≈<>]) ?[-+]?[\d.,]+", re.I
)
UNIT = re.compile(
    r"[\[(].*[\])]|-?|units?|[mµμun]?(s|sec|g|v|m|a)|seconds?|volts?|[mc]?m/s(ec)?(\^?2|²|/s)?|in(/s)?|ips|k?hz"
    r"|rpm|k?n|nm|°?c|deg|rad(/s)?|k?pa|%|counts?|lsb|kg|hp|kw|lbs?|hh:mm:ss\S*",
    re.IGNORECASE,
)
CLOCK = r"(?<![^\sT_])(\d{1,2}):(\d\d?)(?::(\d\d?))?(?:[.,:](\d+))? ?([AaPp][Mm])?"
"""A time of day. The groups are the hour, minute, second, fraction, and AM or PM."""

DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[ -][A-Za-z]{3}[ -]\d{2,4}"
TIME = re.compile(rf"(?=.*\d)(\w{{3}},? |\d+ days?,?)?({DATE})?[ T_]*({CLOCK}([-+]\d\d)?)? ?(Z|UTC|[-+]\d\d:?\d\d)?")
CLOCK_PER_LINE = re.compile(rf"^(?:.*?{CLOCK})?.*$", re.MULTILINE)

CellType = Enum("CellType", ["BLANK", "MISSING", "NUMBER", "TIME", "TEXT"])
VALUE_TYPES = (CellType.NUMBER, CellType.TIME)


def normalize_cell(cell: str) -> str:
    """Strip whitespace, and replace typographic spaces, digits and minus signs with ASCII ones."""
    return (cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")).strip()


@lru_cache(maxsize=4096)
def classify_cell(cell: str) -> CellType:
    """Return the type of a cell's content."""
    if not (cell := normalize_cell(cell)):
        return CellType.BLANK
    if NUMBER.fullmatch(cell):
        return CellType.NUMBER
    if MISSING.fullmatch(cell):
        return CellType.MISSING
    return CellType.TIME if TIME.fullmatch(cell) else CellType.TEXT


def get_notation(cell: str) -> tuple[int, bool] | None:
    """Return a number's count of decimals and whether it has an exponent, or None for a bare integer."""
    if (cell := normalize_cell(cell)).lstrip("+-").isdecimal():
        return None
    decimals = re.search(r"[.,](\d*)", cell)
    return len(decimals[1]) if decimals else 0, "e" in cell.lower()


def parse_number(cell: str, thousands_mark: str = "", unit: str = "") -> float:
    """Parse a number. Return NaN if the cell is not one, or if `unit` is given and the cell has another unit.

    >>> parse_number("−1.234,5"), parse_number("1,234"), parse_number("1,234", thousands_mark=",")
    (-1234.5, 1.234, 1234.0)
    """
    if not (number := NUMBER.fullmatch(normalize_cell(cell))) or (unit and number["unit"] not in (None, unit)):
        return math.nan
    digits = number["digits"].replace(" ", "").replace("'", "")
    grouped, mark_count = THOUSANDS.match(digits), digits.count(".") + digits.count(",")
    if grouped and (mark_count > 1 or (grouped["mark"], grouped[0]) == (thousands_mark, digits)):
        digits = digits.replace(grouped["mark"], "")
    try:
        return float(digits.replace(",", ".") + ("e" + number["exponent"][1:] if number["exponent"] else ""))
    except ValueError:
        return math.nan


def parse_numbers(cells: Sequence[str], thousands_mark: str = "", unit: str = "") -> np.ndarray:
    """Parse `cells` as `parse_number` does, with fast paths, into a float64 array of shape (len(cells),)."""
    if not thousands_mark:
        with suppress(ValueError):
            return np.array(cells, np.float64)

    def parse_cell(cell: str) -> float:
        try:
            return parse_number(cell, thousands_mark, unit) if thousands_mark else float(cell.replace(",", "."))
        except ValueError:
            return parse_number(cell, "", unit)

    return np.fromiter(map(parse_cell, cells), np.float64, len(cells))


def detect_thousands_mark(cells: Iterable[str]) -> str | None:
    """Return a column's thousands separator, "" if it has none, or None if every comma is ambiguous, as in 9,812."""
    decimal_marks, ambiguous_marks, has_hundreds = set(), set(), False
    for digits in (number["digits"] for cell in cells if (number := NUMBER.fullmatch(normalize_cell(cell)))):
        if not (marks := re.findall("[.,]", digits)):
            has_hundreds |= len(digits.lstrip("+-")) == 3
        elif not THOUSANDS.fullmatch(digits):
            decimal_marks.add(marks[-1])
        elif len(marks) > 1:
            return marks[0]
        else:
            ambiguous_marks.add(marks[0])
    if decimal_marks:
        return next(iter(ambiguous_marks - decimal_marks), "")
    return "" if "," not in ambiguous_marks else "," if has_hundreds else None


def parse_times_of_day(cells: Sequence[str]) -> np.ndarray:
    """Parse timestamps as seconds since midnight, or NaN. Dates are ignored, so their field order is irrelevant."""
    *fields, fractions, meridiems = zip(*CLOCK_PER_LINE.findall("\n".join(cells)), strict=True)
    hours, minutes, seconds = (np.array([text or "nan" for text in column], np.float64) for column in fields)
    # Trimmed decimals never end in 0. If short fractions do, they are unpadded milliseconds: 30.5, 30.10, 30.100.
    digit_count = max(map(len, fractions))
    is_unpadded = any(1 < len(text) < digit_count and text.endswith("0") for text in fractions)
    fraction = np.array(["0." + text.zfill(digit_count * is_unpadded) for text in fractions], np.float64)
    if digit_count and np.isnan(seconds).all():
        # Spreadsheets format such times as minutes and seconds: 49:07.3.
        return hours * 60 + minutes + fraction
    if any(meridiems):
        hours = hours % 12 + 12 * np.array([meridiem.lower() == "pm" for meridiem in meridiems])
    return hours * 3600 + minutes * 60 + np.nan_to_num(seconds) + fraction
