"""The entry that every data source returns for a recording, and entries for arrays in memory."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bearing.config.fields import make_unknown_name_error
from bearing.io import Recording, RecordingStream, create_stream
from bearing.io.errors import add_error_context
from bearing.utils.errors import InputError


@dataclass(frozen=True)
class RecordingEntry:
    """The metadata of a recording, and a function that reads its samples.

    Attributes
    ----------
    name : str
        Identifies the recording in messages and reports.
    columns : mapping
        Scalar metadata, such as ``label``, ``rpm`` or ``load_hp``.
    read : callable
        Returns the `Recording`.
    fingerprint : callable
        Returns a cache key that changes whenever the result of `read` does, and is faster than `read`.
    credit : str
        The attribution of public data.
    read_channels : callable, optional
        Replaces `read` for a source that may select several channels. They become one input.
    """

    name: str
    columns: Mapping[str, Any]
    read: Callable[[], Recording]
    fingerprint: Callable[[], str]
    credit: str = ""
    read_channels: Callable[[], list[Recording]] | None = None


def require_columns(entries: Sequence[Any], columns: Sequence[str]) -> None:
    """Raise `InputError` unless every name in `columns` is in the ``columns`` of at least one entry."""
    available_columns = {column for entry in entries for column in entry.columns}
    for column in columns:
        if column not in available_columns:
            raise make_unknown_name_error("column", column, available_columns)


def format_value(value: Any) -> str:
    """Format a metadata value canonically, so that 1, 1.0 and "1" compare equal. None gives ""."""
    if str(value).lower() in ("true", "false"):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def list_array_entries(
    signals: Sequence[ArrayLike] | np.ndarray, labels: Sequence[Any], sample_rate: Any, columns: Mapping[str, Any]
) -> list[RecordingEntry]:
    """Create an entry for every signal in memory.

    Parameters
    ----------
    signals : sequence of array_like, each of shape (sample_count,) or (channel_count, sample_count)
        The signals, which may differ in length.
    labels : sequence
        The class of each signal.
    sample_rate : float or sequence of float
        In Hz, for all signals or for each.
    columns : mapping
        Further metadata. A value is a scalar for all signals, or a sequence with an element for each.

    Returns
    -------
    list of RecordingEntry
    """
    table = {}
    for name, values in {"label": labels, "sample_rate": sample_rate, **columns}.items():
        table[name] = np.asarray(values).tolist() if np.ndim(values) else [values] * len(signals)
        if len(table[name]) != len(signals):
            raise InputError(f"There are {len(signals)} signals, but {len(table[name])} values of {name}.")
    entries = []
    for index, signal in enumerate(signals):
        row = {name: values[index] for name, values in table.items() if values[index] is not None}
        with add_error_context(f"signal {index}"):
            streams = _create_streams(signal, row["sample_rate"])
        row["label"] = format_value(row["label"])
        entry = RecordingEntry(f"signal {index}", row, streams[0].read, partial(_compute_fingerprint, streams))
        entries.append(replace(entry, read_channels=partial(_read_streams, streams)) if len(streams) > 1 else entry)
    return entries


def _create_streams(signal: Any, sample_rate: float) -> list[RecordingStream]:
    if getattr(signal, "ndim", 1) != 2 or 1 in signal.shape:
        return [create_stream(signal, sample_rate)]
    array = np.asanyarray(signal)
    rows = array if array.shape[0] <= array.shape[1] else array.T
    return [replace(create_stream(row, sample_rate), channel=str(index)) for index, row in enumerate(rows)]


def _read_streams(streams: Sequence[RecordingStream]) -> list[Recording]:
    return [stream.read() for stream in streams]


def _compute_fingerprint(streams: Sequence[RecordingStream]) -> str:
    digest = hashlib.sha256(repr([(stream.sample_rate, stream.length) for stream in streams]).encode())
    for stream in streams:
        for block in stream.iterate_blocks():
            digest.update(block.tobytes())
    return digest.hexdigest()
