"""The HTML report of `monitor`: each machine's trends, its spectrogram, and the evidence in single recordings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from bearing.inference.result import Diagnosis
from bearing.inference.severity import ChannelMeter
from bearing.monitoring.baseline import compute_median
from bearing.monitoring.history import History
from bearing.monitoring.indicators import OVERALL, SPECTRUM_EDGES_HZ
from bearing.monitoring.measurements import SPECTRUM_FLOOR_DB
from bearing.monitoring.states import STATES
from bearing.monitoring.status import MachineStatus
from bearing.reporting.interactive import encode_evidence, write_interactive_page
from bearing.reporting.monitor_console import (
    create_ranking_table,
    create_transition_table,
    format_state_start,
    format_summary,
)
from bearing.utils.console import print_warning
from bearing.utils.errors import InputError

FULL_RESOLUTION_COUNT = 8
"""The number of machines, the most urgent, whose recordings are stored at full resolution."""
MAX_POINT_COUNT, MAX_COLUMN_COUNT = 2000, 400
"""The lengths of a trend and of a spectrogram. Longer histories are reduced in groups of recordings."""
MAX_INCREASE_DB = 20
"""The top of the spectrogram's colour scale."""


class TimeAxis(NamedTuple):
    """The rows of a history that are plotted, and their positions: in ms since 1970, in hours, or by number."""

    rows: np.ndarray
    positions: np.ndarray
    label: str

    @classmethod
    def from_history(cls, history: History) -> "TimeAxis":
        rows = np.arange(history.external_count, len(history.files))
        seconds = history.timeline.get_seconds(rows.tolist())
        if seconds is None or not np.ptp(seconds) or (np.diff(seconds) < 0).any():
            return cls(rows, np.arange(1.0, len(rows) + 1), "recording")
        if history.timeline.interval:
            return cls(rows, seconds / 3600, "hours from the first recording")
        return cls(rows, 1000 * seconds, "date")

    def get_group_starts(self, max_count: int) -> np.ndarray:
        """Split the rows into at most `max_count` groups, and return the index at which each starts."""
        return np.unique(np.linspace(0, len(self.rows), max_count, endpoint=False).astype(int))

    def encode_line(self, name: str, values: np.ndarray, **style: Any) -> dict[str, Any]:
        """Encode a value for each row of the history, for `showLines` in `plots.js`. A group keeps its maximum."""
        maxima = np.fmax.reduceat(values[self.rows], self.get_group_starts(MAX_POINT_COUNT))
        return {"name": name, "y": [float(f"{value:.3g}") for value in maxima], **style}


def write_monitor_report(path: Path, statuses: Sequence[MachineStatus]) -> None:
    """Write the page for `statuses`, which are sorted by urgency."""
    machines = [_encode_machine(status, rank >= FULL_RESOLUTION_COUNT) for rank, status in enumerate(statuses)]
    write_interactive_page(path, "monitor.html", machines, machines=machines, table=create_ranking_table(statuses))
    print_warning(f"Report: {path}", style="")


def _encode_machine(status: MachineStatus, is_reduced: bool) -> dict[str, Any]:
    history = status.history
    machine = {
        "name": status.machine,
        "label": status.state,
        "state": history.priority_state,
        "since": format_state_start(history),
        "summary": format_summary(status),
        "notes": [note for note in status.notes if note != status.advice],
        "transitions": create_transition_table(history),
        "levels": _create_levels_table(history),
    }
    if status.column not in history.latest_levels:
        return machine
    axis = TimeAxis.from_history(history)
    starts = axis.get_group_starts(MAX_POINT_COUNT)
    return machine | {
        "axis": {
            "label": axis.label,
            "x": axis.positions[starts].tolist(),
            "times": list(map(history.format_time, axis.rows[starts].tolist())),
            "states": [STATES[state] for state in history.assessment.states[axis.rows[starts]]],
        },
        "trends": _encode_trends(status, axis),
        "spectrogram": _encode_spectrogram(history, status.column, axis),
        "recordings": [
            recording
            for column in (status.column, *_list_other_alarm_columns(status))
            for recording in _iterate_recordings(status, column, is_reduced)
        ],
    }


def _list_other_alarm_columns(status: MachineStatus) -> list[int]:
    channels = enumerate(status.channels.values())
    return [column for column, channel in channels if channel.evidence and column != status.column]


def _encode_trends(status: MachineStatus, axis: TimeAxis) -> list[dict[str, Any]]:
    """Encode the indicator that raised each alarm, then those that lead now, the overall level and the velocity."""
    history, names = status.history, status.history.measurements.channels
    indicators = [*(rise.indicator for rise in status.rises[:2]), OVERALL]
    triggers = history.assessment.triggers[history.latest_row].tolist()
    trends = [
        status.trend,
        *(status.get_trend(triggers[column], column) for column in _list_other_alarm_columns(status)),
        *(status.get_trend(indicator, status.column) for indicator in indicators),
    ]
    panels: dict[str, dict[str, Any]] = {}
    for trend in trends:
        if np.isfinite(trend.values_db[axis.rows]).any():
            lines = [axis.encode_line(f"channel {trend.channel}", trend.values_db)]
            lines += [
                axis.encode_line(f"{state} limit", limit, state=state) for state, limit in trend.limits_db.items()
            ]
            title = f"{trend.name.removeprefix('the ')}, channel {trend.channel}"
            panels.setdefault(title, {"title": title, "yLabel": "dB over the baseline", "lines": lines})

    levels = np.where(history.assessment.is_valid[..., None], history.measurements.records["levels"], np.nan)
    has_velocity = np.isfinite(levels[axis.rows, :, -1]).any()
    values = levels[..., -1 if has_velocity else 0]
    lines = [axis.encode_line(f"channel {name}", series) for name, series in zip(names, values.T, strict=True)]
    if has_velocity:
        for zone, limit, state in zip("BCD", history.zone_limits, ("ok", "watch", "alert"), strict=False):
            lines.append(axis.encode_line(f"zone {zone}", np.full(len(values), limit), state=state))
    title, unit = ("velocity", "mm/s RMS") if has_velocity else ("RMS", "RMS")
    level_panel = {"title": f"{title} of each channel", "yLabel": unit, "lines": lines}
    if history.has_zone_alarm and not status.rises:
        return [level_panel, *panels.values()]
    return [*panels.values(), level_panel]


def _encode_spectrogram(history: History, column: int, axis: TimeAxis) -> dict[str, Any] | None:
    """Encode each band's increase over the baseline in whole dB, with 255 for a recording that was not compared."""
    records, is_valid = history.measurements.records[:, column], history.assessment.is_valid[:, column]
    # The highest band that holds any energy is only partly filled, so it is omitted.
    band_count = int(np.flatnonzero((records["spectrum"][is_valid] > SPECTRUM_FLOOR_DB).any(axis=0)).max(initial=1))
    levels = records["spectrum"][:, :band_count] + records["indicators"][:, [OVERALL]]
    levels[~is_valid] = np.nan
    for start, stop in zip(history.interval_starts, [*history.interval_starts[1:], None], strict=True):
        baseline = levels[start:stop][history.assessment.in_baseline[start:stop]]
        levels[start:stop] -= compute_median(baseline, axis=0) if len(baseline) else np.nan
    starts = axis.get_group_starts(MAX_COLUMN_COUNT)
    increases = np.array([compute_median(levels[rows], axis=0) for rows in np.split(axis.rows, starts[1:])])
    if len(starts) < 2 or np.isnan(increases).all():
        return None
    return {
        "channel": history.measurements.channels[column],
        "codes": np.nan_to_num(increases.clip(0, 254).round(), nan=255).astype(np.uint8).tobytes(),
        "x": axis.positions[starts].tolist(),
        "bandHz": SPECTRUM_EDGES_HZ[[0, band_count]].tolist(),
        "maxDb": MAX_INCREASE_DB,
    }


def _iterate_recordings(status: MachineStatus, column: int, is_reduced: bool) -> Iterator[dict[str, Any]]:
    """Read the latest recording and that of the first warning again, each with one from the baseline to compare."""
    history = status.history
    is_readable = history.assessment.is_valid[:, column] & ~history.is_deleted
    rows = np.flatnonzero(is_readable)
    if not len(rows):
        return
    earlier_rows = rows[:-1][rows[:-1] >= history.interval_starts[-1]]
    baseline_rows, baseline = earlier_rows[history.assessment.in_baseline[earlier_rows]].tolist(), None
    if baseline_rows and (evidence := _read_evidence(history, median_low(baseline_rows), column, None, is_reduced)):
        envelope = evidence["envelope"]
        baseline = {"velocity": evidence["velocity"], "envelope": envelope and envelope["spectrum"]}
    selection = [("Latest", int(rows[-1]), history.get_component(column))]
    row = history.onset_row if column == status.column and not is_reduced else None
    if row is not None and row != rows[-1] and is_readable[row]:
        selection.append(("First warning", row, None))
    for title, row, fault in selection:
        if evidence := _read_evidence(history, row, column, fault, is_reduced):
            name = f"{title}, channel {history.measurements.channels[column]}"
            yield {"name": name, "label": history.format_time(row), "evidence": evidence, "baseline": baseline}


def _read_evidence(
    history: History, row: int, column: int, fault: str | None, is_reduced: bool
) -> dict[str, Any] | None:
    setup, index = history.setups[row], history.measurements.get_channel_index(row, column)
    with suppress(InputError):  # The file was moved or changed after it was measured.
        channels = setup.open_file(history.files[row])
        stream, machine = channels.streams[index], setup.machines[index % len(setup.machines)]
        with suppress(InputError):  # The machine's notes already say that its tachometer gave no speed.
            machine = machine.with_tachometer(channels.tachometer, stream.length / stream.sample_rate)
        meter = ChannelMeter(stream, machine, setup.get_arguments(index))
        for block in stream.iterate_blocks():
            meter.add_block(block)
        evidence = meter.compute_evidence(Diagnosis(history.files[row], fault))
        return encode_evidence(evidence, unit=meter.unit, fault=fault, is_reduced=is_reduced)
    return None


def _create_levels_table(history: History) -> tuple[list[str], list[list[str]]]:
    titles = {"velocity": "mm/s", "zone": "zone", "rms": "RMS", "peak": "peak", "unit": "unit"}
    titles |= {"crest_factor": "crest", "kurtosis": "kurtosis"}
    levels, names = history.latest_levels, history.measurements.channels
    keys = [key for key in titles if any(values.get(key) for values in levels.values())]
    rows = [[names[column], *(_format_cell(values.get(key)) for key in keys)] for column, values in levels.items()]
    return ["channel", *(titles[key] for key in keys)], rows


def _format_cell(value: float | str | None) -> str:
    return f"{value:.3g}" if isinstance(value, float) else value or ""
