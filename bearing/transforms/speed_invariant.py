"""Recurrence and spectrum images that generalise to other shaft speeds."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import fft

from bearing.config.transforms import RecurrenceRateConfig, SpeedConfig
from bearing.signal.recurrence_rate import compute_recurrence_rates
from bearing.signal.spectrum import draw_spectrum
from bearing.transforms.base import ImageMaker
from bearing.transforms.windowing import LabelledWindows, get_rpm, require_rpm
from bearing.vibration.bands import (
    BAND_COUNT,
    compute_band_levels,
    compute_envelopes,
    compute_rfft,
    filter_spectra,
    normalize_windows,
    smooth_rows,
)
from bearing.vibration.features import SpeedInvariantFeatures, compute_band_centres


class SpeedAwareTransform(SpeedConfig, ImageMaker):
    """Base class of the transforms that use `rpm` if the training recordings have one."""

    accepts_any_length = True
    accepts_rpm_array = True
    speed_is_optional: ClassVar[bool] = False
    """Whether a recording without `rpm` is accepted when `use_speed` is set."""

    def fit(self, train: LabelledWindows, validation: LabelledWindows) -> list[str]:
        has_rpm = [get_rpm(window_index.span.signal.columns) is not None for window_index in train.indexes]
        self.use_speed = self.use_speed and any(has_rpm)
        if self.use_speed and not all(has_rpm):
            return [f"{has_rpm.count(False)} of {len(has_rpm)} training recordings have no rpm."]
        return []

    def context(self, sample_rate: float, columns: Mapping[str, Any]) -> dict[str, Any]:
        if not self.use_speed or (self.speed_is_optional and get_rpm(columns) is None):
            return {"sample_rate": sample_rate}
        return {"sample_rate": sample_rate, "rpm": require_rpm(columns)}


SMOOTHING_WIDTH_BANDS, PEAK_WHITENING_FRACTION = 6.0, 0.6
"""Whitening removes the spectrum smoothed over this many bands, and this fraction of the residual."""
MUTED_BAND_COUNT = 5
"""The lowest bands hold shaft harmonics, which move with the speed."""
MAX_ENVELOPE_ORDER = 6
ENVELOPE_LENGTH = 1536
SIGNAL_CONTRAST, ENVELOPE_CONTRAST = 10.0, 1.5


class RecurrenceRateTransform(RecurrenceRateConfig, SpeedAwareTransform):
    """``image=recurrence_shares``: a channel of recurrence rates per plane.

    The planes of the signal show resonances, and those of the envelope show the periods of the impacts.

    >>> windows = np.random.default_rng(0).normal(size=(3, 3000))
    >>> RecurrenceRateTransform(signal_lags=8, envelope_lags=4)(windows, sample_rate=12000, rpm=1480).shape
    (3, 12, 1, 1)
    """

    follows_time = True

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        length, spectra = windows.shape[1], compute_rfft(windows)
        levels = compute_band_levels(spectra, length)
        signal = _whiten_spectra(spectra, levels, length) if self.flatten else windows
        planes = [SIGNAL_CONTRAST * self._compute_centred_rates(signal, np.arange(1, self.signal_lags + 1))]
        if self.use_speed:
            revolutions = np.reshape(context["rpm"] / 60 * length / context["sample_rate"], (-1, 1))
            lags = np.arange(1, self.envelope_lags + 1) / self.envelope_lags * ENVELOPE_LENGTH / revolutions
            envelope = _low_pass_envelope(compute_envelopes(spectra, levels, length), MAX_ENVELOPE_ORDER * revolutions)
            planes.append(ENVELOPE_CONTRAST * self._compute_centred_rates(envelope, lags.round().astype(np.int64)))
        pixels = np.clip(128.5 + 255 * np.concatenate(planes, axis=1), 0, 255).astype(np.uint8)
        return pixels.reshape(len(windows), -1, *self.shape)

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        channels = np.arange(1, shape[0] + 1)[:, None, None]
        is_signal, cell_count = channels <= self.signal_lags, shape[1] * shape[2]
        coordinates = {
            "lag_samples": np.where(is_signal, channels, np.nan),
            "lag_revolutions": np.where(is_signal, np.nan, (channels - self.signal_lags) / self.envelope_lags),
        }
        cell_centres = (np.arange(cell_count).reshape(shape[1:]) + 0.5) / cell_count
        return coordinates | {"time_s": cell_centres * window_length / sample_rate} if cell_count > 1 else coordinates

    def _compute_centred_rates(self, windows: np.ndarray, lags: np.ndarray) -> np.ndarray:
        """Compute the rates minus their mean over the planes, since a low-amplitude segment recurs at every lag."""
        rates = compute_recurrence_rates(
            normalize_windows(windows), lags, np.array(self.thresholds), math.prod(self.shape)
        )
        return rates - rates.mean(axis=1, keepdims=True)


def _whiten_spectra(spectra: np.ndarray, levels: np.ndarray, length: int) -> np.ndarray:
    """Whiten the rfft `spectra` by their band `levels`, and return (n, length) windows."""
    smoothed_levels = smooth_rows(levels, SMOOTHING_WIDTH_BANDS)
    gains = -smoothed_levels - PEAK_WHITENING_FRACTION * (levels - smoothed_levels)
    gains[:, :MUTED_BAND_COUNT] = -np.inf
    return fft.irfft(filter_spectra(spectra, gains, length, 0, length // 2 + 1), length)


def _low_pass_envelope(envelope: np.ndarray, cutoff_bins: np.ndarray) -> np.ndarray:
    """Keep the FFT bins below `cutoff_bins`, and resample to `ENVELOPE_LENGTH` samples."""
    spectrum = fft.rfft(envelope)
    return fft.irfft(spectrum * (np.arange(spectrum.shape[1]) < cutoff_bins), ENVELOPE_LENGTH)


PLOT_HEIGHT = 32


class SpeedInvariantSpectraTransform(SpeedAwareTransform):
    """``image=steady_spectra``: two filled plots side by side.

    The left shows the resonances in Hz, and the right the envelope spectrum's peaks in shaft orders.

    >>> windows = np.random.default_rng(0).normal(size=(3, 3000))
    >>> SpeedInvariantSpectraTransform()(windows, sample_rate=12000, rpm=1480).shape
    (3, 1, 32, 320)
    """

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        features = SpeedInvariantFeatures(windows, context["sample_rate"])
        plots = [0.5 + features.compute_resonances() / 8]
        if self.use_speed:
            plots.append(2.5 * features.compute_order_peaks(context["rpm"]))
        heights = np.clip(np.concatenate(plots, axis=1), 0, 1)
        return draw_spectrum(heights, shape=(PLOT_HEIGHT, BAND_COUNT * len(plots)), filled=True)[:, None]

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        frequencies_hz, _, orders = compute_band_centres(sample_rate)
        undefined = np.full(BAND_COUNT, np.nan)
        return {
            "frequency_hz": np.concatenate([frequencies_hz, undefined])[: shape[2]],
            "envelope_order": np.concatenate([undefined, orders])[: shape[2]],
        }

    @property
    def levels(self) -> list[int]:
        return [1]
