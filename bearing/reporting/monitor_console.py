"""Print machines' states as a table, as JSON or as CSV."""

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bearing.monitoring.alarms import OK
from bearing.monitoring.conditions import format_duration
from bearing.monitoring.history import History
from bearing.monitoring.indicators import get_component_name
from bearing.monitoring.states import STATES
from bearing.monitoring.status import ChannelStatus, MachineStatus
from bearing.monitoring.thresholds import DAY_SECONDS
from bearing.utils.console import print_message, print_note, print_table
from bearing.utils.filesystem import format_csv

STATES_BY_URGENCY = ("danger", "alert", "watch", "unusable", "baseline", "stopped", "ok")
STYLES = {"danger": "bold red", "alert": "bold red", "watch": "bold yellow", "ok": "bold green"}
MAX_TRANSITION_COUNT = 12
BASELINE_FLAWS = {"baseline_fault": "damaged", "baseline_impacts": "impacting"}


def sort_by_urgency(statuses: Sequence[MachineStatus]) -> list[MachineStatus]:
    """Sort the most urgent machine first, and among equals the one with the largest increase."""
    return sorted(
        statuses,
        key=lambda status: (
            STATES_BY_URGENCY.index(status.history.priority_state),
            -max((rise.decibels for rise in status.rises), default=0),
        ),
    )


def print_statuses(statuses: Sequence[MachineStatus], output_format: str) -> None:
    """Print the machines and their notes. With `json` and `csv`, the notes go to standard error."""
    if output_format == "json":
        print(json.dumps([status.plain() for status in statuses], check_circular=False))
    elif output_format == "csv":
        rows = [row for status in statuses for row in _iterate_csv_rows(status)]
        sys.stdout.buffer.write(format_csv(rows).encode(errors="replace"))
    elif len(statuses) > 1:
        print_table(*create_ranking_table(statuses))
    else:
        history = statuses[0].history
        print_message(
            f"{history.machine}: {history.state} {format_state_start(history)}",
            style=STYLES.get(history.priority_state, "bold"),
        )
        for title, text in format_summary(statuses[0]).items():
            print_message(f"  {title + ':':<11} {text}")
        print_table(*create_transition_table(history))
    for note in dict.fromkeys(
        note for status in statuses for note in status.notes if output_format != "table" or note != status.advice
    ):
        names = ", ".join(status.machine for status in statuses if note in status.notes)
        print_note(f"{names}: {note}" if len(statuses) > 1 else note, output_format)


def format_state_start(history: History) -> str:
    """Format the start of the present state, such as `since 2025-04-21 06:00`."""
    start = history.format_time(history.find_state_start())
    if flaw := _get_baseline_flaw(history):
        if history.state == "watch":
            return f"(levels ok since {start}, but already {flaw} in its baseline)"
        return f"since {history.format_time(history.state_start_row)}, but already {flaw} in its baseline"
    suffix = f", after {history.warning}" if history.warning not in (None, history.state) else ""
    return f"since {history.format_time(history.state_start_row)}{suffix}"


def _get_baseline_flaw(history: History) -> str:
    condition = None if history.alarm else history.find_condition("watch")
    return BASELINE_FLAWS.get(condition.code, "") if condition else ""


def format_location(history: History) -> str:
    """Format the channel in alarm and its damaged component, such as `channel 0, outer race`."""
    channel, part = history.channel, history.part
    return ", ".join(filter(None, [channel and f"channel {channel}", part and get_component_name(part)]))


def format_other_channels(status: MachineStatus) -> str:
    """Format the warnings of the channels besides the reported one, such as `channel 3 alert, rolling elements`."""
    return "; ".join(
        f"channel {name} {channel.warning}" + (f", {get_component_name(channel.part)}" if channel.part else "")
        for name, channel in status.channels.items()
        if channel.warning and name != status.channel
    )


def format_next_measurement(status: MachineStatus) -> str:
    """Format when to measure again, such as `within 7 days of the latest recording`."""
    seconds = round(status.measure_again_days * DAY_SECONDS / 60) * 60
    return f"again within {format_duration(seconds)} of the latest recording" if seconds else "again now"


def _format_evidence(channel: ChannelStatus) -> str:
    return ", ".join(channel.evidence).replace("_", " ")


def format_age(history: History) -> str:
    """Format the age of the newest file, such as `213 days old, overdue`."""
    if not (recency := history.recency):
        return "age unknown"
    if recency.age_seconds < 0 and recency.is_overdue:
        return "dated in the future"
    return f"{format_duration(recency.age_seconds)} old{', overdue' * recency.is_overdue}"


def format_summary(status: MachineStatus) -> dict[str, str]:
    """Format the summary fields by title, without the empty ones."""
    history = status.history
    count = int(history.is_listed.sum())
    latest = history.format_time(history.latest_row)
    fields = {
        "Next": status.advice,
        "Measure": format_next_measurement(status),
        "Where": format_location(history),
        "Evidence": _format_evidence(status.channels[history.channel]) if history.channel is not None else "",
        "Also": format_other_channels(status),
        "Changed": "; ".join(
            f"{change.name} by {change.decibels:+.1f} dB on channel {change.channel} "
            f"since {history.format_time(change.row)}"
            for change in status.changes
        ),
        "Onset": ""
        if history.onset_row is None or _get_baseline_flaw(history)
        else f"first warning at {history.format_time(history.onset_row)}",
        "What rose": ", ".join(map(str, status.rises[:3])),
        "Growth": str(status.growth or ""),
        "Velocity": status.severity,
        "Latest": f"{latest} ({format_age(history)}), of {count:,} recording{'s' * (count > 1)}",
    }
    return {title: text for title, text in fields.items() if text}


def create_ranking_table(statuses: Sequence[MachineStatus]) -> tuple[list[str], list[list[str]]]:
    """Create the header and the rows of a table with one row for each machine."""
    rows = []
    for status in statuses:
        history = status.history
        state = history.state
        if history.priority_state != state:
            state += f" ({_get_baseline_flaw(history) or history.warning})"
        rows.append(
            [
                history.machine,
                state,
                history.format_time(history.state_start_row),
                format_age(history),
                "; ".join(filter(None, [format_location(history), format_other_channels(status)])),
                status.advice,
            ]
        )
    return ["machine", "state", "since", "newest file", "where", "next"], rows


def create_transition_table(history: History) -> tuple[list[str], list[list[str]]]:
    """Create the header and rows of the latest changes of state, channel or part, without past stops and failures."""
    assessment, names = history.assessment, [*history.measurements.channels, ""]
    parts = np.array([part or "" for part in history.parts])
    rows = np.flatnonzero(assessment.is_compared.any(axis=1) | assessment.in_baseline)
    states = np.where(assessment.in_baseline & (assessment.alarms == OK), STATES.index("baseline"), assessment.alarms)
    is_changed = np.ones(len(rows), bool)
    is_changed[1:] = np.any(
        [values[rows[1:]] != values[rows[:-1]] for values in (states, assessment.sources, parts)], axis=0
    )
    transitions = [(row, STATES[states[row]]) for row in rows[is_changed]]
    if history.state in ("stopped", "unusable") or (
        history.state != history.recording_state and not _get_baseline_flaw(history)
    ):
        transitions = sorted([*transitions, (history.state_start_row, history.state)])
    cells = [
        [history.format_time(row), state, names[assessment.sources[row]], str(parts[row])] for row, state in transitions
    ]
    return ["from", "state", "channel", "part"], cells[-MAX_TRANSITION_COUNT:]


def _iterate_csv_rows(status: MachineStatus) -> Iterator[dict[str, Any]]:
    summary = {"machine_state": status.state, "machine_age_days": status.age_days}
    for entry in status.recordings:
        levels = {
            f"{name}_{channel}": value for channel, values in entry["levels"].items() for name, value in values.items()
        }
        states = {f"state_{channel}": state for channel, state in entry["channel_states"].items()}
        cells = {key: value for key, value in entry.items() if key not in ("levels", "channel_states")}
        yield {"machine": status.machine} | cells | levels | states | summary
