"""Open a file, a `Recording` or an array as `Channels`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from bearing.io import Channels, PulseTimes, Recording, RecordingStream, create_stream, open_channels
from bearing.utils.errors import InputError

Source = str | PathLike[str] | Recording | np.ndarray
Tachometer = str | int | Recording | np.ndarray | None


def open_source(source: Source, tachometer: Tachometer, read_options: Mapping[str, Any]) -> tuple[str, Channels]:
    """Open the channels of a source.

    Parameters
    ----------
    source : path, Recording or ndarray
        An array has the shape (samples,), or holds its channels along its shorter axis.
    tachometer : str, int, Recording, ndarray or None
        A channel of `source`, a tachometer's signal, or its pulse times in seconds.
    read_options : mapping
        The arguments of `open_channels` that are set.

    Returns
    -------
    name : str
        The name of the source in messages.
    channels : Channels
    """
    tachometer_channel = tachometer if isinstance(tachometer, str | int) else None
    if isinstance(source, str | PathLike):
        if os.path.isdir(source):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            raise InputError(f"{source}: this is a directory, and no recording in it was found or named.")
        name, channels = str(source), open_channels(source, tachometer=tachometer_channel, **read_options)
    elif file_options := read_options.keys() - {"sample_rate", "channel"}:
        raise InputError(f"{min(file_options)}= says how to read a file, and has no effect on samples in memory.")
    elif isinstance(source, Recording):
        name, channels = "the recording", _open_recording(source, tachometer_channel, **read_options)
    else:
        name, channels = "the array", _open_array(source, tachometer_channel, **read_options)
    if tachometer is None or tachometer_channel is not None:
        return name, channels
    return name, replace(channels, tachometer=_open_tachometer(tachometer, channels.streams[0]))


def _open_recording(
    recording: Recording, tachometer: str | int | None, sample_rate: float | None = None, channel: Any = None
) -> Channels:
    if sample_rate not in (None, recording.sample_rate):
        raise InputError(f"The recording has {recording.sample_rate:g} Hz, but sample_rate={sample_rate} was given.")
    if tachometer is not None or str(channel) not in ("None", "all", "0", recording.channel):
        raise InputError("A Recording has one channel, so no other can be named. Pass a tachometer as an array.")
    stream = create_stream(recording.samples, recording.sample_rate)
    return Channels((replace(stream, channel=recording.channel or "0", unit=recording.unit),))


def _open_array(samples: Any, tachometer: Any, sample_rate: float | None = None, channel: Any = None) -> Channels:
    if sample_rate is None:
        raise InputError("An array needs its sample_rate, in Hz.")
    if channel is None and tachometer is None:
        return Channels((replace(create_stream(samples, sample_rate), channel="0"),))
    rows = np.atleast_2d(np.squeeze(samples))
    rows = rows if rows.shape[0] <= rows.shape[1] else rows.T
    names = [str(index) for index in range(len(rows))]
    if channel is None or (isinstance(channel, str) and channel == "all"):
        selected = [name for name in names if name != str(tachometer)]
    else:
        selected = list(map(str, np.atleast_1d(channel)))
    if not selected or {*selected} - {*names} or str(tachometer) not in ("None", *names):
        raise InputError(f"The array's channels are numbered from 0 to {len(rows) - 1}. Choose among those.")

    def open_row(name: Any) -> RecordingStream:
        return replace(create_stream(rows[int(name)], sample_rate), channel=str(name))

    return Channels(tuple(map(open_row, selected)), None if tachometer is None else open_row(tachometer))


def _open_tachometer(tachometer: Any, vibration: RecordingStream) -> RecordingStream | PulseTimes:
    if isinstance(tachometer, Recording):
        stream = create_stream(tachometer.samples, tachometer.sample_rate)
        return replace(stream, channel=tachometer.channel, unit=tachometer.unit)
    values = np.asarray(tachometer, np.float64).ravel()
    # Pulse times increase strictly, and a sampled signal does not.
    if (np.diff(values) > 0).all():
        return PulseTimes(values)
    if len(values) != vibration.length:
        raise InputError("A tachometer's array must hold rising pulse times in seconds, or a value for each sample.")
    return create_stream(values, vibration.sample_rate)
