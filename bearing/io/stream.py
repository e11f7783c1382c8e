"""Recordings in memory, streams that are read in blocks, and the interpolation of short gaps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import zip_longest

import numpy as np
from numpy.typing import ArrayLike

from bearing.io.errors import OptionError
from bearing.io.metadata import validate_sample_rate
from bearing.utils.errors import InputError

BLOCK_LENGTH = 2**18
MAX_GAP_LENGTH = 10
MAX_MISSING_FRACTION = 0.01
MAX_MAGNITUDE = 1e30
"""Instruments mark an overload with a larger value, such as 9.9e37."""


@dataclass(frozen=True)
class Recording:
    """One channel of vibration.

    Attributes
    ----------
    samples : ndarray of shape (sample_count,)
        Finite floating-point values, in `unit`.
    sample_rate : float
        In Hz.
    channel : str
        The channel's name, or its index if it has none.
    notes : tuple of str
        What the reader skipped, interpolated or assumed.
    unit : str
        As the file states it, or empty.
    time : datetime or None
        The start of the recording as the file states it, without a time zone.
    """

    samples: np.ndarray
    sample_rate: float
    channel: str = ""
    notes: tuple[str, ...] = ()
    unit: str = ""
    time: datetime | None = None


@dataclass(frozen=True)
class RecordingStream:
    """One channel of `length` finite samples, read in blocks. It has the attributes of `Recording`, and these.

    Attributes
    ----------
    iterate_raw_blocks : callable
        Yields the blocks as stored, including any gaps.
    time_text : str
        The start as the file spells it, with any time zone, even if its date is ambiguous.
    rate_source : str
        Describes where `sample_rate` came from.
    samples : ndarray of shape (length,) or None
        All the samples, if they are in memory and have no gaps.
    """

    iterate_raw_blocks: Callable[[], Iterator[np.ndarray]] = field(repr=False)
    sample_rate: float
    length: int
    channel: str = ""
    notes: tuple[str, ...] = ()
    unit: str = ""
    time: datetime | None = None
    time_text: str = ""
    rate_source: str = ""
    has_gaps: bool = False
    samples: np.ndarray | None = field(default=None, repr=False, compare=False)

    def iterate_blocks(self) -> Iterator[np.ndarray]:
        """Yield the samples as 1-D blocks, from the start on every call."""
        return interpolate_gaps(self.iterate_raw_blocks()) if self.has_gaps else self.iterate_raw_blocks()

    def read(self) -> Recording:
        """Read all the samples into memory."""
        samples = np.concatenate(list(self.iterate_blocks())) if self.samples is None else self.samples
        return Recording(samples, self.sample_rate, self.channel, self.notes, self.unit, self.time)


@dataclass(frozen=True, eq=False)
class PulseTimes:
    """The times of a tachometer's pulses. `seconds` has shape (pulse_count,) and counts from the first sample."""

    seconds: np.ndarray
    channel: str = ""


@dataclass(frozen=True)
class Channels:
    """The selected channels of one file, and its tachometer if one was named."""

    streams: tuple[RecordingStream, ...]
    tachometer: RecordingStream | PulseTimes | None = None
    decode_blocks: Callable[[], Iterator[Sequence[np.ndarray]]] | None = field(default=None, repr=False)

    @property
    def time(self) -> datetime | None:
        return next((stream.time for stream in self.streams if stream.time), None)

    def iterate_blocks(self) -> Iterator[Sequence[np.ndarray]]:
        """Yield the next block of every stream, in one pass over the file. An exhausted stream gives empty blocks."""
        if self.decode_blocks:
            return self.decode_blocks()
        return zip_longest(*(stream.iterate_blocks() for stream in self.streams), fillvalue=np.empty(0, np.float32))


def create_stream(samples: ArrayLike, sample_rate: float) -> RecordingStream:
    """Wrap samples in memory as a stream, with the validation that a file gets.

    Parameters
    ----------
    samples : array_like of shape (sample_count,)
        Real numbers. Axes of length 1 are ignored. NaN, infinite and masked values are missing samples.
    sample_rate : float
        In Hz.

    Returns
    -------
    RecordingStream
        Of float32 if `samples` is float32, and of float64 otherwise.
    """
    rate, signal = validate_sample_rate(sample_rate), _validate_samples(samples)
    iterate_blocks = partial(_slice_blocks, signal)
    if notes := check_gaps(iterate_blocks()):
        return RecordingStream(iterate_blocks, rate, len(signal), notes=notes, has_gaps=True)
    return RecordingStream(iterate_blocks, rate, len(signal), samples=signal)


def _validate_samples(samples: ArrayLike) -> np.ndarray:
    try:
        array = np.asanyarray(samples)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the samples are not an array ({error}). Pass a 1-D array of numbers.") from None
    if array.dtype.kind not in "iuf":
        raise InputError(f"the samples are of type {array.dtype}. Pass an array of real numbers.")
    if array.size == 0:
        raise InputError("there are no samples. Pass at least one window of the recording.")
    if array.ndim == 0 or array.size != max(array.shape):
        raise InputError(f"the samples have shape {array.shape}. Pass one channel, as a 1-D array.")
    floats = array.astype(np.float32 if array.dtype == np.float32 else np.float64, copy=False)
    # `np.ma.filled` would add the import of numpy.ma to every start.
    return np.asarray(floats.filled(np.nan) if hasattr(floats, "filled") else floats).reshape(-1)


def _slice_blocks(samples: np.ndarray) -> Iterator[np.ndarray]:
    return (samples[start : start + BLOCK_LENGTH] for start in range(0, len(samples), BLOCK_LENGTH))


def is_missing(samples: np.ndarray) -> np.ndarray:
    """Return a mask of the samples that are NaN, infinite or overload markers."""
    return ~(np.abs(samples) < MAX_MAGNITUDE)


def check_gaps(blocks: Iterable[np.ndarray]) -> tuple[str, ...]:
    """Raise `InputError` if too many samples are missing. Return a note if `interpolate_gaps` has any to fill."""
    length = missing_count = open_gap_length = 0
    first_index = None
    for block in blocks:
        with np.errstate(all="ignore"):  # A bounded sum of squares validates a block in one fast pass.
            is_complete = block @ block < MAX_MAGNITUDE
        if open_gap_length or (not is_complete and is_missing(block).any()):
            mask = is_missing(block)
            first_index = length + int(mask.argmax()) if first_index is None else first_index
            missing_count += int(mask.sum())
            edges = np.concatenate([[-1 - open_gap_length], np.flatnonzero(~mask), [len(block)]])
            gap_lengths = np.diff(edges) - 1
            for index in np.flatnonzero(gap_lengths > MAX_GAP_LENGTH):
                raise make_gap_error(int(gap_lengths[index]), length + int(edges[index]) + 1)
            open_gap_length = int(gap_lengths[-1])
        length += len(block)
    if first_index is None:
        return ()
    if missing_count > max(MAX_MISSING_FRACTION * length, min(MAX_GAP_LENGTH, length / 4)):
        limit = f"at most {MAX_MISSING_FRACTION:.0%} are interpolated"
        raise InputError(f"{missing_count:,} of {length:,} samples are missing, and {limit}. Export it again.")
    count = "1 missing sample" if missing_count == 1 else f"{missing_count:,} missing samples, the first"
    return (f"Interpolated {count} at sample {first_index + 1:,}.",)


def make_gap_error(gap_length: int, start_index: int) -> InputError:
    """Create the error for a gap that is longer than `MAX_GAP_LENGTH`."""
    return OptionError(
        f"there is a gap of {gap_length:,} missing samples from sample {start_index + 1:,}, and at most "
        f"{MAX_GAP_LENGTH} consecutive samples are interpolated. Split the recording there, or read one side of a "
        "table with {skip_rows} or {skip_footer}."
    )


def interpolate_gaps(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Fill the gaps of a signal that passed `check_gaps` linearly. A gap at either end takes the nearest value."""
    # The last valid sample and any gap after it are carried over, since the gap ends in the next block.
    carry = np.empty(0, np.float32)
    for block in blocks:
        samples = np.concatenate([carry, block])
        last_valid_index = np.flatnonzero(~is_missing(samples)).max(initial=0)
        carry = samples[last_valid_index:].copy()
        if last_valid_index:
            yield _interpolate_in_place(samples)[:last_valid_index]
    yield _interpolate_in_place(carry)


def _interpolate_in_place(samples: np.ndarray) -> np.ndarray:
    if (mask := is_missing(samples)).any():
        samples[mask] = np.interp(np.flatnonzero(mask), np.flatnonzero(~mask), samples[~mask])
    return samples
