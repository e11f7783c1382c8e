"""Output for a scheduler: what changed since the last run, and a row for each machine that needs work."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bearing.monitoring.indicators import get_component_name
from bearing.monitoring.status import MachineStatus
from bearing.reporting.monitor_console import format_age, format_next_measurement
from bearing.utils.console import print_note, print_warning
from bearing.utils.filesystem import format_csv, write_json

PRIORITIES = {"danger": 1, "alert": 2, "watch": 3, "unusable": 4, "overdue": 4}
NO_WORK = max(PRIORITIES.values()) + 1
COLUMNS = ("priority", "machine", "state", "change", "location", "finding", "action", "since", "previous_state")


class Snapshot(NamedTuple):
    """What one run reported about a machine."""

    state: str
    """The standing warning, or else `overdue`, or else the machine's state."""
    location: str

    @classmethod
    def from_status(cls, status: MachineStatus) -> "Snapshot":
        recency = status.history.recency
        state = status.warning or ("overdue" if recency and recency.is_overdue else status.state)
        locations = [(status.channel, status.part)] if status.channel is not None else []
        locations += [
            (name, channel.part)
            for name, channel in status.channels.items()
            if channel.warning and name != status.channel
        ]
        return cls(state, "; ".join(_format_location(*location) for location in locations))

    @property
    def priority(self) -> int:
        return PRIORITIES.get(self.state, NO_WORK)

    def __str__(self) -> str:
        return f"{self.state} ({self.location})" if self.location else self.state


class Comparison(NamedTuple):
    """A machine's status beside that of the last run. `previous` is None if there was none."""

    status: MachineStatus
    current: Snapshot
    previous: Snapshot | None

    @property
    def change(self) -> str:
        """`new`, `worse`, `better`, `changed` or `unchanged`."""
        if self.previous == self.current:
            return "unchanged"
        if not self.previous or self.previous.priority == NO_WORK > self.current.priority:
            return "new"
        if self.previous.priority == self.current.priority:
            return "changed"
        return "worse" if self.current.priority < self.previous.priority else "better"


class RunLog:
    """The snapshots of one machine's last runs, in a file beside its archive.

    Each output format has its own entry, so that a look at the table does not hide a change from a scheduled worklist.
    A missing or damaged file counts as no earlier run, which reports all outstanding work as new.

    Parameters
    ----------
    archive_path : Path or None
        The machine's archive. With None, nothing is read or stored.
    output_format : str
    """

    def __init__(self, archive_path: Path | None, output_format: str) -> None:
        self.path, self.output_format = archive_path and archive_path.with_suffix(".last-run.json"), output_format
        self.snapshots: dict[str, Snapshot] = {}
        if self.path:
            with suppress(OSError, ValueError, TypeError, AttributeError):
                self.snapshots = {key: Snapshot(*value) for key, value in json.loads(self.path.read_bytes()).items()}

    def compare_status(self, status: MachineStatus) -> Comparison:
        """Compare with the last run in this format, or else with the last in any format."""
        previous = self.snapshots.get(self.output_format, self.snapshots.get("latest"))
        return Comparison(status, Snapshot.from_status(status), previous)

    def store_snapshot(self, snapshot: Snapshot) -> None:
        """Store this run's snapshot. An unwritable directory is skipped, since the archive's note reports it."""
        snapshots = self.snapshots | {self.output_format: snapshot, "latest": snapshot}
        if self.path and snapshots != self.snapshots:
            with suppress(OSError):
                write_json(self.path, snapshots)


def print_changes(comparisons: Sequence[Comparison], output_format: str) -> None:
    """Print a line for each machine that changed since the last run. Except in a table, they go to standard error."""
    for status, current, previous in comparisons:
        if previous and previous != current:
            line = f"Since the last run, {status.machine} went from {previous} to {current}."
            print_note(line, output_format, style="bold")


def print_worklist(comparisons: Sequence[Comparison]) -> None:
    """Print CSV with a row for each machine that needs work, by priority. The notes go to standard error."""
    rows = []
    for comparison in sorted(comparisons, key=lambda comparison: comparison.current.priority):
        status, current, previous = comparison
        if current.priority != NO_WORK:
            action = f"{status.advice} Measure {format_next_measurement(status)}."
            since = status.history.format_time(status.history.state_start_row)
            cells: list[object] = [current.priority, status.machine, current.state, comparison.change, current.location]
            cells += _format_finding(status), action, since, previous.state if previous else ""
            rows.append(dict(zip(COLUMNS, cells, strict=True)))
    sys.stdout.buffer.write((format_csv(rows) if rows else ",".join(COLUMNS) + "\r\n").encode(errors="replace"))
    for status, _, _ in comparisons:
        for note in status.notes:
            print_warning(f"{status.machine}: {note}", style="yellow")


def _format_location(channel: str, part: str | None) -> str:
    return f"channel {channel}, {get_component_name(part)}" if part else f"channel {channel}"


def _format_finding(status: MachineStatus) -> str:
    history = status.history
    channels = [channel for channel in status.channels.values() if channel.warning]
    findings = [f"defect of the {get_component_name(channel.part)}" for channel in channels if channel.part]
    findings += [sign.replace("_", " ") for channel in channels if not channel.part for sign in channel.evidence]
    findings += [f"increase in {rise}" for rise in status.rises[:2]]
    if history.has_zone_alarm:
        findings.append(status.severity)
    findings += [condition.code.replace("_", " ") for condition in status.conditions if condition.code != "overdue"]
    if history.recording_state == "unusable" or history.assessment.is_failed[history.latest_row].any():
        findings.append(history.describe_failure(history.latest_row).removesuffix("."))
    if history.recency and history.recency.is_overdue:
        findings.append(f"the newest file is {format_age(history)}")
    return "; ".join(dict.fromkeys(findings)) or "an earlier increase, which has since fallen"
