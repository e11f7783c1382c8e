"""Band powers, filters and envelopes for batches of windows, computed from their Fourier transforms."""

from functools import lru_cache

import numpy as np
from scipy import fft

from bearing.signal.jit import kernel
from bearing.vibration.conditioning import BANDWIDTH
from bearing.vibration.tapers import create_tukey_window

BAND_COUNT = 160
BAND_EDGES = np.linspace(0.002, BANDWIDTH, BAND_COUNT + 1)
"""As fractions of the sample rate."""
TAPER_FRACTION = 1 / 32
"""The fraction of a window that is tapered at each end, so that strong low tones do not leak into weak bands."""
MIN_ENVELOPE_FREQUENCY = 0.05
"""The lower edge of the demodulated band, as a fraction of the sample rate. It excludes the shaft harmonics."""
POWER_FLOOR = 1e-7


def normalize_windows(windows: np.ndarray, taper_fraction: float = 0.0) -> np.ndarray:
    """Standardize (n, samples) `windows` as float32, then taper `taper_fraction` of each at both ends."""
    windows = np.ascontiguousarray(windows, np.float32)
    result = np.empty_like(windows)
    length = windows.shape[1]
    _standardize_rows(windows, create_tukey_window(length, taper_fraction * length, "midpoint"), result)
    return result


def compute_rfft(windows: np.ndarray) -> np.ndarray:
    """Compute the (n, samples // 2 + 1) one-sided transforms of standardized, tapered `windows`."""
    return fft.rfft(normalize_windows(windows, TAPER_FRACTION), overwrite_x=True)


def compute_band_power(transforms: np.ndarray, edges: np.ndarray, scales: float | np.ndarray) -> np.ndarray:
    """Compute the mean power between consecutive band edges.

    Parameters
    ----------
    transforms : ndarray of complex64, shape (n, bins)
        One-sided transforms. The power beyond the last bin is zero.
    edges : ndarray of shape (bands + 1,)
        Increasing band edges. ``edges * scales`` is in bins.
    scales : float or ndarray of shape (n,)
        Bins per unit of `edges`.

    Returns
    -------
    ndarray of float32, shape (n, bands)

    Examples
    --------
    >>> compute_band_power(np.array([[0, 1, 3, 2]], np.complex64), np.array([0.5, 2.5, 3.5]), 1).tolist()
    [[5.0, 4.0]]
    """
    power = np.empty((len(transforms), len(edges) - 1), np.float32)
    _pool_power(transforms, edges, np.full(len(transforms), scales, np.float64), power)
    return power


def compute_band_levels(transforms: np.ndarray, length: int) -> np.ndarray:
    """Compute (n, BAND_COUNT) levels, in dB over the mean power, for windows of `length` samples."""
    power = compute_band_power(transforms, BAND_EDGES, length)
    return 10 * np.log10(power / (power.mean(axis=1, keepdims=True) + np.float32(1e-20)) + np.float32(POWER_FLOOR))


def smooth_rows(rows: np.ndarray, width: float) -> np.ndarray:
    """Smooth (n, columns) `rows` with a Gaussian whose standard deviation is `width` columns."""
    # A matrix product would start NumPy's BLAS threads, which compete with torch's and slow training.
    result = np.zeros(rows.shape, np.float32)
    _convolve_rows(np.ascontiguousarray(rows, np.float32), *_get_gaussian_kernel(rows.shape[1], width), result)
    return result


def filter_spectra(
    transforms: np.ndarray, gains_db: np.ndarray, length: int, min_frequency: float, size: int
) -> np.ndarray:
    """Apply a gain to each band of each transform, up to the bandwidth.

    Parameters
    ----------
    transforms : ndarray of complex64, shape (n, bins)
        One-sided transforms of windows of `length` samples.
    gains_db : ndarray of shape (n, BAND_COUNT)
        The gain of each band.
    length : int
        The window length, in samples.
    min_frequency : float
        The first frequency to keep, as a fraction of the sample rate. It is shifted to bin 0.
    size : int
        The number of output bins, including zero padding.

    Returns
    -------
    ndarray of complex64, shape (n, size)
    """
    first, stop = int(min_frequency * length), int(BANDWIDTH * length)
    result = np.zeros((len(transforms), size), np.complex64)
    gains = np.exp(gains_db * np.float32(np.log(10) / 20))
    _apply_gains(transforms, gains, _get_band_indices(length)[first:stop], first, result)
    return result


def compute_envelopes(transforms: np.ndarray, levels: np.ndarray, length: int) -> np.ndarray:
    """Compute the envelope of each window, at about 3/8 of its sample rate.

    The band levels are first halved in dB, so that neither the strongest resonance nor the noise dominates.

    Parameters
    ----------
    transforms : ndarray of complex64, shape (n, bins)
        From `compute_rfft`.
    levels : ndarray of shape (n, BAND_COUNT)
        From `compute_band_levels`.
    length : int
        The window length, in samples.

    Returns
    -------
    ndarray of float32, shape (n, points)
        ``envelope / mean(envelope) - 1``.
    """
    size = fft.next_fast_len(max(8, 3 * length // 8), real=True)
    band = filter_spectra(transforms, smooth_rows(levels, 1.0) / -2, length, MIN_ENVELOPE_FREQUENCY, size)
    return demodulate_band(band)


def demodulate_band(band: np.ndarray) -> np.ndarray:
    """Compute ``envelope / mean(envelope) - 1`` from (n, bins) complex64 `band`, which is overwritten."""
    result = np.empty(band.shape, np.float32)
    _compute_relative_magnitudes(fft.ifft(band, overwrite_x=True).view(np.float32), result)
    return result


@lru_cache(maxsize=16)
def _get_band_indices(length: int) -> np.ndarray:
    return np.searchsorted(BAND_EDGES[1:-1], np.arange(length // 2 + 1) / length).astype(np.uint8)


@lru_cache(maxsize=16)
def _get_gaussian_kernel(size: int, width: float) -> tuple[np.ndarray, np.ndarray]:
    """Get the taps, and a gain for each column that compensates for the taps beyond the ends."""
    radius = int(6 * width)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2)
    gains = 1 / np.convolve(np.ones(size), taps)[radius : radius + size]
    return taps.astype(np.float32), gains.astype(np.float32)


@kernel(fastmath=True)
def _convolve_rows(rows: np.ndarray, taps: np.ndarray, gains: np.ndarray, result: np.ndarray) -> None:
    padded = np.zeros(len(gains) + len(taps) - 1, np.float32)
    for index in range(len(rows)):
        row, target, middle = rows[index], result[index], padded[len(taps) // 2 :]
        for column in range(len(row)):
            middle[column] = row[column]
        for tap in range(len(taps)):
            weight, shifted = taps[tap], padded[tap:]
            for column in range(len(target)):
                target[column] += weight * shifted[column]
        for column in range(len(target)):
            target[column] *= gains[column]


@kernel(fastmath=True)
def _standardize_rows(windows: np.ndarray, taper: np.ndarray, result: np.ndarray) -> None:
    for index in range(len(windows)):
        window, target = windows[index], result[index]
        # Relative to the first sample, a constant window has a variance of exactly zero.
        first, total, square_total = window[0], 0.0, 0.0
        for sample_index in range(len(window)):
            difference = np.float64(window[sample_index] - first)
            total += difference
            square_total += difference * difference
        shift = total / len(window)
        variance = square_total / len(window) - shift * shift
        mean, scale = np.float32(first + shift), np.float32(1 / np.sqrt(variance) if variance > 1e-70 else 0)
        for sample_index in range(len(window)):
            target[sample_index] = (window[sample_index] - mean) * scale * taper[sample_index]


@kernel(fastmath={"contract", "arcp"})
def _pool_power(transforms: np.ndarray, edges: np.ndarray, scales: np.ndarray, power: np.ndarray) -> None:
    bin_count = transforms.shape[1]
    cumulative = np.zeros(bin_count + 2)
    for index in range(len(transforms)):
        row, scale, total = transforms[index], scales[index], 0.0
        used_bin_count = int(min(edges[-1] * scale + 2, bin_count))
        for bin_index in range(used_bin_count):
            total += row[bin_index].real ** 2 + row[bin_index].imag ** 2
            cumulative[bin_index + 1] = total
        cumulative[used_bin_count + 1] = total
        previous = 0.0
        for edge in range(len(edges)):
            position = min(edges[edge] * scale + 0.5, used_bin_count)
            lower_index = np.uint64(position)
            integral = cumulative[lower_index] + (position - lower_index) * (
                cumulative[lower_index + np.uint64(1)] - cumulative[lower_index]
            )
            if edge:
                power[index, edge - 1] = max(integral - previous, 0) / ((edges[edge] - edges[edge - 1]) * scale)
            previous = integral


@kernel(fastmath=True)
def _apply_gains(
    transforms: np.ndarray, gains: np.ndarray, band_indices: np.ndarray, first: int, result: np.ndarray
) -> None:
    for index in range(len(transforms)):
        source, row_gains, target = transforms[index, first:], gains[index], result[index]
        for bin_index in range(len(band_indices)):
            gain = row_gains[band_indices[bin_index]]
            target[bin_index] = complex(source[bin_index].real * gain, source[bin_index].imag * gain)


@kernel(fastmath=True)
def _compute_relative_magnitudes(pairs: np.ndarray, result: np.ndarray) -> None:
    """Fill `result` from interleaved real and imaginary parts, which vectorize where complex numbers do not."""
    for index in range(len(result)):
        source, target, total = pairs[index], result[index], np.float32(0)
        for sample_index in range(len(target)):
            target[sample_index] = np.sqrt(source[2 * sample_index] ** 2 + source[2 * sample_index + 1] ** 2)
            total += target[sample_index]
        if total > 0:
            scale = np.float32(len(target)) / total
            for sample_index in range(len(target)):
                target[sample_index] = target[sample_index] * scale - np.float32(1)
