"""WAV and FLAC files, decoded in blocks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from bearing.io.channels import Candidate
from bearing.io.errors import make_truncation_error, translate_read_errors
from bearing.io.metadata import DeclaredRate, parse_start_time, resolve_rate
from bearing.io.stream import BLOCK_LENGTH, RecordingStream, check_gaps, create_stream
from bearing.utils.errors import InputError

UNKNOWN_FRAME_COUNT = 2**63 - 1
MAX_CACHED_SAMPLES = 2**21
"""A file with at most this many samples is decoded once, into memory."""

BROADCAST_START = re.compile(rb"bext.{324}(\d{4})\D(\d\d)\D(\d\d)(\d\d)\D(\d\d)\D(\d\d)", re.DOTALL)


class _SequentialFile(soundfile.SoundFile):
    """soundfile seeks after every read of a seekable file, which fails at the end of a FLAC file of unknown length."""

    def seekable(self) -> bool:
        return False


def list_audio_channels(path: Path, sample_rate: float | None) -> list[Candidate]:
    """List the channels of an audio file. `sample_rate`, in Hz, must agree with the header if it is given."""
    with path.open("rb") as file:
        broadcast = BROADCAST_START.search(file.read(4096))
    with soundfile.SoundFile(path) as sound:
        _check_complete(sound, path.stat().st_size)
        is_float, length, channel_count = sound.subtype in ("FLOAT", "DOUBLE"), sound.frames, sound.channels
        is_cached = length * channel_count <= MAX_CACHED_SAMPLES
        frames = sound.read(dtype=_select_dtype(sound), always_2d=True) if is_cached else None
        time_text = (b"%s-%s-%s %s:%s:%s" % broadcast.groups()).decode() if broadcast else sound.date
        header_rate = DeclaredRate(float(sound.samplerate), "its header", is_authoritative=True)
    if length == UNKNOWN_FRAME_COUNT:
        length = sum(map(len, _decode_channel(path, 0)))

    def open_stream(index: int) -> RecordingStream:
        rate, _ = resolve_rate([header_rate], sample_rate)
        if frames is not None:
            stream = create_stream(np.ascontiguousarray(frames[:, index]), rate.hertz)
        else:
            iterate_blocks = partial(_decode_channel, path, index)
            notes = check_gaps(iterate_blocks()) if is_float else ()
            stream = RecordingStream(iterate_blocks, rate.hertz, length, notes=notes, has_gaps=bool(notes))
        time = parse_start_time([("date", time_text)])
        return replace(stream, channel=str(index), time=time, time_text=time_text, rate_source=rate.source)

    return [Candidate(index, length=length, open_stream=partial(open_stream, index)) for index in range(channel_count)]


def decode_blocks(path: Path, channel_indices: Sequence[int]) -> Iterator[list[np.ndarray]]:
    """Yield the next 1-D block of each channel in `channel_indices`. Integer samples are scaled to ±1."""
    with translate_read_errors(path, "audio"), _SequentialFile(path) as sound:
        while len(block := sound.read(BLOCK_LENGTH // sound.channels, dtype=_select_dtype(sound), always_2d=True)):
            yield [np.ascontiguousarray(block[:, index]) for index in channel_indices]


def _decode_channel(path: Path, index: int) -> Iterator[np.ndarray]:
    return (blocks[0] for blocks in decode_blocks(path, [index]))


def _check_complete(sound: soundfile.SoundFile, file_size: int) -> None:
    # libsndfile opens a truncated WAV file without an error, and reports the truncation only in its log.
    sizes = re.search(r"^(?:data|riff| *Riff size) : (\d+) \(should be (\d+)\)", sound.extra_info, re.MULTILINE)
    declared_size, actual_size = map(int, sizes.groups()) if sizes else (0, 0)
    # A recorder that writes to a pipe cannot update the header, and declares about 2**31, 2**32 or 2**63 bytes.
    is_placeholder = any(abs(declared_size - 2**exponent) <= 2**17 for exponent in (31, 32, 63))
    if not is_placeholder and declared_size > actual_size + 8 * sound.channels:
        raise make_truncation_error(f"{actual_size:,} of its {declared_size:,} bytes are present")
    if sound.frames == 0 and file_size > 128:
        raise InputError(
            f"its header is unfinished: it counts no samples in {file_size:,} bytes, as when a recorder has not closed "
            "the file. Wait for the recorder, or repair it with `sox --ignore-length in.wav out.wav`."
        )
    if sound.frames == 0:
        raise InputError("it holds no samples. Record or export it again.")
    if sound.format == "FLAC" and MAX_CACHED_SAMPLES // sound.channels < sound.frames < UNKNOWN_FRAME_COUNT:
        # Seeking decodes the last frame, which detects truncation before the file is streamed.
        sound.seek(sound.frames - 1)


def _select_dtype(sound: soundfile.SoundFile) -> str:
    return "float64" if sound.subtype in ("PCM_32", "DOUBLE") else "float32"
