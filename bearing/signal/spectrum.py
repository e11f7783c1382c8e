"""Amplitude spectra, and their rasterisation as line plots."""

from collections.abc import Sequence

import numpy as np
from numba import prange
from numpy.typing import ArrayLike

from bearing.signal._intrinsics import maximum, minimum
from bearing.signal.jit import kernel
from bearing.signal.validation import as_integer, as_shape, as_windows
from bearing.utils.errors import InputError

SAMPLES_PER_BATCH = 2**16
"""Windows are transformed a few at a time, so that their segments stay in the processor's cache."""

MAX_ROWS = np.iinfo(np.uint16).max


def amplitude_spectrum(windows: ArrayLike, *, segment: int | None = None) -> np.ndarray:
    """Compute the one-sided amplitude spectrum of each window, after removing its mean.

    A sine of amplitude 1 at the centre of a bin gives 1.

    Parameters
    ----------
    windows : array_like of shape (n, samples)
        The signal windows.
    segment : int, optional
        Length in samples of the Hann segments of Welch's method, at 50% overlap. By default, one untapered FFT.

    Returns
    -------
    ndarray of shape (n, bins), float32
        There are ``samples // 2 + 1`` bins, or ``segment // 2 + 1``.

    Examples
    --------
    >>> amplitude_spectrum([[5, 3, 1, 3]]).tolist()
    [[0.0, 2.0, 0.0]]
    """
    from scipy.fft import rfft

    windows = as_windows(windows)
    window_count, sample_count = windows.shape
    if segment is None:
        length, taper = sample_count, np.ones(sample_count, windows.dtype)
    else:
        length = as_integer(segment, name="segment", minimum=2)
        if length > sample_count:
            raise InputError(f"segment is {length}, but a window has only {sample_count} samples.")
        taper = np.hanning(length + 1)[:-1].astype(windows.dtype)
    hop = length - length // 2
    segment_count = (sample_count - length) // hop + 1
    # Every bin has a negative-frequency counterpart, except those at zero and at half the sample rate.
    gains = np.full(length // 2 + 1, 2 / taper.sum(dtype=np.float64))
    gains[[0, -1] if length % 2 == 0 else 0] /= 2

    amplitudes = np.empty((window_count, len(gains)), np.float32)
    batch_size = max(1, SAMPLES_PER_BATCH // (segment_count * length))
    tapered = np.empty((min(batch_size, window_count), segment_count, length), windows.dtype)
    for start in range(0, window_count, batch_size):
        batch = windows[start : start + batch_size]
        _cut_segments(batch, taper, hop, tapered)
        _average_segments(
            rfft(tapered[: len(batch)]).view(windows.dtype), gains, amplitudes[start : start + batch_size]
        )
    return amplitudes


def draw_spectrum(heights: ArrayLike, *, shape: Sequence[int], filled: bool = False, thick: bool = False) -> np.ndarray:
    """Rasterise each row of `heights` as a line plot.

    Row 0 is the top, and the first and last bins lie on the left and right edges. Every pixel that the line crosses
    is set, so no peak is lost when several bins map to one column.

    Parameters
    ----------
    heights : array_like of shape (n, bins)
        Values from 0 to 1.
    shape : (int, int)
        Height and width, in pixels.
    filled : bool
        Whether to set the pixels below the line too.
    thick : bool
        Whether to draw a line one pixel wide, as matplotlib does, instead of a hairline.

    Returns
    -------
    ndarray of shape (n, height, width), uint8
        1 on the line and 0 elsewhere.

    Examples
    --------
    >>> draw_spectrum([[0, 0, 1, 0, 0]], shape=(2, 5)).tolist()
    [[[0, 1, 1, 1, 0], [1, 1, 0, 1, 1]]]
    """
    heights = as_windows(heights, name="heights")
    if heights.size and (heights.min() < 0 or heights.max() > 1):
        raise InputError(f"heights must lie in 0 to 1, but run from {heights.min()} to {heights.max()}.")
    row_count, column_count = as_shape(shape)
    if row_count > MAX_ROWS:
        raise InputError(f"shape has {row_count} rows, but at most {MAX_ROWS} can be drawn.")
    images = np.empty((len(heights), row_count, column_count), np.uint8)
    _draw_lines(heights, bool(filled), 0.5 if thick else 0.0, images)
    return images


@kernel(fastmath={"reassoc"})
def _compute_mean(window: np.ndarray) -> float:
    # Measured from the first sample, a constant window has exactly its own value as its mean.
    total = 0.0
    for position in range(len(window)):
        total += window[position] - window[0]
    return window[0] + total / len(window)


@kernel
def _cut_segments(windows: np.ndarray, taper: np.ndarray, hop: int, tapered: np.ndarray) -> None:
    for index in range(len(windows)):
        mean = windows.dtype.type(_compute_mean(windows[index]))
        for segment in range(tapered.shape[1]):
            source, target = windows[index, segment * hop :], tapered[index, segment]
            for position in range(len(taper)):
                target[position] = (source[position] - mean) * taper[position]


@kernel
def _average_segments(interleaved: np.ndarray, gains: np.ndarray, amplitudes: np.ndarray) -> None:
    """Compute the RMS over segments. Interleaved real and imaginary parts vectorise; complex numbers do not."""
    window_count, segment_count, bin_count = len(interleaved), interleaved.shape[1], len(gains)
    for index in range(window_count):
        power = np.zeros(bin_count)
        for segment in range(segment_count):
            source = interleaved[index, segment]
            for bin_index in range(bin_count):
                power[bin_index] += np.float64(source[2 * bin_index]) ** 2 + np.float64(source[2 * bin_index + 1]) ** 2
        for bin_index in range(bin_count):
            amplitudes[index, bin_index] = gains[bin_index] * np.sqrt(power[bin_index] * (1 / segment_count))


@kernel(parallel=True)
def _draw_lines(heights: np.ndarray, filled: bool, pen_radius: float, images: np.ndarray) -> None:
    for index in prange(len(heights)):
        _draw_line(heights[index], filled, pen_radius, images[index])


@kernel
def _interpolate_height(heights: np.ndarray, position: float) -> float:
    left_index = int(position)
    start = np.float64(heights[left_index])
    return start + (position - left_index) * (heights[min(left_index + 1, len(heights) - 1)] - start)


@kernel
def _draw_line(heights: np.ndarray, filled: bool, pen_radius: float, image: np.ndarray) -> None:
    """Rasterise one line. `pen_radius` is half its width, in pixels."""
    row_count, column_count = image.shape
    last_bin = len(heights) - 1
    tops, lengths = np.empty(column_count, np.uint16), np.empty(column_count, np.uint16)
    for column in range(column_count):
        start = maximum(column - pen_radius, 0.0) * last_bin / column_count
        stop = minimum(column + 1 + pen_radius, float(column_count)) * last_bin / column_count
        left, right = _interpolate_height(heights, start), _interpolate_height(heights, stop)
        low, high = minimum(left, right), maximum(left, right)
        for bin_index in range(int(start) + 1, int(stop) + 1):
            low, high = minimum(low, heights[bin_index]), maximum(high, heights[bin_index])
        top = min(int((1 - high) * row_count - pen_radius), row_count - 1)
        bottom = row_count - 1 if filled else min(int((1 - low) * row_count + pen_radius), row_count - 1)
        tops[column], lengths[column] = top, bottom - top
    # Writing whole rows in order is vectorised; writing column by column would not be.
    # Above a column's top the unsigned difference wraps around, so one comparison tests both ends.
    for row in range(row_count):
        for column in range(column_count):
            image[row, column] = np.uint16(row - tops[column]) <= lengths[column]
