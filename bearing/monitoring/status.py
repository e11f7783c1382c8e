"""A machine's present status: the indicators that increased, their growth rate, and the next step."""

import math
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from bearing.monitoring.alarms import BEARING_LEVELS, OK, Evidence, get_step_margins
from bearing.monitoring.baseline import compute_median
from bearing.monitoring.conditions import describe_overdue
from bearing.monitoring.history import History
from bearing.monitoring.indicators import BROADBAND, INDICATOR_KINDS, LEVELS, OVERALL, get_indicator_name
from bearing.monitoring.notes import NOTED_CONDITIONS, list_notes
from bearing.monitoring.states import DANGER_INCREASES_DB, STATES
from bearing.monitoring.thresholds import ALARMS, DAY_SECONDS
from bearing.vibration.velocity import ZONE_MEANINGS

ACTIONS = {
    "baseline": "Keep recording. The baseline is not complete, so only impacts or a defect frequency can show.",
    "ok": "There is no sign of damage since the baseline. Keep recording.",
    "watch": "Check the lubrication and the sensor's mounting, and keep recording.",
    "alert": "Inspect the bearing, and plan a repair for the next stop.",
    "danger": "Stop the machine as soon as you safely can, and inspect it.",
    "stopped": "The machine is stopped. It had no warning when it stopped.",
    "unusable": "Repair the sensor or the files. Until then, the machine is not fully monitored.",
}
MAX_INTERVAL_DAYS = {"watch": 7.0, "alert": 1.0, "danger": 0.0, "unusable": 0.0}
"""The longest advisable time to the next measurement."""
DEFAULT_INTERVAL_DAYS = 30.0
MAX_GROWTH_BETWEEN_MEASUREMENTS_DB = 2.0
GROWTH_WINDOW_COUNT = 20
MIN_GROWTH_COUNT = 6


@dataclass(frozen=True)
class IndicatorIncrease:
    """An indicator that is over its limit, and its increase over the baseline."""

    kind: str
    name: str
    decibels: float
    indicator: int

    def __str__(self) -> str:
        return f"{self.name} ({self.decibels:+.1f} dB)"


@dataclass(frozen=True)
class GrowthRate:
    """How a level changed over the latest `recordings`, in decibels `per` day, hour or recording."""

    name: str
    decibels: float
    per: str
    recordings: int
    trend: str

    def __str__(self) -> str:
        rate = (
            f"{self.trend} by {float(f'{abs(self.decibels):.2g}'):g} dB per {self.per}"
            if self.trend != "steady"
            else "steady"
        )
        return f"{self.name} is {rate} over the last {self.recordings} recordings"


@dataclass(frozen=True)
class LevelChange:
    """A level that differs from the baseline on a channel with no alarm. `row` is where the change began."""

    channel: str
    name: str
    decibels: float
    row: int


@dataclass(frozen=True)
class ChannelStatus:
    """One channel's own state. The fields are those of the JSON's `channels`."""

    state: str
    warning: str | None
    """`watch`, `alert` or `danger`, even while the machine is stopped."""
    part: str | None
    evidence: list[str]
    indicator: str | None
    """The name of the indicator that raised the alarm."""
    onset_file: str | None


@dataclass(frozen=True)
class IndicatorTrend:
    """One indicator of one channel, with a value for each row of the history. NaN marks an invalid recording."""

    name: str
    channel: str
    values_db: np.ndarray
    """The increase over the baseline."""
    limits_db: dict[str, np.ndarray]
    """The increase from which it counts towards each state. `alert` and `danger` need a sign of damage too."""


@dataclass(frozen=True, repr=False)
class MachineStatus:
    """The result of `bearing.follow` for one machine. The attributes that share a name with a JSON key match it.

    `column` is the channel in alarm, or else the one nearest to it, and `row` is its latest compared recording.
    """

    history: History
    column: int
    row: int | None
    rises: list[IndicatorIncrease]
    growth: GrowthRate | None
    changes: list[LevelChange]
    advice: str
    notes: list[str]

    machine = property(attrgetter("history.machine"))
    state = property(attrgetter("history.state"))
    warning = property(attrgetter("history.warning"))
    since = property(attrgetter("history.since"))
    channel = property(attrgetter("history.channel"))
    part = property(attrgetter("history.part"))
    recordings = property(attrgetter("history.recordings"))
    conditions = property(attrgetter("history.conditions"))

    @property
    def age_days(self) -> float | None:
        """The age of the newest readable file."""
        recency = self.history.recency
        return round(recency.age_seconds / DAY_SECONDS, 1) if recency else None

    @property
    def channels(self) -> dict[str, ChannelStatus]:
        """The status of each channel, by name."""
        names = self.history.measurements.channels
        return {name: _create_channel_status(self.history, column) for column, name in enumerate(names)}

    @property
    def measure_again_days(self) -> float:
        """The time from the latest recording to the next advisable one. 0 means at once."""
        history = self.history
        if not history.alarm and {"sudden_rise", "unconfirmed_fault"} & {item.code for item in history.conditions}:
            return 0.0
        gaps = np.diff(history.timeline.seconds[-GROWTH_WINDOW_COUNT:]) / DAY_SECONDS
        days = float(compute_median(gaps[gaps > 0], axis=0)) if (gaps > 0).any() else DEFAULT_INTERVAL_DAYS
        days = min(days, MAX_INTERVAL_DAYS.get(history.priority_state, math.inf))
        if history.warning and self.growth and self.growth.trend == "rising" and self.growth.per != "recording":
            db_per_day = self.growth.decibels * (24 if self.growth.per == "hour" else 1)
            days = min(days, MAX_GROWTH_BETWEEN_MEASUREMENTS_DB / db_per_day)
        return float(f"{days:.3g}")

    @property
    def trend(self) -> IndicatorTrend:
        """The indicator that raised the alarm, or else the one furthest over its limit, or else the overall level."""
        history, indicator = self.history, self.rises[0].indicator if self.rises else OVERALL
        if history.get_evidence(self.column) & ~Evidence.VELOCITY_ZONE:
            indicator = int(history.assessment.triggers[history.latest_row, self.column])
        return self.get_trend(indicator, self.column)

    def get_trend(self, indicator: int, column: int) -> IndicatorTrend:
        """Get the series of any indicator on any channel."""
        history, assessment = self.history, self.history.assessment
        limits = {"watch": assessment.limits_db[:, column, indicator]}
        if indicator in BEARING_LEVELS:
            limits["alert"] = np.maximum(limits["watch"], ALARMS.alert_margin_db)
        if indicator in DANGER_INCREASES_DB:
            limits["danger"] = np.maximum(limits["watch"], DANGER_INCREASES_DB[indicator])
        name, values = get_indicator_name(indicator, history.get_component(column)), assessment.increases_db
        return IndicatorTrend(name, history.measurements.channels[column], values[:, column, indicator], limits)

    def __repr__(self) -> str:
        return f"MachineStatus({self.machine!r}, state={self.state!r}, channel={self.channel!r}, part={self.part!r})"

    @property
    def severity(self) -> str:
        """The highest velocity of any channel, which is what the standard judges."""
        levels_by_column = {
            column: levels for column, levels in self.history.latest_levels.items() if "velocity" in levels
        }
        if not levels_by_column:
            return ""
        column = max(levels_by_column, key=lambda column: levels_by_column[column]["velocity"])
        names, zone = self.history.measurements.channels, levels_by_column[column].get("zone")
        text = f"{levels_by_column[column]['velocity']:.3g} mm/s" + (
            f" on channel {names[column]}" if len(names) > 1 else ""
        )
        if zone in ("A", "B") and self.warning:
            return f"{text}, ISO 20816-3 zone {zone}. Velocity shows a damaged bearing only late"
        return f"{text}, ISO 20816-3 zone {zone} ({ZONE_MEANINGS[zone]})" if zone else text

    def plain(self) -> dict[str, Any]:
        """Convert to the dictionary that `format=json` prints."""
        history, times = self.history, self.history.timeline.times
        onset = None if history.onset_row is None else times[history.onset_row]
        return {
            "machine": history.machine,
            "state": history.state,
            "since": history.since and history.since.isoformat(),
            "channel": history.channel,
            "part": history.part,
            "warning": history.warning,
            "channels": {name: vars(status) for name, status in self.channels.items()},
            "changes": [
                {
                    "channel": change.channel,
                    "name": change.name,
                    "decibels": change.decibels,
                    "since": (time := times[change.row]) and time.isoformat(),
                    "since_file": history.files[change.row],
                }
                for change in self.changes
            ],
            "repair_effective": history.is_repair_effective,
            "measure_again_days": self.measure_again_days,
            "age_days": self.age_days,
            "overdue": bool(history.recency and history.recency.is_overdue),
            "conditions": [
                {"code": condition.code, "state": condition.state, "message": condition.message}
                for condition in history.conditions
            ],
            "baseline_faults": {
                history.measurements.channels[i]: part for i, part in history.components.in_baseline.items()
            },
            "since_file": history.files[history.state_start_row],
            "onset": onset and onset.isoformat(),
            "onset_file": None if history.onset_row is None else history.files[history.onset_row],
            "rose": [
                {"kind": rise.kind, "name": rise.name, "decibels": round(rise.decibels, 1)} for rise in self.rises
            ],
            "growth": self.growth and vars(self.growth),
            "levels": {
                history.measurements.channels[column]: levels for column, levels in self.history.latest_levels.items()
            },
            "advice": self.advice,
            "notes": self.notes,
            "files_read": history.files_read,
            "recordings": history.recordings,
        }


def create_status(history: History) -> MachineStatus:
    """Summarise a history: the indicators over their limits, the changes, the growth rate, the advice and the notes."""
    assessment, columns = history.assessment, range(len(history.measurements.channels))
    compared_rows = [history.select_rows(assessment.is_compared[:, column]) for column in columns]
    # An unconfirmed increase is shown without the recordings before it.
    start = 0 if history.alarm else history.onset_row or 0
    recent_rows = [rows[rows >= start][-ALARMS.confirmation_count :] for rows in compared_rows]
    excess = np.full((len(columns), BROADBAND + 1), -np.inf)
    for column, rows in enumerate(recent_rows):
        if len(rows):
            differences = assessment.increases_db[rows, column] - assessment.limits_db[rows, column]
            excess[column] = np.nan_to_num(differences, nan=-np.inf).min(axis=0)
    column = int(excess.max(axis=1).argmax()) if history.alarm_column is None else history.alarm_column

    rows, rises, growth = recent_rows[column], [], None
    if len(rows):
        increases = compute_median(assessment.increases_db[rows, column], axis=0)
        leaders = {max(indices, key=excess[column].__getitem__): kind for kind, indices in INDICATOR_KINDS.items()}
        rises = [
            IndicatorIncrease(leaders[index], get_indicator_name(index, history.part), float(increases[index]), index)
            for index in sorted(leaders, key=lambda index: -excess[column, index])
            if history.warning and excess[column, index] > 0
        ]
        level = next((rise.indicator for rise in rises if rise.indicator in LEVELS), OVERALL)
        growth = _fit_growth_rate(history, compared_rows[column], column, level)
    changes = [change for index in columns if (change := _find_change(history, compared_rows[index], index))]
    messages = [condition.message for condition in history.conditions if condition.code not in NOTED_CONDITIONS]
    notes = [*dict.fromkeys(messages), *list_notes(history, has_exceedance=bool(rises))]
    row = int(rows[-1]) if len(rows) else None
    return MachineStatus(history, column, row, rises, growth, changes, _select_advice(history, rises, changes), notes)


def _create_channel_status(history: History, column: int) -> ChannelStatus:
    assessment, row = history.assessment, history.latest_row
    # A recorder may write each channel to its own file, so the latest file need not hold this one.
    is_present = np.isfinite(history.measurements.records["sample_rate"][:, column]) | assessment.is_failed[:, column]
    rows = history.select_rows(is_present)
    state = STATES[assessment.channel_states[rows[-1], column]] if len(rows) and not history.errors[row] else "unusable"
    imposed = {condition.state for condition in history.conditions if condition.column in (column, None)}
    if state == "ok" and "watch" in imposed:
        state = "watch"
    elif state in ("ok", "baseline", "stopped") and "unusable" in imposed:
        state = "unusable"
    alarms, part, evidence = (
        assessment.channel_alarms[: row + 1, column],
        history.get_component(column),
        history.get_evidence(column),
    )
    if alarms[-1] == OK:
        return ChannelStatus(state, "watch" if "watch" in imposed else None, part, [], None, None)
    onset_row = max(history.interval_starts[-1], int(np.flatnonzero(alarms == OK).max(initial=-1)) + 1)
    indicator = get_indicator_name(int(assessment.triggers[row, column]), part)
    return ChannelStatus(
        state,
        STATES[alarms[-1]],
        part,
        [str(flag.name).lower() for flag in evidence],
        "the velocity" if evidence == Evidence.VELOCITY_ZONE else indicator,
        history.files[onset_row],
    )


def _find_change(history: History, rows: np.ndarray, column: int) -> LevelChange | None:
    """Find the level that has stayed furthest from its baseline in the latest of a channel's compared `rows`."""
    assessment, recent_rows = history.assessment, rows[-ALARMS.settling_count :]
    if len(rows) < ALARMS.confirmation_count or history.get_evidence(column):
        return None
    increases = assessment.increases_db[recent_rows, column]
    limits = np.maximum(assessment.limits_db[recent_rows, column], get_step_margins(ALARMS))
    medians = compute_median(increases, axis=0)
    excess = np.nan_to_num((np.sign(medians) * increases - limits)[-ALARMS.confirmation_count :].min(axis=0))
    indicator = OVERALL if excess[OVERALL] > 0 else int(LEVELS[excess[LEVELS].argmax()])
    if excess[indicator] <= 0 or not abs(medians[indicator]) > limits[-1, indicator]:
        return None
    # The change began where the running sum of the distance from half its size is lowest.
    fractions = np.nan_to_num(assessment.increases_db[rows, column, indicator] / medians[indicator])
    row = rows[np.r_[0, np.cumsum(fractions.clip(0, 1) - 0.5)[:-1]].argmin()]
    name, decibels = get_indicator_name(indicator), round(float(medians[indicator]), 1)
    return LevelChange(history.measurements.channels[column], name, decibels, int(row))


def _fit_growth_rate(history: History, rows: np.ndarray, column: int, indicator: int) -> GrowthRate | None:
    """Fit the Theil-Sen slope of a level over the latest of `rows`. If a step fits better, start after that step."""
    rows = rows[rows >= (history.onset_row or 0) - MIN_GROWTH_COUNT][-GROWTH_WINDOW_COUNT:]
    rows = rows[np.isfinite(history.assessment.increases_db[rows, column, indicator])]
    levels, seconds = history.assessment.increases_db[rows, column, indicator], history.timeline.get_seconds(rows)
    times, unit = rows.astype(float), "recording"
    if seconds is not None and len(rows) and np.ptp(seconds) > 0:
        times, unit = (seconds / DAY_SECONDS, "day") if np.ptp(seconds) > 6 * 3600 else (seconds / 3600, "hour")
    while len(levels) >= MIN_GROWTH_COUNT and np.ptp(times) > 0:
        later, earlier = np.nonzero(times[:, None] > times)
        slope = float(compute_median((levels[later] - levels[earlier]) / (times[later] - times[earlier]), axis=0))
        differences = np.abs(np.diff(levels))
        is_steady = abs(slope) * np.ptp(times) < max(0.5, 2 * float(compute_median(differences, axis=0)))
        errors = [
            _compute_deviation(levels[:index]) + _compute_deviation(levels[index:]) for index in range(1, len(levels))
        ]
        if is_steady or _compute_deviation(levels - slope * times) <= min(errors):
            trend = "steady" if is_steady else "rising" if slope > 0 else "falling"
            return GrowthRate(get_indicator_name(indicator), float(f"{slope:.3g}"), unit, len(levels), trend)
        after_step = slice(int(np.argmin(errors)) + 1, None)
        levels, times = levels[after_step], times[after_step]
    return None


def _compute_deviation(values: np.ndarray) -> float:
    """Compute the summed absolute deviation from the median."""
    return float(np.abs(values - np.sort(values)[len(values) // 2]).sum())


def _select_advice(history: History, rises: list[IndicatorIncrease], changes: list[LevelChange]) -> str:
    if not history.alarm or history.alarm_column is None:
        for state in ("watch", "unusable", "stopped"):
            if condition := history.find_condition(state):
                return condition.message
        if history.state != "unusable" and history.recency and history.recency.is_overdue:
            return describe_overdue(history.recency)
        if history.state == "ok" and (text := _describe_exceedance(history)):
            return text
        if history.state == "ok" and changes:
            return "A level has changed, with no sign of damage. Check that the load, speed or mounting explains it."
        return ACTIONS[history.state]

    kinds, evidence = {rise.kind for rise in rises}, history.get_evidence(history.alarm_column)
    if history.is_repair_effective is False:
        action = ACTIONS["danger"] if history.alarm == "danger" else "Inspect the bearing and its fit again."
        return f"The repair did not help: compared with the earlier healthy baseline, the damage remains. {action}"
    if history.recording_state == "stopped":
        return "Inspect the machine before it runs again."
    if "shaft" in kinds and not history.part and not kinds & {"lines", "impacts"}:
        checks = "Check the balance, the alignment and the mounting: vibration at the shaft's speed points to those."
        return f"{ACTIONS['danger']} {checks}" if history.alarm == "danger" else checks
    if history.has_zone_alarm and not rises:
        meaning = ZONE_MEANINGS["D" if history.alarm == "alert" else "C"]
        return f"Find out why it shakes: its velocity is {meaning}. Check the balance, the alignment and the mounting."
    if evidence == Evidence.STEP and history.alarm == "watch":
        return "A level has stepped, with no sign of damage so far. Keep recording: if it stays flat, the warning ends."
    if history.alarm == "alert" and not history.part:
        return "Inspect the machine near this sensor, and plan a repair for the next stop."
    return ACTIONS[history.alarm]


def _describe_exceedance(history: History) -> str:
    """Describe the indicator that is furthest over its limit in the latest recording, if there is one."""
    row, columns = history.latest_row, range(len(history.measurements.channels))
    excess = np.vstack([history.compute_new_excess(np.array([row]), column) for column in columns])
    if excess.max() <= 0:
        return ""
    column, indicator = np.unravel_index(excess.argmax(), excess.shape)
    increase_db = history.assessment.increases_db[row, column, indicator]
    return (
        f"In the last recording, {get_indicator_name(int(indicator))} rose by {increase_db:.1f} dB, "
        f"which is over the limit. It takes {ALARMS.confirmation_count} in a row to raise a warning. Keep recording."
    )
