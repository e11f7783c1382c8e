"""Vibration features that change little with the shaft speed.

Structural resonances are constant in hertz, and fault frequencies are constant in shaft orders.
"""

from functools import cached_property

import numpy as np
from scipy import fft

from bearing.signal.jit import kernel
from bearing.vibration.bands import (
    BAND_COUNT,
    BAND_EDGES,
    TAPER_FRACTION,
    compute_band_levels,
    compute_band_power,
    compute_envelopes,
    compute_rfft,
    smooth_rows,
)
from bearing.vibration.tapers import create_sine_window

ORDER_EDGES = (np.arange(BAND_COUNT + 1) + 1.5) / 8
"""Bands of 1/8 order, up to order 20."""
ENVELOPE_FREQUENCY_EDGES = np.geomspace(1 / 160, 1, BAND_COUNT + 1)
"""As fractions of the highest envelope frequency."""
MAX_ENVELOPE_HZ = 1000
IMPULSE_BANDS = 12
FLOOR_DB = -45
RESONANCE_WIDTH, TREND_FRACTION = 4.0, 0.15
HARMONIC_BANDS = 24
_HARMONIC_BAND_WEIGHTS = np.minimum(np.arange(1, BAND_COUNT + 1, dtype=np.float32) / (HARMONIC_BANDS + 1), 1) ** 2


class SpeedInvariantFeatures:
    """Lazily computed features of a batch of windows, independent of gain and offset.

    Parameters
    ----------
    windows : ndarray of shape (n, samples)
        Vibration.
    sample_rate : float
        In Hz.

    Examples
    --------
    >>> time = np.arange(4096) / 12000
    >>> impacts = np.sin(2 * np.pi * 3000 * time) * (time * 100 % 1 < 0.2)  # 4 per revolution at 1500 rpm
    >>> peaks = SpeedInvariantFeatures(impacts[None], 12000).compute_order_peaks(rpm=1500)
    >>> round(float(ORDER_EDGES[peaks.argmax()]))
    4
    """

    def __init__(self, windows: np.ndarray, sample_rate: float) -> None:
        self.length, self.sample_rate = windows.shape[1], sample_rate
        self._transforms = compute_rfft(windows)
        self._unclipped_levels = compute_band_levels(self._transforms, self.length)
        self.levels = np.maximum(self._unclipped_levels, FLOOR_DB)
        """(n, BAND_COUNT) band levels, in dB over the mean power."""

    def compute_resonances(self) -> np.ndarray:
        """Compute the (n, BAND_COUNT) detrended spectrum, with an RMS of 1.

        Only `TREND_FRACTION` of the trend is kept, because faster impacts excite higher frequencies. The lowest
        bands are attenuated, because their harmonics move with the speed.
        """
        levels = self.levels - self.levels[:, HARMONIC_BANDS:].mean(axis=1, keepdims=True)
        return normalize_rows(
            (levels - (1 - TREND_FRACTION) * smooth_rows(levels, RESONANCE_WIDTH)) * _HARMONIC_BAND_WEIGHTS
        )

    def compute_order_peaks(self, rpm: float | np.ndarray) -> np.ndarray:
        """Compute the envelope spectrum's excess over its median between `ORDER_EDGES`, as (n, BAND_COUNT).

        `rpm` is a number or one speed for each window.
        """
        heights = self._compute_envelope_heights(ORDER_EDGES, rpm / 60)
        return np.maximum(heights - np.sort(heights, axis=1)[:, BAND_COUNT // 2, None], 0)

    @cached_property
    def log_envelope_spectrum(self) -> np.ndarray:
        """The (n, BAND_COUNT) envelope spectrum over log frequency, where a change of speed is a shift."""
        return self._compute_envelope_heights(ENVELOPE_FREQUENCY_EDGES, _get_max_envelope_hz(self.sample_rate))

    def compute_harmonic_ratios(self) -> np.ndarray:
        """Compute the autocorrelation of the envelope peaks over log frequency, as (n, BAND_COUNT // 2)."""
        peaks = self.log_envelope_spectrum - smooth_rows(self.log_envelope_spectrum, 8.0)
        ratios = np.empty((len(peaks), BAND_COUNT // 2), np.float32)
        _autocorrelate_rows(peaks, ratios)
        return ratios

    def compute_impulsiveness(self) -> np.ndarray:
        """Compute the envelope's RMS over its mean in dB, as (n, IMPULSE_BANDS): 0 for a tone, 1 for noise."""
        size = max(2, self.length // 16)
        bands = np.lib.stride_tricks.sliding_window_view(self._transforms, size, axis=1)[:, :: size // 2]
        signals = fft.ifft(bands[:, :IMPULSE_BANDS] * create_sine_window(size, "midpoint"), overwrite_x=True)
        ratios = np.empty(signals.shape[:2], np.float32)
        _compute_form_factors(signals.view(np.float32), int(TAPER_FRACTION * size), ratios)
        return 20 * np.log10(ratios)

    @cached_property
    def _envelope_transforms(self) -> np.ndarray:
        envelope = compute_envelopes(self._transforms, self._unclipped_levels, self.length)
        envelope *= create_sine_window(envelope.shape[1], "midpoint") ** 2 / envelope.shape[1]
        return fft.rfft(envelope, overwrite_x=True)

    def _compute_envelope_heights(self, edges: np.ndarray, unit_hz: float | np.ndarray) -> np.ndarray:
        """Compute the root of the amplitude, which shows weak peaks beside strong ones without raising the noise."""
        power = compute_band_power(self._envelope_transforms, edges, unit_hz * self.length / self.sample_rate)
        return np.sqrt(np.sqrt(power))


def compute_band_centres(sample_rate: float) -> list[np.ndarray]:
    """Compute the (BAND_COUNT,) centres of the spectrum in Hz, and of the envelope spectrum in Hz and in orders."""
    envelope_edges = ENVELOPE_FREQUENCY_EDGES * _get_max_envelope_hz(sample_rate)
    return [(edges[:-1] + edges[1:]) / 2 for edges in (BAND_EDGES * sample_rate, envelope_edges, ORDER_EDGES)]


def _get_max_envelope_hz(sample_rate: float) -> float:
    return min(MAX_ENVELOPE_HZ, sample_rate / 6)


def normalize_rows(rows: np.ndarray, min_rms: float = 3e-4) -> np.ndarray:
    """Scale each of (n, columns) `rows` to an RMS of 1, or less if its RMS is near `min_rms`."""
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows)[:, None] / rows.shape[1] + np.float32(min_rms**2))


@kernel(fastmath=True)
def _autocorrelate_rows(rows: np.ndarray, result: np.ndarray) -> None:
    lag_count = result.shape[1]
    padded = np.zeros(rows.shape[1] + lag_count, np.float32)
    for index in range(len(rows)):
        row = rows[index]
        padded[: len(row)] = row
        for lag in range(lag_count):
            shifted, total = padded[lag:], np.float32(0)
            for sample_index in range(len(row)):
                total += row[sample_index] * shifted[sample_index]
            result[index, lag] = total


@kernel(fastmath=True)
def _compute_form_factors(pairs: np.ndarray, taper_length: int, ratios: np.ndarray) -> None:
    for index in range(len(pairs)):
        for band in range(pairs.shape[1]):
            signal = pairs[index, band, 2 * taper_length : pairs.shape[2] - 2 * taper_length]
            count, powers, magnitudes = len(signal) // 2, np.float32(0), np.float32(0)
            for sample_index in range(count):
                power = signal[2 * sample_index] ** 2 + signal[2 * sample_index + 1] ** 2
                powers += power
                magnitudes += np.sqrt(power)
            ratios[index, band] = np.sqrt(powers * count) / magnitudes if powers > 1e-30 else 1
