"""Distinguish waveform columns from time columns, counters, labels, spectra and statistics."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bearing.io.columns import PROBE_LENGTH, Column, Table, normalize_name
from bearing.io.metadata import has_frequency_abscissa, parse_rates

TIME_WORD = re.compile(
    r"(date|rel|abs|elapsed|run|up|sample)?time(stamp)?s?|t|ts|tout|date|epoch|elapsed|clock|utc|(uhr)?zeit(stempel)?"
    r"|temps|tiempo|tempo|tijd|tid|czas|время|时间|時間|(milli|micro|nano)?sec(ond)?s?|millis|micros"
)
COUNTER_NAME = re.compile(r"(sample|row|line|scan|point|record|packet|seq\w*)? ?(index|idx|counter|number|no|nr|id)")
FREQUENCY_NAME = re.compile(r"\b(freq\w*|k?hz|cpm|orders?|f|频率)\b")
OTHER_AXIS_NAME = re.compile(r"\b(angle|deg|rad|rev\w*|distance|position|m?m|tach\w*|pulse\w*|temp\w*|speed|rpm)\b")
SPECTRUM_NAME = re.compile(r"\b(fft|psd|spectrum|spectra|spektrum|autopower)\b|[2²] hz$")
SPECTRUM_COMPONENT = re.compile(r"\b(real|imag\w*|magnitude|phase)\b")
LEVEL_NAME = re.compile(r"\b([gva]?rms|peak|pk|p2p|kurtosis|crest|overall)\b")
STATISTIC_NAME = re.compile(rf"{LEVEL_NAME.pattern}|\b(mean|std|sd|var|variance|skew\w*|kurt|max|min|entropy|energy)\b")
TIME_UNIT_PATTERNS = {
    "ms": r"ms|msecs?|millis(ec(ond)?s?)?",
    "µs": r"[μu]s(ecs?)?|micros(ec(ond)?s?)?",
    "ns": r"ns|nsecs?|nanos(ec(ond)?s?)?",
    "min": r"min(ute)?s?",
    "h": r"h|hours?",
    "s": r"s|sec(ond)?s?|sek(unden)?",
}
SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "days": 86400.0}

# The roles, as messages and `bearing inspect` print them.
WAVEFORM = "a waveform"
TIME = "time"
MONOTONIC = "rising values"
COUNTER = "a counter"
SAMPLE_RATE = "the sample rate"
FREQUENCY = "frequency"
SPECTRUM = "a spectrum"
TREND = "a trend of RMS or similar values"
EMPTY = "no numbers"


@dataclass(frozen=True)
class ColumnRoles:
    """By column index: the `roles` of a table's columns other than waveforms, and its usable `time_columns`."""

    roles: dict[int, str]
    time_columns: dict[int, Column]

    def get_time_column(self, channel_index: int) -> Column | None:
        """Return the time column that precedes a channel, or else any. Of adjacent ones, the finest is returned."""
        preceding = [index for index in self.time_columns if index < channel_index]
        last_signal = max((index for index in range(max(preceding, default=0)) if index not in self.roles), default=-1)
        columns = [self.time_columns[index] for index in preceding or self.time_columns if index > last_signal]
        return max(columns, key=lambda column: np.count_nonzero(_probe_steps(column.values) > 0), default=None)


def infer_roles(table: Table, *, trust_names: bool = True) -> ColumnRoles:
    """Infer the role of every column. Without `trust_names`, a name alone never makes a time column."""
    columns = dict(enumerate(table.columns))
    roles = {index: role for index, column in columns.items() if (role := _infer_role(column, trust_names))}
    for indices, time_column in _combine_split_times(table.columns):
        roles |= dict.fromkeys(indices, TIME)
        columns |= dict.fromkeys(indices, time_column)
    times = [index for index in columns if roles.get(index) == TIME and _probe_steps(columns[index].values).any()]
    certain = [index for index in times if columns[index].name or columns[index].is_timestamp]

    has_frequency = FREQUENCY in roles.values()
    names = {i: normalize_name(f"{column.name} {column.unit}") for i, column in columns.items() if i not in roles}
    has_statistics = len({match[0] for name in names.values() if (match := STATISTIC_NAME.search(name))}) > 2
    for index, name in names.items():
        negative_fraction = np.mean(columns[index].values[:PROBE_LENGTH] < 0)
        # A drive's frequency may rise beside a waveform, which has both signs and a declared rate.
        is_time_domain = TIME in roles.values() or (0.2 < negative_fraction < 0.8 and parse_rates(table.metadata))
        is_spectrum = has_frequency and (not is_time_domain or SPECTRUM_COMPONENT.search(name))
        is_named_spectrum = SPECTRUM_NAME.search(name) and (" db" in name or not negative_fraction)
        if is_spectrum or is_named_spectrum or has_frequency_abscissa(columns[index], table.metadata):
            roles[index] = SPECTRUM
        elif (has_statistics and STATISTIC_NAME.search(name)) or (LEVEL_NAME.search(name) and not negative_fraction):
            roles[index] = TREND
    return ColumnRoles(roles, {index: columns[index] for index in certain or times[:1]})


def is_time_name(name: str) -> bool:
    """Test whether a column's name contains a word for time."""
    words = normalize_name(name).split()
    return name == "X_Value" or any(TIME_WORD.fullmatch(word.rstrip("0123456789")) for word in words)


def find_time_unit(column: Column) -> str:
    """Find the time unit in a column's name or unit. Return a key of `SECONDS_PER_UNIT`, or an empty string."""
    words = ["s"] if column.is_timestamp else normalize_name(f"{column.name} {column.unit}").split()
    matches = (unit for unit, pattern in TIME_UNIT_PATTERNS.items() for word in words if re.fullmatch(pattern, word))
    return next(matches, "")


def _infer_role(column: Column, trust_names: bool) -> str:
    """Return the role that a column's own name and values show, or an empty string for a possible waveform."""
    if column.is_timestamp or column.error:
        return TIME if column.is_timestamp else ""
    values = column.values[:PROBE_LENGTH]
    text = next(filter(None, column.labels), column.invalid_cell if np.isnan(values).sum() > 0.9 * len(values) else "")
    if text or column.labels or np.isnan(values).all():
        return f"text such as {text[:40]!r}" if text else EMPTY
    if parse_rates([(column.name, values[0])]) and np.nanmin(values) == np.nanmax(values):
        return SAMPLE_RATE
    # In `run.time`, only the last component names the column.
    name = re.split(r"\.(?=[A-Za-z])", column.name)[-1]
    normalized, steps = normalize_name(name), _probe_steps(values)
    is_wrapping_counter = len(steps) >= 16 and np.mean(steps == 1) > 0.8
    if _is_monotonic(steps) or is_wrapping_counter:
        is_integer = not np.any(steps % 1)
        if FREQUENCY_NAME.search(normalize_name(f"{name} {column.unit}")) and not is_time_name(name):
            return FREQUENCY
        if is_time_name(name) or (find_time_unit(column) and not re.search(r"m/s|in/s", name + column.unit)):
            return TIME
        if not normalized.strip("0123456789"):
            return TIME if not is_integer or values[0] > 1e9 else COUNTER
        return COUNTER if is_integer or OTHER_AXIS_NAME.search(normalized) else MONOTONIC
    # `X105_DE_time` and `Second bearing` are signals. A plain `Time (s)` never is, even if it is out of order.
    first_word, *other_words = normalized.split() or [""]
    is_plain = all(re.fullmatch("|".join(TIME_UNIT_PATTERNS.values()), word) for word in other_words)
    is_ordered = np.count_nonzero(steps < 0) <= len(steps) / 5
    if trust_names and is_plain and is_time_name(first_word) and ("time" in first_word or name == "t" or is_ordered):
        return TIME
    return COUNTER if COUNTER_NAME.fullmatch(normalized) else ""


def _probe_steps(values: np.ndarray) -> np.ndarray:
    """Return the differences between the first `PROBE_LENGTH` values, ignoring missing ones."""
    values = values[:PROBE_LENGTH]
    return np.diff(values[np.isfinite(values)].astype(np.float64))


def _is_monotonic(steps: np.ndarray) -> bool:
    """Test whether the steps have one sign, apart from a few restarts. Vibration has both about equally often."""
    minority_count, majority_count = sorted([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])
    if majority_count < 2 or minority_count > majority_count // 50:
        return False
    # A few samples, or part of a slow wave, can be monotonic by chance, but not with uniform steps.
    sizes = np.abs(steps[steps != 0])
    return bool(majority_count >= 16 or np.mean(np.abs(sizes / np.median(sizes) - 1) < 0.01) > 0.9)


def _combine_split_times(columns: list[Column]) -> Iterator[tuple[range, Column]]:
    """Yield the indices and the sum of adjacent columns that hold the components of one time.

    The whole seconds are one column, or three of hours, minutes and seconds. A fraction may be on either side.
    """
    values = [*(column.values[: 0 if column.labels else None] for column in columns), *[np.empty(0)] * 3]
    for first, column in enumerate(columns):
        hours, minutes, seconds = values[first : first + 3]
        is_in_range = _is_below(hours, 24) and _is_below(minutes, 60) and _is_below(seconds, 60, integer=False)
        if is_in_range and np.count_nonzero(_probe_steps(hours)) <= 1 and np.mean(_probe_steps(minutes) != 0) <= 0.1:
            total, stop = hours * np.float64(3600) + minutes * 60.0 + seconds, first + 3
        elif find_time_unit(column) == "s" or is_time_name(column.name) or np.any(values[first][:1] > 1e9):
            total, stop = values[first], first + 1
        else:
            continue
        neighbours = (index for index in (stop, first - 1) if len(values[index]) == len(total) > 0)
        scales = ((index, _infer_fraction_scale(total, columns[index], stop - first == 3)) for index in neighbours)
        if fraction := next((pair for pair in scales if pair[1]), None):
            index, scale = fraction
            total, first, stop = total + values[index] * np.float64(scale), min(first, index), max(stop, index + 1)
        if fraction or (stop - first == 3 and _is_monotonic(_probe_steps(total)) and np.nanmax(total) >= 60):
            yield range(first, stop), Column(f"{first} to {stop - 1}", total, is_timestamp=True)


def _infer_fraction_scale(seconds: np.ndarray, column: Column, is_time_of_day: bool) -> float | None:
    """Return the unit of `column` in seconds if it is the fraction of the whole `seconds`, and None otherwise."""
    if not (_is_below(seconds, math.inf) and _is_below(column.values, 10**9, integer=False)) or column.is_timestamp:
        return None
    fraction = column.values[:PROBE_LENGTH].astype(np.float64)
    steps, peak = np.diff(fraction), np.nanmax(fraction)
    if not (steps > 0).any() or np.any((steps < 0) != (np.diff(seconds[:PROBE_LENGTH]) != 0)):
        return None  # A fraction wraps exactly when the seconds change.
    if (unit := find_time_unit(column)) in ("ms", "µs", "ns"):
        return SECONDS_PER_UNIT[unit] if peak * SECONDS_PER_UNIT[unit] < 1 else None
    # Without a unit, only a value close to a power of ten distinguishes a fraction from a sample counter.
    scale = 10.0 ** -math.ceil(math.log10(peak))
    if (steps < 0).any() and peak * scale >= 0.9:
        return scale
    return (1e-3 if peak < 1000 else 1e-6) if is_time_of_day and peak < 1e6 else None


def _is_below(values: np.ndarray, bound: float, *, integer: bool = True) -> bool:
    """Test whether the first `PROBE_LENGTH` values are in [0, `bound`) and, with `integer`, are integers."""
    values = values[:PROBE_LENGTH]
    values = values[~np.isnan(values)]
    return bool(len(values) > 1 and values.min() >= 0 and values.max() < bound and not (integer and np.any(values % 1)))
