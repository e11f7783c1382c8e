"""Estimation of the embedding dimension by Kennel's false nearest neighbours."""

from numbers import Real

import numpy as np
from numba import prange
from numpy.typing import ArrayLike

from bearing.signal._intrinsics import minimum
from bearing.signal.jit import kernel
from bearing.signal.validation import as_integer, as_windows, drop_constant_windows
from bearing.utils.errors import InputError

NEGLIGIBLE_FRACTION = 0.01
"""A dimension with at most this fraction of false neighbours has unfolded the attractor."""

PLATEAU_MARGIN = 0.02
"""On noisy data, a dimension whose fraction is this close to the minimum has reached the plateau."""

TILE_SIZE = 2048
"""Neighbours are compared this many at a time, so that their distances stay in the processor's cache."""


def false_neighbours(
    signal: ArrayLike,
    *,
    lag: int,
    max_dimension: int = 10,
    ratio_tolerance: float = 10.0,
    size_tolerance: float = 2.0,
    separation: int = 10,
    max_points: int = 20_000,
) -> np.ndarray:
    """Compute the fraction of false nearest neighbours in dimensions 1 to `max_dimension`.

    Parameters
    ----------
    signal : array_like of shape (samples,) or (n, samples)
        A signal, or windows to pool. Neighbours are searched within each window.
    lag : int
        Lag between consecutive axes, in samples.
    max_dimension : int
        Largest dimension to test.
    ratio_tolerance : float
        A neighbour is false if its distance along the next axis exceeds this multiple of its current distance.
    size_tolerance : float
        A neighbour is also false if its distance with the next axis exceeds this many standard deviations.
    separation : int
        Theiler window, in samples. Points this close in time, and identical points, are not neighbours.
    max_points : int
        Approximate number of evenly spaced query points, which bounds the run time on long signals.

    Returns
    -------
    ndarray of shape (max_dimension,)
    """
    windows = drop_constant_windows(as_windows(signal, name="signal", allow_1d=True), quantity="its dimension")
    lag = as_integer(lag, name="lag")
    max_dimension = as_integer(max_dimension, name="max_dimension")
    separation = as_integer(separation, name="separation", minimum=0)
    for name, tolerance in (("ratio_tolerance", ratio_tolerance), ("size_tolerance", size_tolerance)):
        if not isinstance(tolerance, Real) or not tolerance > 0:
            raise InputError(f"{name} must be a positive number, not {tolerance!r}.")
    window_count, sample_count = windows.shape
    if sample_count < (min_samples := max_dimension * lag + separation + 2):
        raise InputError(
            f"max_dimension {max_dimension} with lag {lag} needs {min_samples} samples, but there are only "
            f"{sample_count}. Lower one of them, or use longer windows."
        )
    point_count = min(sample_count, max(1, as_integer(max_points, name="max_points") // window_count))
    positions = np.arange(point_count) * sample_count // point_count
    distances = np.empty((window_count, point_count, max_dimension), windows.dtype)
    next_axis_distances = np.empty_like(distances)
    _find_all_neighbours(windows, positions, lag, separation, distances, next_axis_distances)

    has_neighbour = np.isfinite(distances)
    if not has_neighbour.any(axis=(0, 1)).all():
        raise InputError(f"The signal is too nearly constant to have neighbours at lag {lag}.")
    standard_deviations = windows.std(axis=1)[:, None, None]
    is_false = (next_axis_distances > ratio_tolerance * distances) | (
        np.hypot(distances, next_axis_distances) > size_tolerance * standard_deviations
    )
    return (is_false & has_neighbour).sum(axis=(0, 1)) / has_neighbour.sum(axis=(0, 1))


def embedding_dimension(windows: ArrayLike, *, lag: int, max_dimension: int = 10) -> int:
    """Estimate the embedding dimension: the first with at most 1% of false neighbours.

    If noise keeps every fraction above 1%, it is the first dimension within 2 percentage points of the minimum.

    Parameters
    ----------
    windows : array_like of shape (samples,) or (n, samples)
        A signal, or windows to pool.
    lag : int
        Lag between consecutive axes, in samples.
    max_dimension : int
        Largest dimension to test.

    Returns
    -------
    int
    """
    fractions = false_neighbours(windows, lag=lag, max_dimension=max_dimension)
    min_fraction = fractions.min()
    max_fraction = NEGLIGIBLE_FRACTION if min_fraction <= NEGLIGIBLE_FRACTION else min_fraction + PLATEAU_MARGIN
    return int(np.argmax(fractions <= max_fraction)) + 1


@kernel(parallel=True)
def _find_all_neighbours(
    windows: np.ndarray,
    positions: np.ndarray,
    lag: int,
    separation: int,
    distances: np.ndarray,
    next_axis_distances: np.ndarray,
) -> None:
    for flat_index in prange(len(windows) * len(positions)):
        index, point = divmod(np.int64(flat_index), len(positions))
        _find_neighbours(
            windows[index],
            positions[point],
            lag,
            separation,
            distances[index, point],
            next_axis_distances[index, point],
        )


@kernel
def _find_neighbours(
    window: np.ndarray, position: int, lag: int, separation: int, distances: np.ndarray, next_axis_distances: np.ndarray
) -> None:
    """In each dimension, find the distance to one point's nearest neighbour, and their distance along the next axis.

    The distance is infinite if there is no neighbour. Each dimension adds one term to the previous squared distances,
    which is faster than a k-d tree: trees prune little in the higher dimensions.
    """
    sample_count = len(window)
    dimension_count = min(len(distances), (sample_count - 1 - position) // lag)
    squared_distances = np.empty(TILE_SIZE, window.dtype)
    for axis in range(len(distances)):
        distances[axis], next_axis_distances[axis] = np.inf, 0
    for start in range(0, sample_count - lag, TILE_SIZE):
        for candidate in range(min(TILE_SIZE, sample_count - start)):
            squared_distances[candidate] = np.inf if abs(start + candidate - position) <= separation else 0
        for axis in range(dimension_count):
            # A point is a candidate only if it has a sample on the next axis too.
            tile = squared_distances[: max(0, sample_count - (axis + 1) * lag - start)]
            nearest = _add_axis(tile, window[start + axis * lag :], window[position + axis * lag])
            if nearest < distances[axis]:
                distances[axis] = nearest
                neighbour = start + _find_first_index(tile, nearest)
                next_offset = (axis + 1) * lag
                next_axis_distances[axis] = abs(window[position + next_offset] - window[neighbour + next_offset])
    for axis in range(dimension_count):
        distances[axis] = np.sqrt(distances[axis])


@kernel
def _add_axis(squared_distances: np.ndarray, coordinates: np.ndarray, query_coordinate: float) -> float:
    """Add one axis to the squared distances, and return the smallest that is not zero."""
    float_max = np.finfo(squared_distances.dtype).max
    nearest = float_max
    for candidate in range(len(squared_distances)):
        difference = coordinates[candidate] - query_coordinate
        total = squared_distances[candidate] + difference * difference
        squared_distances[candidate] = total
        nearest = minimum(nearest, total if total > 0 else float_max)
    return nearest if nearest < float_max else np.inf


@kernel
def _find_first_index(values: np.ndarray, target: float) -> int:
    # With no early exit, the loop is vectorised.
    first = np.int32(len(values))
    for index in range(len(values)):
        first = min(first, np.int32(index if values[index] == target else TILE_SIZE))
    return int(first)
