"""Diagnose a sample of the recordings, confirm defect frequencies, and name each channel's damaged component."""

import hashlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from bearing.monitoring.archive import synchronize_labels
from bearing.monitoring.machines import RecordingSetup
from bearing.monitoring.measurement_cache import MeasurementCache, Measurements, ProgressCallback
from bearing.monitoring.states import Assessment
from bearing.monitoring.thresholds import DIAGNOSES
from bearing.utils.errors import InputError
from bearing.utils.parallel import map_parallel

if TYPE_CHECKING:
    from pathlib import Path

    from bearing.inference.predictor import Predictor


Position = tuple[int, int]
"""A recording's row and a channel's column."""


@dataclass(frozen=True)
class CachedPredictor:
    """A loaded model. `fingerprint` distinguishes it from any other in the cache."""

    model: "Predictor"
    fingerprint: str


@dataclass(frozen=True)
class Components:
    """The damaged components that the model has identified."""

    by_channel: np.ndarray
    """Shape (recordings, channels): the fault named most often since the channel's alarm began, or None."""
    is_confirmed: np.ndarray
    """Shape (recordings, channels): the result of `confirm_defect_frequencies`."""
    in_baseline: dict[int, str] = field(default_factory=dict)
    """The fault that each channel already shows in the latest baseline."""
    in_latest: dict[int, str] = field(default_factory=dict)
    """The fault that each channel shows in its latest recordings."""
    refusal: str = ""
    """Why the model could not be used, if it rejected most recordings."""


@dataclass
class RecordingDiagnoser:
    """Diagnoses single channels of a machine's recordings, through the cache and the archive."""

    predictor: CachedPredictor
    files: list[str]
    setups: list[RecordingSetup]
    measurements: Measurements
    is_deleted: np.ndarray
    measurement_cache: MeasurementCache
    archive_path: "Path | None"
    progress: ProgressCallback
    results: dict[Position, list[str]] = field(default_factory=dict)
    """Each position's label, and the error if the model rejected it."""

    def find_faults(self, positions: Iterable[Position]) -> dict[Position, str]:
        """Map each position, in order, to its fault or an empty string. Those without a diagnosis are left out."""
        from bearing.inference.result import HEALTHY_LABELS, UNCERTAIN  # A run without a model does not need it.

        model, measurements = self.predictor.model, self.measurements
        keys = {
            (row, column): self._get_key(row, column, self.predictor.fingerprint)
            for row, column in sorted(positions)
            if not model.transform.requires_bearing
            or self.setups[row].get_orders(measurements.get_channel_index(row, column))
        }
        cached = self.measurement_cache.predictions
        self.results |= {position: cached[key] for position, key in keys.items() if key in cached}
        new = [position for position in keys if position not in self.results and not self.is_deleted[position[0]]]
        try:
            for index, result in enumerate(map_parallel(self._diagnose_channel, new, may_fork=model.may_fork)):
                self.results[new[index]] = result
                self.progress("Diagnosing", index + 1, len(new))
        finally:
            stored = [position for position in keys if position in self.results and measurements.stamps[position[0]]]
            self.measurement_cache.store_predictions({keys[position]: self.results[position] for position in stored})

        # A deleted file keeps the label of the last model that saw it, so that its alarm outlives the cache.
        labels = {self._get_key(*position): self.results[position][0] for position in stored}
        archived = synchronize_labels(self.archive_path, labels)
        for position in keys.keys() - self.results.keys():
            if (key := self._get_key(*position)) in archived:
                self.results[position] = [archived[key], ""]

        # A custom model may have any name for a healthy bearing. It then takes those of the first recordings.
        healthy = {name for name in model.classes if name.lower() in HEALTHY_LABELS}
        first_rows = sorted({row for row, _ in self.results})[: DIAGNOSES.vote_count]
        healthy = healthy or {result[0] for (row, _), result in self.results.items() if row in first_rows}
        return {
            position: "" if (label := self.results[position][0]) in (UNCERTAIN, *healthy) else label
            for position in keys
            if position in self.results
        }

    def get_refusal(self) -> str:
        """Get the model's first error, if it rejected most recordings."""
        errors = [error for _, error in self.results.values() if error]
        return errors[0] if 2 * len(errors) > len(self.results) else ""

    def _get_key(self, row: int, column: int, fingerprint: str = "") -> str:
        identity = self.measurements.stamps[row], self.measurements.get_channel_index(row, column), fingerprint
        return hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]

    def _diagnose_channel(self, row: int, column: int) -> list[str]:
        names, index = self.measurements.layouts[row].channels, self.measurements.get_channel_index(row, column)
        selection: dict[str, Any] = {"channel": names[index]} if len(names) > 1 else {}
        try:
            diagnosis = self.predictor.model.diagnose(
                self.files[row], **self.setups[row].get_arguments(index) | selection
            )
        except InputError as error:
            return ["", str(error)]
        return [str(diagnosis.label), ""]


def diagnose_sample(
    diagnoser: RecordingDiagnoser, assessment: Assessment, interval_starts: list[int], seconds: np.ndarray
) -> dict[Position, str]:
    """Diagnose the recordings that `DIAGNOSES` selects. The selection depends on no later recording.

    Parameters
    ----------
    diagnoser : RecordingDiagnoser
        The model and the machine's files.
    assessment : Assessment
        The states without the model's evidence.
    interval_starts : list of int
        The first row of each interval between repairs.
    seconds : ndarray of shape (recordings,)
        Each recording's time, or NaN.

    Returns
    -------
    dict
        The fault at each diagnosed position, or an empty string.
    """
    series, positions = list(_iterate_series(assessment, interval_starts)), set[Position]()
    for column, rows in series:
        indices = np.arange(len(rows))
        strides = np.where(assessment.channel_alarms[rows, column], DIAGNOSES.alarm_stride, DIAGNOSES.stride)
        is_after_pause = np.diff(seconds[rows], prepend=np.nan) >= DIAGNOSES.min_gap_seconds
        is_selected = (indices < DIAGNOSES.initial_count) | (indices % strides == 0) | is_after_pause
        positions.update((row, column) for row in rows[is_selected].tolist())
    faults = diagnoser.find_faults(positions)

    # A new fault is followed up at once, so that its confirmation need not wait for the stride.
    for column, rows in series:
        previous = ""
        for index, row in enumerate(rows.tolist()):
            if (fault := faults.get((row, column))) and fault != previous:
                positions.update((next_row, column) for next_row in rows[index : index + DIAGNOSES.vote_count].tolist())
            previous = previous if fault is None else fault
    return diagnoser.find_faults(positions)


def confirm_defect_frequencies(
    faults: Mapping[Position, str], assessment: Assessment, interval_starts: list[int]
) -> np.ndarray:
    """Flag the (recordings, channels) at which most of the latest diagnoses name the same fault."""
    is_confirmed = np.zeros_like(assessment.is_valid)
    for column, rows in _iterate_series(assessment, interval_starts):
        window: deque[str] = deque(maxlen=DIAGNOSES.window_count)
        diagnosed_rows = [row for row in rows.tolist() if (row, column) in faults]
        for row, next_row in pairwise([*diagnosed_rows, rows[-1] + 1]):
            window.append(faults[row, column])
            is_confirmed[row:next_row, column] = _find_majority(window, DIAGNOSES.vote_count) is not None
    return is_confirmed


def identify_components(
    diagnoser: RecordingDiagnoser, faults: Mapping[Position, str], assessment: Assessment, interval_starts: list[int]
) -> Components:
    """Name the component for each channel's alarm, its latest baseline and its latest recordings."""
    by_channel = np.full(assessment.is_valid.shape, None)
    for start, stop in pairwise([*interval_starts, len(by_channel)]):
        for column in np.flatnonzero(assessment.channel_alarms[start:stop].any(axis=0)).tolist():
            # The votes of an alarm begin with the diagnoses that may have raised it.
            window: deque[str] = deque(maxlen=DIAGNOSES.window_count - 1)
            votes: Counter[str] = Counter()
            leader = None
            for row, alarm in enumerate(assessment.channel_alarms[start:stop, column].tolist(), start):
                if (fault := faults.get((row, column))) is not None:
                    window.append(fault)
                    votes[fault] += bool(fault)
                if not alarm:
                    votes, leader = Counter(filter(None, window)), None
                elif votes and max(votes.values()) > max(DIAGNOSES.min_name_count - 1, votes[leader or ""]):
                    leader = votes.most_common(1)[0][0]
                by_channel[row, column] = leader

    series = dict(_iterate_series(assessment, interval_starts[-1:]))
    latest = {column: rows[-DIAGNOSES.min_name_count :].tolist() for column, rows in series.items()}
    latest_faults = diagnoser.find_faults((row, column) for column, rows in latest.items() for row in rows)
    in_baseline, in_latest = {}, {}
    for column, rows in series.items():
        members = rows[assessment.in_baseline[rows]].tolist()
        labels = [faults[row, column] for row in members if (row, column) in faults]
        if fault := _find_majority(labels, max(DIAGNOSES.min_name_count, len(labels) // 2 + 1)):
            in_baseline[column] = fault
        if fault := _find_majority(
            [latest_faults.get((row, column), "") for row in latest[column]], len(latest[column])
        ):
            in_latest[column] = fault
    is_confirmed = confirm_defect_frequencies(faults, assessment, interval_starts)
    return Components(by_channel, is_confirmed, in_baseline, in_latest, diagnoser.get_refusal())


def _iterate_series(assessment: Assessment, interval_starts: list[int]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each channel's column and valid rows, for each interval in which it has any."""
    for start, stop in pairwise([*interval_starts, len(assessment.states)]):
        for column, is_valid in enumerate(assessment.is_valid[start:stop].T):
            if is_valid.any():
                yield column, start + np.flatnonzero(is_valid)


def _find_majority(faults: Iterable[str], min_count: int) -> str | None:
    votes = Counter(filter(None, faults))
    return next((fault for fault, count in votes.items() if count >= min_count), None)
