"""Store each recording's measurements beyond the deletion of its file, so that the baseline and the alarms survive.

The measurement cache can be rebuilt from the files. This archive cannot, so it is stored apart from the cache.
"""

import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from bearing.config.commands import MonitorOptions
from bearing.datasets.files import get_natural_sort_key, list_recording_files
from bearing.monitoring.indicators import SHAFT
from bearing.monitoring.machines import MachineFiles, RecordingSetup
from bearing.monitoring.measurement_cache import Measurements, group_by_channel
from bearing.monitoring.measurements import RECORD, ChannelLayout
from bearing.monitoring.timestamps import strip_date
from bearing.utils.errors import InputError
from bearing.vibration.levels import normalize_unit

FORMAT_VERSION = 1
"""Increase it when `RECORD` or the meaning of an indicator changes, and migrate the older rows."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS recordings (
    id INTEGER PRIMARY KEY, settings TEXT, path BLOB, time TEXT, stamp BLOB, checksum REAL, mtime REAL, ctime REAL,
    UNIQUE (settings, path, time)
);
CREATE TABLE IF NOT EXISTS measurements (id INTEGER PRIMARY KEY, metadata TEXT, records BLOB);
CREATE TABLE IF NOT EXISTS labels (key TEXT PRIMARY KEY, label TEXT) WITHOUT ROWID;
"""
_CELLS = ("time", "repaired")

FileKey = tuple[bytes, str]
"""A file's absolute path and the time stored in it. A recorder may reuse a name for another recording."""


class _Entry(NamedTuple):
    id: int
    settings: str
    path: bytes
    time: str
    stamp: bytes
    checksum: float
    """The sum of the channels' kurtosis, which identifies a recording under another name or scale."""
    mtime: float
    ctime: float


class _File(NamedTuple):
    """One file's items of `MachineFiles` and `Measurements`."""

    path: str
    label: str
    setup: RecordingSetup
    cells: Mapping[str, Any]
    manifest_index: int
    layout: ChannelLayout = ChannelLayout()
    time: str = ""
    error: str = ""
    stamp: str = ""
    file_times: Any = None
    records: bytes = b""
    is_deleted: bool = False


@dataclass(frozen=True)
class RestoredFiles:
    """A machine's present and archived recordings, in natural order.

    `is_deleted` has a flag for each. `note` says what was restored, or why nothing could be archived.
    """

    machine: MachineFiles
    measurements: Measurements
    is_deleted: np.ndarray
    note: str = ""
    has_failed: bool = False


def get_archive_path(origin: str, options: MonitorOptions) -> Path | None:
    """Get the path of a machine's archive, or None with `archive_dir=none`."""
    directory = options.archive_dir or os.environ.get("BEARING_ARCHIVE") or platformdirs.user_state_dir("bearing")
    name = f"machine-{hashlib.sha256(os.fsencode(origin)).hexdigest()[:32]}.sqlite"
    return None if directory == "none" else Path(directory).expanduser() / name


def find_emptied_machines(
    paths: Sequence[str], machines: Sequence[MachineFiles], options: MonitorOptions
) -> list[MachineFiles]:
    """Find the subdirectories of `paths` that have an archive but no recordings, and give each an `error`."""
    origins, emptied = {machine.origin for machine in machines}, []
    for root in (Path(path).expanduser().resolve() for path in paths):
        if not root.is_dir():
            continue
        with os.scandir(root) as entries:  # `Path.glob` takes several times as long on 10,000 files.
            directories = [Path(entry) for entry in entries if entry.is_dir()]
        for directory in directories:
            origin, archive_path = str(directory), get_archive_path(str(directory), options)
            if (
                origin not in origins
                and archive_path
                and os.path.exists(archive_path)  # noqa: PTH110
                and not list_recording_files(origin)
            ):
                error = f"{origin} no longer holds any recordings. Check the recorder, or remove the directory."
                emptied.append(
                    MachineFiles(directory.name, origin, [origin], [""], machines[0].setups[:1], error=error)
                )
    return emptied


def synchronize_archive(machine: MachineFiles, measurements: Measurements, options: MonitorOptions) -> RestoredFiles:
    """Archive the new measurements, and restore those whose files are gone.

    Parameters
    ----------
    machine, measurements
        The files that are listed now, and their measurements in the same order.
    options : MonitorOptions
        Gives `archive_dir`, and the settings that change what is measured.

    Returns
    -------
    RestoredFiles
        A recording that was archived only with other settings is restored with an error and no measurements.
    """
    unchanged = RestoredFiles(machine, measurements, np.zeros(len(machine.files), bool))
    if not (path := get_archive_path(machine.origin, options)):
        return unchanged
    settings = _format_settings(machine, options)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            database.executescript(_SCHEMA)
            database.execute("BEGIN IMMEDIATE")
            entries = _update_entries(database, machine, measurements, settings)
            query = "SELECT metadata, records FROM measurements WHERE id = ?"
            restored = [(entry, *database.execute(query, [entry.id]).fetchone()) for entry in entries]
    except (OSError, sqlite3.Error) as error:
        if os.path.isfile(path) and path.stat().st_size:  # noqa: PTH113 (it returns False where Path raises)
            raise InputError(
                f"{path}: the archive of {machine.name} cannot be used: {error}. It may hold the baseline, "
                "so restore it, or delete it to start again from the present files."
            ) from None
        note = f"Nothing is archived, so deleting old files loses the baseline: {path}: {error}. Give archive_dir=."
        return replace(unchanged, note=note, has_failed=True)
    if not restored:
        return unchanged
    note = f"{len(restored):,} earlier recordings are no longer there. Their measurements still count, from {path}."
    return RestoredFiles(*_merge_measurements(machine, measurements, restored, settings), note)


def synchronize_labels(path: Path | None, labels: Mapping[str, str]) -> dict[str, str]:
    """Add the model's `labels` to the archive at `path`, if there is one, and return all that it holds."""
    if not (path and os.path.isfile(path)):  # noqa: PTH113 (it returns False where Path raises)
        return {}
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            archived = dict(database.execute("SELECT key, label FROM labels"))
            database.executemany("REPLACE INTO labels VALUES (?, ?)", labels.items() - archived.items())
    except sqlite3.Error as error:
        raise InputError(f"{path}: the diagnoses cannot be archived: {error}.") from None
    return archived


def _format_settings(machine: MachineFiles, options: MonitorOptions) -> str:
    """Identify the settings under which measurements are comparable. Without a unit, samples count as g."""
    unit = normalize_unit(options.unit or "g")
    has_speeds = any("rpm" in row for row in machine.rows)
    values = [options.channel, options.sample_rate, unit, options.scale or 1.0, options.tachometer, has_speeds]
    return hashlib.sha256(json.dumps([FORMAT_VERSION, *values]).encode()).hexdigest()[:8]


def _update_entries(
    database: sqlite3.Connection, machine: MachineFiles, measurements: Measurements, settings: str
) -> list[_Entry]:
    """Insert the new and changed files, and return the entries to restore."""
    paths = [machine.root + label for label in machine.labels] if machine.root else machine.files
    stamps = [stamp.encode(errors="surrogatepass") for stamp in measurements.stamps]
    archived = database.execute("SELECT CASE WHEN settings = ? THEN stamp END FROM recordings", [settings]).fetchall()
    archived_stamps = {row[0] for row in archived}
    entries: dict[FileKey, _Entry] = {}
    if archived_stamps <= set(filter(None, stamps)):  # The usual case: every archived file is present and unchanged.
        indices = [index for index, stamp in enumerate(stamps) if stamp not in archived_stamps]
    else:
        indices = list(range(len(stamps)))
        rows = database.execute("SELECT * FROM recordings ORDER BY settings = ?, id", [settings])
        entries = {(row[2], row[3]): _Entry._make(row) for row in rows}
    keys = {index: (os.fsencode(paths[index]), measurements.times[index]) for index in indices}
    checksums = np.nansum(measurements.records["levels"][..., 3], axis=1, dtype=float).tolist()
    # A file that exists but cannot be read now is reported as such, and is not replaced by its entry.
    unreadable, new_checksums, newest_mtime = set(), set(), 0.0
    for (index, key), file_times in zip(keys.items(), measurements.file_times[indices].tolist(), strict=True):
        if measurements.errors[index]:
            unreadable.update([key[0]] * bool(np.isfinite(file_times[0])))
            continue
        entry, stamp = entries.pop(key, None), stamps[index]
        is_same = entry is not None and entry.checksum == checksums[index]
        mtime, ctime = entry[-2:] if entry and is_same else file_times
        newest_mtime = max(newest_mtime, mtime)
        if index < machine.reference_count or (entry and stamp and (entry.settings, entry.stamp) == (settings, stamp)):
            continue
        if not entry:
            new_checksums.add(checksums[index])
        values = [entry.id if entry and entry.settings == settings else None, settings, *key, stamp]
        cursor = database.execute(
            "REPLACE INTO recordings VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [*values, checksums[index], mtime, ctime]
        )
        cells = {name: cell for name, cell in machine.rows[index].items() if name in _CELLS} if machine.rows else {}
        metadata = json.dumps([machine.labels[index], measurements.layouts[index], cells])
        records = measurements.get_file_records(index).tobytes()
        database.execute("REPLACE INTO measurements VALUES (?, ?, ?)", [cursor.lastrowid, metadata, records])

    absent = [entry for entry in entries.values() if entry.path not in unreadable]
    if absent and not machine.rows:
        listed_paths = {key[0] for key in keys.values()}
        absent = [entry for entry in absent if entry.path in listed_paths or not os.path.lexists(entry.path)]
    if absent and machine.is_selection:
        patterns = set(map(_get_name_pattern, paths))
        absent = [entry for entry in absent if _get_name_pattern(os.fsdecode(entry.path)) in patterns]
    # Retention never deletes the newest files, so the user has withdrawn those. Renamed files are still present.
    last_name = cache(lambda: max(map(get_natural_sort_key, paths)))
    withdrawn = {
        entry
        for entry in absent
        if entry.checksum in new_checksums
        or (entry.mtime >= newest_mtime > 0 and get_natural_sort_key(os.fsdecode(entry.path)) > last_name())
    }
    for entry in () if machine.is_selection else withdrawn:  # A selection need not include the newest files.
        selection = "SELECT id FROM recordings WHERE path = ? AND time = ?"
        for table in ("measurements", "recordings"):
            database.execute(f"DELETE FROM {table} WHERE id IN ({selection})", [entry.path, entry.time])
    return [entry for entry in absent if entry not in withdrawn]


def _get_name_pattern(path: str) -> str:
    """Strip the date, or else the last number, from a file's name. One machine's files have the same result."""
    name = os.path.basename(path)  # noqa: PTH119
    return stripped if (stripped := strip_date(name)) != name else re.sub(r"\d+(?=\D*$)", "", name)


def _merge_measurements(
    machine: MachineFiles, measurements: Measurements, restored: list[tuple[Any, ...]], settings: str
) -> tuple[MachineFiles, Measurements, np.ndarray]:
    """Insert the restored recordings. A manifest's row for a missing file is replaced, but keeps its cells."""
    files = [
        _File(
            machine.files[index],
            machine.labels[index],
            machine.setups[index],
            machine.rows[index] if machine.rows else {},
            machine.manifest_indices[index] if machine.rows else -1,
            measurements.layouts[index],
            measurements.times[index],
            measurements.errors[index],
            measurements.stamps[index],
            measurements.file_times[index],
            measurements.get_file_records(index).tobytes(),
        )
        for index in range(len(machine.files))
    ]
    missing = {files[index].path: index for index in np.flatnonzero(np.isnan(measurements.file_times[:, 0]))}
    setup = machine.setups[-1]
    # A speed on the command line holds for all recordings, even if it was not given when they were archived.
    has_fixed_speed = not any("rpm" in row for row in machine.rows) and "tachometer" not in setup.arguments[0]
    fixed_rpm = np.fmax.reduce(measurements.records["rpm"], axis=None)
    for entry, metadata, records in restored:
        path, (label, layout, cells) = os.fsdecode(entry.path), json.loads(metadata)
        label = path.removeprefix(machine.root) if machine.root else label
        layout, error = ChannelLayout(*map(tuple, layout)), ""
        if entry.settings != settings:
            layout, records, error = ChannelLayout(), b"", f"{path}: it was measured with other settings, and is gone."
        elif has_fixed_speed:
            array = np.frombuffer(bytearray(records), RECORD)
            array["indicators"][array["rpm"] != fixed_rpm, SHAFT], array["rpm"] = np.nan, fixed_rpm
            records = array.tobytes()
        file = files[missing[path]] if path in missing else _File(path, label, setup, cells | {"file": path}, -1)
        file = file._replace(
            layout=layout,
            time=entry.time,
            error=error,
            stamp=entry.stamp.decode(errors="surrogatepass"),
            file_times=(entry.mtime, entry.ctime),
            records=records,
            is_deleted=True,
        )
        if path in missing:
            files[missing[path]] = file
        else:
            files.append(file)
    files[machine.reference_count :] = sorted(
        files[machine.reference_count :], key=lambda file: get_natural_sort_key(file.label)
    )

    paths, labels, setups, rows, indices, layouts, times, errors, stamps, file_times, chunks, is_deleted = map(
        list, zip(*files, strict=True)
    )
    machine = replace(machine, files=paths, labels=labels, setups=setups)
    if machine.rows:
        machine = replace(machine, rows=rows, manifest_indices=indices)
    table = group_by_channel(layouts, np.frombuffer(b"".join(chunks), RECORD))
    return machine, Measurements(*table, layouts, times, errors, stamps, np.array(file_times)), np.array(is_deleted)
