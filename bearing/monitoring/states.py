"""Give each recording and each of its channels a state, which depends on no later recording."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from bearing.monitoring.alarms import (
    ALERT,
    BEARING_LEVELS,
    DAMAGE,
    OK,
    WATCH,
    Evidence,
    compute_rolling_min,
    detect_alarms,
)
from bearing.monitoring.baseline import (
    compare_with_baseline,
    compute_median,
    find_first_impacts,
    find_operating_flags,
)
from bearing.monitoring.indicators import BROADBAND, ENVELOPE, INDICATOR_COUNT, OVERALL, is_hum, is_white
from bearing.monitoring.measurements import SIGNAL_DEFECTS
from bearing.monitoring.thresholds import ALARMS, BASELINES, OPERATING, AlarmThresholds
from bearing.monitoring.timeline import ServiceInterval

STATES = ("ok", "watch", "alert", "danger", "baseline", "stopped", "unusable")
BASELINE, STOPPED, UNUSABLE = range(4, len(STATES))

DANGER_INCREASES_DB = {BROADBAND: ALARMS.danger_broadband_db, OVERALL: ALARMS.max_change_db}
ZONE_ALARMS = (OK, OK, WATCH, ALERT)
"""The lowest alarm in each of the ISO zones A to D."""


@dataclass(frozen=True)
class Observations:
    """The inputs of an assessment. Every array has the shape (recordings, channels, ...) unless it says otherwise."""

    indicators: np.ndarray
    """In dB, and NaN where a file or a channel is missing."""
    spectra: np.ndarray
    sample_rates: np.ndarray
    rpm: np.ndarray
    """Shape (recordings,)."""
    seconds: np.ndarray
    """Shape (recordings,): each recording's time, or NaN."""
    is_dead: np.ndarray
    is_silent: np.ndarray
    is_clipping: np.ndarray
    is_known: np.ndarray
    """The sensor worked before the latest repair."""
    has_defect_frequency: np.ndarray
    zones: np.ndarray
    """The ISO zone as an index from A to D, or 0 if there is none."""

    @classmethod
    def from_records(cls, records: np.ndarray, is_rejected: np.ndarray | None = None) -> Self:
        """Create observations from (recordings, channels) of `RECORD`, with no times, diagnoses or zones."""
        indicators, defects, rpm = records["indicators"], records["defect"], np.fmax.reduce(records["rpm"], axis=1)
        if is_rejected is not None and is_rejected.any():
            indicators = np.where(is_rejected[:, None, None], np.nan, indicators)
            defects, rpm = np.where(is_rejected[:, None], 0, defects), np.where(is_rejected, np.nan, rpm)
        is_dead, is_silent, is_clipping = (defects == SIGNAL_DEFECTS.index(kind) for kind in SIGNAL_DEFECTS[1:])
        seconds, no_flags = np.full(len(records), np.nan), np.zeros_like(is_dead)
        return cls(
            indicators,
            records["spectrum"],
            records["sample_rate"],
            rpm,
            seconds,
            is_dead,
            is_silent,
            is_clipping,
            is_known=no_flags,
            has_defect_frequency=no_flags,
            zones=np.zeros(records.shape, int),
        )

    def select_rows(self, rows: slice | np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Assessment:
    """Arrays with a row for each recording. Further axes are the channel and the indicator."""

    states: np.ndarray
    """The machine's index into `STATES`."""
    alarms: np.ndarray
    """The highest alarm of any channel. It stands while the machine is stopped or a file is unusable."""
    sources: np.ndarray
    """The channel that is reported for the alarm, or -1."""
    in_baseline: np.ndarray
    channel_states: np.ndarray
    channel_alarms: np.ndarray
    evidence: np.ndarray
    """Each channel's `Evidence` since its alarm began."""
    triggers: np.ndarray
    """The indicator that raised each channel's alarm."""
    is_failed: np.ndarray
    """Known sensors that are missing from a recording, or give no usable signal in it."""
    is_valid: np.ndarray
    """Sensors that work, while the machine runs."""
    is_compared: np.ndarray
    increases_db: np.ndarray
    limits_db: np.ndarray


class _RepairReference(NamedTuple):
    """The last healthy baseline of a channel that showed damage before a repair."""

    baseline: Observations
    damaged_increases_db: np.ndarray


def assess_recordings(
    observations: Observations, intervals: list[ServiceInterval], thresholds: AlarmThresholds = ALARMS
) -> tuple[Assessment, list[int]]:
    """Assess all recordings of one machine.

    Parameters
    ----------
    observations : Observations
        The recordings in time order.
    intervals : list of ServiceInterval
        The rows between repairs, each with the extent of its baseline.
    thresholds : AlarmThresholds, optional
        The tuned values.

    Returns
    -------
    assessment : Assessment
        For all rows.
    interval_starts : list of int
        The first row of each interval, and of each start-up after a baseline in which the machine was stopped.
    """
    assessments: dict[int, Assessment] = {}
    references: dict[int, _RepairReference] = {}
    is_known = np.zeros(observations.is_dead.shape[1], bool)
    for interval in intervals:
        start, selected = interval.rows.start, observations.select_rows(interval.rows)
        selected = replace(selected, is_known=selected.is_known | is_known)
        assessment = _assess_interval(selected, interval, references, thresholds)
        if (startup := _find_startup(selected, assessment)) is not None:
            assessments[start] = _assess_interval(
                selected.select_rows(slice(startup)), interval, references, thresholds
            )
            count = max(interval.baseline_count, interval.baseline_stop)
            start, selected = start + startup, selected.select_rows(slice(startup, None))
            interval = replace(interval, baseline_count=count, baseline_stop=0)
            assessment = _assess_interval(selected, interval, references, thresholds)
        assessments[start] = assessment
        is_known |= assessment.is_valid.any(axis=0)
        references = _collect_repair_references(selected, assessment, references)
    if len(assessments) > 1:
        arrays = ([getattr(item, field.name) for item in assessments.values()] for field in fields(Assessment))
        assessment = Assessment(*map(np.concatenate, arrays))
    return assessment, list(assessments)


def _assess_interval(
    observations: Observations,
    interval: ServiceInterval,
    references: dict[int, _RepairReference],
    thresholds: AlarmThresholds,
) -> Assessment:
    is_broken = observations.is_dead | observations.is_clipping
    assessment = _assess_channels(observations, is_broken, interval, references, thresholds)
    # Damage can exceed the sensor's range. Clipped levels are then too low, if anything, and must still count.
    is_saturated = observations.is_clipping & (assessment.alarms > OK)[:, None]
    if is_saturated.any():
        return _assess_channels(observations, is_broken & ~is_saturated, interval, references, thresholds)
    return assessment


def _assess_channels(
    observations: Observations,
    is_broken: np.ndarray,
    interval: ServiceInterval,
    references: dict[int, _RepairReference],
    thresholds: AlarmThresholds,
) -> Assessment:
    overall_db = observations.indicators[..., OVERALL]
    levels_db = np.where(is_broken, np.nan, np.where(observations.is_silent, -np.inf, overall_db))
    flags = find_operating_flags(
        levels_db,
        observations.rpm,
        count=interval.baseline_count,
        min_stop=interval.baseline_stop,
        seconds=observations.seconds if interval.is_automatic else None,
    )
    is_valid = np.isfinite(levels_db) & ~flags.is_quiet & ~flags.is_stopped[:, None]
    valid_rows = [np.flatnonzero(column) for column in is_valid.T]

    # If impacts end the baseline early, the recordings before their confirmation keep the state `baseline`.
    confirmed_row = baseline_stop = flags.baseline_stop
    for column, rows in enumerate(() if interval.baseline_stop else valid_rows):
        members = rows[flags.in_baseline[rows]]
        index = find_first_impacts(observations.indicators[members, column], thresholds)
        if index is not None and (row := members[index + thresholds.confirmation_count - 1]) < confirmed_row:
            confirmed_row, baseline_stop = row, members[index]
    row_indices = np.arange(len(levels_db))[:, None]
    in_baseline = flags.in_baseline & (row_indices[:, 0] < baseline_stop)
    is_compared = is_valid & (row_indices >= baseline_stop)
    is_complete = is_valid & (row_indices >= confirmed_row)

    increases, limits = np.full((2, *levels_db.shape, INDICATOR_COUNT + 1), np.nan, np.float32)
    alarms, evidence, triggers = np.zeros((3, *levels_db.shape), np.int8)
    severity_db = np.zeros(levels_db.shape, np.float32)
    for column, rows in enumerate(valid_rows):
        if not len(rows):
            continue
        indicators, sample_rates = observations.indicators[rows, column], observations.sample_rates[rows, column]
        comparison = compare_with_baseline(
            indicators, observations.rpm[rows], sample_rates, in_baseline[rows], thresholds
        )
        selection = slice(None) if len(rows) == len(increases) else rows
        increases[selection, column], limits[selection, column] = comparison.increases_db, comparison.limits_db
        is_complete[rows[comparison.in_additional_baseline], column] = False
        external = observations.has_defect_frequency[rows, column] * int(Evidence.DEFECT_FREQUENCY)
        if column in references:
            has_failed = _detect_failed_repair(observations.select_rows(rows), column, references[column], thresholds)
            external[has_failed] |= int(Evidence.FAILED_REPAIR)
        comparison.limits_db[~is_compared[rows, column]] = np.nan
        result = detect_alarms(comparison.increases_db, comparison.limits_db, external, thresholds)
        zone_alarms = np.take(ZONE_ALARMS, observations.zones[rows, column])
        result.evidence[zone_alarms > OK] |= int(Evidence.VELOCITY_ZONE)
        np.maximum(result.alarms, zone_alarms, out=result.alarms, casting="unsafe")
        # An alarm stands until the channel's next valid recording.
        latest = np.cumsum(is_valid[rows[0] :, column]) - 1
        for target, values in zip((alarms, evidence, triggers, severity_db), result, strict=True):
            target[rows[0] :, column] = values[latest]

    # Only an input that has always been flat is unused. One that always clips may be on a damaged bearing.
    has_worked = np.logical_or.accumulate(is_valid | observations.is_clipping) | observations.is_known
    is_missing = _find_missing_channels(np.isfinite(overall_db), confirmed_row)
    is_stopped = np.broadcast_to(flags.is_stopped[:, None], is_valid.shape)
    is_failed = has_worked & (is_broken | observations.is_silent | flags.is_quiet | is_missing) & ~is_stopped
    channel_states = np.select(
        [is_stopped, ~is_valid, alarms > OK, is_complete], [STOPPED, UNUSABLE, alarms, OK], BASELINE
    )
    machine_alarms = alarms.max(axis=1)
    states = np.select(
        # With a failed sensor the machine cannot be `ok`, but an alarm from the others still holds.
        [
            flags.is_stopped,
            ~is_valid.any(axis=1),
            machine_alarms > OK,
            is_failed.any(axis=1),
            (is_complete == is_valid).all(axis=1),
        ],
        [STOPPED, UNUSABLE, machine_alarms, UNUSABLE, OK],
        BASELINE,
    )
    return Assessment(
        states=states,
        alarms=machine_alarms,
        sources=_select_sources(alarms, evidence, severity_db, thresholds),
        in_baseline=in_baseline,
        channel_states=channel_states,
        channel_alarms=alarms,
        evidence=evidence,
        triggers=triggers,
        is_failed=is_failed,
        is_valid=is_valid,
        is_compared=is_compared,
        increases_db=increases,
        limits_db=limits,
    )


def _find_missing_channels(is_present: np.ndarray, baseline_end: int) -> np.ndarray:
    """Flag (recordings, channels) after the baseline in which a known channel has been absent for too long.

    A recorder may write each channel to its own file, so the tolerance follows the gaps between its first files.
    """
    rows = np.flatnonzero(is_present.any(axis=1))
    is_missing = np.zeros_like(is_present)
    for channel, flags in enumerate(is_present[rows].T):
        indices = np.flatnonzero(flags)
        if len(indices) >= BASELINES.min_count:
            tolerance = 2 * (np.diff(indices[: BASELINES.min_count]).min() - 1)
            last_present = np.maximum.accumulate(np.where(flags, np.arange(len(rows)), -1))
            is_absent = np.arange(len(rows)) - last_present > tolerance
            is_missing[rows, channel] = is_absent & (last_present >= indices[BASELINES.min_count - 1])
    is_missing[:baseline_end] = False
    return is_missing


def _select_sources(
    alarms: np.ndarray, evidence: np.ndarray, severity_db: np.ndarray, thresholds: AlarmThresholds
) -> np.ndarray:
    """Select the channel to report: by its alarm, then by a defect frequency, then by its severity."""
    has_defect_frequency = evidence & int(Evidence.DEFECT_FREQUENCY) > 0
    scores = 1000.0 * alarms + thresholds.max_change_db * has_defect_frequency + severity_db
    sources, source, rows = np.full(len(alarms), -1), 0, np.flatnonzero(alarms.any(axis=1))
    for row, row_scores in zip(rows.tolist(), scores[rows].tolist(), strict=True):
        if max(row_scores) > row_scores[source] + thresholds.source_margin_db * (row > 0 and sources[row - 1] >= 0):
            source = row_scores.index(max(row_scores))
        sources[row] = source
    return sources


def _collect_repair_references(
    observations: Observations, assessment: Assessment, previous: dict[int, _RepairReference]
) -> dict[int, _RepairReference]:
    """Collect the baseline of each channel that shows damage at the end of an interval."""
    references = {}
    for column in np.flatnonzero(assessment.evidence[-1] & int(DAMAGE | Evidence.GROWTH)).tolist():
        rows = np.flatnonzero(assessment.is_valid[:, column])
        members = rows[assessment.in_baseline[rows]]
        if assessment.evidence[-1, column] & int(Evidence.FAILED_REPAIR):
            references[column] = previous[column]
        elif len(members) >= BASELINES.min_count:
            damaged_db = compute_median(assessment.increases_db[rows[-ALARMS.confirmation_count :], column], axis=0)
            references[column] = _RepairReference(observations.select_rows(members), damaged_db)
    return references


def _detect_failed_repair(
    observations: Observations, column: int, reference: _RepairReference, thresholds: AlarmThresholds
) -> np.ndarray:
    """Flag the recordings after a repair that keep the earlier impacts, or half of the earlier increase in level."""
    both, member_count = (reference.baseline, observations), len(reference.baseline.rpm)
    rpm = np.concatenate([item.rpm for item in both])
    comparison = compare_with_baseline(
        np.concatenate([item.indicators[:, column] for item in both]),
        rpm,
        np.concatenate([item.sample_rates[:, column] for item in both]),
        np.arange(len(rpm)) < member_count,
        thresholds,
    )
    increases, limits = comparison.increases_db[member_count:], comparison.limits_db[member_count:]
    damaged_db = np.nan_to_num(reference.damaged_increases_db)
    level = max(BEARING_LEVELS, key=damaged_db.__getitem__)
    limits[:, level] = np.maximum(limits[:, level], max(thresholds.alert_margin_db, damaged_db[level] / 2))
    columns = np.r_[ENVELOPE, level]
    has_failed = (compute_rolling_min((increases - limits)[:, columns], thresholds.confirmation_count) > 0).any(axis=1)
    # Damage that appears only later is new, and the new baseline shows it.
    return has_failed & has_failed[: thresholds.settling_count].any()


def _find_startup(observations: Observations, assessment: Assessment) -> int | None:
    """Find the first alarm if it is only the machine's start-up after a baseline in which it was stopped.

    Such a baseline holds the sensors' white noise, and perhaps line-frequency hum. All bands then step at once, to a
    shaped spectrum without impacts.
    """
    onset = int((assessment.evidence & int(Evidence.STEP)).any(axis=1).argmax())
    columns = np.flatnonzero(assessment.is_compared[onset] & assessment.is_valid[assessment.in_baseline].all(axis=0))
    if not assessment.alarms[onset] or not len(columns):
        return None
    increases, limits = assessment.increases_db[onset, columns], assessment.limits_db[onset, columns]
    sample_rates = observations.sample_rates[onset, columns]
    baseline, spectra = (
        compute_median(values[assessment.in_baseline][:, columns].astype(float), axis=0)
        for values in (observations.indicators, observations.spectra)
    )
    was_idle = is_white(baseline, sample_rates) | is_hum(baseline, spectra, sample_rates)
    is_running = ~is_white(observations.indicators[onset, columns], sample_rates)
    has_started = was_idle & is_running & (increases[:, BROADBAND] > OPERATING.stop_drop_db)
    return onset if has_started.mean() > 0.5 and not (increases > limits)[:, ENVELOPE].any() else None
