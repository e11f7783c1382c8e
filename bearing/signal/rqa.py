"""Recurrence quantification analysis (RQA), in memory that is linear in the window length."""

from typing import NamedTuple

import numpy as np
from numba import prange
from numpy.typing import ArrayLike

from bearing.signal.jit import kernel
from bearing.signal.validation import as_integer, as_thresholds, as_windows
from bearing.utils.errors import InputError


class RQAMeasures(NamedTuple):
    """The RQA measures, each an array of shape (n,).

    A line is a maximal run of at least `min_line_length` recurrence points. A measure of lines is 0 if there are none.

    Attributes
    ----------
    recurrence_rate
        Fraction of the matrix that is recurrent, including the main diagonal.
    determinism
        Fraction of the recurrence points off the main diagonal that lie on diagonal lines.
    laminarity
        Fraction of all recurrence points that lie on vertical lines.
    mean_diagonal_length
        Mean length of the diagonal lines, in samples.
    max_diagonal_length
        Length of the longest diagonal run, in samples, whatever `min_line_length` is. Its dtype is int64.
    diagonal_entropy
        Shannon entropy of the diagonal lines' lengths, in nats.
    trapping_time
        Mean length of the vertical lines, in samples.
    """

    recurrence_rate: np.ndarray
    determinism: np.ndarray
    laminarity: np.ndarray
    mean_diagonal_length: np.ndarray
    max_diagonal_length: np.ndarray
    diagonal_entropy: np.ndarray
    trapping_time: np.ndarray


def compute_rqa(
    windows: ArrayLike, *, dimension: int, lag: int, threshold: ArrayLike, min_line_length: int = 2
) -> RQAMeasures:
    """Compute the RQA measures of each window's delay embedding, without storing the recurrence matrix.

    Two embedded points recur if their Euclidean distance is at most `threshold`. The main diagonal is not a
    diagonal line.

    Parameters
    ----------
    windows : array_like of shape (n, samples)
        The signal windows. They are not standardised.
    dimension : int
        Number of axes of the embedding.
    lag : int
        Lag between consecutive axes, in samples.
    threshold : float or array_like of shape (n,)
        Maximum distance of a recurrence, in the units of `windows`.
    min_line_length : int
        Minimum length of a diagonal or vertical line.

    Returns
    -------
    RQAMeasures

    Examples
    --------
    >>> measures = compute_rqa([[0, 5, 9, 0, 5, 9]], dimension=1, lag=1, threshold=1)
    >>> measures.determinism.tolist(), measures.max_diagonal_length.tolist()
    ([1.0], [3])
    """
    windows = as_windows(windows)
    dimension, lag = as_integer(dimension, name="dimension"), as_integer(lag, name="lag")
    min_line_length = as_integer(min_line_length, name="min_line_length")
    if (span := (dimension - 1) * lag) >= windows.shape[1]:
        raise InputError(
            f"dimension {dimension} with lag {lag} needs {span + 1} samples, but a window has only {windows.shape[1]}."
        )
    limits = _square_thresholds(as_thresholds(threshold, windows.dtype, count=len(windows)))
    values = np.empty((len(RQAMeasures._fields), len(windows)))
    _measure_windows(windows, dimension, lag, limits, min(min_line_length, windows.shape[1] + 1), values)
    measures = RQAMeasures(*values)
    return measures._replace(max_diagonal_length=measures.max_diagonal_length.astype(np.int64))


def _square_thresholds(thresholds: np.ndarray) -> np.ndarray:
    """Find the largest floats whose square roots are within `thresholds`, so that no tie is lost to rounding."""
    with np.errstate(over="ignore"):
        limits = np.square(thresholds)
    for _ in range(2):  # At most three adjacent floats have the same square root.
        successors = np.nextafter(limits, np.inf)
        limits = np.where(np.sqrt(successors) <= thresholds, successors, limits)
    return limits


@kernel(parallel=True)
def _measure_windows(
    windows: np.ndarray, dimension: int, lag: int, limits: np.ndarray, min_length: int, values: np.ndarray
) -> None:
    for index in prange(len(windows)):
        _measure_window(windows[index], dimension, lag, limits[index], min_length, values[:, index])


@kernel
def _measure_window(
    window: np.ndarray, dimension: int, lag: int, limit: float, min_length: int, values: np.ndarray
) -> None:
    """Visit the diagonals of the symmetric matrix's upper triangle, and write the fields of `RQAMeasures`."""
    point_count = len(window) - (dimension - 1) * lag
    squares, distances = np.empty_like(window), np.empty_like(window)
    recurrences, edges = np.empty(point_count, np.int32), np.empty(point_count + 1, np.uint32)
    histogram = np.zeros(point_count + 1, np.int64)
    # For each column, above and below the main diagonal: the current run, and the run that touches the main diagonal.
    runs, central_runs = np.zeros((2, point_count), np.int32), np.zeros((2, point_count), np.int32)
    vertical_points = vertical_lines = 0
    for offset in range(1, point_count):
        diagonal = recurrences[: point_count - offset]
        _compute_diagonal(window, window[offset:], dimension, lag, limit, squares, distances, diagonal)
        _count_diagonal_runs(diagonal, edges, histogram)
        for side, first_column in enumerate((offset, 0)):
            points, lines = _extend_vertical_runs(
                diagonal, offset, min_length, runs[side, first_column:], central_runs[side, first_column:]
            )
            vertical_points += points
            vertical_lines += lines
    # The two central runs of a column were counted separately, but the main diagonal joins them.
    for column in range(point_count):
        above, below = central_runs[:, column]
        for length in (above, below):
            if length >= min_length:
                vertical_points, vertical_lines = vertical_points - length, vertical_lines - 1
        if above + 1 + below >= min_length:
            vertical_points, vertical_lines = vertical_points + above + 1 + below, vertical_lines + 1

    triangle_points = diagonal_points = diagonal_lines = max_length = 0
    for length in range(1, point_count):
        if histogram[length]:
            max_length = length
            triangle_points += length * histogram[length]
            if length >= min_length:
                diagonal_points += length * histogram[length]
                diagonal_lines += histogram[length]
    entropy = 0.0
    for line_count in histogram[min_length:]:
        if line_count:
            entropy += line_count / diagonal_lines * np.log(diagonal_lines / line_count)
    recurrence_count = point_count + 2 * triangle_points
    values[0] = recurrence_count / point_count**2
    values[1] = diagonal_points / max(triangle_points, 1)
    values[2] = vertical_points / recurrence_count
    values[3] = diagonal_points / max(diagonal_lines, 1)
    values[4] = max_length
    values[5] = entropy
    values[6] = vertical_points / max(vertical_lines, 1)


@kernel
def _compute_diagonal(
    earlier: np.ndarray,
    later: np.ndarray,
    dimension: int,
    lag: int,
    limit: float,
    squares: np.ndarray,
    distances: np.ndarray,
    diagonal: np.ndarray,
) -> None:
    """Fill `diagonal` with 0 and 1. Along a diagonal, all axes reuse the same squared sample differences."""
    for index in range(len(later)):
        difference = earlier[index] - later[index]
        squares[index] = distances[index] = difference * difference
    for axis in range(1, dimension):
        delayed = squares[axis * lag :]
        for index in range(len(diagonal)):
            distances[index] += delayed[index]
    for index in range(len(diagonal)):
        diagonal[index] = distances[index] <= limit


@kernel
def _count_diagonal_runs(diagonal: np.ndarray, edges: np.ndarray, histogram: np.ndarray) -> None:
    """Add the length of each run of ones to `histogram`. Listing the edges without a branch avoids mispredictions."""
    edge_count, previous = np.uint64(0), np.int32(0)
    for index in range(len(diagonal)):
        value = diagonal[index]
        edges[edge_count] = index
        edge_count += np.uint64(value ^ previous)
        previous = value
    edges[edge_count] = len(diagonal)
    for rising in range(0, np.int64(edge_count), 2):
        histogram[edges[rising + 1] - edges[rising]] += 1


@kernel
def _extend_vertical_runs(
    diagonal: np.ndarray, offset: int, min_length: int, runs: np.ndarray, central_runs: np.ndarray
) -> tuple[int, int]:
    """Extend each column's run by one pixel, and return the increase in points on lines and in lines."""
    # The casts keep the arithmetic in 32 bits, which doubles the number of SIMD lanes.
    central_length, min_run = np.int32(offset), np.int32(min_length)
    new_lines = extended_lines = np.int32(0)
    for index in range(len(diagonal)):
        run = np.int32(runs[index] + 1) if diagonal[index] else np.int32(0)
        runs[index] = run
        central_runs[index] += run == central_length
        new_lines = np.int32(new_lines + (run == min_run))
        extended_lines = np.int32(extended_lines + (run > min_run))
    return min_length * int(new_lines) + int(extended_lines), int(new_lines)
