"""Cache a machine's measurements and predictions, so that a later run reads only new or changed files."""

import hashlib
import json
import math
import os
import re
import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from bearing.data.cache import ArrayCache, compute_code_digest
from bearing.io.tabular.cells import UNIT
from bearing.monitoring.machines import MachineFiles
from bearing.monitoring.measurements import RECORD, ChannelLayout, measure_file
from bearing.utils.filesystem import atomic_write
from bearing.utils.parallel import map_parallel

ProgressCallback = Callable[[str, int, int], None]
"""Receives a description, the completed count and the total count."""

_UNIT_SUFFIX = re.compile(r"(?<=.)(?:[\[(]([^\[(]*)[\])]|[_ ](?:m?g|m?V|[mc]?m/s\S*))$", re.IGNORECASE)


@dataclass(frozen=True)
class Measurements:
    """A machine's measurements. `records` is (files, channels) of `RECORD`, and NaN where a channel is absent."""

    channels: list[str]
    records: np.ndarray
    columns: dict[ChannelLayout, list[int]]
    """For each layout, the indices of its channels in `channels`."""
    layouts: list[ChannelLayout]
    times: list[str]
    errors: list[str]
    stamps: list[str]
    file_times: np.ndarray
    """Shape (files, 2): the modification time and the change time, in seconds since 1970. NaN for a missing file."""

    def get_channel_index(self, row: int, column: int) -> int:
        """Get the index, within one file, of the machine's channel `column`."""
        return self.columns[self.layouts[row]].index(column)

    def reorder_files(self, order: list[int]) -> "Measurements":
        if order == list(range(len(order))):
            return self
        lists = ([values[index] for index in order] for values in (self.layouts, self.times, self.errors, self.stamps))
        return Measurements(self.channels, self.records[order], self.columns, *lists, self.file_times[order])  # type: ignore[arg-type, call-arg]

    def get_file_records(self, row: int) -> np.ndarray:
        """Get one file's records, in the order of its own channels."""
        return self.records[row].take(self.columns[self.layouts[row]])


class MeasurementCache:
    """One machine's cache entry. With `directory` None, nothing is stored."""

    def __init__(self, directory: Path | None, machine: MachineFiles) -> None:
        self.machine = machine
        # Other channels or units get a separate entry, so that two scheduled jobs do not evict each other.
        key = [
            "monitor",
            compute_code_digest("monitoring", "inference", "vibration"),
            machine.origin,
            machine.setups[0].key,
        ]
        self.path = directory and ArrayCache(directory).get_path(key, ".npz")
        self.predictions: dict[str, list[str]] = {}
        self.files_read = 0
        self._stamps: list[str] = []
        self._times: list[str] = []
        self._layouts: list[ChannelLayout] = []
        self._records = np.empty(0, RECORD)
        self._saved: tuple[list[str], dict[str, list[str]]] = ([], {})
        if self.path:
            self._load_entries(self.path)

    def measure_files(self, progress: ProgressCallback) -> Measurements:
        """Measure the files that are not cached. The completed ones are stored even after an interrupt."""
        files, setups = self.machine.files, self.machine.setups
        digest = cache(lambda setup: hashlib.sha256(setup.key.encode()).hexdigest()[:16])
        stamps: list[str] = []
        file_times: list[float] = []
        for file, label, setup in zip(files, self.machine.labels, setups, strict=True):
            try:
                status = os.stat(file)  # noqa: PTH116 (a Path costs more than the call)
            except (OSError, ValueError):
                status = None
            stamps.append(_format_stamp(status, label, digest(setup)) if status else "")
            file_times += (status.st_mtime, status.st_ctime) if status else (math.nan, math.nan)
        index_by_stamp = {stamp: index for index, stamp in enumerate(self._stamps) if stamp}
        entry_indices = [index_by_stamp.get(stamp, -1) for stamp in stamps]
        new_indices = [index for index, entry_index in enumerate(entry_indices) if entry_index < 0]
        errors, records = [""] * len(files), bytearray(self._records)
        layouts: dict[ChannelLayout, ChannelLayout] = {}
        self._records = np.empty(0, RECORD)
        jobs = [(files[index], setups[index]) for index in new_indices]
        try:
            for index, result in zip(new_indices, map_parallel(measure_file, jobs, may_fork=True), strict=True):
                # An error may come from a missing library or a lost connection, so it is not cached.
                self._stamps.append("" if result.error else stamps[index])
                self._times.append(result.time)
                records += result.records
                self._layouts.append(layouts.setdefault(result.layout, result.layout))
                entry_indices[index], errors[index] = len(self._stamps) - 1, result.error
                self.files_read += 1
                progress(f"Reading {self.machine.name}", self.files_read, len(new_indices))
        finally:
            self._retain_entries(
                [entry_index for entry_index in entry_indices if entry_index >= 0], np.frombuffer(records, RECORD)
            )
            del records
            self._save_entries()
        table = group_by_channel(self._layouts, self._records)
        return Measurements(*table, self._layouts, self._times, errors, stamps, np.reshape(file_times, (-1, 2)))

    def store_predictions(self, predictions: dict[str, list[str]]) -> None:
        self.predictions = self.predictions | predictions
        self._save_entries()

    def _save_entries(self) -> None:
        if not self.path or self._saved == (self._stamps, self.predictions):
            return
        layout_indices = {layout: index for index, layout in enumerate(set(self._layouts))}
        text = json.dumps([self._stamps, self._times, list(layout_indices), self.predictions])
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self.path) as file:  # Of two concurrent runs, the last write wins. Both are valid.
            layouts = np.array([layout_indices[layout] for layout in self._layouts], int)
            np.savez(file, text=np.frombuffer(text.encode(), np.uint8), layouts=layouts, records=self._records)
        self._saved = list(self._stamps), self.predictions

    def _load_entries(self, path: Path) -> None:
        try:
            with path.open("rb") as file, np.load(file) as entry:
                stamps, times, layouts, predictions = json.loads(entry["text"].tobytes())
                layout_indices, records = entry["layouts"].tolist(), entry["records"]
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            return
        layouts = [ChannelLayout(*map(tuple, layout)) for layout in layouts]
        self._stamps, self._times, self._records, self.predictions = stamps, times, records, predictions
        self._layouts, self._saved = [layouts[index] for index in layout_indices], (list(stamps), predictions)

    def _retain_entries(self, entry_indices: list[int], records: np.ndarray) -> None:
        """Retain the entries at `entry_indices`, in that order, and drop the others."""
        counts = np.array([len(layout.channels) for layout in self._layouts], int)
        starts, counts = (np.cumsum(counts) - counts)[entry_indices], counts[entry_indices]
        self._records = records.take(np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum()))
        self._stamps, self._times = [self._stamps[i] for i in entry_indices], [self._times[i] for i in entry_indices]
        self._layouts = [self._layouts[i] for i in entry_indices]


def group_by_channel(
    layouts: Sequence[ChannelLayout], records: np.ndarray
) -> tuple[list[str], np.ndarray, dict[ChannelLayout, list[int]]]:
    """Align the files' channels.

    Parameters
    ----------
    layouts : sequence of ChannelLayout
        One for each file.
    records : ndarray of RECORD
        One for each channel of each file, concatenated.

    Returns
    -------
    channels, records, columns
        The first three fields of `Measurements`.
    """
    columns = _assign_columns(layouts)
    names: dict[int, str] = {}
    for layout, layout_columns in columns.items():
        names = dict(zip(layout_columns, layout.channels, strict=True)) | names
    if names and all(layout_columns == sorted(names) for layout_columns in columns.values()):
        return [names[column] for column in sorted(names)], records.reshape(-1, len(names)), columns
    blank = np.zeros((), RECORD)
    for name in ("indicators", "levels", "sample_rate", "seconds", "rpm"):
        blank[name] = np.nan
    table = np.full((len(layouts), max(1, len(names))), blank)
    rows = np.repeat(np.arange(len(table)), [len(layout.channels) for layout in layouts])
    table[rows, np.array([column for layout in layouts for column in columns[layout]], int)] = records
    return [names[column] for column in sorted(names)] or [""], table, columns


def _assign_columns(layouts: Sequence[ChannelLayout]) -> dict[ChannelLayout, list[int]]:
    """Assign each layout's channels to the machine's columns, by name."""
    keys = {layout: _normalize_names(layout.channels) for layout in dict.fromkeys(layouts)}
    spellings = set(keys.values()) - {()}
    if 2 * len(spellings) > len(layouts) and len(spellings) > 2:  # As X097_DE and X098_DE, names do not recur.
        return {layout: list(range(len(names))) for layout, names in keys.items()}
    columns: dict[tuple[str, int], int] = {}
    return {
        layout: [
            columns.setdefault((name, names[:index].count(name)), len(columns)) for index, name in enumerate(names)
        ]
        for layout, names in keys.items()
    }


def _normalize_names(names: Sequence[str]) -> tuple[str, ...]:
    """Drop case, separators and units, so that `ax`, `AX` and `ax (g)` are one channel, unless one file has two."""
    keys = []
    for name in names:
        suffix = _UNIT_SUFFIX.search(name)
        is_unit = suffix and (not suffix[1] or "/" in suffix[1] or UNIT.fullmatch(suffix[1]))
        keys.append(re.sub(r"[\s_.]", "", name[: suffix.start()] if suffix and is_unit else name).casefold())
    return tuple(key if keys.count(key) == 1 else name for key, name in zip(keys, names, strict=True))


def _format_stamp(status: os.stat_result, label: str, settings: str) -> str:
    """Format a key that changes with a file's content, as git's index does. Empty if the file is too new."""
    # A file that is written again within one tick of its file system's clock keeps its times.
    tick = 0.02 if status.st_mtime_ns % 10**9 else 2
    if abs(time.time() - max(status.st_mtime, status.st_ctime)) < tick:
        return ""
    return f"{label} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} {settings}"
