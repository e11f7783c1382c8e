"""Recurrence plots. A pixel is 1 (black) where two samples differ by at most the threshold."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, combinations
from numbers import Real

import numpy as np
from numba import prange
from numpy.typing import ArrayLike

from bearing.signal import _intrinsics as lanes
from bearing.signal._intrinsics import LANES
from bearing.signal.jit import kernel
from bearing.signal.validation import (
    as_integer,
    as_positive_integers,
    as_shape,
    as_thresholds,
    as_windows,
    require_finite,
)
from bearing.utils.errors import InputError

MAX_PLANES = np.iinfo(np.uint8).max
PLANES_PER_WORD = 16
WINDOWS_PER_TASK = 8


def compute_axis_offsets(lags: Sequence[int]) -> tuple[int, ...]:
    """Compute the offset of each embedding axis from the first, in samples: lags (3, 5) give (0, 3, 8)."""
    return (0, *accumulate(as_positive_integers(lags, name="lags")))


def compute_plane_offsets(offsets: tuple[int, ...]) -> np.ndarray:
    """Compute the offsets of the two axes of each plane, as an array of shape (planes, 2)."""
    return np.array(list(combinations(offsets, 2)), np.int64)


def plane_lags(lags: Sequence[int]) -> list[int]:
    """Compute the lag between the two axes of each plane, in samples and in plane order.

    >>> plane_lags([3, 5])
    [3, 8, 5]
    """
    return [later - earlier for earlier, later in combinations(compute_axis_offsets(lags), 2)]


def resolve_plot_shape(shape: Sequence[int] | None, offsets: tuple[int, ...], sample_count: int) -> tuple[int, int]:
    """Validate that a window has an embedded point for each pixel of `shape`. None gives one row of all points."""
    span = offsets[-1]
    if span >= sample_count:
        raise InputError(
            f"The lags {np.diff(offsets).tolist()} add up to {span}, but a window has only {sample_count} "
            "samples. Use shorter lags or longer windows."
        )
    height, width = (1, sample_count - span) if shape is None else as_shape(shape)
    if height * width > sample_count - span:
        raise InputError(
            f"shape ({height}, {width}) with lags that add up to {span} needs {height * width + span} "
            f"samples, but a window has only {sample_count}. Use a smaller shape or longer windows."
        )
    return height, width


def resolve_groups(groups: Sequence[Sequence[int]] | None, axis_count: int) -> tuple[tuple[int, ...], ...]:
    """Validate groups of plane indices for an embedding with `axis_count` axes. None gives one group of all planes."""
    plane_count = math.comb(axis_count, 2)
    if groups is None and plane_count > MAX_PLANES:
        raise InputError(f"{axis_count - 1} lags give {plane_count} planes, but a pixel counts {MAX_PLANES} at most.")
    groups = _as_groups([range(plane_count)] if groups is None else groups)
    for group in groups:
        if not 0 < len(set(group)) == len(group) <= MAX_PLANES:
            raise InputError(f"A group must list 1 to {MAX_PLANES} different planes, not {list(group)}.")
        for plane in group:
            if as_integer(plane, name="A plane index", minimum=0) >= plane_count:
                raise InputError(f"There is no plane {plane}: these lags give planes 0 to {plane_count - 1}.")
    return groups


def recurrence_plot(windows: ArrayLike, *, threshold: ArrayLike, lag: int = 0) -> np.ndarray:
    """Compute the recurrence matrix ``abs(x[i] - x[j + lag]) <= threshold`` of each window.

    Parameters
    ----------
    windows : array_like of shape (n, samples)
        The signal windows.
    threshold : float or array_like of shape (n,)
        Maximum distance of a recurrence, in the units of `windows`.
    lag : int
        In samples. 0 gives the standard plot, and a positive lag gives Algorithm A.

    Returns
    -------
    ndarray of shape (n, samples - lag, samples - lag), uint8

    Examples
    --------
    >>> recurrence_plot([[0, 1, 5]], threshold=1).tolist()
    [[[1, 1, 0], [1, 1, 0], [0, 0, 1]]]
    """
    windows = as_windows(windows)
    window_count, sample_count = windows.shape
    lag = as_integer(lag, name="lag", minimum=0)
    if lag >= sample_count:
        raise InputError(f"lag is {lag}, but a window has only {sample_count} samples.")
    thresholds = as_thresholds(threshold, windows.dtype, count=window_count)
    plots = np.empty((window_count, sample_count - lag, sample_count - lag), np.uint8)
    _compare_all_pairs(windows, thresholds, lag, plots)
    return plots


def colour_recurrence(
    windows: ArrayLike,
    *,
    lags: Sequence[int],
    threshold: ArrayLike,
    shape: Sequence[int],
    groups: Sequence[Sequence[int]] | None = None,
) -> np.ndarray:
    """Count the planes of the delay embedding that are recurrent at each pixel.

    A plane is a pair of axes. It is recurrent at an embedded point if both coordinates differ by at most `threshold`.

    Parameters
    ----------
    windows : array_like of shape (n, samples)
        The signal windows.
    lags : sequence of int
        Lags between consecutive axes of the embedding, in samples.
    threshold : float or array_like of shape (n,)
        Maximum distance of a recurrence, in the units of `windows`.
    shape : (int, int)
        Height and width. The first ``height * width`` embedded points fill the image row by row.
    groups : sequence of sequences of int, optional
        Plane indices, in the order of `plane_lags`, to count separately. A group of one plane is Algorithm B.

    Returns
    -------
    ndarray of uint8
        Of shape (n, height, width), or (n, groups, height, width) with `groups`.

    Examples
    --------
    >>> colour_recurrence([[0, 0, 0, 1, 5, 9]], lags=[1, 1], threshold=1, shape=(2, 2)).tolist()
    [[[3, 3], [1, 0]]]
    """
    windows = as_windows(windows, check_finite=False)
    window_count, sample_count = windows.shape
    offsets = compute_axis_offsets(lags)
    height, width = resolve_plot_shape(shape, offsets, sample_count)
    thresholds = as_thresholds(threshold, windows.dtype, count=window_count)
    masks = _build_group_masks(None if groups is None else _as_groups(groups), len(offsets))
    pixel_count = height * width
    # The kernel works on whole blocks, so an image that is smaller than one is cropped from a padded one.
    padded = windows if pixel_count >= LANES else as_windows(np.pad(windows, [(0, 0), (0, LANES)]), check_finite=False)
    counts = np.empty((window_count, len(masks), max(pixel_count, LANES)), np.uint8)
    if _count_planes(padded, thresholds, offsets, masks, counts):
        require_finite(windows)
    counts = counts if pixel_count >= LANES else counts[..., :pixel_count].copy()
    return counts.reshape(
        (window_count, height, width) if groups is None else (window_count, len(masks), height, width)
    )


def mean_distances(windows: ArrayLike, *, lags: Sequence[int], shape: Sequence[int], power: float) -> np.ndarray:
    """Compute the power mean of the planes' distances at each pixel.

    Parameters
    ----------
    windows : array_like of shape (n, samples)
        The signal windows.
    lags : sequence of int
        Lags between consecutive axes of the embedding, in samples.
    shape : (int, int)
        Height and width. The first ``height * width`` embedded points fill the image row by row.
    power : float
        -1 gives the harmonic mean, 0 the geometric and 1 the arithmetic.

    Returns
    -------
    ndarray of shape (n, height, width), float
    """
    windows = as_windows(windows)
    offsets = compute_axis_offsets(lags)
    height, width = resolve_plot_shape(shape, offsets, windows.shape[1])
    if not isinstance(power, Real) or np.isnan(power):
        raise InputError(f"power must be a number, not {power!r}.")
    means = np.empty((len(windows), height * width), windows.dtype)
    _compute_power_means(windows, compute_plane_offsets(offsets), float(power), means)
    return means.reshape(len(windows), height, width)


def mean_recurrence(
    windows: ArrayLike, *, lags: Sequence[int], threshold: ArrayLike, shape: Sequence[int], power: float
) -> np.ndarray:
    """Compute ``mean_distances(...) <= threshold``.

    Parameters
    ----------
    windows : array_like of shape (n, samples)
        The signal windows.
    lags : sequence of int
        Lags between consecutive axes of the embedding, in samples.
    threshold : float or array_like of shape (n,)
        Maximum distance of a recurrence, in the units of `windows`.
    shape : (int, int)
        Height and width. The first ``height * width`` embedded points fill the image row by row.
    power : float
        -1 gives the harmonic mean, 0 the geometric and 1 the arithmetic.

    Returns
    -------
    ndarray of shape (n, height, width), uint8
    """
    distances = mean_distances(windows, lags=lags, shape=shape, power=power)
    thresholds = as_thresholds(threshold, distances.dtype, count=len(distances))
    return (distances <= thresholds[:, None, None]).view(np.uint8)


def _as_groups(groups: Sequence[Sequence[int]]) -> tuple[tuple[int, ...], ...]:
    try:
        indices = tuple([tuple(map(operator.index, group)) for group in groups])
    except TypeError:
        indices = ()
    if not indices:
        raise InputError(f"groups must be a list of lists of plane indices, not {groups!r}.")
    return indices


@lru_cache(maxsize=64)  # Building the masks takes longer than a small batch of plots.
def _build_group_masks(groups: tuple[tuple[int, ...], ...] | None, axis_count: int) -> np.ndarray:
    """Build the (groups, words) bit masks that select each group's planes in the words of `_count_batch`."""
    plane_count, groups = math.comb(axis_count, 2), resolve_groups(groups, axis_count)
    masks = np.zeros((len(groups), math.ceil(plane_count / PLANES_PER_WORD)), np.uint16)
    for mask, group in zip(masks, groups, strict=True):
        for plane in group:
            word = plane // PLANES_PER_WORD
            last_in_word = min(plane_count, (word + 1) * PLANES_PER_WORD) - 1
            mask[word] |= 1 << (last_in_word - plane)
    return masks


# Inner loops run from zero over slices, or index with unsigned numbers: Numba wraps any index that might
# be negative, and that stops vectorisation.


@kernel(parallel=True)
def _compare_all_pairs(windows: np.ndarray, thresholds: np.ndarray, lag: int, plots: np.ndarray) -> None:
    for index in prange(len(windows)):
        _compare_window(windows[index], windows[index, lag:], thresholds[index], plots[index])


@kernel
def _compare_window(row_samples: np.ndarray, column_samples: np.ndarray, threshold: float, plot: np.ndarray) -> None:
    for row in range(len(plot)):
        sample = row_samples[row]
        for column in range(len(plot)):
            plot[row, column] = abs(sample - column_samples[column]) <= threshold


@kernel(parallel=True)
def _count_planes(
    windows: np.ndarray, thresholds: np.ndarray, offsets: tuple[int, ...], masks: np.ndarray, counts: np.ndarray
) -> int:
    """Fill `counts`, and return the number of batches whose sum is not finite, which saves a validation pass."""
    nonfinite_count = 0
    for batch in prange((len(windows) + WINDOWS_PER_TASK - 1) // WINDOWS_PER_TASK):
        batch_slice = slice(batch * WINDOWS_PER_TASK, (batch + 1) * WINDOWS_PER_TASK)
        nonfinite_count += _count_batch(
            windows[batch_slice], thresholds[batch_slice], offsets, masks, counts[batch_slice]
        )
    return nonfinite_count


@kernel
def _count_batch(
    windows: np.ndarray, thresholds: np.ndarray, offsets: tuple[int, ...], masks: np.ndarray, counts: np.ndarray
) -> bool:
    """Pack each plane's comparison into one bit per pixel, and count the bits under each group's mask."""
    sample_count, (_, group_count, pixel_count) = windows.shape[1], counts.shape
    # The length of a tuple is known when compiling, so the loops over axes and words unroll.
    plane_count = len(offsets) * (len(offsets) - 1) // 2
    word_count = (plane_count + PLANES_PER_WORD - 1) // PLANES_PER_WORD
    words = np.empty(word_count * LANES, np.uint16)
    sums = lanes.zeros(windows)
    for index in range(len(windows)):
        threshold = thresholds[index]
        for block in range(0, pixel_count, LANES):
            pixel = min(block, pixel_count - LANES)  # The last block overlaps the one before it.
            offset, plane, bits = index * sample_count + pixel, 0, lanes.zero_bits(windows)
            for first in range(len(offsets)):
                earlier = lanes.load(windows, offset + offsets[first])
                for second in range(len(offsets)):
                    if second > first:
                        later = lanes.load(windows, offset + offsets[second])
                        bits = lanes.shift_in_recurrence(bits, earlier, later, threshold)
                        if plane % PLANES_PER_WORD == PLANES_PER_WORD - 1 or plane == plane_count - 1:
                            lanes.store(words, plane // PLANES_PER_WORD * LANES, bits)
                        plane += 1
            for group in range(group_count):
                recurrence_counts = lanes.zeros(words)
                for word in range(word_count):
                    recurrence_counts = lanes.add(
                        recurrence_counts, lanes.count_bits(lanes.load(words, word * LANES), masks[group, word])
                    )
                lanes.store(counts, (index * group_count + group) * pixel_count + pixel, recurrence_counts)
        for block in range(0, sample_count, LANES):
            sums = lanes.add(sums, lanes.load(windows, index * sample_count + min(block, sample_count - LANES)))
    totals = np.empty(LANES, windows.dtype)
    lanes.store(totals, 0, sums)
    has_nonfinite_sum = False
    for lane in range(LANES):
        has_nonfinite_sum |= not np.isfinite(totals[lane])
    return has_nonfinite_sum


@kernel(parallel=True)
def _compute_power_means(windows: np.ndarray, planes: np.ndarray, power: float, means: np.ndarray) -> None:
    for index in prange(len(windows)):
        _compute_power_mean(windows[index], planes, power, means[index])


@kernel
def _compute_power_mean(window: np.ndarray, planes: np.ndarray, power: float, means: np.ndarray) -> None:
    pixel_count = len(means)
    # Distances are taken relative to the one that dominates the mean, so that no power overflows.
    dominant = np.full(pixel_count, 0.0 if power > 0 else np.inf)
    for plane in range(len(planes)):
        earlier, later = window[planes[plane, 0] :], window[planes[plane, 1] :]
        for pixel in range(pixel_count):
            distance = abs(earlier[pixel] - later[pixel])
            dominant[pixel] = distance if (distance > dominant[pixel]) == (power > 0) else dominant[pixel]
    totals = np.zeros(pixel_count)
    for plane in range(len(planes)):
        earlier, later = window[planes[plane, 0] :], window[planes[plane, 1] :]
        if power == -1:
            for pixel in range(pixel_count):
                totals[pixel] += dominant[pixel] / abs(earlier[pixel] - later[pixel])
        else:
            for pixel in range(pixel_count):
                ratio = abs(earlier[pixel] - later[pixel]) / dominant[pixel]
                totals[pixel] += np.log(ratio) if power == 0 else _raise_to_power(ratio, power)
    for pixel in range(pixel_count):
        average = totals[pixel] / len(planes)
        relative = np.exp(average) if power == 0 else _raise_to_power(average, 1 / power)
        means[pixel] = dominant[pixel] * relative if dominant[pixel] > 0 else 0


@kernel
def _raise_to_power(base: float, power: float) -> float:
    """Return ``base ** power``, with fast paths for the common means."""
    if power == 1:
        return base
    if power == -1:
        return 1 / base
    return base * base if power == 2 else base**power
