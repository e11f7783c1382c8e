"""Infer the sample rate, the start time and any dropped rows from a time column or a row counter."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from bearing.io.columns import PROBE_LENGTH, Column, normalize_name
from bearing.io.errors import OptionError
from bearing.io.metadata import MAX_PLAUSIBLE_RATE_HZ, MIN_PLAUSIBLE_RATE_HZ, DeclaredRate, round_rate
from bearing.io.roles import COUNTER_NAME, SECONDS_PER_UNIT, find_time_unit
from bearing.io.stream import MAX_GAP_LENGTH, MAX_MISSING_FRACTION, make_gap_error

CLOCK_MODULI_SECONDS = (3600, 86400)
"""A time of day wraps at midnight, or every hour if it has only minutes and seconds."""

MIN_SERIAL_DATE, MAX_SERIAL_DATE = 30_000, 60_000
"""Spreadsheets store a date as days since 1900. This range is 1982 to 2064."""

TIMER_MODULI = (2**16, 2**24, 2**31, 2**32)
SCALE_FACTOR = re.compile(r"[×*/] ?(10|0\.)|\W[xX] ?10+\b|10[\^⁻]|1[eE]-?\d|(\d\d|[\[(|][\d.]+) ?[mμµun]?s(ec|\b)")
"""A number in a time column's unit, as in ``Time (10^-3 s)`` or ``t_100us``."""

MAX_TREND_RATE_HZ = 1.0
"""A table with this many rows per second, or fewer, is a trend and not a waveform."""

MAX_LATENCY_SAMPLES = 25
"""A logger that timestamps rows on arrival may lag by this many sample periods before that counts as a gap."""

MAX_BURST_INTERVAL_SECONDS = 1.0
MAX_DRIFT_FRACTION = 0.03
OVERRIDE_ADVICE = " If the column is wrong, give {time_column}none and {sample_rate}."


@dataclass(frozen=True)
class Timing:
    """What a time column shows. For every dropped row, `dropped_indices` has the index of the row after it."""

    rate: DeclaredRate | None = None
    dropped_indices: Sequence[int] = ()
    start: datetime | None = None
    notes: tuple[str, ...] = ()


def convert_to_seconds(column: Column) -> np.ndarray:
    """Convert a column of times to seconds, which is also the unit assumed if it names none."""
    return column.values * SECONDS_PER_UNIT[find_time_unit(column) or "s"]


def find_counter_gaps(column: Column, length: int) -> list[int] | None:
    """Locate the rows that a counter skips.

    Parameters
    ----------
    column : Column
        Integers of shape (row_count,), which may count down, count in steps or wrap around.
    length : int
        The number of leading rows to check.

    Returns
    -------
    list of int or None
        As `Timing.dropped_indices`, or None if the column does not count rows.
    """
    steps = np.subtract(column.values[1:length], column.values[:length][:-1], dtype=np.float64)
    increment = np.nanmedian(steps[:PROBE_LENGTH]) if np.isfinite(steps[:PROBE_LENGTH]).any() else 0
    indices = np.flatnonzero((steps < increment) | (steps > increment))
    # A column with another name may be a position or a rounded time, unless nearly all its steps are equal.
    is_named = COUNTER_NAME.fullmatch(name := normalize_name(column.name)) or re.match("sample|seq|count|cnt", name)
    if not increment or len(indices) > (0.5 if is_named else 0.02) * len(steps):
        return None
    modulus = (np.nanmax(column.values) - np.float64(np.nanmin(column.values))) / abs(increment) + 1
    dropped_counts = np.rint(steps[indices] / increment % modulus - 1).clip(0).astype(int)
    for index in indices[dropped_counts > MAX_GAP_LENGTH]:
        raise OptionError(
            "its counter {!r} jumps from {:.0f} to {:.0f} at sample {:,}, so rows are missing or out of order. Read "
            "one side with {skip_rows} or {skip_footer}, or give {time_column}none if the column does not count rows.",
            *(column.name, *column.values[index : index + 2], index + 2),
        )
    return np.repeat(indices + 1, dropped_counts).tolist()


def infer_timing(column: Column, declared_rates_hz: list[float], *, has_counter: bool = False) -> Timing:
    """Analyse a time column.

    Parameters
    ----------
    column : Column
        The time of every row, of shape (row_count,).
    declared_rates_hz : list of float
        Rates from the user or the metadata. They determine the column's unit if it names none.
    has_counter : bool, default False
        Whether a counter accounts for every row, so that the times may be those of arrival in bursts.

    Returns
    -------
    Timing
        Without a rate if the column does not determine one.

    Raises
    ------
    OptionError
        If the times are out of order, or have a long gap, a change of rate, a trend's rate or an ambiguous unit.
    """
    source = f"its time column {column.name!r}" if column.name else "its time column"
    has_scale_factor = not column.is_timestamp and SCALE_FACTOR.search(f"{column.name}|{column.unit}")
    first_time, steps, unit = _compute_steps(column)
    if not steps.any():
        return Timing()
    _reject_trend(steps[:PROBE_LENGTH], "" if has_scale_factor else unit)
    _reject_disorder(steps, source)
    is_bursty = has_counter and _is_bursty(steps, unit, declared_rates_hz)
    dropped = None if is_bursty else _find_dropped_rows(steps)
    span = float(steps.sum(dtype=np.float64))
    period = _estimate_period(steps, is_bursty) if dropped is None else span / (len(steps) + len(dropped))
    if period is None:
        return Timing()
    _reject_rate_change(steps, source)
    if has_scale_factor:
        return Timing(DeclaredRate(math.nan, source, ambiguity="has a scale factor in its unit"), dropped or ())

    tolerance = 0.02 + is_bursty * float(steps.max()) / span if dropped is None else 0.01
    units = [unit] if unit else ["s", "ms", "µs", "ns", "days"]
    rates = {unit: DeclaredRate(round_rate(1 / (period * SECONDS_PER_UNIT[unit])), source, tolerance) for unit in units}
    notes, is_authoritative = [], bool(unit) or not column.name.strip("0123456789")
    if not unit:
        unit = next((unit for unit, rate in rates.items() if any(map(rate.is_close_to, declared_rates_hz))), "")
        defaults = ("s", "days") if MIN_SERIAL_DATE < first_time < MAX_SERIAL_DATE else ("s",)
        plausible = (key for key in defaults if MIN_PLAUSIBLE_RATE_HZ <= rates[key].hertz <= MAX_PLAUSIBLE_RATE_HZ)
        if not unit and (unit := next(plausible, "")):
            notes.append(f"Assumed that {source}, which names no unit, is in {'seconds' if unit == 's' else unit}.")
        # If a rate is declared, a counter or a column in an unrecognized unit is ignored.
        if not unit and not (declared_rates_hz and (period == 1 or not is_authoritative)):
            raise _make_unit_error(source, rates)
    if dropped is None and _has_jitter(steps[:PROBE_LENGTH]):
        notes.append("The time steps are uneven. The samples are assumed to be evenly spaced.")
    rate = replace(rates[unit], is_authoritative=is_authoritative) if unit else None
    return Timing(rate, dropped or (), _convert_to_datetime(first_time, unit), tuple(notes))


def _compute_steps(column: Column) -> tuple[float, np.ndarray, str]:
    """Return the first time, the step to every later row, and their unit if it is known."""
    times, unit = column.values, find_time_unit(column)
    if not (is_valid := np.isfinite(times)).all():
        rows = np.flatnonzero(is_valid)
        times = np.interp(np.arange(rows[0], rows[-1] + 1), rows, times[rows]) if len(rows) else times[:0]
    if len(times) < 2:
        return math.nan, np.empty(0), unit
    if not unit and (unpacked := _unpack_time_of_day(times, column.name)) is not None:
        times, unit = unpacked, "s"
    # Steps need few digits, and float32 halves the memory for a long recording.
    steps = np.subtract(times[1:], times[:-1], dtype=np.float64, out=np.empty(len(times) - 1, np.float32))
    for modulus in CLOCK_MODULI_SECONDS if unit == "s" else TIMER_MODULI:
        rows = np.flatnonzero(steps < -0.9 * modulus)
        rows = rows[steps[rows] >= -modulus]
        steps[rows] = times[rows + 1].astype(np.float64) - times[rows] + modulus
    if leading_count := int(is_valid.argmax()):
        steps = np.concatenate([np.full(leading_count, np.median(steps), np.float32), steps])
    return float(times[0]), steps, unit or _infer_unix_time_unit(times[0])


def _infer_unix_time_unit(time: float) -> str:
    """Return the unit in which `time` is a Unix time between 2001 and 2065, or an empty string."""
    return next((unit for unit in ("s", "ms", "µs", "ns") if 1e9 <= time * SECONDS_PER_UNIT[unit] < 3e9), "")


def _convert_to_datetime(time: float, unit: str) -> datetime | None:
    if unit == "days" and MIN_SERIAL_DATE < time < MAX_SERIAL_DATE:
        return datetime(1899, 12, 30) + timedelta(days=time)
    is_unix_time = unit and unit == _infer_unix_time_unit(time)
    return datetime(1970, 1, 1) + timedelta(seconds=time * SECONDS_PER_UNIT[unit]) if is_unix_time else None


def _unpack_time_of_day(times: np.ndarray, name: str) -> np.ndarray | None:
    """Convert integers of the form HHMMSSmmm to seconds. Return None if `times` has another form."""
    if not 1e6 <= times[0] < 24e7 or np.any(times[:PROBE_LENGTH] % 1) or np.any(times[:PROBE_LENGTH] % 1e5 >= 6e4):
        return None
    hours, minutes, milliseconds = times // np.float64(1e7), times // 1e5 % 100, times % np.float64(1e5)
    is_in_range = hours.max() < 24 and minutes.max() < 60 and milliseconds.max() < 60_000
    is_confirmed = minutes[0] != minutes[-1] or any(hint in name.lower() for hint in ("date", "hhmm"))
    return hours * 3600 + minutes * 60 + milliseconds / 1000 if is_in_range and is_confirmed else None


def _reject_trend(steps: np.ndarray, unit: str) -> None:
    if not unit or not np.any(steps > 0):
        return
    seconds_per_row = np.median(steps[steps > 0]) * np.mean(steps > 0) * SECONDS_PER_UNIT[unit]
    if seconds_per_row >= 1 / MAX_TREND_RATE_HZ:
        cause = f"it has a row about every {seconds_per_row:,.0f} s, so it is a trend of values such as RMS. "
        raise OptionError(cause + "Export the raw waveform." + OVERRIDE_ADVICE)


def _reject_disorder(steps: np.ndarray, source: str) -> None:
    # A negative step of up to two periods is jitter.
    is_backward = steps < -2 * np.abs(steps[:PROBE_LENGTH]).mean()
    if is_backward.any() or steps.sum(dtype=np.float64) <= 0:
        sample_number = int(np.argmax(is_backward if is_backward.any() else steps < 0)) + 2
        advice = "Sort the rows by time or, if it holds several recordings, read one with {skip_rows} or {skip_footer}."
        if (remaining_count := len(steps) + 2 - sample_number) <= MAX_GAP_LENGTH:
            advice = f"If the last rows are a summary, skip them with {{skip_footer}}{remaining_count}."
        raise OptionError("{} runs backwards at sample {:,}. " + advice + OVERRIDE_ADVICE, source, sample_number)


def _reject_rate_change(steps: np.ndarray, source: str) -> None:
    """Reject times that drift from their mean rate by more than jitter, bursts or a coarse resolution explain."""
    mean = steps.mean(dtype=np.float64)
    drift = np.abs(np.cumsum([block.sum(dtype=np.float64) - mean * len(block) for block in np.array_split(steps, 32)]))
    if drift.max() > max(MAX_DRIFT_FRACTION * len(steps), MAX_LATENCY_SAMPLES, 2 * steps.max() / mean) * mean:
        template = "{} changes its rate near sample {:,}. Read one side with {skip_rows} or {skip_footer}."
        raise OptionError(template + OVERRIDE_ADVICE, source, (int(drift.argmax()) + 1) * len(steps) // 32)


def _find_dropped_rows(steps: np.ndarray) -> list[int] | None:
    """Locate dropped rows, if every step is close to a whole number of periods. Return None otherwise."""
    period = float(np.median(steps[:PROBE_LENGTH]))
    if period <= 0 or steps.min() < 0.7 * period:
        return None
    indices = np.flatnonzero(steps > 1.3 * period)
    period_counts = steps[indices] / period
    dropped_counts = np.rint(period_counts) - 1
    if np.abs(period_counts - dropped_counts - 1)[dropped_counts <= MAX_GAP_LENGTH].max(initial=0) > 0.3:
        return None
    # At 800 Hz, whole milliseconds step by 1, 1, 1, 2. That is rounding, and no rows are dropped.
    is_resolution = abs(math.log10(period) - round(math.log10(period))) < 0.01
    if is_resolution and np.sum(dropped_counts == 1) > MAX_MISSING_FRACTION * len(steps):
        return None
    if dropped_counts.max(initial=0) > MAX_GAP_LENGTH:
        raise make_gap_error(int(dropped_counts.max()), int(indices[dropped_counts.argmax()]) + 1)
    return np.repeat(indices + 1, dropped_counts.astype(int)).tolist()


def _is_bursty(steps: np.ndarray, unit: str, declared_rates_hz: list[float]) -> bool:
    """Test whether every pause is latency, which rows that arrive in a burst make up for."""
    mean, scale = steps.mean(dtype=np.float64), SECONDS_PER_UNIT[unit or "s"]
    is_made_up = 0 < np.sum(steps[steps > 2 * mean] / mean - 1) <= 1.2 * np.count_nonzero(steps < mean / 4)
    # If the rows within a burst have the declared period, the logger stopped sampling between the bursts.
    step = np.median(steps[:PROBE_LENGTH])
    is_intermittent = step < mean / 4 and any(abs(step * scale * rate - 1) < 0.1 for rate in declared_rates_hz)
    return bool(is_made_up and not is_intermittent and steps.max() * scale < MAX_BURST_INTERVAL_SECONDS)


def _estimate_period(steps: np.ndarray, is_bursty: bool) -> float | None:
    """Estimate the mean period of times that have jitter, bursts, or a resolution coarser than the period."""
    durations, row_counts, ticks = steps, np.broadcast_to(np.float32(1), len(steps)), None
    if np.count_nonzero(is_tick := steps > steps.mean() / 4 if is_bursty else steps != 0) < len(steps) / 2:
        # The first and last ticks are incomplete, so they are excluded.
        if len(ticks := np.flatnonzero(is_tick)) < 2:
            return None
        durations, row_counts = np.add.reduceat(steps[: ticks[-1] + 1], ticks[:-1] + 1), np.diff(ticks)
    total, count = durations.sum(dtype=np.float64), row_counts.sum(dtype=np.float64)
    late = np.flatnonzero(durations > (math.inf if is_bursty else MAX_LATENCY_SAMPLES * total / count))
    for pause in late[durations[late] * count / total > 1.5 * row_counts[late] + MAX_LATENCY_SAMPLES][:1]:
        period = (total - durations[pause]) / max(count - row_counts[pause], 1) or total / count
        index = pause if ticks is None else ticks[pause + 1]
        raise make_gap_error(round(durations[pause] / period - row_counts[pause]), int(index) + 1)
    return float(total / count)


def _has_jitter(steps: np.ndarray) -> bool:
    """Test whether the times deviate from a uniform grid by more than their rounding explains."""
    max_deviation = np.abs(np.cumsum(steps - steps.mean(), dtype=np.float64)).max()
    return bool(np.any(steps > 0) and max_deviation > 2 * np.median(steps[steps > 0]))


def _make_unit_error(source: str, rates: dict[str, DeclaredRate]) -> OptionError:
    plausible = (key for key in rates if key == "s" or MAX_TREND_RATE_HZ <= rates[key].hertz <= MAX_PLAUSIBLE_RATE_HZ)
    choices = ", ".join(f"{rates[unit].hertz:g} Hz in {unit}" for unit in plausible)
    template = "{} names no unit, and gives {}. Give the correct one as {sample_rate}. If it holds frequencies, "
    return OptionError(template + "export the waveform instead." + OVERRIDE_ADVICE, source, choices)
