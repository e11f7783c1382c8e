"""The recordings of the Case Western Reserve University (CWRU) Bearing Data Center."""

import csv
import os
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bearing.datasets.download import fetch_file
from bearing.datasets.entries import RecordingEntry
from bearing.io import Recording
from bearing.utils.errors import InputError
from bearing.utils.filesystem import get_sidecar_path
from bearing.utils.ownership import compute_file_digest
from bearing.vibration.geometry import FAULTS

URL = "https://engineering.case.edu/sites/default/files"
SENSORS = {"drive_end": "DE", "fan_end": "FE"}
BEARINGS = {"drive_end": "6205", "fan_end": "6203"}
FAULT_SIZES_MIL = (7, 14, 21)
# Smith and Randall (2015) report these as clipped.
CLIPPED_FILES = {191, 214, 215, 228, 229, 236, 237}
# Their fan-end channel is a scaled copy of the drive-end channel.
DUPLICATE_CHANNEL_FILES = {189, 201, 213, 226, 238}
# These have one sensor, and a bearing from another manufacturer.
OTHER_MANUFACTURER_FILES = range(3001, 3009)


def read_catalogue() -> list[dict[str, Any]]:
    """Read the metadata and checksum of each of the 161 files. Empty cells are omitted."""
    with Path(__file__).with_suffix(".csv").open() as file:
        return [
            {column: int(text) if text.isdigit() else text for column, text in row.items() if text}
            for row in csv.DictReader(file)
        ]


def list_cwru_entries(*, root: Path | None, downloads: Path, draw: int = 0) -> list[RecordingEntry]:
    """List an entry for every file and sensor. A file is located or downloaded only when its entry is used.

    Parameters
    ----------
    root : Path or None
        A directory with the original files, or None to download them.
    downloads : Path
        The directory for downloaded files.
    draw : int, default 0
        Seeds the selection of the test bearings in the column ``unseen_part``.

    Returns
    -------
    list of RecordingEntry
    """
    catalogue = read_catalogue()
    entries = []
    for row in catalogue:
        number = row["number"]
        locate_file = partial(_locate_file, number, row["sha256"], root, downloads)
        for sensor in SENSORS:
            if sensor == "fan_end" and (number in DUPLICATE_CHANNEL_FILES or number in OTHER_MANUFACTURER_FILES):
                continue
            columns = _create_columns(row, sensor, catalogue) | {"file": str((root or downloads) / f"{number}.mat")}
            read = partial(_read_sensor, locate_file, number, sensor, row["sample_rate"])
            fingerprint = partial(_compute_fingerprint, locate_file, row, sensor)
            entries.append(RecordingEntry(f"{number}.mat {sensor}", columns, read, fingerprint))
    return _add_unseen_bearing_split(entries, draw)


def list_downloaded_files(downloads: Path) -> Iterator[Path]:
    """Yield the files in `downloads` that match the catalogue's names and checksums, and their sidecar files."""
    for row in read_catalogue():
        path = downloads / f"{row['number']}.mat"
        yield from filter(Path.is_file, (get_sidecar_path(path, "partial"), get_sidecar_path(path, "lock")))
        if path.is_file() and not path.is_symlink() and compute_file_digest(path) == row["sha256"]:
            yield path


def _create_columns(row: dict[str, Any], sensor: str, catalogue: list[dict[str, Any]]) -> dict[str, Any]:
    columns = {column: value for column, value in row.items() if column != "sha256"}
    # All loads and outer-race positions of a fault share one physical bearing.
    identity = [row[column] for column in ("location", "fault", "size_mil") if column in row]
    columns |= {
        "label": row["fault"],
        "recording": f"{row['number']}.mat",
        "sensor": sensor,
        "sensor_fault": row["fault"] if row.get("location") == sensor else "normal",
        "bearing_id": "_".join(map(str, identity)),
        "usual": _is_in_standard_subset(row, catalogue),
        "clipped": row["number"] in CLIPPED_FILES,
    }
    if row["number"] not in OTHER_MANUFACTURER_FILES:
        columns["bearing"] = BEARINGS[sensor]
    return columns


def _is_in_standard_subset(row: dict[str, Any], catalogue: list[dict[str, Any]]) -> bool:
    """Accept healthy files and 7 to 21 mil faults at 12 kHz; outer-race faults at 6 o'clock, or else at 3."""
    if row["fault"] == "normal":
        return True
    if row["sample_rate"] != 12000 or row["size_mil"] not in FAULT_SIZES_MIL:
        return False
    if row.get("position") != 3:
        return row.get("position", 6) == 6
    keys = ("sample_rate", "location", "size_mil", "load_hp")
    return not any(other.get("position") == 6 and all(other[key] == row[key] for key in keys) for other in catalogue)


def _add_unseen_bearing_split(entries: list[RecordingEntry], seed: int) -> list[RecordingEntry]:
    """Add ``unseen_part``, which holds out one size of each fault at each end, and one sensor's healthy signals."""
    generator = random.Random(seed)
    test_bearings = {f"{end}_{fault}_{generator.choice(FAULT_SIZES_MIL)}" for end in SENSORS for fault in FAULTS}
    test_sensor = generator.choice(list(SENSORS))
    split_entries = []
    for entry in entries:
        columns = dict(entry.columns)
        is_test = columns["bearing_id"] in test_bearings
        is_eligible = columns["sensor_fault"] != "normal" or is_test == (columns["sensor"] == test_sensor)
        if columns["usual"] and columns["fault"] != "normal" and is_eligible:
            columns["unseen_part"] = "test" if is_test else "train"
        split_entries.append(replace(entry, columns=columns))
    return split_entries


def _locate_file(number: int, sha256: str, root: Path | None, downloads: Path) -> Path:
    name = f"{number}.mat"
    if root is None:
        url = f"{os.environ.get('BEARING_CWRU_URL', URL)}/{name}"
        advice = "Try again, or put the files in a directory and pass data.root=DIRECTORY."
        return fetch_file(url, downloads / name, sha256=sha256, advice=advice)
    path = root / name
    if not path.is_file():
        raise InputError(
            f"{path} is missing. Download {URL}/{name}, or omit data.root to download it automatically. "
            "For your own recordings, add data=files."
        )
    if compute_file_digest(path) != sha256:
        raise InputError(
            f"{path} is damaged, or is not CWRU's original: its checksum differs. Download {URL}/{name} "
            "again. To use modified copies, list them in a manifest and pass data.manifest=PATH."
        )
    return path


def _compute_fingerprint(locate_file: partial[Path], row: dict[str, Any], sensor: str) -> str:
    locate_file()  # Verifies the checksum.
    return f"{row['sha256']} {sensor} {row['sample_rate']}"


def _read_sensor(locate_file: partial[Path], number: int, sensor: str, sample_rate: float) -> Recording:
    from scipy.io import loadmat

    path = locate_file()
    variables = loadmat(path)
    suffix = f"_{SENSORS[sensor]}_time"
    candidates = [name for name in variables if name.endswith(suffix)]
    # Some files contain variables with another file's number, in addition or exclusively.
    names = [name for name in candidates if name == f"X{number:03}{suffix}"] or candidates
    if len(names) != 1:
        raise InputError(f"{path} should contain one {sensor} signal, but has {candidates or 'none'}.")
    notes = ("reported as clipped",) if number in CLIPPED_FILES else ()
    return Recording(variables[names[0]].ravel(), float(sample_rate), names[0], notes)
