"""Unsupervised selection of the lags of a delay embedding.

Every function takes one signal, or windows to pool. Each window's mean is removed first.
"""

from itertools import combinations

import numpy as np
from numba import prange
from numpy.typing import ArrayLike

from bearing.signal.jit import kernel
from bearing.signal.validation import as_integer, as_windows, drop_constant_windows
from bearing.utils.errors import InputError

ESTIMATE_ERROR = 7e-4
"""A bound on the relative error of `estimate_all`."""

TILE_SIZE = 3072
"""Points are summed this many at a time, so that they stay in the processor's cache."""


class AttractorSpread:
    """The mean distance of the embedded points from the origin, divided by the square root of the dimension.

    Parameters
    ----------
    centred : ndarray of shape (n, samples)
        Zero-mean windows to pool. Their maximum absolute value is the unit of the spread.
    """

    def __init__(self, centred: np.ndarray) -> None:
        self.window_count = len(centred)
        # With the windows interleaved, the points of all of them make one long loop.
        self.squares = np.square(centred / np.abs(centred).max()).T.ravel()

    def compute_spreads(self, candidates: np.ndarray) -> np.ndarray:
        """Compute the spread for each row of lags in `candidates`, of shape (candidates, dimension - 1)."""
        offsets = np.cumsum(candidates, axis=1, dtype=np.int64) * self.window_count
        spreads = np.empty(len(candidates))
        _measure_spreads(self.squares, offsets, spreads)
        return spreads

    def estimate_all(self, dimension: int, max_lag: int) -> np.ndarray:
        """Estimate the spread of all combinations of lags, within `ESTIMATE_ERROR`. Axis i is ``lags[i] - 1``."""
        estimates = np.empty((max_lag ** (dimension - 2), max_lag), np.float32)
        _estimate_spreads(self.squares.astype(np.float32, copy=False), self.window_count, dimension, estimates)
        return estimates.reshape((max_lag,) * (dimension - 1))


# Not parallel: hill climbing makes thousands of short calls, and on a busy machine each would wait for its threads.
@kernel
def _measure_spreads(squares: np.ndarray, offsets: np.ndarray, spreads: np.ndarray) -> None:
    for candidate in range(len(offsets)):
        spreads[candidate] = _measure_spread(squares, offsets[candidate])


@kernel(fastmath=True)
def _measure_spread(squares: np.ndarray, offsets: np.ndarray) -> float:
    point_count = len(squares) - offsets[-1]
    sums = np.empty(TILE_SIZE, squares.dtype)
    total = 0.0
    for start in range(0, point_count, TILE_SIZE):
        tile = sums[: point_count - start]
        _sum_axes(squares[start:], offsets[:-1], tile)
        last = squares[start + offsets[-1] :]
        for point in range(len(tile)):
            total += np.sqrt(tile[point] + last[point])
    return total / (point_count * np.sqrt(len(offsets) + 1))


@kernel
def _sum_axes(squares: np.ndarray, offsets: np.ndarray, sums: np.ndarray) -> None:
    for point in range(len(sums)):
        sums[point] = squares[point]
    for axis in range(len(offsets)):
        delayed = squares[offsets[axis] :]
        for point in range(len(sums)):
            sums[point] += delayed[point]


@kernel(parallel=True)
def _estimate_spreads(squares: np.ndarray, window_count: int, dimension: int, estimates: np.ndarray) -> None:
    for row in prange(len(estimates)):
        _estimate_last_lags(squares, window_count, dimension, np.int64(row), estimates[row])


@kernel
def _estimate_last_lags(
    squares: np.ndarray, window_count: int, dimension: int, row: int, estimates: np.ndarray
) -> None:
    """Estimate the spread for every last lag. The other lags are the digits of `row` in base `max_lag`."""
    max_lag = len(estimates)
    offsets = np.empty(dimension - 2, np.int64)
    span = 0
    for axis in range(len(offsets)):
        span += (row // max_lag ** (len(offsets) - 1 - axis) % max_lag + 1) * window_count
        offsets[axis] = span
    sums = np.empty(TILE_SIZE, np.float32)
    totals = np.zeros(max_lag)
    for start in range(0, len(squares) - span, TILE_SIZE):
        tile = sums[: len(squares) - span - start]
        _sum_axes(squares[start:], offsets, tile)
        for lag_index in range(max_lag):
            totals[lag_index] += _sum_approximate_roots(tile, squares[start + span + (lag_index + 1) * window_count :])
    for lag_index in range(max_lag):
        point_count = len(squares) - span - (lag_index + 1) * window_count
        estimates[lag_index] = totals[lag_index] / (point_count * np.sqrt(dimension))


@kernel(fastmath={"reassoc", "contract"})
def _sum_approximate_roots(first: np.ndarray, second: np.ndarray) -> float:
    """Sum `sqrt(first + second)`, several times faster than the processor's square root allows.

    Shifting a float's bits approximates its inverse square root, and one Newton step brings that within 0.066%.
    The constants are Jan Kadlec's.
    """
    total = np.float32(0)
    for point in range(min(len(first), len(second))):
        square = np.float32(first[point] + second[point])
        inverse = np.uint32(0x5F1FFFF9 - (square.view(np.uint32) >> 1)).view(np.float32)
        root = square * inverse
        total += root * (np.float32(2.38924456) - root * inverse)
    return 0.703952253 * float(total)


MAX_EXHAUSTIVE_CANDIDATES = 30_000_000
MAX_EXHAUSTIVE_POINTS = 200_000_000_000
"""Limits of the exhaustive search: combinations of lags, and embedded points summed over all of them."""

RESTART_COUNT = 32
MAX_BINS = 256


def autocorrelation_lag(windows: ArrayLike, *, max_lag: int) -> int:
    """Find the first lag with a non-positive autocorrelation, or else the lag of its minimum.

    Parameters
    ----------
    windows : array_like of shape (samples,) or (n, samples)
        A signal, or windows to pool.
    max_lag : int
        Largest lag to try, in samples.

    Returns
    -------
    int
    """
    centred = _centre_windows(windows, 2, max_lag)
    products = []
    for lag in range(1, max_lag + 1):
        products.append(np.einsum("ij,ij->", centred[:, :-lag], centred[:, lag:], dtype=np.float64))
        if products[-1] <= 0:
            break
    return int(np.argmin(products)) + 1


def mutual_information(windows: ArrayLike, *, max_lag: int, bins: int | None = None) -> np.ndarray:
    """Compute the mutual information between samples that are 1 to `max_lag` apart.

    Parameters
    ----------
    windows : array_like of shape (samples,) or (n, samples)
        A signal, or windows to pool.
    max_lag : int
        Largest lag to try, in samples.
    bins : int, optional
        Equal-width histogram bins per axis, at most 256. By default, ``(6 * windows.size) ** 0.25``.

    Returns
    -------
    ndarray of shape (max_lag,)
        In bits.
    """
    centred = _centre_windows(windows, 2, max_lag)
    if bins is None:
        bins = min(round((6 * centred.size) ** 0.25), MAX_BINS)
    elif as_integer(bins, name="bins", minimum=2) > MAX_BINS:
        raise InputError(f"bins must be at most {MAX_BINS}, not {bins}.")
    min_value, max_value = centred.min(), centred.max()
    bin_indices = np.minimum((centred - min_value) * (int(bins) / (max_value - min_value)), int(bins) - 1).astype(
        np.uint8
    )
    return np.array([_compute_mutual_information(bin_indices, int(bins), lag) for lag in range(1, max_lag + 1)])


def mutual_information_lag(windows: ArrayLike, *, max_lag: int) -> int:
    """Find the lag of the first local minimum of the mutual information, or `max_lag` if there is none.

    Parameters
    ----------
    windows : array_like of shape (samples,) or (n, samples)
        A signal, or windows to pool.
    max_lag : int
        Largest lag to try, in samples.

    Returns
    -------
    int
    """
    rises = np.diff(mutual_information(windows, max_lag=max_lag), append=np.inf) > 0
    return int(rises.argmax()) + 1


def geometric_lag(windows: ArrayLike, *, dimension: int, max_lag: int) -> int:
    """Find the uniform lag that maximises the spread of the embedded attractor.

    Parameters
    ----------
    windows : array_like of shape (samples,) or (n, samples)
        A signal, or windows to pool.
    dimension : int
        Number of axes of the embedding.
    max_lag : int
        Largest lag to try, in samples.

    Returns
    -------
    int
    """
    spread = AttractorSpread(_centre_windows(windows, dimension, max_lag))
    return int(spread.compute_spreads(_list_uniform_lags(dimension, max_lag)).argmax()) + 1


def search_lags(windows: ArrayLike, *, dimension: int, max_lag: int, exhaustive: bool | None = None) -> tuple[int, ...]:
    """Find the non-uniform lags that maximise the spread of the embedded attractor.

    Parameters
    ----------
    windows : array_like of shape (samples,) or (n, samples)
        A signal, or windows to pool.
    dimension : int
        Number of axes of the embedding.
    max_lag : int
        Largest lag to try, in samples.
    exhaustive : bool, optional
        Whether to try all combinations. By default they are tried if that takes a few seconds at most. The
        alternative is hill climbing with restarts, whose spread is at least that of `geometric_lag`.

    Returns
    -------
    tuple of int
        ``dimension - 1`` lags, each from 1 to `max_lag`.
    """
    spread = AttractorSpread(_centre_windows(windows, dimension, max_lag))
    dimension, max_lag = int(dimension), int(max_lag)
    candidate_count = max_lag ** (dimension - 1)
    if exhaustive is None:
        exhaustive = 1 < candidate_count <= min(MAX_EXHAUSTIVE_CANDIDATES, MAX_EXHAUSTIVE_POINTS // spread.squares.size)
    elif exhaustive and candidate_count > MAX_EXHAUSTIVE_CANDIDATES:
        raise InputError(
            f"dimension {dimension} and max_lag {max_lag} give {candidate_count:,} sets of lags, too many to "
            "try them all. Lower one of them, or omit `exhaustive`."
        )
    candidates = (_shortlist_candidates if exhaustive else _find_local_maxima)(spread, dimension, max_lag)
    return tuple(candidates[spread.compute_spreads(candidates).argmax()].tolist())


def _centre_windows(windows: ArrayLike, dimension: int, max_lag: int) -> np.ndarray:
    windows = drop_constant_windows(as_windows(windows, allow_1d=True), quantity="a lag")
    span = (as_integer(dimension, name="dimension", minimum=2) - 1) * as_integer(max_lag, name="max_lag")
    if span >= windows.shape[1]:
        raise InputError(
            f"max_lag {max_lag} lets the lags reach {span} samples, but a window has only "
            f"{windows.shape[1]}. Lower it, or use longer windows."
        )
    return windows - windows.mean(axis=1, keepdims=True, dtype=np.float64).astype(windows.dtype)


def _list_uniform_lags(dimension: int, max_lag: int) -> np.ndarray:
    return np.arange(1, max_lag + 1)[:, None].repeat(dimension - 1, axis=1)


def _shortlist_candidates(spread: AttractorSpread, dimension: int, max_lag: int) -> np.ndarray:
    """List the lags whose estimated spread is within `ESTIMATE_ERROR` of the best."""
    estimates = spread.estimate_all(dimension, max_lag)
    best_index = np.unravel_index(estimates.argmax(), estimates.shape)
    best_spread = spread.compute_spreads(np.array([best_index]) + 1)[0]
    indices = np.flatnonzero(estimates >= best_spread * (1 - ESTIMATE_ERROR))
    return np.column_stack(np.unravel_index(indices, estimates.shape)) + 1


def _find_local_maxima(spread: AttractorSpread, dimension: int, max_lag: int) -> np.ndarray:
    """Run hill climbing from the best uniform lags, and from seeded random lags."""
    uniform = _list_uniform_lags(dimension, max_lag)
    best_uniform = uniform[np.argsort(-spread.compute_spreads(uniform))[: RESTART_COUNT // 4]]
    random_starts = np.random.default_rng(0).integers(
        1, max_lag + 1, (RESTART_COUNT - len(best_uniform), dimension - 1)
    )
    return np.array([_run_hill_climb(spread, start, max_lag) for start in (*best_uniform, *random_starts)])


def _run_hill_climb(spread: AttractorSpread, lags: np.ndarray, max_lag: int) -> np.ndarray:
    """Run a line search along each direction in turn, until none increases the spread."""
    # Changing one lag moves all later axes; raising one and lowering another moves only the axes in between.
    unit_steps = np.eye(len(lags), dtype=np.int64)
    directions = [*unit_steps, *(first - second for first, second in combinations(unit_steps, 2))]
    steps = np.arange(1 - max_lag, max_lag)[:, None]
    best_spread, improved = -np.inf, True
    while improved:
        improved = False
        for direction in directions:
            candidates = lags + steps * direction
            candidates = candidates[((candidates >= 1) & (candidates <= max_lag)).all(axis=1)]
            spreads = spread.compute_spreads(candidates)
            if spreads.max() > best_spread:
                best_spread, lags, improved = spreads.max(), candidates[spreads.argmax()], True
    return lags


@kernel
def _compute_mutual_information(bin_indices: np.ndarray, bins: int, lag: int) -> float:
    joint = np.zeros((bins, bins), np.int64)
    for index in range(len(bin_indices)):
        earlier, later = bin_indices[index], bin_indices[index, lag:]
        for position in range(len(later)):
            joint[earlier[position], later[position]] += 1
    marginals = np.zeros((2, bins), np.int64)
    for row in range(bins):
        for column in range(bins):
            marginals[0, row] += joint[row, column]
            marginals[1, column] += joint[row, column]
    pair_count = len(bin_indices) * (bin_indices.shape[1] - lag)
    total = 0.0
    for row in range(bins):
        for column in range(bins):
            if joint[row, column]:
                independent = marginals[0, row] / pair_count * marginals[1, column]
                total += joint[row, column] * np.log2(joint[row, column] / independent)
    return total / pair_count
