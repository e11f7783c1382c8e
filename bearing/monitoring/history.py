"""One machine's assessed recordings, and its present state."""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bearing.monitoring.alarms import DAMAGE, OK, Evidence, compute_settled_levels, get_step_margins
from bearing.monitoring.baseline import compute_median
from bearing.monitoring.components import Components
from bearing.monitoring.indicators import ENVELOPE_KURTOSIS, LEVELS, OVERALL
from bearing.monitoring.machines import RecordingSetup
from bearing.monitoring.measurement_cache import Measurements
from bearing.monitoring.measurements import SIGNAL_DEFECTS
from bearing.monitoring.states import STATES, UNUSABLE, ZONE_ALARMS, Assessment
from bearing.monitoring.thresholds import ALARMS, CONDITIONS, DAY_SECONDS
from bearing.monitoring.timeline import Timeline
from bearing.vibration.velocity import classify_zone

FAILURE_MESSAGES = {
    "": "is far quieter than before, while the others are not: has the sensor come off?",
    "missing": "is missing from the file. If it was removed or renamed on purpose, give channel= or repaired=.",
    "dead": "is flat, as from a dead sensor.",
    "stopped": "holds only the recorder's own noise: is the sensor connected?",
    "clipping": "is clipping: record with a wider range.",
}


@dataclass(frozen=True)
class Condition:
    """A reason for which a machine is at least `state`: `watch`, `unusable` or `stopped`.

    `row` is the recording at which it began, and `column` its channel. `message` ends with what to do.
    """

    code: str
    state: str
    message: str
    row: int
    column: int | None = None


@dataclass(frozen=True)
class Recency:
    """The age of the newest readable file. It is negative if that file's date lies in the future."""

    age_seconds: float
    max_age_seconds: float

    @property
    def is_overdue(self) -> bool:
        # A date without a time zone may be most of a day ahead of this computer's clock.
        return not -2 * DAY_SECONDS <= self.age_seconds <= self.max_age_seconds


@dataclass(frozen=True, repr=False)
class History:
    """One machine's assessed recordings. A row is a recording, in time order, and a column is a channel."""

    machine: str
    files: list[str]
    setups: list[RecordingSetup]
    timeline: Timeline
    measurements: Measurements
    assessment: Assessment
    components: Components
    errors: list[str]
    interval_starts: list[int]
    """The first recording, and the first of each new baseline after a repair or a long standstill."""
    has_startup: bool
    """Whether the last of `interval_starts` is a start-up rather than a repair."""
    external_count: int
    """The number of leading rows that come from `baseline=DIRECTORY`, and are not reported."""
    zone_limits: tuple[float, ...]
    files_read: int
    is_deleted: np.ndarray
    """For each recording, whether it comes from the archive."""
    has_explicit_baseline: bool = False
    """Whether the user gave the latest baseline as a date or a directory."""
    archive_note: str = ""
    recency: Recency | None = None
    conditions: tuple[Condition, ...] = ()
    """Every reason, besides the latest recording's own state, for which the machine is not `ok`."""

    @cached_property
    def latest_row(self) -> int:
        """The latest readable recording. Up to two unreadable files after it may still be incomplete."""
        last = len(self.files) - 1
        recent = range(last, max(last - ALARMS.confirmation_count, self.interval_starts[-1] - 1), -1)
        return next((row for row in recent if not self.errors[row]), last)

    @property
    def recording_state(self) -> str:
        return STATES[self.assessment.states[self.latest_row]]

    @property
    def alarm(self) -> str | None:
        """The warning that the recordings' own states have raised."""
        alarm = self.assessment.alarms[self.latest_row]
        return STATES[alarm] if alarm > OK else None

    @property
    def has_zone_alarm(self) -> bool:
        """Whether the ISO zone of the channel that warns accounts for `alarm`."""
        zone = self.latest_levels.get(self.alarm_column, {}).get("zone") if self.alarm_column is not None else None
        return bool(zone) and STATES[ZONE_ALARMS["ABCD".index(zone)]] == self.alarm  # type: ignore[arg-type]

    def find_condition(self, state: str) -> Condition | None:
        """Find the first of `conditions` that leads to `state`."""
        return next((condition for condition in self.conditions if condition.state == state), None)

    @property
    def state(self) -> str:
        """The machine's state. It is `ok` only if the latest recording is, and there are no `conditions`."""
        if self.recording_state == self.alarm:
            return self.alarm
        if self.recording_state == "ok" and self.find_condition("watch"):
            return "watch"
        return "unusable" if self.find_condition("unusable") else self.recording_state

    @property
    def warning(self) -> str | None:
        """`watch`, `alert` or `danger` if one stands, even while the machine is stopped."""
        return self.alarm or ("watch" if self.find_condition("watch") else None)

    @property
    def priority_state(self) -> str:
        """The state by which the machine is ranked."""
        return self.warning or self.state

    @property
    def is_unusable(self) -> bool:
        """Whether the machine is not fully monitored, even if its state shows a warning instead."""
        is_failed = self.recording_state == "unusable" or self.assessment.is_failed[self.latest_row].any()
        return bool(is_failed or self.find_condition("unusable"))

    @cached_property
    def baseline_rows(self) -> dict[int, np.ndarray]:
        """Each channel's recordings in the latest baseline, if there are enough of them."""
        members = self.interval_starts[-1] + np.flatnonzero(self.assessment.in_baseline[self.interval_starts[-1] :])
        rows = {column: members[is_valid[members]] for column, is_valid in enumerate(self.assessment.is_valid.T)}
        return {
            column: channel_rows
            for column, channel_rows in rows.items()
            if len(channel_rows) >= ALARMS.confirmation_count
        }

    @cached_property
    def impulsive_columns(self) -> list[int]:
        """The channels whose baseline is impulsive, as that of few healthy machines is."""
        return [
            column
            for column in self.baseline_rows
            if self.compute_baseline_median(column)[ENVELOPE_KURTOSIS].max() > CONDITIONS.max_baseline_kurtosis_db
        ]

    def compute_baseline_median(self, column: int) -> np.ndarray:
        """Compute the median of each indicator over a channel's baseline, in dB."""
        return compute_median(self.measurements.records["indicators"][self.baseline_rows[column], column], axis=0)

    @cached_property
    def state_start_row(self) -> int:
        """The recording at which the present state began. Stops and bad files do not interrupt a running state."""
        if self.state != self.recording_state and (condition := self.find_condition(self.state)):
            return condition.row
        return self.find_state_start()

    def find_state_start(self) -> int:
        """Find the recording at which `recording_state` began."""
        states, alarms = self.assessment.states[: self.latest_row + 1], self.assessment.alarms[: self.latest_row + 1]
        is_same = states == states[-1]
        is_transparent = (states == UNUSABLE) | (alarms == alarms[-1]) & (
            self.recording_state not in ("stopped", "unusable")
        )
        start = max(self.interval_starts[-1], _find_last_false(is_same | is_transparent) + 1)
        return start + int(is_same[start:].argmax())

    @property
    def onset_row(self) -> int | None:
        """The recording at which the standing warning was first raised."""
        if self.alarm:
            return _find_last_false(self.assessment.alarms[: self.latest_row + 1] > OK) + 1
        return condition.row if (condition := self.find_condition("watch")) else None

    @property
    def since(self) -> datetime | None:
        return self.timeline.times[self.state_start_row]

    @property
    def alarm_column(self) -> int | None:
        if self.alarm:
            return int(self.assessment.sources[self.latest_row])
        return condition.column if (condition := self.find_condition("watch")) else None

    @property
    def channel(self) -> str | None:
        return None if self.alarm_column is None else self.measurements.channels[self.alarm_column]

    @cached_property
    def parts(self) -> list[str | None]:
        """For each recording, the damaged component of the reported channel."""
        sources = self.assessment.sources
        # With no alarm the source is -1, and no channel has a component.
        return self.components.by_channel[np.arange(len(sources)), sources].tolist()

    @property
    def part(self) -> str | None:
        return None if self.alarm_column is None else self.get_component(self.alarm_column)

    def get_component(self, column: int) -> str | None:
        """Get a channel's damaged component, from its alarm, its latest recordings or its baseline."""
        components = self.components
        named = components.by_channel[self.latest_row, column]
        return named or components.in_latest.get(column) or components.in_baseline.get(column)

    def get_evidence(self, column: int) -> Evidence:
        """Get what a channel's standing alarm is based on."""
        return Evidence(int(self.assessment.evidence[self.latest_row, column]))

    @property
    def is_repair_effective(self) -> bool | None:
        """Whether the latest repair removed the damage. None if there was none, or too little data has followed."""
        start, evidence = self.interval_starts[-1], self.assessment.evidence
        if np.bitwise_or.reduce(evidence[self.latest_row]) & int(Evidence.FAILED_REPAIR):
            return False
        columns = np.flatnonzero(evidence[start - 1] & int(DAMAGE | Evidence.GROWTH)).tolist() if start else []
        counts = [len(self.select_rows(self.assessment.is_valid[:, column])) for column in columns]
        if min(counts, default=0) < ALARMS.confirmation_count:
            return None
        if any(column in self.components.in_baseline for column in columns):
            return False
        return None if self.warning else True

    def select_rows(self, mask: np.ndarray) -> np.ndarray:
        """Select the rows of `mask` from the latest repair to the present."""
        return self.interval_starts[-1] + np.flatnonzero(mask[self.interval_starts[-1] : self.latest_row + 1])

    def compute_new_excess(self, rows: np.ndarray, column: int) -> np.ndarray:
        """Compute how far the latest `rows` lie over their limits and over every settled level, in dB."""
        increases = self.assessment.increases_db[:, column]
        excess = increases[rows] - self.assessment.limits_db[rows, column]
        if len(levels := LEVELS[(excess[:, LEVELS] > 0).any(axis=0)]):
            valid_rows = self.select_rows(self.assessment.is_valid[:, column])
            settled = compute_settled_levels(increases[:, levels][valid_rows], ALARMS)[-1]
            margins = get_step_margins(ALARMS)[levels]
            excess[:, levels] = np.fmin(excess[:, levels], increases[rows][:, levels] - settled - margins)
        return np.nan_to_num(excess, nan=-np.inf)

    @cached_property
    def is_listed(self) -> np.ndarray:
        """For each recording, whether it is one of the machine's present files."""
        return ~self.is_deleted & (np.arange(len(self.files)) >= self.external_count)

    @cached_property
    def recordings(self) -> list[dict[str, Any]]:
        measurements, assessment, names = self.measurements, self.assessment, [*self.measurements.channels, None]
        rows = np.flatnonzero(self.is_listed)
        has_reason = (assessment.states == UNUSABLE) | assessment.is_failed.any(axis=1)
        arrays = (assessment.states, assessment.sources, assessment.channel_states)
        arrays_by_row = (array[rows].tolist() for array in (*arrays, has_reason))
        levels_by_row = round_significant(measurements.records["levels"][rows]).tolist()
        recordings = []
        for row, levels, state, source, channel_states, is_failed in zip(
            rows.tolist(), levels_by_row, *arrays_by_row, strict=True
        ):
            layout, time = measurements.layouts[row], self.timeline.times[row]
            columns = measurements.columns[layout]
            recordings.append(
                {
                    "file": self.files[row],
                    "time": time and time.isoformat(),
                    "state": STATES[state],
                    "channel": names[source],
                    "part": self.parts[row],
                    "reason": self.describe_failure(row) if is_failed else "",
                    "channel_states": {names[column]: STATES[channel_states[column]] for column in columns},
                    "levels": {
                        names[column]: self._format_levels(levels[column], unit)
                        for column, unit in zip(columns, layout.units, strict=True)
                    },
                }
            )
        return recordings

    @cached_property
    def latest_levels(self) -> dict[int, dict[str, Any]]:
        """Each channel's last valid levels, with its velocity in mm/s and its zone if they are known."""
        latest = {}
        for column in np.flatnonzero(self.assessment.is_valid.any(axis=0)).tolist():
            row = int(np.flatnonzero(self.assessment.is_valid[:, column])[-1])
            unit = self.measurements.layouts[row].units[self.measurements.get_channel_index(row, column)]
            latest[column] = self._format_levels(
                round_significant(self.measurements.records["levels"][row, column]).tolist(), unit
            )
        return latest

    def describe_failure(self, row: int) -> str:
        """Describe why a recording, or one of its channels, cannot be used."""
        if self.errors[row]:
            return self.errors[row]
        defects, failed = self.measurements.records["defect"][row], self.assessment.is_failed[row]
        columns = np.flatnonzero(failed if failed.any() else defects)
        is_missing = np.isnan(self.measurements.records["indicators"][row, :, OVERALL])
        causes = {i: FAILURE_MESSAGES["missing" if is_missing[i] else SIGNAL_DEFECTS[defects[i]]] for i in columns}
        messages = [f"channel {self.measurements.channels[i] or 0} {cause}" for i, cause in causes.items()]
        return f"{self.files[row]}: {' Also, '.join(messages)}"

    def format_time(self, row: int) -> str:
        """Format a recording's date, or else its file name."""
        time = self.timeline.times[row]
        return f"{time:%Y-%m-%d %H:%M}" if time else Path(self.files[row]).name

    def _format_levels(self, values: list[float], unit: str) -> dict[str, Any]:
        rms, peak, crest_factor, kurtosis, velocity = values
        levels = {"rms": rms, "peak": peak, "crest_factor": crest_factor, "kurtosis": kurtosis, "unit": unit or None}
        if not math.isnan(velocity):
            levels["velocity"] = velocity
            if self.zone_limits:
                levels["zone"] = classify_zone(velocity, self.zone_limits)
        return levels


def _find_last_false(flags: np.ndarray) -> int:
    return int(np.flatnonzero(~flags).max(initial=-1))


def round_significant(values: np.ndarray) -> np.ndarray:
    """Round to four significant digits."""
    values = values.astype(float)
    shift = 10.0 ** (3 - np.floor(np.log10(np.where(values > 0, values, 1))))
    return np.round(values * shift) / shift
