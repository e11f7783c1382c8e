"""List, select and label the recordings that the `data` settings specify."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bearing.config.schema import DataConfig
from bearing.datasets.entries import RecordingEntry, format_value, require_columns
from bearing.utils.errors import InputError

DEMO_SAMPLE_RATE_HZ = 12_000.0
UNLABELLED = ""


def list_labelled_entries(data: DataConfig, cache: Path) -> list[RecordingEntry]:
    """List the recordings that ``data.select`` and ``data.classes`` select.

    Parameters
    ----------
    data : DataConfig
        The source, the selection and the class definitions.
    cache : Path
        The cache directory, which receives downloads.

    Returns
    -------
    list of RecordingEntry
        With the class in the column ``label``, or `UNLABELLED` where the row has none.
    """
    entries = _list_source_entries(data, cache)
    selections = [data.select, *data.classes.values()]
    require_columns(entries, [column for selection in selections for column in selection])
    if not data.classes:
        require_columns(entries, data.label)
    entries = [entry for entry in entries if _matches_selection(entry.columns, data.select)]
    labels = [_get_label(entry, data) for entry in entries]
    if empty_classes := [str(name) for name in data.classes if str(name) not in labels]:
        raise InputError(f"No recording matches the class {empty_classes[0]!r}. Check data.classes and data.select.")
    if not entries:
        raise InputError(f"No recording matches data.select={data.select}.")
    if not any(labels):
        raise InputError(f"No recording has a value in the column {' or '.join(data.label)}.")
    return [
        dataclasses.replace(entry, columns={**entry.columns, "label": label})
        for entry, label in zip(entries, labels, strict=True)
        if label is not None
    ]


def _list_source_entries(data: DataConfig, cache: Path) -> list[RecordingEntry]:
    # The sources have different dependencies, so only the selected one is imported.
    if data.simulated:
        from bearing.datasets.simulated import list_demo_entries, list_machine_entries

        if data.name == "simulated_machines":
            return list_machine_entries(recordings=data.recordings, seed=data.draw)
        rate = data.sample_rate or DEMO_SAMPLE_RATE_HZ
        return list_demo_entries(recordings=data.recordings, seconds=data.seconds, sample_rate=rate, seed=data.draw)
    if data.name == "cwru" and not data.manifest:
        from bearing.datasets.cwru import list_cwru_entries

        return list_cwru_entries(
            root=Path(data.root) if data.root else None, downloads=cache / "downloads", draw=data.draw
        )
    if data.name == "public":
        from bearing.datasets.public import list_public_entries

        return list_public_entries(str(data.dataset), root=data.root, cache=cache, channel=data.channel)

    from bearing.datasets.files import list_directory_entries, list_manifest_entries

    list_entries = list_manifest_entries if data.manifest else list_directory_entries
    return list_entries(Path(data.manifest or data.root or ""), **data.get_read_arguments())


def _matches_selection(columns: Mapping[str, Any], selection: Mapping[str, Any]) -> bool:
    return all(
        format_value(columns.get(column)) in map(format_value, allowed if isinstance(allowed, list) else [allowed])
        for column, allowed in selection.items()
    )


def _get_label(entry: RecordingEntry, data: DataConfig) -> str | None:
    """Return the entry's class, or None if it matches none of ``data.classes``."""
    if data.classes:
        names = [str(name) for name, selection in data.classes.items() if _matches_selection(entry.columns, selection)]
        if len(names) > 1:
            raise InputError(f"{entry.name} matches more than one of data.classes: {', '.join(names)}.")
        return names[0] if names else None
    return "_".join(format_value(entry.columns[column]) for column in data.label if column in entry.columns)
