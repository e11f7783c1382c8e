"""From one machine's files to its history: measure, archive, order, assess and diagnose."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from bearing.config.commands import MonitorOptions
from bearing.monitoring.archive import RestoredFiles, get_archive_path, synchronize_archive
from bearing.monitoring.components import (
    CachedPredictor,
    Components,
    RecordingDiagnoser,
    confirm_defect_frequencies,
    diagnose_sample,
    identify_components,
)
from bearing.monitoring.conditions import check_conditions, check_recency, measure_recency
from bearing.monitoring.history import Condition, History, round_significant
from bearing.monitoring.machines import MachineFiles
from bearing.monitoring.measurement_cache import MeasurementCache, Measurements, ProgressCallback, group_by_channel
from bearing.monitoring.measurements import RECORD, ChannelLayout
from bearing.monitoring.states import STATES, Observations, assess_recordings
from bearing.monitoring.thresholds import OPERATING
from bearing.monitoring.timeline import Timeline, find_service_intervals, list_timelines
from bearing.utils.errors import InputError
from bearing.vibration.velocity import get_zone_limits


def assess_machine(
    machine: MachineFiles,
    options: MonitorOptions,
    *,
    cache: Path | None = None,
    predictor: CachedPredictor | None = None,
    progress: ProgressCallback = lambda *_: None,
) -> History:
    """Measure a machine's new files, and assess all of its recordings.

    Parameters
    ----------
    machine, options
        The files, and the command's settings.
    cache : Path, optional
        The cache directory. Without it, every file is measured.
    predictor : CachedPredictor, optional
        The model that identifies the damaged component.
    progress : callable, optional
        Receives a description, the completed count and the total count.

    Returns
    -------
    History
        If the order of the files is uncertain, the worst result of the plausible orders.
    """
    cells = {name: row[name] for row in machine.rows for name in ("iso_group", "support") if name in row}
    zones = get_zone_limits(cells.get("iso_group", options.iso_group), str(cells.get("support", options.support)))
    measurement_cache = MeasurementCache(cache, machine)
    restored = synchronize_archive(machine, measurement_cache.measure_files(progress), options)
    primary, *alternatives = list_timelines(restored.machine, restored.measurements, options)
    histories = [_assess_timeline(restored, primary, options, zones)]
    for timeline in alternatives:
        with suppress(InputError):  # The dates in `baseline` and `repaired` may not fit this order.
            histories.append(_assess_timeline(restored, timeline, options, zones))
    # A machine whose order is uncertain is `ok` only if it is so in every plausible order.
    history = max(histories, key=lambda history: (STATES.index(history.warning or "ok"), history.is_unusable))

    if predictor:
        diagnoser = RecordingDiagnoser(
            predictor,
            history.files,
            history.setups,
            history.measurements,
            history.is_deleted,
            measurement_cache,
            None if restored.has_failed else get_archive_path(machine.origin, options),
            progress,
        )
        seconds = history.timeline.seconds
        faults = diagnose_sample(diagnoser, history.assessment, history.interval_starts, seconds)
        is_confirmed = confirm_defect_frequencies(faults, history.assessment, history.interval_starts)
        if is_confirmed.any():
            history = _assess_timeline(restored, history.timeline, options, zones, is_confirmed)
        components = identify_components(diagnoser, faults, history.assessment, history.interval_starts)
        history = replace(history, components=components)
        history = replace(history, conditions=tuple(check_conditions(history)))
    recency = measure_recency(history, options)
    conditions = (*history.conditions, *(check_recency(history, recency) if options.fail_on else ()))
    return replace(history, files_read=measurement_cache.files_read, recency=recency, conditions=conditions)


def create_failed_history(machine: MachineFiles) -> History:
    """Create the `unusable` history of a machine that cannot be monitored, so that the others are still reported."""
    count, error = len(machine.files), machine.error
    layouts, blanks = [ChannelLayout()] * count, [""] * count
    table = group_by_channel(layouts, np.empty(0, RECORD))
    measurements = Measurements(*table, layouts, blanks, [error] * count, blanks, np.zeros((count, 2)))
    restored = RestoredFiles(replace(machine, rows=[], repairs=[]), measurements, np.zeros(count, bool))
    history = _assess_timeline(restored, Timeline(list(range(count)), [None] * count, None), MonitorOptions(), ())
    return replace(history, conditions=(Condition("invalid_input", "unusable", error, 0),))


def _assess_timeline(
    restored: RestoredFiles,
    timeline: Timeline,
    options: MonitorOptions,
    zones: tuple[float, ...],
    has_defect_frequency: np.ndarray | None = None,
) -> History:
    """Assess the recordings in one order."""
    machine = restored.machine
    intervals = find_service_intervals(machine, timeline, options)
    measurements = restored.measurements.reorder_files(timeline.order)
    files, errors = [machine.files[index] for index in timeline.order], list(measurements.errors)
    durations = np.fmax.reduce(measurements.records["seconds"], axis=1)
    for row in _find_truncated_rows(durations):
        errors[row] = f"{files[row]}: it lasts {durations[row]:.3g} s, less than those before it. Is it half written?"

    observations = Observations.from_records(measurements.records, np.array(list(map(bool, errors))))
    observations = replace(observations, seconds=timeline.seconds)
    if has_defect_frequency is not None:
        observations = replace(observations, has_defect_frequency=has_defect_frequency)
    if zones:
        velocity_mm_s = np.nan_to_num(round_significant(measurements.records["levels"][..., -1]))
        observations = replace(observations, zones=np.searchsorted(zones, velocity_mm_s))
    assessment, starts = assess_recordings(observations, intervals)
    history = History(
        machine=machine.name,
        files=files,
        setups=[machine.setups[index] for index in timeline.order],
        timeline=timeline,
        measurements=measurements,
        assessment=assessment,
        components=Components(np.full(assessment.is_valid.shape, None), observations.has_defect_frequency),
        errors=errors,
        interval_starts=starts,
        has_startup=starts[-1] != intervals[-1].rows.start,
        external_count=machine.external_count,
        zone_limits=zones,
        files_read=0,
        is_deleted=restored.is_deleted[timeline.order],
        has_explicit_baseline=intervals[-1].baseline_stop > 0,
        archive_note=restored.note,
    )
    return replace(history, conditions=tuple(check_conditions(history)))


def _find_truncated_rows(seconds: np.ndarray) -> list[int]:
    readable_rows = np.flatnonzero(np.isfinite(seconds))
    if len(readable_rows) <= 5:
        return []
    min_previous = np.lib.stride_tricks.sliding_window_view(seconds[readable_rows[:-1]], 5).min(axis=1)
    return readable_rows[5:][seconds[readable_rows[5:]] < OPERATING.min_duration_fraction * min_previous].tolist()
