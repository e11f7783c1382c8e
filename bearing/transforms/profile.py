"""The spectrum and the envelope spectrum as image rows, with separate channels for noisy and clean windows."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import fft

from bearing.config.transforms import ImageConfig
from bearing.signal.spectrum import amplitude_spectrum
from bearing.transforms.base import ImageMaker, restrict_to_channels, standardize_windows
from bearing.transforms.spectrum import amplitude_to_db, compute_band_amplitudes
from bearing.transforms.speed_invariant import SpeedAwareTransform
from bearing.vibration.bands import BAND_COUNT, demodulate_band, normalize_windows
from bearing.vibration.conditioning import BANDWIDTH
from bearing.vibration.features import IMPULSE_BANDS, SpeedInvariantFeatures, compute_band_centres, normalize_rows

NOISE_FLOOR_MIDPOINT_DB = -14
"""The noise weight is 0.5 where the 10th percentile of the spectrum has this level, relative to the mean power."""
CROSSFADE_WIDTH_DB = 6


class ProfileTransform(ImageConfig, ImageMaker):
    """``image=profile``: four channels of one row.

    Channels 0 and 1 hold the spectrum and the envelope spectrum, scaled by a noise weight from 0 to 1. Channels 2
    and 3 hold the same, scaled by one minus that weight. Noise masks the weak spectral components, which generalise
    best to other loads. Separate channels let a network use them in clean windows and still learn from noisy ones.
    """

    maskable_channels = (2, 3)

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        windows = normalize_windows(windows)
        segment = windows.shape[1] // 4
        amplitudes = compute_band_amplitudes(windows, segment)[:, 1:]
        levels_db = amplitude_to_db(amplitudes / (np.sqrt((amplitudes**2).mean(axis=1, keepdims=True)) + 1e-30))
        levels_db = np.maximum(levels_db, -40)
        bin_count = levels_db.shape[1]
        spectrum = standardize_windows(levels_db) / 8
        envelope = (amplitude_to_db(_compute_envelope_spectrum(windows)[:, 1 : bin_count + 1]) + 20) / 25
        spectra = np.clip(np.stack([spectrum, envelope], axis=1), -0.5, 0.5)

        noise_weights = _compute_noise_weights(levels_db)
        pixels = np.concatenate([spectra * noise_weights, spectra * (1 - noise_weights)], axis=1) * 255 + 128
        return pixels.astype(np.uint8)[:, :, None]

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        bins = np.arange(1, shape[2] + 1)
        return {
            "frequency_hz": restrict_to_channels(bins * sample_rate / (window_length // 4), (0, 2), 4),
            "envelope_frequency_hz": restrict_to_channels(bins * sample_rate / window_length, (1, 3), 4),
        }


def _compute_noise_weights(levels_db: np.ndarray) -> np.ndarray:
    """Compute (n, 1, 1) weights from 0 (clean) to 1 (noisy). `levels_db` is relative to the mean power."""
    noise_floor_db = np.sort(levels_db, axis=1)[:, levels_db.shape[1] // 10, None, None]
    return np.clip(0.5 + (noise_floor_db - NOISE_FLOOR_MIDPOINT_DB) / CROSSFADE_WIDTH_DB, 0, 1)


def _compute_envelope_spectrum(windows: np.ndarray) -> np.ndarray:
    """Compute the envelope spectrum of the band above the shaft harmonics, relative to the mean envelope."""
    length = windows.shape[1]
    passband = fft.rfft(windows)[:, length // 16 : int(BANDWIDTH * length)]
    baseband = np.zeros((len(windows), length // 2), np.complex64)
    baseband[:, : passband.shape[1]] = passband
    return amplitude_spectrum(demodulate_band(baseband), segment=length // 2)


MISSING_PIXEL = 0
"""Fills the channel of shaft orders if the recording has no rpm. No other pixel has this value."""
_IMPULSE_BAND_OF_COLUMN = np.arange(BAND_COUNT) * IMPULSE_BANDS // BAND_COUNT


class FingerprintTransform(SpeedAwareTransform):
    """``image=fingerprint``: eight channels of one row, whose width does not depend on the window length.

    Channels 0 to 3 are as in `ProfileTransform`. Channels 4 to 7 hold the resonances, the envelope spectrum's peaks
    in shaft orders, the impulsiveness of each band, and the frequency ratios between the envelope spectrum's peaks.

    >>> FingerprintTransform()(np.random.default_rng(0).normal(size=(3, 3000)), sample_rate=12000, rpm=1480).shape
    (3, 8, 1, 160)
    """

    speed_is_optional = True
    maskable_channels = (2, 3)
    steady_channels: ClassVar = {4: 1.0, 5: 0.9, 6: 0.35, 7: 0.35}

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        features = SpeedInvariantFeatures(windows, context["sample_rate"])
        levels_db = features.levels
        noise_weights = _compute_noise_weights(levels_db)
        rows = np.zeros((len(windows), 8, BAND_COUNT), np.float32)
        rows[:, 2] = normalize_rows(levels_db - levels_db.mean(axis=1, keepdims=True)) / 8
        rows[:, 3] = 2 * features.log_envelope_spectrum - 0.2
        rows[:, :2] = noise_weights * rows[:, 2:4]
        rows[:, 2:4] -= rows[:, :2]
        rows[:, 4] = features.compute_resonances() / 12
        if "rpm" in context:
            rows[:, 5] = 1.5 * features.compute_order_peaks(context["rpm"]) - 0.49
        rows[:, 6] = (features.compute_impulsiveness() / 10 - 0.5)[:, _IMPULSE_BAND_OF_COLUMN]
        rows[:, 7, ::2] = rows[:, 7, 1::2] = features.compute_harmonic_ratios() / 2
        rows *= 255
        rows += 128.5
        pixels = np.clip(rows, MISSING_PIXEL + 1, 255, out=rows).astype(np.uint8)
        if "rpm" not in context:
            pixels[:, 5] = MISSING_PIXEL
        return pixels[:, :, None]

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        frequencies_hz, envelope_frequencies_hz, orders = compute_band_centres(sample_rate)
        return {
            "frequency_hz": restrict_to_channels(frequencies_hz, (0, 2, 4), 8),
            "envelope_frequency_hz": restrict_to_channels(envelope_frequencies_hz, (1, 3), 8),
            "envelope_order": restrict_to_channels(orders, (5,) if "rpm" in context else (), 8),
        }
