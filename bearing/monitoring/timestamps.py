"""Parse the dates in file names, in file headers and in a manifest's cells."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache, lru_cache
from operator import methodcaller

import numpy as np

from bearing.io.metadata import EARLIEST_YEAR
from bearing.io.tabular.cells import CLOCK
from bearing.utils.errors import InputError

DATE_ORDERS = ("ymd", "dmy", "mdy")
MONTH = r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
MONTH += r"|nov(?:ember)?|dec(?:ember)?"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_YEAR = r"(?:19|20)\d\d"
# After a clock without colons, `-01` is more likely a counter than a time zone.
_ZONE = r"\ ?(?:utc|gmt)?(?P<zone>[+-]\d\d:?\d\d|\+\d\d?|(?:(?<=:\d\d)|(?<=[ tc])|(?<=[.,]\d{3})|(?<=[.,]\d{6}))-\d\d?)"
_CLOCK = r"""(?:(?:[ T_.,/-]{0,3}|\ at\ )(?P<hour>\d\d|\d(?=[:.h]\d\d))(?P<mark>[:._h-]?)(?P<minute>\d\d)
    (?:(?:(?P=mark)|m)(?P<second>\d\d)(?:[.,]\d+|\d{3})?)?[ _]?(?P<meridiem>[ap]m)?(?:s|m|h|z|utc|gmt)?
    (?:ZONE)?(?![a-z\d])|(?!\d))""".replace("ZONE", _ZONE)
# Each date format, with the orders that its three fields may have.
_DATE_FORMATS = [
    (rf"(?<!\d){date}{_CLOCK}", orders)
    for date, orders in (
        (rf"(?P<a>{_YEAR})(?P<gap>[-._/ ])(?P<b>\d\d?)(?P=gap)(?P<c>\d\d?)", ("ymd",)),
        (rf"(?P<a>{_YEAR})(?P<b>0[1-9]|1[0-2])(?P<c>[0-3]\d)", ("ymd",)),
        (rf"(?P<a>\d\d?)(?P<gap>[-._/ ])(?P<b>\d\d?)(?P=gap)(?P<c>{_YEAR})", ("dmy", "mdy")),
        (rf"(?P<a>[0-3]\d)(?P<b>[0-3]\d)(?P<c>{_YEAR})", ("dmy", "mdy")),
        (rf"(?P<a>{_YEAR})[-._/ ]?(?P<b>{MONTH})[-._/ ]?(?P<c>\d\d?)", ("ymd",)),
        (rf"(?P<a>\d\d?)[-._/ ]{{0,2}}(?P<b>{MONTH})[-._/ ]?(?P<c>{_YEAR}|\d\d(?!\d))", ("dmy",)),
        (rf"(?<![a-z])(?P<a>{MONTH})[-._/ ]?(?P<b>\d\d?)[-._/, ]{{1,2}}(?P<c>{_YEAR})", ("mdy",)),
        (r"(?P<a>\d\d|\d(?=/))(?P<gap>[-._/])(?P<b>\d\d|\d(?=/))(?P=gap)(?P<c>\d\d)", DATE_ORDERS),
    )
]
_FIELDS = methodcaller("group", "hour", "minute", "second", "meridiem", "zone", "a", "b", "c", "mark")
_MAY_HOLD_DATE = re.compile(rf"\d(?:[-._/ ]\d\d?[-._/ ]\d|\d{{7}})|{'|'.join(_MONTHS)}")
_VALID_ZONE = re.compile(r"[+-](0?\d|1[0-4])(:?(00|30|45))?")
_STORED_CLOCK = re.compile(rf"{CLOCK}( ?(UTC|GMT)?[+-]\d\d?(:?\d\d)?(?![\d./-]))?")
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_UNIX_TIME = re.compile(r"(?<![\d.])(1[4-9]\d{8})(?:\d{3})?(?!\d)")


def parse_dates(texts: Sequence[str], order: str | None = None) -> list[datetime | None]:
    """Parse the first date in each text.

    Parameters
    ----------
    texts : sequence of str
        File names or cells of one machine. Together they resolve a date such as 03/04/2025, if they can.
    order : {"ymd", "dmy", "mdy"}, optional
        The order of an ambiguous date's fields.

    Returns
    -------
    list of datetime or None
        Naive times. A time with a zone is converted to UTC.

    Raises
    ------
    InputError
        If two orders fit equally well and give different dates.

    Examples
    --------
    >>> [str(date) for date in parse_dates(["pump 03.04.2025 14h30.wav", "pump 25.04.2025 09h00.wav", "test.wav"])]
    ['2025-04-03 14:30:00', '2025-04-25 09:00:00', 'None']
    """
    if (uniform_dates := _parse_uniform_dates(texts)) is not None:
        return uniform_dates
    parsed = [_extract_fields(text) for text in texts]
    # In 2025-04-03_0075 the last number counts files, and then so does that in 2025-04-03_0015.
    clocks = {fields[:3] for fields, _ in filter(None, parsed) if fields[0] and fields[-1] != ":"}
    with_clocks = all(map(_is_valid_clock, clocks))
    zones = {fields[4] for fields, _ in filter(None, parsed) if fields[4]}
    with_zones = all(map(_VALID_ZONE.fullmatch, zones))  # The same holds for 2025-04-03_1430-0075.

    def parse_in_order(order: str) -> list[datetime | None]:
        return [
            item and _build_datetime(item[0], order if order in item[1] else item[1][0], with_clocks, with_zones)
            for item in parsed
        ]

    candidate_orders = {name for _, orders in filter(None, parsed) if len(orders) > 1 for name in orders}
    interpretations = {
        name: parse_in_order(name) for name in ([order] if order else sorted(candidate_orders) or ["ymd"])
    }
    min_failure_count = min(dates.count(None) for dates in interpretations.values())
    (first_order, dates), *alternatives = (
        interpretation
        for interpretation in interpretations.items()
        if interpretation[1].count(None) == min_failure_count
    )
    for other_order, other_dates in alternatives:
        for text, date, other_date in zip(texts, dates, other_dates, strict=True):
            if date and other_date and date != other_date:
                raise InputError(
                    f"Is the date in {text!r} {date:%d %B %Y} or {other_date:%d %B %Y}? "
                    f"Give date_order={first_order} or date_order={other_order}, or date_order=none if it is no date."
                )
    if min_failure_count == len(texts):
        seconds = [_UNIX_TIME.search(text) for text in texts]
        if len({match[1] for match in seconds if match}) > (len(texts) > 1):  # One number in all is a serial number.
            return [match and datetime(1970, 1, 1) + timedelta(seconds=int(match[1])) for match in seconds]
    return dates


def has_clock(text: str) -> bool:
    """Test whether the first date in `text` has a time of day."""
    parsed = _extract_fields(text)
    return bool(parsed and parsed[0][0])


def strip_date(text: str) -> str:
    """Remove the first date, with its time of day, from a text.

    >>> strip_date("pump 2_2025-04-03_1430.wav")
    'pump 2_.wav'
    """
    match = _find_date(text)
    return text[: match[0].start()] + text[match[0].end() :] if match else text


def format_stored_time(text: str, start: datetime | None) -> str:
    """Format the start that a file states so that `parse_dates` can parse it.

    Parameters
    ----------
    text : str
        The file's own spelling, in which the date and the time of day may be apart.
    start : datetime or None
        The reader's result, which ignores the time zone and is None for an ambiguous date.

    Returns
    -------
    str
        The date, then any time of day and time zone. Empty if there is no date, or the clock was never set.

    Examples
    --------
    >>> format_stored_time("2:30:15.5 PM -0500 03/04/2025", None)
    '03/04/2025 2:30:15PM -0500'
    """
    clock = _STORED_CLOCK.search(text)
    match = _find_date(text.replace(clock[0], ";") if clock else text)
    if not match or any(part.isdecimal() and 1900 <= int(part) < EARLIEST_YEAR for part in match[0].group("a", "c")):
        return start.isoformat(timespec="seconds") if start else ""
    date = match[0].string[match[0].start("a") : match[0].end("c")]
    if not clock:
        return date
    hour, minute, second, _, meridiem, zone = (group or "" for group in clock.groups()[:6])
    return f"{date} {hour}:{minute:0>2}:{second:0>2}{meridiem} {zone.strip()}".strip()


def parse_interval(text: str, setting: str = "interval") -> float:
    """Parse a duration into seconds. `setting` names it in the error.

    >>> parse_interval("10min")
    600.0
    """
    units = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}
    match = re.fullmatch(rf"(\d*\.?\d+) ?({'|'.join(units)})s?", text.strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"{setting}={text} is not a duration. Write it as 10s, 10min, 1h or 7d.")
    return float(match[1]) * units[match[2]]


def _parse_uniform_dates(texts: Sequence[str]) -> list[datetime | None] | None:
    """Parse texts that differ only in the digits of a year-first date, several times faster. None for any others."""
    joined = "\n".join(texts)
    if len(texts) < 2 or joined.translate(_DIGITS_TO_ZERO).split("\n").count(
        texts[0].translate(_DIGITS_TO_ZERO)
    ) != len(texts):
        return None
    if not (result := _find_date(texts[0])) or result[1] != ("ymd",) or result[0]["meridiem"] or result[0]["zone"]:
        return None
    match = result[0]
    spans = [slice(*match.span(name)) for name in ("a", "b", "c", "hour", "minute", "second") if match[name]]
    if not all(texts[0][span].isdecimal() for span in spans):
        return None
    codes = np.frombuffer(f"{joined}\n".encode("utf-32-le", "surrogatepass"), np.int32).reshape(len(texts), -1)
    digits = codes - ord("0")
    fields = [digits[:, span] @ 10 ** np.arange(span.stop - span.start)[::-1] for span in spans]
    if not 1900 <= fields[0].min() <= fields[0].max() < 2100:
        return None
    try:
        return list(map(datetime, *(field.tolist() for field in fields)))
    except ValueError:  # Such as 24:00, or a counter that only looks like a time of day.
        return None


def _extract_fields(text: str) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """Extract the `_FIELDS` of the first date in `text`, and the field orders that its format allows."""
    match = _find_date(text)
    return match and (_FIELDS(match[0]), match[1])


def _find_date(text: str) -> tuple[re.Match[str], tuple[str, ...]] | None:
    if _MAY_HOLD_DATE.search(text.lower()):
        for pattern, orders in _DATE_FORMATS:
            if match := _compile_pattern(pattern).search(text):
                return match, orders
    return None


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.VERBOSE)


def _build_datetime(fields: tuple[str, ...], order: str, with_clock: bool, with_zone: bool) -> datetime | None:
    day = _build_date(order, fields[5:8])
    if not (day and fields[0] and (with_clock or fields[8] == ":")):
        return day
    time_of_day = _parse_time_of_day(fields[:4], fields[4] if with_zone or fields[8] == ":" else "")
    return None if time_of_day is None else day + time_of_day


def _is_valid_clock(clock: tuple[str, ...]) -> bool:
    """24:00 is the end of a day, and second 60 is a leap second."""
    hour, minute, second = (int(field or 0) for field in clock)
    return (hour, minute, second) <= (24, 0, 0) and minute < 60 and second <= 60


@lru_cache(maxsize=4096)
def _build_date(order: str, fields: tuple[str, ...]) -> datetime | None:
    year, month, day = (fields[order.index(letter)] for letter in "ymd")
    month_number = int(month) if month.isdecimal() else _MONTHS.index(month[:3].lower()) + 1
    try:
        return datetime(int(year) + 2000 * (len(year) < 4), month_number, int(day))
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def _parse_time_of_day(fields: tuple[str, ...], zone: str) -> timedelta | None:
    hour, minute, second, meridiem = fields
    if not _is_valid_clock(fields[:3]):
        return None
    hours = int(hour) % 12 + 12 * (meridiem.lower() == "pm") if meridiem else int(hour)
    offset_minutes = 0
    if zone and _VALID_ZONE.fullmatch(zone):
        digits = zone[1:].replace(":", "")
        zone_hours, zone_minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits), 0)
        offset_minutes = int(f"{zone[0]}{60 * zone_hours + zone_minutes}")
    return timedelta(0, 3600 * hours + 60 * (int(minute) - offset_minutes) + int(second or 0))
