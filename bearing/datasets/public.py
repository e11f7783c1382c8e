"""An adapter for the public data sets of the `bearing-datasets` library."""

import hashlib
import json
import re
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from bearing.config.fields import make_unknown_name_error
from bearing.datasets.entries import RecordingEntry
from bearing.io import Recording, create_stream
from bearing.io.errors import add_error_context
from bearing.utils.console import create_progress_bar, print_warning
from bearing.utils.errors import InputError
from bearing.utils.filesystem import atomic_write, format_csv, write_text

MAX_DOWNLOAD_BYTES = 5 * 10**9
"""A larger set must be built with the library's command, which can also download a subset."""

RENAMED_COLUMNS = {"speed_rpm": "rpm", "bpfi": "orders_inner", "bpfo": "orders_outer", "bsf": "orders_ball"}
STORAGE_COLUMNS = ["signal_file", "signal_row_group", "signal_row"]


def list_public_entries(
    name: str, *, root: str | None, cache: Path, channel: str | None = None
) -> list[RecordingEntry]:
    """List an entry for every acceleration signal of a labelled data set.

    Parameters
    ----------
    name : str
        The library's name for the set. It is downloaded and built on first use.
    root : str or None
        The directory of built sets. The default is the library's, or else ``cache/public``.
    cache : Path
        The cache directory.
    channel : str, optional
        The only channel to list. The default is every channel that all classes have.

    Returns
    -------
    list of RecordingEntry
        With the library's columns in addition to this package's.
    """
    dataset = _open_dataset(name, root, cache)
    signals = _list_acceleration_signals(dataset)
    if "run_id" in signals[0]:
        raise InputError(
            f"{name} contains runs to failure, whose snapshots have no labels to train on. "
            f"Use `bearing monitor dataset={name}`."
        )
    channels = {signal["channel"] for signal in signals}
    if channel is not None and channel not in channels:
        raise make_unknown_name_error(f"channel of {name} called", channel, channels)
    # A sensor that only some classes have would leak the label.
    channels_by_label: dict[str, set[str]] = {}
    for signal in signals:
        channels_by_label.setdefault(signal["label"], set()).add(signal["channel"])
    selected = {channel} if channel is not None else channels.intersection(*channels_by_label.values()) or channels
    if channel is None and selected != channels:
        print_warning(f"Skipped the channels that only some classes have: {', '.join(sorted(channels - selected))}.")
    content_hash, credit = dataset.manifest["content_hash"], _format_credit(dataset)
    return [
        RecordingEntry(
            signal["signal_id"],
            signal,
            partial(_read_signal, dataset.path, content_hash, signal),
            partial(str, (content_hash, signal["signal_id"], signal["fs"])),
            credit,
        )
        for signal in signals
        if signal["channel"] in selected
    ]


def create_runs_manifest(name: str, *, root: str | None, cache: Path) -> Path:
    """Export a set's runs to failure to the cache, on first use, as snapshot files and a manifest.

    Parameters
    ----------
    name, root, cache
        As for `list_public_entries`.

    Returns
    -------
    Path
        The manifest, whose ``machine`` column identifies the run.
    """
    dataset = _open_dataset(name, root, cache)
    signals = _list_acceleration_signals(dataset)
    if "run_id" not in signals[0]:
        raise InputError(f"{name} contains no runs to failure. Train on it with data=public data.dataset={name}.")
    print_warning(_format_credit(dataset), style="")
    digest = hashlib.sha256(dataset.manifest["content_hash"].encode() + Path(__file__).read_bytes()).hexdigest()
    manifest = cache / "public_runs" / f"{name}_{digest[:16]}" / "manifest.csv"
    if manifest.is_file():
        return manifest
    manifest.parent.mkdir(parents=True, exist_ok=True)
    snapshots: dict[str, list[dict[str, Any]]] = {}
    for signal in signals:
        snapshots.setdefault(signal["recording_id"], []).append(signal)
    rows = []
    with create_progress_bar() as progress:
        for index, snapshot in enumerate(progress.track(snapshots.values(), description="Copying")):
            file_name = f"snapshot_{index}.npz"
            with atomic_write(manifest.parent / file_name) as file:
                np.savez(file, **{signal["channel"]: _read_samples(dataset, signal) for signal in snapshot})
            rows += [
                {"file": file_name, "machine": signal["run_id"], "time": signal.get("time_s")}
                | {"sample_rate": signal["fs"]}
                | {key: signal.get(key) for key in ("channel", "unit", *RENAMED_COLUMNS.values())}
                for signal in snapshot
            ]
    write_text(manifest, format_csv(rows))
    return manifest


def _open_dataset(name: str, root: str | None, cache: Path) -> Any:
    """Open a set, after building it if necessary."""
    try:
        import bearing_datasets as library
        from bearing_datasets.build import DATASETS_DIR
    except ImportError:
        raise InputError(
            "Public data sets need the bearing-datasets library. Run `pip install bearing-datasets`, "
            "or install this package with its `public` extra."
        ) from None
    directory = Path(root or library.get_root()[0] or cache / "public").expanduser()
    built_names = [manifest.parent.name for manifest in directory.glob("*/manifest.json")]
    if name not in built_names:
        # The library would also accept the path of a definition, and execute its code.
        if name not in library.list_datasets():
            raise make_unknown_name_error("public data set", name, [*library.list_datasets(), *built_names])
        command = f"`bearing-datasets build {name} --root {directory}`"
        size = sum(file["size"] for file in json.loads((DATASETS_DIR / name / "files.lock.json").read_bytes()))
        if size > MAX_DOWNLOAD_BYTES:
            raise InputError(f"{name} is a download of {size / 1e9:.0f} GB. To fetch it, or a subset, run {command}.")
        print_warning(f"Downloading {name} ({size / 1e6:,.0f} MB) from its authors into {directory}.", style="")
        try:
            library.build(name, root=directory)
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"{name} could not be built: {error}. To try again, run {command}.") from None
    return library.open(name, root=directory)


def _format_credit(dataset: Any) -> str:
    title, licence = dataset.manifest["title"] or dataset.name, dataset.manifest["license"]
    return " ".join(f"Data: {title}. Licence: {licence}. Cite: {dataset.cite()}".split())


def _list_acceleration_signals(dataset: Any) -> list[dict[str, Any]]:
    table = dataset.metadata().drop(columns=STORAGE_COLUMNS)
    if "quantity" in table:
        quantities = set(table["quantity"])
        if "acceleration" not in quantities and quantities != {"unknown"}:
            raise InputError(f"{dataset.name} has no acceleration signals, only {', '.join(sorted(quantities))}.")
        table = table[table["quantity"].isin(["acceleration"] if "acceleration" in quantities else quantities)]
    return [_convert_columns(signal) for signal in table.to_dict("records")]


def _convert_columns(signal: dict[str, Any]) -> dict[str, Any]:
    """Add this package's columns to the library's."""
    renamed = {new: signal[old] for old, new in RENAMED_COLUMNS.items() if isinstance(signal.get(old), int | float)}
    recording = signal["recording_id"]
    if "segment" in signal or "chunk" in signal:
        # These sets store long recordings as numbered segments, which a split must not separate.
        recording = re.sub(r"_\d+$", "", recording)
    return (
        {column: value for column, value in signal.items() if (column, value) != ("unit", "unknown")}
        | {column: value for column, value in renamed.items() if value > 0}
        | ({"unit": "g"} if _has_sensitivity(signal) else {})
        | {"label": signal["fault_type"].replace("rolling_element", "ball")}
        | {"recording": str(signal.get("original_recording", recording))}
    )


def _has_sensitivity(signal: dict[str, Any]) -> bool:
    """Test whether the signal is an accelerometer's voltage with a documented sensitivity."""
    return signal.get("quantity") == "acceleration" and signal.get("sensitivity", "none") not in ("none", "unknown")


def _read_samples(dataset: Any, signal: dict[str, Any]) -> Any:
    return dataset.signal(signal["signal_id"], unit="g" if _has_sensitivity(signal) else None)


@cache
def _open_built_dataset(path: Path, content_hash: str) -> Any:
    """Open a set. `content_hash` is only a cache key, so that a rebuilt set is opened again."""
    import bearing_datasets

    return bearing_datasets.Dataset(path)


def _read_signal(path: Path, content_hash: str, signal: dict[str, Any]) -> Recording:
    with add_error_context(signal["signal_id"]):
        stream = create_stream(_read_samples(_open_built_dataset(path, content_hash), signal), signal["fs"])
    return Recording(stream.read().samples, stream.sample_rate, signal["channel"], stream.notes, signal.get("unit", ""))
