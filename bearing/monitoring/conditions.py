"""The conditions under which a machine is not `ok`, although its latest recording has raised no alarm.

`ok` means that recent, usable data from every known channel was compared with the machine's own baseline, and that
nothing is wrong. A recording's own state covers its channels and the confirmed alarms. The checks here cover the rest,
and `History.state` combines the two.
"""

import time
from collections.abc import Iterator
from datetime import datetime

import numpy as np

from bearing.config.commands import MonitorOptions
from bearing.monitoring.baseline import compute_median
from bearing.monitoring.history import Condition, History, Recency
from bearing.monitoring.indicators import (
    BAND_CENTERS_HZ,
    BANDS,
    ENVELOPE_KURTOSIS,
    ENVELOPE_PEAKS,
    OVERALL,
    compute_white_bands,
    get_component_name,
    get_indicator_name,
)
from bearing.monitoring.states import DANGER_INCREASES_DB, STOPPED
from bearing.monitoring.thresholds import ALARMS, BASELINES, CONDITIONS, DAY_SECONDS, DIAGNOSES, OPERATING
from bearing.monitoring.timestamps import parse_interval


def format_duration(seconds: float) -> str:
    """Format a duration in its largest unit that gives at least 2.

    >>> format_duration(5400), format_duration(213 * 86_400)
    ('90 minutes', '213 days')
    """
    for unit, length in (("days", DAY_SECONDS), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} seconds"


def measure_recency(history: History, options: MonitorOptions) -> Recency | None:
    """Measure the age of the newest file by its date, or by its modification time if most files have no date.

    Returns None if no file exists. Without `max_age`, the limit is three recording intervals, a pause that has
    recurred, such as a weekend, with half again, or a day, whichever is longest.
    """
    listed_rows = range(history.external_count, len(history.files))
    rows = np.array([row for row in listed_rows if not history.errors[row]] or listed_rows, int)
    seconds = history.timeline.seconds[rows]
    if history.timeline.is_dated and 2 * np.isfinite(seconds).sum() >= len(rows):
        ages = (datetime.now() - datetime(1970, 1, 1)).total_seconds() - seconds
    else:
        ages = time.time() - history.measurements.file_times[rows, 0]
    if not len(ages := np.sort(ages[np.isfinite(ages)])):
        return None
    gaps = np.sort(np.diff(ages))
    gaps = gaps[gaps >= 1]  # Shorter gaps separate copies, or the channels of one recording.
    max_age: float = CONDITIONS.max_pause_seconds
    if options.max_age:
        max_age = parse_interval(options.max_age, "max_age")
    elif history.timeline.interval:
        max_age = max(DAY_SECONDS, CONDITIONS.missed_interval_count * history.timeline.interval)
    elif len(gaps) > 1:
        pause = min(1.5 * gaps[-2], CONDITIONS.max_pause_seconds)
        max_age = max(DAY_SECONDS, CONDITIONS.missed_interval_count * gaps[len(gaps) // 2], pause)
    return Recency(float(ages[0]), float(max_age))


def check_recency(history: History, recency: Recency | None) -> Iterator[Condition]:
    """Yield the condition of an overdue machine."""
    if recency and recency.is_overdue:
        yield Condition("overdue", "unusable", describe_overdue(recency), history.latest_row)


def describe_overdue(recency: Recency) -> str:
    """Describe why a machine is overdue, and what to check."""
    if recency.age_seconds < 0:
        return f"The newest file is dated {format_duration(-recency.age_seconds)} from now. Set the recorder's clock."
    return (
        f"The newest file is {format_duration(recency.age_seconds)} old, and overdue after "
        f"{format_duration(recency.max_age_seconds)}. Check the recorder and its clock, or give max_age=."
    )


def check_conditions(history: History) -> Iterator[Condition]:
    """Yield every condition that the measurements show. Among those of one state, the most specific comes first."""
    yield from _check_baseline_health(history)
    yield from _check_latest_fault(history)
    yield from _check_sudden_rise(history)
    yield from _check_baseline_completeness(history)
    yield from _check_baseline_stability(history)
    yield from _check_level_drop(history)
    yield from _check_long_stop(history)


def _describe_channel(history: History, column: int) -> str:
    names = history.measurements.channels
    return f" on channel {names[column]}" if len(names) > 1 else ""


def _check_sudden_rise(history: History) -> Iterator[Condition]:
    """Check for an increase in the latest recordings that is too large to wait for its confirmation."""
    assessment, danger_levels = history.assessment, list(DANGER_INCREASES_DB)
    for column in np.flatnonzero(assessment.channel_alarms[history.latest_row] == 0).tolist():
        rows = history.select_rows(assessment.is_compared[:, column])[1 - ALARMS.confirmation_count :]
        if not len(rows):
            continue
        increases, excess = assessment.increases_db[rows, column], history.compute_new_excess(rows, column)
        is_large = excess > CONDITIONS.sudden_rise_db
        is_dangerous = (increases[-1, danger_levels] > list(DANGER_INCREASES_DB.values())) & is_large[-1, danger_levels]
        is_single_impact = is_large[-1, ENVELOPE_KURTOSIS].any() and excess[-1, ENVELOPE_PEAKS].max() <= 0
        if len(rows) > 1 and is_large.all(axis=0).any():
            subject = f"the last {len(rows)} recordings"
        elif is_dangerous.any() and not is_single_impact:
            rows, increases, excess, subject = rows[-1:], increases[-1:], excess[-1:], "the last recording"
        else:
            continue
        indicator = int(excess.min(axis=0).argmax())
        message = (
            f"In {subject}, {get_indicator_name(indicator)} jumped by {increases[:, indicator].min():.0f} dB"
            f"{_describe_channel(history, column)}. Record again now, and inspect the machine if it persists."
        )
        yield Condition("sudden_rise", "watch", message, int(rows[0]), column)


def _check_baseline_health(history: History) -> Iterator[Condition]:
    start = history.interval_starts[-1]
    for column in history.components.in_baseline:
        message = "Inspect the bearing. It already showed a fault when the baseline was recorded."
        yield Condition("baseline_fault", "watch", message, start, column)
    for column in history.impulsive_columns:
        message = "Find the cause of the impacts. They are already in the baseline, as with a damaged or loose part."
        yield Condition("baseline_impacts", "watch", message, start, column)


def _check_latest_fault(history: History) -> Iterator[Condition]:
    """Check for a defect frequency in the latest recordings of a channel that has no alarm yet."""
    for column, fault in history.components.in_latest.items():
        if not history.assessment.channel_alarms[history.latest_row, column]:
            rows = history.select_rows(history.assessment.is_valid[:, column])[-DIAGNOSES.min_name_count :]
            message = (
                f"The latest recordings show a fault of the {get_component_name(fault)}"
                f"{_describe_channel(history, column)}. Record again now, and inspect the bearing if it persists."
            )
            yield Condition("unconfirmed_fault", "watch", message, int(rows.min(initial=history.latest_row)), column)


def _check_baseline_completeness(history: History) -> Iterator[Condition]:
    """Later recordings must not replace baseline recordings that are known to be missing."""
    members = history.select_rows(history.assessment.in_baseline)
    if history.has_explicit_baseline or not len(members):
        return
    is_missing = history.is_deleted | np.isnan(history.measurements.file_times[:, 0])
    rows = [row for row in history.select_rows(is_missing).tolist() if history.errors[row] and row < members[-1]]
    if len(rows) >= BASELINES.min_count:
        message = (
            f"{len(rows)} of the first recordings are gone, and were not archived with these settings, so the baseline "
            "may hold damage. Restore the files or the settings, or choose healthy recordings with baseline=DATE."
        )
        yield Condition("baseline_missing", "unusable", message, rows[0])


def _check_baseline_stability(history: History) -> Iterator[Condition]:
    """Check for a baseline with two distant levels, whose limits would be too wide to show anything."""
    assessment = history.assessment
    for column, members in history.baseline_rows.items():
        location = _describe_channel(history, column)
        levels = np.sort(assessment.increases_db[members, column, OVERALL])
        outlier_count = max(ALARMS.confirmation_count, len(members) // 6)
        if (
            len(members) > 2 * outlier_count
            and levels[-1 - outlier_count] - levels[outlier_count] > OPERATING.stop_drop_db
        ):
            message = (
                f"The baseline's levels{location} differ too much to show damage. "
                "Choose steady recordings with baseline= or repaired=, or give the speeds in a manifest."
            )
            yield Condition("baseline_unsteady", "unusable", message, int(members[0]), column)


def _check_level_drop(history: History) -> Iterator[Condition]:
    """Check for a lasting drop that could hide `danger`, including a stop that keeps the running spectrum."""
    assessment, records = history.assessment, history.measurements.records
    is_stopped = assessment.states == STOPPED
    for column in history.baseline_rows:
        is_measured = np.isfinite(records["indicators"][:, column, OVERALL]) & (records["rpm"][:, column] != 0)
        rows = history.select_rows(is_measured & (is_stopped | assessment.is_compared[:, column]))
        if len(rows) < CONDITIONS.min_level_drop_count or not is_measured[history.latest_row]:
            continue
        decreases_db = -assessment.increases_db[:, column, list(DANGER_INCREASES_DB)][rows]
        is_low = (decreases_db > list(DANGER_INCREASES_DB.values())).any(axis=1)
        stops, baseline = rows[is_stopped[rows]], history.compute_baseline_median(column)
        bands = records["indicators"][stops, column, BANDS]
        is_low[is_stopped[rows]] = _has_running_shape(bands, baseline[BANDS], records["sample_rate"][stops, column])
        # An impact may lift one recording out of the drop, or change the spectrum of a few.
        is_down, latest = is_low | is_stopped[rows], slice(-CONDITIONS.min_level_drop_count - 1, None)
        if (
            is_down[latest].sum() >= CONDITIONS.min_level_drop_count
            and 2 * is_low[latest].sum() > CONDITIONS.min_level_drop_count
        ):
            drop = baseline[OVERALL] - np.median(records["indicators"][rows[latest], column, OVERALL])
            message = (
                f"The level{_describe_channel(history, column)} has stayed {drop:.0f} dB under the baseline with the "
                "spectrum of a running machine, so damage would not show. Check the gain, the sensor and the clock. "
                "After a deliberate change, give repaired=DATE. If the speed varies, give it in a manifest."
            )
            start = np.flatnonzero(~is_down[: latest.start + 1]).max(initial=-1) + 1
            yield Condition("level_drop", "unusable", message, int(rows[start]), column)


def _has_running_shape(bands: np.ndarray, baseline_bands: np.ndarray, sample_rates: np.ndarray) -> np.ndarray:
    """Whether each row of (recordings, bands) in dB is the baseline's spectrum at another gain, rather than noise."""
    to_baseline, to_noise = (
        np.abs(difference - compute_median(difference, axis=1)[:, None])
        for difference in (bands - baseline_bands, bands - compute_white_bands(sample_rates))
    )
    is_inside = sample_rates[:, None] / 3 >= BAND_CENTERS_HZ  # The highest band is only partly filled.
    is_nearer = np.nansum((to_baseline**2 - to_noise**2) * is_inside, axis=1) < CONDITIONS.max_shape_deviation_db**2
    return is_nearer & (compute_median(to_baseline, axis=1) < CONDITIONS.max_shape_deviation_db)


def _check_long_stop(history: History) -> Iterator[Condition]:
    """Check for a long stop. A disconnected sensor looks the same, so only a stated speed of 0 confirms it."""
    if history.recording_state != "stopped" or (history.measurements.records["rpm"][history.latest_row] == 0).any():
        return
    start = history.find_state_start()
    seconds = history.timeline.get_seconds([start, history.latest_row])
    count = history.latest_row - start + 1
    if count >= CONDITIONS.min_long_stop_count and (
        seconds is None or abs(np.ptp(seconds)) >= CONDITIONS.min_long_stop_seconds
    ):
        message = (
            f"The machine has seemed stopped for {count} recordings. If it runs, check the sensor "
            "and the gain. If it does not, give those recordings rpm 0 in a manifest."
        )
        yield Condition("long_stop", "stopped", message, start)
