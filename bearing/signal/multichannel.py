"""Cross and joint recurrence plots of simultaneous channels.

A cross plot compares the samples of one channel with those of another. A joint plot marks the pixels that are
recurrent in the plots of all channels.
"""

from collections.abc import Sequence

import numpy as np
from numba import prange
from numpy.typing import ArrayLike

from bearing.signal.jit import kernel
from bearing.signal.recurrence import compute_axis_offsets, compute_plane_offsets, resolve_groups, resolve_plot_shape
from bearing.signal.validation import as_integer, as_thresholds, as_window_pair, as_windows
from bearing.utils.errors import InputError

_Operands = tuple[np.ndarray, np.ndarray, np.ndarray]
"""`first` and `second` of shape (n, channels, samples), and `thresholds` of shape (n, channels).

Both plots compare `first` with `second` in every channel. A cross plot has one channel, and in a joint plot `first`
is `second`.
"""


def compute_cross_recurrence(first: ArrayLike, second: ArrayLike, *, threshold: ArrayLike, lag: int = 0) -> np.ndarray:
    """Compute the matrix ``abs(first[i] - second[j + lag]) <= threshold`` for each pair of windows.

    Parameters
    ----------
    first, second : array_like of shape (n, samples)
        Windows of two channels, in the same unit.
    threshold : float or array_like of shape (n,)
        Maximum distance of a recurrence.
    lag : int
        In samples.

    Returns
    -------
    ndarray of shape (n, samples - lag, samples - lag), uint8

    Examples
    --------
    >>> compute_cross_recurrence([[0, 5]], [[5, 9]], threshold=1).tolist()
    [[[0, 0], [1, 0]]]
    """
    return _compute_matrices(*_prepare_cross(first, second, threshold), lag)


def compute_joint_recurrence(windows: ArrayLike, *, threshold: ArrayLike, lag: int = 0) -> np.ndarray:
    """Compute the product of the channels' `recurrence_plot`.

    Parameters
    ----------
    windows : array_like of shape (n, channels, samples)
        The signal windows.
    threshold : float or array_like of shape (channels,) or (n, channels)
        Maximum distance of a recurrence, in each channel's unit.
    lag : int
        In samples.

    Returns
    -------
    ndarray of shape (n, samples - lag, samples - lag), uint8
    """
    return _compute_matrices(*_prepare_joint(windows, threshold), lag)


def compute_cross_colour_recurrence(
    first: ArrayLike,
    second: ArrayLike,
    *,
    lags: Sequence[int],
    threshold: ArrayLike,
    shape: Sequence[int],
    groups: Sequence[Sequence[int]] | None = None,
) -> np.ndarray:
    """Compute `colour_recurrence`, with each plane's earlier axis from `first` and its later axis from `second`.

    Parameters
    ----------
    first, second : array_like of shape (n, samples)
        Windows of two channels, in the same unit.
    lags, threshold, shape, groups
        As for `colour_recurrence`.

    Returns
    -------
    ndarray of uint8
        Of shape (n, height, width), or (n, groups, height, width) with `groups`.
    """
    return _compute_colour_plots(*_prepare_cross(first, second, threshold), lags, shape, groups)


def compute_joint_colour_recurrence(
    windows: ArrayLike,
    *,
    lags: Sequence[int],
    threshold: ArrayLike,
    shape: Sequence[int],
    groups: Sequence[Sequence[int]] | None = None,
) -> np.ndarray:
    """Compute `colour_recurrence`, counting a plane only where it is recurrent in every channel.

    Parameters
    ----------
    windows : array_like of shape (n, channels, samples)
        The signal windows.
    threshold : float or array_like of shape (channels,) or (n, channels)
        Maximum distance of a recurrence, in each channel's unit.
    lags, shape, groups
        As for `colour_recurrence`.

    Returns
    -------
    ndarray of uint8
        Of shape (n, height, width), or (n, groups, height, width) with `groups`.
    """
    return _compute_colour_plots(*_prepare_joint(windows, threshold), lags, shape, groups)


def _prepare_cross(first: ArrayLike, second: ArrayLike, threshold: ArrayLike) -> _Operands:
    first, second = as_window_pair(first, second)
    thresholds = as_thresholds(threshold, first.dtype, count=len(first))
    return np.expand_dims(first, 1), np.expand_dims(second, 1), thresholds[:, None]


def _prepare_joint(windows: ArrayLike, threshold: ArrayLike) -> _Operands:
    shape = np.shape(windows)
    if len(shape) != 3 or not shape[1]:
        raise InputError(f"windows must have the shape (n, channels, samples), not {shape}.")
    windows = as_windows(np.reshape(windows, (shape[0] * shape[1], shape[2]))).reshape(shape)
    try:
        thresholds = np.broadcast_to(threshold, shape[:2]).ravel()
    except ValueError:
        raise InputError(f"threshold must broadcast to (n, channels) = {shape[:2]}, not {threshold!r}.") from None
    return windows, windows, as_thresholds(thresholds, windows.dtype).reshape(shape[:2])


def _compute_matrices(first: np.ndarray, second: np.ndarray, thresholds: np.ndarray, lag: int) -> np.ndarray:
    lag = as_integer(lag, name="lag", minimum=0)
    if (size := first.shape[2] - lag) < 1:
        raise InputError(f"lag is {lag}, but a window has only {first.shape[2]} samples.")
    plots = np.ones((len(first), size, size), np.uint8)
    _mask_matrices(first, second, thresholds, lag, plots)
    return plots


def _compute_colour_plots(
    first: np.ndarray,
    second: np.ndarray,
    thresholds: np.ndarray,
    lags: Sequence[int],
    shape: Sequence[int],
    groups: Sequence[Sequence[int]] | None,
) -> np.ndarray:
    offsets = compute_axis_offsets(lags)
    height, width = resolve_plot_shape(shape, offsets, first.shape[2])
    planes = compute_plane_offsets(offsets)
    resolved_groups = resolve_groups(groups, len(offsets))
    terms = np.array([(index, *planes[plane]) for index, group in enumerate(resolved_groups) for plane in group])
    counts = np.zeros((len(first), len(resolved_groups), height * width), np.uint8)
    _count_planes(first, second, thresholds, terms, counts)
    plots = counts.reshape(*counts.shape[:2], height, width)
    return plots[:, 0] if groups is None else plots


@kernel(parallel=True)
def _mask_matrices(first: np.ndarray, second: np.ndarray, thresholds: np.ndarray, lag: int, plots: np.ndarray) -> None:
    for index in prange(len(first)):
        for channel in range(first.shape[1]):
            _mask_matrix(first[index, channel], second[index, channel, lag:], thresholds[index, channel], plots[index])


@kernel
def _mask_matrix(row_samples: np.ndarray, column_samples: np.ndarray, threshold: float, plot: np.ndarray) -> None:
    for row in range(len(plot)):
        sample = row_samples[row]
        for column in range(len(plot)):
            plot[row, column] &= abs(sample - column_samples[column]) <= threshold


@kernel(parallel=True)
def _count_planes(
    first: np.ndarray, second: np.ndarray, thresholds: np.ndarray, terms: np.ndarray, counts: np.ndarray
) -> None:
    for index in prange(len(first)):
        _count_window_planes(first[index], second[index], thresholds[index], terms, counts[index])


@kernel
def _count_window_planes(
    first: np.ndarray, second: np.ndarray, thresholds: np.ndarray, terms: np.ndarray, counts: np.ndarray
) -> None:
    """Each row of `terms` holds a group index, and the offsets of both axes of one plane of that group."""
    plane = np.empty(counts.shape[1], np.uint8)
    for term in range(len(terms)):
        plane.fill(1)
        for channel in range(len(first)):
            earlier, later = first[channel, terms[term, 1] :], second[channel, terms[term, 2] :]
            threshold = thresholds[channel]
            for pixel in range(len(plane)):
                plane[pixel] &= abs(earlier[pixel] - later[pixel]) <= threshold
        group_counts = counts[terms[term, 0]]
        for pixel in range(len(plane)):
            group_counts[pixel] += plane[pixel]
