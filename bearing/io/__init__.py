"""Read vibration channels and their sample rates from files.

Audio is streamed by `readers.audio`. Every other format takes three steps:

1. A module in `readers` loads the file as tables of columns (`columns`). Text and spreadsheets share `tabular`.
2. `extraction` determines each column's role (`roles`, `segments`), its sample rate (`time_column`, `metadata`),
   and its unit and start time (`metadata`).
3. `channels` selects among the columns. Each selected one becomes a `RecordingStream`, with short gaps interpolated.
"""

from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from bearing.config.fields import make_unknown_name_error
from bearing.config.reading import READ_OPTIONS, ReadOptions
from bearing.io import formats
from bearing.io.channels import Candidate, ChannelSelector, find_columns, select_channels
from bearing.io.errors import OptionError, add_error_context, translate_read_errors
from bearing.io.metadata import validate_sample_rate
from bearing.io.stream import Channels, PulseTimes, Recording, RecordingStream, create_stream
from bearing.utils.errors import InputError

__all__ = [
    "Channels",
    "PulseTimes",
    "Recording",
    "RecordingStream",
    "create_stream",
    "open_channels",
    "read_channels",
    "read_recording",
]


def read_recording(path: str | PathLike[str], **options: Any) -> Recording:
    r"""Read one channel of a text, spreadsheet, MAT, HDF5, WAV, FLAC, NumPy, Parquet, TDMS, LVM or UFF58 file.

    Parameters
    ----------
    path : path-like
        The file. Its format is detected from its content.
    **options
        ``channel`` is a name, a unique substring of one, or a column index from 0, and is required if the file has
        several channels. ``sample_rate``, in Hz, is required if the file does not state it. ``skip_rows``, ``header``,
        ``skip_footer``, ``separator``, ``time_column`` and ``encoding`` specify the layout of a table.

    Returns
    -------
    Recording

    Raises
    ------
    InputError
        If the file is unreadable or ambiguous. The message names the file, the cause and the fix.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = Path(directory, "pump.csv").write_text("time (ms),x (g)\n0.0,0.3\n0.5,-0.1\n1.0,0.2\n")
    ...     recording = read_recording(f"{directory}/pump.csv")
    >>> recording.samples, recording.sample_rate, recording.unit
    (array([ 0.3, -0.1,  0.2]), 2000.0, 'g')
    """
    streams = open_channels(path, **options).streams
    with add_error_context(path):
        if len(streams) > 1:
            raise OptionError("one channel is read here, but {channel} selects {}. Name one.", len(streams))
    return _read_streams(path, streams)[0]


def read_channels(path: str | PathLike[str], **options: Any) -> list[Recording]:
    """Read every channel that ``channel`` selects: one, a list or ``"all"``. See `read_recording` for `options`."""
    return _read_streams(path, open_channels(path, **options).streams)


def _read_streams(path: str | PathLike[str], streams: tuple[RecordingStream, ...]) -> list[Recording]:
    with add_error_context(path):
        if (length := sum(stream.length for stream in streams)) > formats.MAX_SAMPLES:
            raise InputError(f"{length:,} samples are over the limit of {formats.MAX_SAMPLES:,}. Split the recording.")
    return [stream.read() for stream in streams]


def open_channels(
    path: str | PathLike[str], *, channel: ChannelSelector = None, tachometer: str | int | None = None, **options: Any
) -> Channels:
    """Read a file once, and open a stream for each selected channel.

    Parameters
    ----------
    path : path-like
        The file.
    channel : str, int or sequence of them, optional
        Names or column indices, or ``"all"``.
    tachometer : str or int, optional
        A sampled channel, or an array of pulse times.
    **options
        As for `read_recording`.

    Returns
    -------
    Channels
    """
    path = Path(path).expanduser()
    file_format, candidates, notes = list_columns(path, tachometer=tachometer, **options)
    with translate_read_errors(path, file_format.name):
        speed_source = None
        if tachometer is not None:
            match, *other_matches = find_columns(candidates, tachometer, "tachometer=")
            if other_matches:
                raise InputError(f"tachometer={tachometer} matches both {match} and {other_matches[0]}. Name one.")
            speed_source = match.open_stream() if match.is_waveform else match.read_pulse_times()
            candidates[match.index] = replace(match, role="the tachometer")
        selection = select_channels(candidates, channel, path.stem)
        opened = ((candidates[index].open_stream(), selection_notes) for index, selection_notes in selection.items())
        streams = tuple(replace(stream, notes=(*first, *stream.notes, *notes)) for stream, first in opened)
    if file_format in formats.AUDIO and all(stream.samples is None and not stream.has_gaps for stream in streams):
        return Channels(streams, speed_source, partial(file_format.reader.decode_blocks, path, list(selection)))
    return Channels(streams, speed_source)


def list_columns(
    path: Path, *, tachometer: str | int | None = None, **options: Any
) -> tuple[formats.FileFormat, list[Candidate], list[str]]:
    """List every column of a file with its role.

    Parameters
    ----------
    path, tachometer, **options
        As for `open_channels`.

    Returns
    -------
    file_format : FileFormat
    candidates : list of Candidate
        In the order of their indices.
    notes : list of str
        Names any `options` that do not apply to the format.
    """
    if unknown_names := options.keys() - {*READ_OPTIONS}:
        raise make_unknown_name_error("argument", min(unknown_names), READ_OPTIONS)
    with translate_read_errors(path):
        read_options = ReadOptions(**options)
        if read_options.sample_rate is not None:
            read_options.sample_rate = validate_sample_rate(read_options.sample_rate)
        file_format = formats.detect_format(path)
        formats.check_size(path.stat().st_size, file_format.max_bytes, f"{file_format.name} files")
    with translate_read_errors(path, file_format.name):
        if file_format in formats.AUDIO:
            candidates = file_format.reader.list_audio_channels(path, read_options.sample_rate)
        else:
            from bearing.io.extraction import extract_columns  # Audio starts faster without this import.

            candidates = extract_columns(path, file_format, read_options, tachometer)
    applicable = ("channel", "sample_rate", *file_format.options)
    unused = " or ".join(name for name in read_options.get_read_arguments() if name not in applicable)
    return file_format, candidates, [f"A {file_format.name} file does not use {unused}."] if unused else []
