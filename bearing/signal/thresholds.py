"""Thresholds that give a recurrence plot a specified recurrence rate, which is its fraction of black pixels."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
from numba import prange
from numpy.typing import ArrayLike

from bearing.signal._intrinsics import maximum, minimum
from bearing.signal.jit import kernel
from bearing.signal.recurrence import compute_axis_offsets, compute_plane_offsets, resolve_plot_shape
from bearing.signal.validation import as_thresholds, as_window_pair, as_windows, drop_constant_windows
from bearing.utils.errors import InputError


def half_black_threshold(
    windows: ArrayLike,
    *,
    lags: Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    share: float = 0.5,
) -> float:
    """Find the smallest threshold that gives the pooled windows a recurrence rate of at least `share`.

    The result is an exact order statistic of the distances, which are never stored.

    Parameters
    ----------
    windows : array_like of shape (samples,) or (n, samples)
        A signal, or windows to pool.
    lags : sequence of int, optional
        Lags of a colour plot, in samples, whose planes are pooled. By default, the standard plot.
    shape : (int, int), optional
        Shape of the colour plot. By default, all embedded points.
    share : float
        The recurrence rate: above 0 and at most 1.

    Returns
    -------
    float
        In the units of `windows`.

    Examples
    --------
    >>> half_black_threshold([[0, 1, 3, 7]])
    2.0
    """
    windows = as_windows(windows, allow_1d=True)
    drop_constant_windows(windows, quantity="a threshold")
    return float(_compute_pool_thresholds(windows[None], lags, shape, share)[0])


def window_thresholds(
    windows: ArrayLike,
    *,
    lags: Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    share: float = 0.5,
) -> np.ndarray:
    """Compute `half_black_threshold` for each window separately, so that it is proportional to the gain.

    Parameters
    ----------
    windows : array_like of shape (n, samples)
        The signal windows.
    lags : sequence of int, optional
        Lags of a colour plot, in samples, whose planes are pooled. By default, the standard plot.
    shape : (int, int), optional
        Shape of the colour plot. By default, all embedded points.
    share : float
        The recurrence rate: above 0 and at most 1.

    Returns
    -------
    ndarray of shape (n,)
        In the units of `windows`. A constant window gets 0.
    """
    return _compute_pool_thresholds(as_windows(windows)[:, None], lags, shape, share)


def compute_cross_thresholds(
    first: ArrayLike,
    second: ArrayLike,
    *,
    lags: Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    share: float = 0.5,
) -> np.ndarray:
    """Compute `window_thresholds` for the cross recurrence plots of two channels.

    Parameters
    ----------
    first, second : array_like of shape (n, samples)
        Windows of two channels, in the same unit.
    lags, shape, share
        As for `window_thresholds`.

    Returns
    -------
    ndarray of shape (n,)
    """
    first, second = as_window_pair(first, second)
    sample_count = first.shape[1]
    if lags is None:  # The circular shifts of `second` pair every sample of it with every sample of `first`.
        planes, pixel_count = np.outer(np.arange(sample_count), [0, 1]), sample_count
    else:
        planes, pixel_count = _resolve_planes(lags, shape, sample_count)
    # In the concatenation, each plane's later axis reads `second`.
    pools = as_windows(np.hstack([first, second, second]), check_finite=False)[:, None]
    return _select_quantiles(pools, planes + np.array([0, sample_count]), pixel_count, share)


def black_share(windows: ArrayLike, thresholds: ArrayLike) -> np.ndarray:
    """Compute the recurrence rate of the standard plot at several thresholds.

    Parameters
    ----------
    windows : array_like of shape (samples,) or (n, samples)
        A signal, or windows to pool.
    thresholds : array_like of shape (thresholds,)
        In the units of `windows`.

    Returns
    -------
    ndarray of shape (thresholds,)
    """
    windows = as_windows(windows, allow_1d=True)
    if len(windows) == 0:
        raise InputError(f"There are no windows to count pixels in: the shape is {windows.shape}.")
    sorted_windows = _sort_windows(windows)
    recurrence_counts = [
        _count_pair_recurrences(sorted_windows, threshold)[0] for threshold in as_thresholds(thresholds, windows.dtype)
    ]
    return np.array(recurrence_counts) / (windows.size * windows.shape[1])


def _compute_pool_thresholds(
    pools: np.ndarray, lags: Sequence[int] | None, shape: Sequence[int] | None, recurrence_rate: float
) -> np.ndarray:
    """Compute one threshold per pool. `pools` has shape (pools, windows, samples)."""
    sample_count = pools.shape[2]
    if lags is None:
        return _select_quantiles(_sort_windows(pools), np.empty((0, 2), np.int64), sample_count**2, recurrence_rate)
    return _select_quantiles(pools, *_resolve_planes(lags, shape, sample_count), recurrence_rate)


def _resolve_planes(lags: Sequence[int], shape: Sequence[int] | None, sample_count: int) -> tuple[np.ndarray, int]:
    """Return the (planes, 2) offsets of a colour plot, and its number of pixels."""
    offsets = compute_axis_offsets(lags)
    return compute_plane_offsets(offsets), math.prod(resolve_plot_shape(shape, offsets, sample_count))


def _select_quantiles(pools: np.ndarray, planes: np.ndarray, pixel_count: int, recurrence_rate: float) -> np.ndarray:
    if not isinstance(recurrence_rate, Real) or not 0 < recurrence_rate <= 1:
        raise InputError(f"share must be above 0 and at most 1, not {recurrence_rate!r}.")
    distance_count = pools.shape[1] * max(len(planes), 1) * pixel_count
    rank = math.ceil(float(recurrence_rate) * distance_count)
    thresholds = np.empty(len(pools), pools.dtype)
    _select_pool_distances(pools, planes, pixel_count, rank, distance_count, thresholds)
    return thresholds


def _sort_windows(windows: np.ndarray) -> np.ndarray:
    sorted_windows = np.sort(windows, axis=-1)
    sorted_windows.setflags(write=False)
    return sorted_windows


@kernel(parallel=True)
def _select_pool_distances(
    pools: np.ndarray, planes: np.ndarray, pixel_count: int, rank: int, distance_count: int, thresholds: np.ndarray
) -> None:
    for index in prange(len(pools)):
        thresholds[index] = _select_distance(pools[index], planes, pixel_count, rank, distance_count)


@kernel
def _select_distance(
    windows: np.ndarray, planes: np.ndarray, pixel_count: int, rank: int, distance_count: int
) -> float:
    """Select the `rank`-th smallest distance. If `planes` is empty, the windows must be sorted.

    A counting pass is vectorised, so a few passes of the secant method cost far less than partitioning. Each pass moves
    one end of the bracket to an actual distance, so ties cannot stall it.
    """
    float_type, float_max = windows.dtype.type, np.finfo(windows.dtype).max
    low, high = float_type(0), float_max
    guess = _estimate_mean_distance(windows)
    previous_guess, previous_count = 0.0, 0
    for iteration in range(distance_count + 1):
        if len(planes):
            recurrence_count, max_within, min_beyond = _count_plane_recurrences(
                windows, planes, pixel_count, float_type(guess)
            )
        else:
            recurrence_count, max_within, min_beyond = _count_pair_recurrences(windows, float_type(guess))
        if recurrence_count == rank:
            return max_within
        if recurrence_count > rank:
            high = max_within
        else:
            low = min_beyond
        if low >= high or recurrence_count == rank - 1:
            break
        secant = guess + (rank - recurrence_count) * (guess - previous_guess) / (recurrence_count - previous_count)
        previous_guess, previous_count = guess, recurrence_count
        if abs(rank - recurrence_count) <= 2:
            guess = low if recurrence_count < rank else np.nextafter(high, low)
        elif low <= secant < high and (iteration < 8 or iteration % 2):
            guess = secant
        else:
            guess = 2.0 * low if high == float_max else 0.5 * low + 0.5 * high
        if not float_type(guess) < high:
            guess = low
    return low


@kernel
def _estimate_mean_distance(windows: np.ndarray) -> float:
    """Estimate the mean distance from 32 pairs of samples, as the initial guess."""
    sample_count = windows.shape[1]
    total = 0.0
    for pair in range(32):
        window = windows[pair * len(windows) // 32]
        total += abs(window[pair * sample_count // 64] - window[(pair + 32) * sample_count // 64])
    return total / 32


@kernel
def _count_plane_recurrences(
    windows: np.ndarray, planes: np.ndarray, pixel_count: int, threshold: float
) -> tuple[int, float, float]:
    """Return the number of distances within `threshold`, the largest of them, and the smallest beyond it."""
    zero, float_max = windows.dtype.type(0), np.finfo(windows.dtype).max
    recurrence_count, max_within, min_beyond = 0, zero, float_max
    for index in range(len(windows)):
        for plane in range(len(planes)):
            earlier, later = windows[index, planes[plane, 0] :], windows[index, planes[plane, 1] :]
            plane_recurrences = np.int32(0)
            for pixel in range(pixel_count):
                distance = abs(earlier[pixel] - later[pixel])
                is_recurrent = distance <= threshold
                plane_recurrences = np.int32(plane_recurrences + is_recurrent)
                # One conditional: two separate ones compile to a branch, and the loop is not vectorised.
                within, beyond = (distance, float_max) if is_recurrent else (zero, distance)
                max_within, min_beyond = maximum(max_within, within), minimum(min_beyond, beyond)
            recurrence_count += int(plane_recurrences)
    return recurrence_count, max_within, min_beyond


@kernel
def _count_pair_recurrences(sorted_windows: np.ndarray, threshold: float) -> tuple[int, float, float]:
    """As `_count_plane_recurrences`, for all pairs of samples, with two pointers over each sorted window."""
    window_count, sample_count = sorted_windows.shape
    recurrence_count, max_within, min_beyond = (
        window_count * sample_count,
        sorted_windows.dtype.type(0),
        sorted_windows.dtype.type(np.inf),
    )
    for index in range(window_count):
        window = sorted_windows[index]
        end = 0
        for start in range(sample_count):
            while end < sample_count and window[end] - window[start] <= threshold:
                end += 1
            recurrence_count += 2 * (end - start - 1)
            max_within = max(max_within, window[end - 1] - window[start])
            if end < sample_count:
                min_beyond = min(min_beyond, window[end] - window[start])
    return recurrence_count, max_within, min_beyond
