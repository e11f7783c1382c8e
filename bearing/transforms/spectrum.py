"""The amplitude spectrum as a line plot, or as a row of values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bearing.config.transforms import AmplitudesConfig, SpectrumConfig
from bearing.signal.spectrum import amplitude_spectrum, draw_spectrum
from bearing.transforms.base import ImageMaker
from bearing.vibration.conditioning import BANDWIDTH


class SpectrumTransform(SpectrumConfig, ImageMaker):
    """``image=spectrum``: a binary line plot of the amplitude spectrum."""

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        segment = self.segment and min(self.segment, windows.shape[1])
        heights = _normalize_to_peak(compute_band_amplitudes(windows, segment))
        if self.decibels:
            # The mean level has a far lower variance than the peak, which is a single bin.
            levels_db = amplitude_to_db(heights[:, 1:])
            heights = np.clip(0.5 + (levels_db - levels_db.mean(axis=1, keepdims=True)) / self.decibels, 0, 1)
        return draw_spectrum(heights, shape=self.shape, filled=self.filled, thick=self.thick)[:, None]

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        segment = min(self.segment or window_length, window_length)
        first_bin, last_bin = 1 if self.decibels else 0, int(BANDWIDTH * segment)
        bins = first_bin + (np.arange(shape[2]) + 0.5) / shape[2] * (last_bin - first_bin)
        return {"frequency_hz": bins * sample_rate / segment}

    @property
    def levels(self) -> list[int]:
        return [1]


class AmplitudesTransform(AmplitudesConfig, ImageMaker):
    """``image=amplitudes``: the FFT amplitudes as one row of floats."""

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        amplitudes = compute_band_amplitudes(windows)
        return (amplitudes if self.absolute else _normalize_to_peak(amplitudes))[:, None, None]

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        return {"frequency_hz": np.arange(shape[2]) * sample_rate / window_length}

    @property
    def levels(self) -> list[int]:
        return [1]


def compute_band_amplitudes(windows: np.ndarray, segment: int | None = None) -> np.ndarray:
    """Compute the amplitude spectrum up to `BANDWIDTH` times the sample rate.

    Higher bins lie in the transition band of the anti-aliasing filter, and would identify the recorder.

    Parameters
    ----------
    windows : ndarray of shape (n, samples)
        The signal windows.
    segment : int, optional
        Length of the Welch segments, in samples. By default, one FFT of the whole window.

    Returns
    -------
    ndarray of shape (n, bins)
    """
    amplitudes = amplitude_spectrum(windows, segment=segment)
    return amplitudes[:, : int(BANDWIDTH * (segment or windows.shape[1])) + 1]


def amplitude_to_db(amplitudes: np.ndarray) -> np.ndarray:
    """Convert amplitudes to dB relative to 1, with a floor of -100 dB that hides rounding errors."""
    return 20 * np.log10(np.maximum(amplitudes, 1e-5))


def _normalize_to_peak(amplitudes: np.ndarray) -> np.ndarray:
    peaks = amplitudes.max(axis=1, keepdims=True)
    return amplitudes / np.where(peaks > 0, peaks, 1)
