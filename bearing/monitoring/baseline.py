"""Select the baseline's recordings, and compute each indicator's increase over them and its limit."""

from bisect import insort
from dataclasses import dataclass

import numpy as np

from bearing.monitoring.indicators import (
    BAND_CENTERS_HZ,
    BANDS,
    BROADBAND,
    ENVELOPE,
    ENVELOPE_KURTOSIS,
    ENVELOPE_PEAKS,
    INDICATOR_COUNT,
    LEVELS,
    OVERALL,
)
from bearing.monitoring.thresholds import BASELINES, OPERATING, AlarmThresholds

_LOG_SPEED_STEP, _LOG_RATE_STEP = 0.04, 0.01
_MIN_LIMITS_DB = np.full(INDICATOR_COUNT + 1, BASELINES.min_other_db, np.float32)
_MIN_LIMITS_DB[BANDS] = np.where(BAND_CENTERS_HZ < 1000, BASELINES.min_low_band_db, BASELINES.min_high_band_db)
_MIN_LIMITS_DB[OVERALL] = BASELINES.min_overall_db
_MIN_LIMITS_DB[ENVELOPE_KURTOSIS] = BASELINES.min_kurtosis_db
_MIN_LIMITS_DB[ENVELOPE_PEAKS] = BASELINES.min_envelope_peak_db


@dataclass(frozen=True)
class OperatingFlags:
    """Which recordings show a running machine, and which of them form the baseline."""

    is_quiet: np.ndarray
    """Shape (recordings, channels): the channel is far below its running level."""
    is_stopped: np.ndarray
    in_baseline: np.ndarray
    baseline_stop: int
    """The first row after the baseline."""


@dataclass(frozen=True)
class Comparison:
    """One channel's increases over its baseline and their limits, as (recordings, indicators) in dB."""

    increases_db: np.ndarray
    limits_db: np.ndarray
    in_additional_baseline: np.ndarray
    """The recordings that form the baseline for a new speed or sample rate."""


def compute_median(values: np.ndarray, axis: int) -> np.ndarray:
    """Compute the median of the finite values. `np.nanmedian` is slow on many short rows, and warns of empty ones."""
    ordered, count = np.sort(values, axis=axis), np.isfinite(values).sum(axis=axis, keepdims=True)
    lower, upper = (np.take_along_axis(ordered, index.clip(0), axis) for index in ((count - 1) // 2, count // 2))
    return ((lower + upper) / 2).squeeze(axis)


def find_operating_flags(
    levels_db: np.ndarray, rpm: np.ndarray, *, count: int, min_stop: int = 0, seconds: np.ndarray | None = None
) -> OperatingFlags:
    """Detect stops, and select the first running recordings as the baseline.

    Parameters
    ----------
    levels_db : ndarray of shape (recordings, channels)
        Overall levels. NaN marks a failed sensor, and minus infinity one that records only quantisation noise.
    rpm : ndarray of shape (recordings,)
        NaN where the speed is unknown.
    count : int
        The baseline has this many recordings.
    min_stop : int, default 0
        If given, the baseline also has every running recording before this row.
    seconds : ndarray of shape (recordings,), optional
        The recordings' times. With them, a baseline that spans `BASELINES.max_span_seconds` may be shorter.

    Returns
    -------
    OperatingFlags
        Whether a recording is quiet or stopped depends on no later recording.
    """
    has_signal = np.isfinite(levels_db) & (rpm != 0)[:, None]
    running_db, max_rpm = np.full(levels_db.shape, np.nan), np.fmax.accumulate(rpm)

    def detect_stops(rows: slice, running_db: np.ndarray, max_rpm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        speed_ratio = np.fmax(max_rpm, 1) / np.where(rpm[rows] > 0, rpm[rows], np.nan)
        allowance_db = np.fmax(0, OPERATING.max_speed_gain_db_per_decade * np.log10(speed_ratio))
        is_quiet = levels_db[rows] + allowance_db[:, None] < running_db - OPERATING.stop_drop_db
        is_silent = np.isneginf(levels_db[rows]).any(axis=1) & ~has_signal[rows].any(axis=1)
        is_mostly_quiet = 2 * is_quiet.sum(axis=1) > (has_signal[rows] | is_quiet).sum(axis=1)
        return is_quiet, is_mostly_quiet | is_silent | (rpm[rows] == 0)

    sorted_levels: list[list[float]] = [[] for _ in levels_db.T]
    in_baseline, row = np.zeros(len(levels_db), bool), 0
    for row in range(len(levels_db)):
        for column in np.flatnonzero(has_signal[row]):
            insort(sorted_levels[column], levels_db[row, column])
        # The upper quartile, since the machine may be stopped most of the time.
        running_db[row] = [levels[3 * len(levels) // 4] if levels else np.nan for levels in sorted_levels]
        is_long = seconds is not None and seconds[row] - seconds[0] >= BASELINES.max_span_seconds
        if row + 1 >= (min_stop or count) or row + 1 == len(levels_db) or is_long:
            rows = slice(row + 1)
            in_baseline[rows] = has_signal[rows].any(axis=1) & ~detect_stops(rows, running_db[row], max_rpm[row])[1]
            members = np.flatnonzero(in_baseline)
            if len(members) >= count or (
                seconds is not None
                and len(members) >= BASELINES.short_count
                and seconds[members[-1]] - seconds[members[0]] >= BASELINES.max_span_seconds
            ):
                break
    running_db[row:], max_rpm[row:] = running_db[row], max_rpm[row]
    return OperatingFlags(*detect_stops(slice(None), running_db, max_rpm), in_baseline, row + 1)


def find_first_impacts(indicators: np.ndarray, thresholds: AlarmThresholds) -> int | None:
    """Find where impacts begin within one channel's (recordings, indicators) baseline, which must end there.

    Each run of `confirmation_count` recordings is compared with those before it. A start-up does not count.
    """
    count, min_limits = thresholds.confirmation_count, _MIN_LIMITS_DB[ENVELOPE]
    envelope = indicators[:, ENVELOPE]
    if len(envelope) < BASELINES.short_count + count or not (np.ptp(envelope, axis=0) > min_limits).any():
        return None
    for start in range(BASELINES.short_count, min(len(envelope), BASELINES.default_count) - count + 1):
        increases = indicators[start : start + count].min(axis=0) - compute_median(indicators[:start], axis=0)
        is_over = increases[ENVELOPE] > _compute_limits(envelope[:start], min_limits, thresholds)
        if is_over.any() and increases[OVERALL] < OPERATING.stop_drop_db:
            return start
    return None


def compare_with_baseline(
    indicators: np.ndarray,
    rpm: np.ndarray,
    sample_rates: np.ndarray,
    in_baseline: np.ndarray,
    thresholds: AlarmThresholds,
) -> Comparison:
    """Compare one channel's valid recordings with the baseline recordings of a similar speed and sample rate.

    Parameters
    ----------
    indicators : ndarray of shape (recordings, indicators)
        In dB.
    rpm, sample_rates, in_baseline : ndarray of shape (recordings,)
        `rpm` is NaN where the speed is unknown.
    thresholds : AlarmThresholds
        Gives `deviation_count`.

    Returns
    -------
    Comparison
        With `BROADBAND` as one more indicator. A limit is NaN where no comparison is possible.
    """
    increases, limits = np.full((2, len(indicators), INDICATOR_COUNT + 1), np.nan, np.float32)
    in_additional = np.zeros(len(indicators), bool)
    log_speeds, log_rates = np.log(rpm), np.log(sample_rates)
    size = int(np.clip(in_baseline.sum() or np.inf, BASELINES.min_count, BASELINES.additional_count))
    # Recordings in one bin of speed and sample rate share their baseline recordings.
    speed_bins = np.nan_to_num(np.round(log_speeds / _LOG_SPEED_STEP), nan=np.inf)
    bins = speed_bins + 1j * np.round(log_rates / _LOG_RATE_STEP)
    for key in set(bins.tolist()):
        rows = np.flatnonzero(bins == key)
        speeds = log_speeds if np.isfinite(key.real) else np.zeros(len(rpm))
        distances = np.abs(speeds - _LOG_SPEED_STEP * np.nan_to_num(key.real, posinf=0))
        distances[np.abs(log_rates - _LOG_RATE_STEP * key.imag) > BASELINES.sample_rate_tolerance] = np.nan
        is_similar, candidates = distances <= BASELINES.speed_tolerance, in_baseline & np.isfinite(distances)
        if (similar_count := (is_similar & in_baseline).sum()) >= BASELINES.min_count:
            members = np.flatnonzero(candidates)
            members = members[np.argsort(distances[members], kind="stable")[: max(similar_count, size)]]
        else:
            members = np.flatnonzero(is_similar)[:size]
            in_additional[rows] = ~in_baseline[rows] & (rows <= members[-1])
        selection = slice(None) if len(rows) == len(rpm) else rows  # A slice avoids two copies of a long history.
        increases[selection], limits[selection] = _compare_rows(indicators, speeds, members, selection, thresholds)
        # The baseline of these rows includes later recordings, so a comparison with it would not be causal.
        increases[rows[in_additional[rows]]] *= 0
        limits[rows[in_additional[rows]]] = np.nan
        if similar_count < BASELINES.min_count <= in_baseline.sum():
            # Damage that comes with a new speed or recorder is in its baseline, so the first one is compared too.
            if candidates.sum() < BASELINES.min_count:
                candidates, speeds = in_baseline, np.full(len(rpm), np.nan)
            coarse, coarse_limits = _compare_across_speeds(indicators, speeds, candidates, rows, thresholds)
            is_worse = (coarse > coarse_limits) & ~(increases[rows] - limits[rows] > coarse - coarse_limits)
            increases[rows] = np.where(is_worse, coarse, increases[rows])
            limits[rows] = np.where(is_worse, coarse_limits, limits[rows])
    return Comparison(increases, limits, in_additional)


def _compute_limits(baseline: np.ndarray, min_limits: np.ndarray, thresholds: AlarmThresholds) -> np.ndarray:
    # The middle 80% of a normal distribution spans 2.5 standard deviations. Single impacts fall outside it.
    ordered, outlier_count = np.sort(baseline, axis=0), len(baseline) // 10
    deviations = (ordered[-1 - outlier_count] - ordered[outlier_count]) / 2.5
    uncertainty = max(1, BASELINES.default_count / len(baseline)) ** 0.25  # 1.4 for five recordings.
    return np.maximum(min_limits, thresholds.deviation_count * uncertainty * deviations, dtype=np.float32)


def _compare_rows(
    indicators: np.ndarray,
    log_speeds: np.ndarray,
    members: np.ndarray,
    rows: np.ndarray | slice,
    thresholds: AlarmThresholds,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the increases and limits of `rows` over `members`, after removing each indicator's trend with speed."""
    baseline, values, known_speeds = indicators[members], indicators[rows], np.sort(log_speeds[members])
    if (slopes := _fit_speed_slopes(baseline, log_speeds[members])) is not None:
        baseline = baseline - np.outer(log_speeds[members], slopes)
        values = values - np.outer(log_speeds[rows].clip(known_speeds[0], known_speeds[-1]), slopes)
    center = compute_median(baseline, axis=0)
    limits = _compute_limits(_append_broadband(baseline - center), _MIN_LIMITS_DB, thresholds)
    next_indices = np.searchsorted(known_speeds, log_speeds[rows]).clip(max=len(known_speeds) - 1)
    gaps = np.abs(log_speeds[rows] - known_speeds[[next_indices, next_indices - 1]]).min(axis=0)
    if gaps.any():
        limits = limits + np.outer(gaps, BASELINES.speed_allowance_db * np.isin(np.arange(len(limits)), LEVELS))
    return _append_broadband((values - center).astype(np.float32, copy=False)), limits


def _compare_across_speeds(
    indicators: np.ndarray, log_speeds: np.ndarray, members: np.ndarray, rows: np.ndarray, thresholds: AlarmThresholds
) -> tuple[np.ndarray, np.ndarray]:
    """Compare what no speed explains: impacts, and a broadband level that outgrows the cube of the speed.

    With NaN for the speeds only impacts count, as after a change of recorder, which may have another gain.
    """
    increases, limits = _compare_rows(indicators, np.zeros(len(indicators)), members, rows, thresholds)
    decades = (log_speeds[rows] - log_speeds[members].mean()).clip(0) / np.log(10)
    increases[:, BROADBAND] -= OPERATING.max_speed_gain_db_per_decade * decades
    limits[LEVELS[LEVELS != BROADBAND]] = np.nan
    return increases, limits + BASELINES.other_speed_margin_db


def _fit_speed_slopes(baseline: np.ndarray, log_speeds: np.ndarray) -> np.ndarray | None:
    """Fit each indicator's Theil-Sen slope over the logarithm of the speed. None if the speeds hardly differ."""
    stride = -(-len(log_speeds) // 60)
    baseline, log_speeds = baseline[::stride], log_speeds[::stride]
    faster, slower = np.nonzero(log_speeds[:, None] - log_speeds > 0.03)
    if len(faster) < BASELINES.min_count:
        return None
    slopes = (baseline[faster] - baseline[slower]) / (log_speeds[faster] - log_speeds[slower])[:, None]
    return compute_median(slopes, axis=0)


def _append_broadband(increases: np.ndarray) -> np.ndarray:
    return np.column_stack([increases, compute_median(increases[:, BANDS], axis=1)])
