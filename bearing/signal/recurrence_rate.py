"""Recurrence planes, pooled into the recurrence rates of a few cells."""

import numpy as np

from bearing.signal.jit import kernel


def compute_recurrence_rates(windows: np.ndarray, lags: np.ndarray, thresholds: np.ndarray, cells: int) -> np.ndarray:
    """Compute the rate of ``abs(x[p] - x[p + lag]) <= threshold`` in equal segments of each window.

    Parameters
    ----------
    windows : ndarray of shape (n, samples)
        The signal windows.
    lags : ndarray of shape (planes,) or (n, planes)
        In samples. Indices wrap around the window's end, so that the planes of all lags are aligned.
    thresholds : 1-D ndarray
        In the units of `windows`. The rates are averaged over them.
    cells : int
        Number of segments.

    Returns
    -------
    ndarray of shape (n, planes, cells), float32

    Examples
    --------
    >>> windows = np.array([[0, 0, 0, 0, 5, 0, 5, 0]])
    >>> compute_recurrence_rates(windows, np.array([1, 2]), np.array([1]), cells=2).tolist()
    [[[0.75, 0.25], [0.75, 0.75]]]
    """
    window_count, length = windows.shape
    lags = np.broadcast_to(lags, (window_count, lags.shape[-1])) % length
    rates = np.empty((*lags.shape, cells), np.float32)
    _compute_cell_rates(np.tile(windows.astype(np.float32), 2), lags, thresholds.astype(np.float32), rates)
    return rates


@kernel
def _compute_cell_rates(tiled: np.ndarray, lags: np.ndarray, thresholds: np.ndarray, rates: np.ndarray) -> None:
    window_count, plane_count, cell_count = rates.shape
    length = tiled.shape[1] // 2
    for index in range(window_count):
        for cell in range(cell_count):
            start = cell * length // cell_count
            segment = tiled[index, start : max(start + 1, (cell + 1) * length // cell_count)]
            for plane in range(plane_count):
                delayed, recurrence_count = tiled[index, start + lags[index, plane] :], np.int32(0)
                for threshold in thresholds:
                    for position in range(len(segment)):
                        recurrence_count = np.int32(
                            recurrence_count + (abs(segment[position] - delayed[position]) <= threshold)
                        )
                rates[index, plane, cell] = recurrence_count / (len(segment) * len(thresholds))
