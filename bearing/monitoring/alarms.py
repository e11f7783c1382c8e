"""Separate damage from a change of level on one channel. Each result depends on no later recording.

Damage shows as impacts, as a defect frequency, or as a level that keeps growing. A level that steps is `watch` only
until it has settled. One sign of damage is `watch`, two are `alert`, and `alert` at a very high level is `danger`.
"""

from enum import IntFlag
from typing import NamedTuple

import numpy as np

from bearing.monitoring.indicators import (
    BROADBAND,
    ENVELOPE,
    ENVELOPE_KURTOSIS,
    ENVELOPE_PEAKS,
    INDICATOR_KINDS,
    LEVELS,
    OVERALL,
)
from bearing.monitoring.thresholds import AlarmThresholds

OK, WATCH, ALERT, DANGER = range(4)
BEARING_LEVELS = [OVERALL, *INDICATOR_KINDS["high band"]]
"""The levels that measure the severity of bearing damage."""

_LEVEL_SCALES = np.full(BROADBAND + 1, 4.0)
"""Multiples of `step_db` and `growth_db`. A band varies more than the overall level, and a low band most."""
_LEVEL_SCALES[OVERALL], _LEVEL_SCALES[[*INDICATOR_KINDS["high band"], BROADBAND]] = 1, 2


class Evidence(IntFlag):
    """What an alarm is based on. The JSON lists the names in lower case."""

    DEFECT_FREQUENCY = 1
    IMPACTS = 2
    GROWTH = 4
    STEP = 8
    FAILED_REPAIR = 16
    VELOCITY_ZONE = 32


DAMAGE = Evidence.DEFECT_FREQUENCY | Evidence.IMPACTS | Evidence.FAILED_REPAIR


class ChannelAlarms(NamedTuple):
    """Arrays with a value for each recording. An episode is a run of recordings in alarm."""

    alarms: np.ndarray
    """`OK` to `DANGER`."""
    evidence: np.ndarray
    """The `Evidence` of the episode so far."""
    triggers: np.ndarray
    """The indicator that began the episode."""
    severity_db: np.ndarray
    """The episode's largest increase so far in `BEARING_LEVELS`."""


def compute_rolling_min(values: np.ndarray, count: int) -> np.ndarray:
    """Compute the minimum of each row and the `count - 1` before it. Earlier rows are NaN."""
    result, width = values.copy(), 1
    while width < count:
        lag = min(width, count - width)
        result[lag:] = np.minimum(result[lag:], result[:-lag])
        width += lag
    result[: count - 1] = np.nan
    return result


def compute_settled_levels(increases_db: np.ndarray, thresholds: AlarmThresholds) -> np.ndarray:
    """Compute, for each row and indicator, the highest level so far that has lasted `settling_count` recordings."""
    return np.fmax.accumulate(compute_rolling_min(increases_db, thresholds.settling_count))


def get_step_margins(thresholds: AlarmThresholds) -> np.ndarray:
    """Get the smallest step of each level indicator, in dB."""
    return _LEVEL_SCALES * thresholds.step_db


def detect_alarms(
    increases_db: np.ndarray, limits_db: np.ndarray, external_evidence: np.ndarray, thresholds: AlarmThresholds
) -> ChannelAlarms:
    """Detect the alarms of one channel between two repairs.

    Parameters
    ----------
    increases_db, limits_db : ndarray of shape (recordings, indicators)
        The valid recordings' increases over the baseline, and their limits, which are NaN within the baseline.
    external_evidence : ndarray of shape (recordings,)
        `Evidence.DEFECT_FREQUENCY` and `Evidence.FAILED_REPAIR`, which other comparisons have found.
    thresholds : AlarmThresholds
        The tuned values.

    Returns
    -------
    ChannelAlarms
        `alert` and `danger` latch if they rest on damage.
    """
    row_count = len(increases_db)
    alarms, cumulative, triggers = np.zeros((3, row_count), np.int8)
    result = ChannelAlarms(alarms, cumulative, triggers, np.zeros(row_count, np.float32))
    excess = compute_rolling_min(increases_db - limits_db, thresholds.confirmation_count)
    has_step, has_growth = _detect_level_increases(increases_db, excess > 0, thresholds)
    has_impacts = excess[:, ENVELOPE] > 0
    evidence = external_evidence.astype(np.int8)
    for flag, flags in ((Evidence.IMPACTS, has_impacts), (Evidence.GROWTH, has_growth), (Evidence.STEP, has_step)):
        evidence[np.flatnonzero(flags) // flags.shape[1]] |= int(flag)  # Faster than `any` on many short rows.

    stop = 0
    for start in np.flatnonzero(evidence).tolist():
        if start < stop:
            continue
        episode = _grade_episode(increases_db, limits_db, evidence, start, thresholds)
        stop = start + len(episode[0])
        result.alarms[start:stop], result.evidence[start:stop], result.severity_db[start:stop] = episode
        scores = np.where(has_step[start] | has_growth[start], excess[start], -np.inf)
        if evidence[start] & DAMAGE:
            scores[:] = -np.inf
            indices = ENVELOPE if has_impacts[start].any() else ENVELOPE_PEAKS
            scores[indices] = np.nan_to_num(excess[start, indices])
        result.triggers[start:stop] = np.nan_to_num(scores, neginf=-np.inf).argmax()
    return result


def _detect_level_increases(
    increases_db: np.ndarray, is_over: np.ndarray, thresholds: AlarmThresholds
) -> tuple[np.ndarray, np.ndarray]:
    """Flag steps and growth, as (recordings, indicators)."""
    has_step, has_growth = np.zeros((2, *is_over.shape), bool)
    # For speed, only the levels that exceed their limit or span a large growth are examined.
    spans = np.fmax.reduce(increases_db) - np.fmin.reduce(increases_db[: thresholds.settling_count])
    columns = LEVELS[(is_over.any(axis=0) | (spans > 3 * thresholds.hold_db))[LEVELS]]
    if not len(columns):
        return has_step, has_growth
    settled, is_over = compute_settled_levels(increases_db[:, columns], thresholds), is_over[:, columns]
    levels_db = compute_rolling_min(increases_db[:, columns], thresholds.confirmation_count)
    margins = get_step_margins(thresholds)[columns]
    is_extreme = (columns == OVERALL) & (levels_db > thresholds.max_change_db)
    has_step[:, columns] = is_over & (is_extreme | (levels_db > np.fmax(settled, 0) + margins))

    # A step raises the settled level in at most two of three consecutive periods, whatever their length.
    growth, period = np.zeros_like(settled), 2
    while 3 * period < len(settled):
        increments = settled[period:] - settled[:-period]
        smallest = np.minimum(
            np.minimum(increments[2 * period :], increments[period:-period]), increments[: -2 * period]
        )
        np.fmax(growth[3 * period :], smallest, out=growth[3 * period :])
        period *= 2
    # Growth within the baseline widens its limits, so a large growth counts without an exceedance.
    min_growth_db = np.where(is_over, _LEVEL_SCALES[columns] * thresholds.growth_db, thresholds.hold_db)
    # The settled level of a fluctuating series sets new records by chance, so growth must exceed the fluctuation.
    differences = np.nan_to_num(np.abs(np.diff(increases_db[:, columns], axis=0, prepend=np.float32(np.nan))))
    fluctuation_db = np.cumsum(differences, axis=0) / np.arange(1, len(differences) + 1, dtype=np.float32)[:, None]
    has_growth[:, columns] = growth > np.maximum(min_growth_db, fluctuation_db)
    return has_step, has_growth


def _grade_episode(
    increases_db: np.ndarray, limits_db: np.ndarray, evidence: np.ndarray, start: int, thresholds: AlarmThresholds
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the alarms, cumulative evidence and severity from row `start` to the end of its episode."""
    length = 64
    while True:  # Most episodes are short, so the rows are graded in growing blocks.
        alarms, cumulative, gain_db = _grade_rows(
            increases_db, limits_db, evidence[start : start + length], start, thresholds
        )
        if not alarms.all() or start + length >= len(evidence):
            stop = int(np.append(alarms, OK).argmin())
            return alarms[:stop], cumulative[:stop], np.maximum.accumulate(gain_db[:stop])
        length *= 8


def _grade_rows(
    increases_db: np.ndarray, limits_db: np.ndarray, evidence: np.ndarray, start: int, thresholds: AlarmThresholds
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Grade the rows from `start` for which `evidence` is given, as if they were one episode."""
    first = max(0, start - thresholds.confirmation_count + 1)
    increases, limits = increases_db[first : start + len(evidence)], limits_db[first : start + len(evidence)]

    def compute_confirmed(values: np.ndarray) -> np.ndarray:
        return compute_rolling_min(values, thresholds.confirmation_count)[start - first :]

    def has_occurred(flags: Evidence) -> np.ndarray:
        return np.logical_or.accumulate(evidence & int(flags))

    # Gains are measured from the level before the episode, so that an earlier change adds nothing to the severity.
    earlier = increases_db[max(0, start - 3 * thresholds.reset_count) : max(1, first)]
    reference = np.sort(earlier[: max(1, len(earlier) - thresholds.reset_count)], axis=0)
    gains = increases - reference[len(reference) // 2]
    is_over = compute_confirmed(increases - limits) > 0
    confirmed_gains = np.where(is_over, compute_confirmed(gains), 0)
    gain_db = np.fmax.reduce(confirmed_gains[:, BEARING_LEVELS], axis=1)
    is_raised = gain_db > thresholds.hold_db
    is_extreme = is_over[:, OVERALL] & (compute_confirmed(increases[:, OVERALL]) > thresholds.max_change_db)

    # Weak impacts prolong the warning of a raised level. They count as damage only if it grows or is extreme.
    upper_quartile = np.sort(earlier[:, ENVELOPE], axis=0)[3 * len(earlier) // 4]
    weak_fractions = np.where(increases[:, ENVELOPE] > upper_quartile, gains[:, ENVELOPE] / limits[:, ENVELOPE], 0)
    weak_fractions = np.fmax.reduce(compute_confirmed(weak_fractions), axis=1)
    has_weak_impacts = is_raised & (weak_fractions > thresholds.weak_fraction)
    # Hysteresis: once they have appeared, half as much prolongs the warning.
    is_half_raised = (gain_db > thresholds.hold_db / 2) & (weak_fractions > thresholds.weak_fraction / 2)
    keeps_weak_impacts = np.logical_or.accumulate(has_weak_impacts) & is_half_raised
    # A sudden failure may show impacts only while the level steps.
    begins_with_impact = (gains[: start - first + 1, ENVELOPE_KURTOSIS] > thresholds.alert_margin_db).any()
    is_sudden_failure = begins_with_impact & (confirmed_gains[:, BROADBAND] > thresholds.danger_broadband_db)
    has_impacts = (has_weak_impacts & (is_extreme | has_occurred(Evidence.GROWTH))) | is_sudden_failure
    evidence = evidence | has_impacts * np.int8(Evidence.IMPACTS)

    is_high = gain_db > thresholds.alert_margin_db
    sign_count = np.sum([has_occurred(Evidence.DEFECT_FREQUENCY), has_occurred(Evidence.IMPACTS), is_high], axis=0)
    has_large_growth = (evidence & int(Evidence.GROWTH) > 0) & (gain_db > thresholds.max_change_db)
    is_alert = np.logical_or.accumulate((sign_count >= 2) | has_large_growth)

    indices = np.arange(len(evidence))
    has_sign = keeps_weak_impacts | (evidence & int(DAMAGE | Evidence.GROWTH) > 0)
    is_recent = indices - np.maximum.accumulate(np.where(has_sign, indices, -np.inf)) < thresholds.reset_count
    is_watch = (evidence > 0) | is_recent | (is_raised & has_occurred(DAMAGE))

    # The end can come quickly, so one recording at a dangerous level suffices if the one before was half way there.
    fractions = np.fmax(
        gains[:, BROADBAND] / thresholds.danger_broadband_db, gains[:, OVERALL] / thresholds.max_change_db
    )
    is_single_impact = np.diff(gains[:, ENVELOPE_KURTOSIS].max(axis=1), prepend=0) > thresholds.alert_margin_db
    is_severe = ((fractions > 1) & ~is_single_impact & (compute_rolling_min(fractions, 2) > 0.5))[start - first :]
    is_danger = np.logical_or.accumulate(is_alert & is_severe) | is_extreme
    alarms = np.select([is_danger, is_alert, is_watch], [DANGER, ALERT, WATCH], OK)
    return alarms, np.bitwise_or.accumulate(evidence), gain_db
