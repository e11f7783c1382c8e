"""The papers' two images, drawn from the envelope at the bearing's fault frequencies.

Resonances identify a specimen, whereas periodicity at a fault frequency carries over to other bearings and machines.
These images show only the latter.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from bearing.config.transforms import FaultAlignedConfig
from bearing.signal.recurrence_rate import compute_recurrence_rates
from bearing.transforms.envelope import BearingAwareTransform
from bearing.transforms.windowing import LabelledWindows
from bearing.vibration.bands import normalize_windows
from bearing.vibration.demodulation import OrderSpectra
from bearing.vibration.fault_envelopes import FAULT_NAMES, HARMONICS, FaultEnvelopes, find_fault_envelopes
from bearing.vibration.geometry import FaultOrders, match_fault_classes

SAMPLES_PER_PERIOD = 12
MAX_PERIOD_COUNT = 160
NARROW_BAND_COUNT = 3
THRESHOLDS = 3.5 * np.sqrt((np.arange(4) + 0.5) / 4)
"""In standard deviations. With this spacing the mean recurrence rate is nearly linear in the autocorrelation."""
RATE_PER_CORRELATION = 0.15
KNEE_HEIGHT, MAX_HEIGHT = 0.1, 2.5
"""Brightness is linear in a stripe's height below the first, logarithmic above it, and full at the second."""
IMPULSIVENESS_THRESHOLD, IMPULSIVENESS_LAGS = np.array([0.5]), np.array([37, 101, 251])
"""In standard deviations and in samples. The lags are longer than an impact, and arbitrary otherwise."""
NOISE_RATE, MAX_RATE = 0.39, 0.8
"""The recurrence rates of a squared envelope that are black, as for Gaussian noise, and white."""

PANEL_ROWS = 24
HARMONIC_OFFSETS = np.arange(-7, 8) / 64
"""Where the spectrum is read around each harmonic, in fault frequencies. Three neighbours share a column."""
MAX_PEAK_HEIGHT = 3.0


class FaultAlignedTransform(FaultAlignedConfig, BearingAwareTransform):
    """Demodulates each window at the inner race, outer race and ball fault frequencies, and draws the result."""

    def fit(self, train: LabelledWindows, validation: LabelledWindows) -> list[str]:
        if self.show_ball is None:  # With no such class, the ball's frequency would show only interference.
            classes = {index.span.signal.label for index in train.indexes}
            matches = match_fault_classes(classes)
            self.show_ball = "ball" in matches or classes != {*matches.values()}
        return []

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        """Transform (n, samples) windows into (n, channels, height, width) uint8 images."""
        machine: dict[str, Any] = context | {"orders": FaultOrders(**context["orders"])}
        fault_count = 2 if self.show_ball is False else 3
        searches = (find_fault_envelopes(window, **machine) for window in windows)
        return np.stack([self.draw_image(faults[:fault_count], shaft) for *faults, shaft in searches])

    @abstractmethod
    def draw_image(self, faults: list[FaultEnvelopes], shaft: FaultEnvelopes) -> np.ndarray:
        """Draw one window's (channels, height, width) image."""


class FaultRecurrenceTransform(FaultAlignedTransform):
    """A colour recurrence image: red for BPFI, green for BPFO and blue for 2×BSF.

    A pixel is the mean of the recurrence planes whose lags are whole fault periods plus its column's offset, so a
    fault shows as two vertical stripes of its colour. The top row is the whole band, and the next three are the bands
    that show the fault best. Two grey rows follow: the same planes at the shaft's period, and the recurrence rate at
    unrelated lags, which rises with impulsiveness.
    """

    def draw_image(self, faults: list[FaultEnvelopes], shaft: FaultEnvelopes) -> np.ndarray:
        """Draw a (3, 6, 24) image."""
        heights = np.zeros((3, 2 + NARROW_BAND_COUNT, SAMPLES_PER_PERIOD))
        heights[: len(faults), :-1] = np.maximum([_compute_recurrence_profiles(fault) for fault in faults], 0)
        heights[:, -1] = np.maximum(_compute_recurrence_profiles(shaft)[1], 0)
        # The three colours of a row share a gain, so the hue names the strongest fault at any severity.
        peaks = heights.max(axis=(0, 2), keepdims=True) + 1e-9
        brightness = np.minimum(np.log1p(peaks / KNEE_HEIGHT) / np.log1p(MAX_HEIGHT / KNEE_HEIGHT), 1)
        impulsiveness = np.tile(_compute_impulsiveness(shaft.spectra).repeat(SAMPLES_PER_PERIOD), (3, 1, 1))
        image = np.concatenate([np.tile(brightness * heights / peaks, 2), impulsiveness], axis=1)
        return np.rint(255 * image).astype(np.uint8)

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        row_orders = np.ones((*shape[:2], 1))
        row_orders[:, :-2], row_orders[:, -1] = _get_nominal_orders(context)[:, None, None], np.nan
        return {"lag_revolutions": ((0.5 + np.arange(shape[2]) / SAMPLES_PER_PERIOD) / row_orders).round(3)}


class FaultSpectrumTransform(FaultAlignedTransform):
    """Filled plots of the envelope spectrum, from the top: around five harmonics of BPFI, BPFO and 2×BSF."""

    def draw_image(self, faults: list[FaultEnvelopes], shaft: FaultEnvelopes) -> np.ndarray:
        """Draw a (1, 24 * len(faults), 25) image."""
        harmonics = HARMONICS[:, None] + HARMONIC_OFFSETS
        heights = np.array([fault.compute_heights(harmonics)[fault.ranking[0]] for fault in faults])
        columns = np.sqrt(np.minimum(heights.reshape(len(faults), -1, 3).max(axis=2) / MAX_PEAK_HEIGHT, 1))
        bars = PANEL_ROWS * columns[:, None] > np.arange(PANEL_ROWS)[::-1, None] + 0.5
        return np.concatenate(bars).astype(np.uint8)[None]

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        row_orders = np.repeat(_get_nominal_orders(context), PANEL_ROWS)[: shape[1]]
        return {"envelope_order": np.outer(row_orders, HARMONICS[:, None] + HARMONIC_OFFSETS[1::3]).round(2)}

    @property
    def levels(self) -> list[int]:
        """Pixels are 0 or 1."""
        return [1]


def _get_nominal_orders(context: Mapping[str, Any]) -> np.ndarray:
    return np.array([FaultOrders(**context["orders"]).get_fault_order(name) for name in FAULT_NAMES])


def _compute_recurrence_profiles(fault: FaultEnvelopes) -> np.ndarray:
    """Return the excess recurrence rate at offsets of ±1/2 period, as (bands, offsets), in units of peak height."""
    envelopes, total_heights = fault.compute_envelopes([0, *fault.ranking[:NARROW_BAND_COUNT]], SAMPLES_PER_PERIOD)
    half = SAMPLES_PER_PERIOD // 2
    period_count = np.clip(envelopes.shape[1] // SAMPLES_PER_PERIOD // 2 - 1, 1, MAX_PERIOD_COUNT)
    lags = SAMPLES_PER_PERIOD * np.arange(1, period_count + 1)[:, None] + np.arange(half + 1)
    rates = compute_recurrence_rates(normalize_windows(envelopes), lags.ravel(), THRESHOLDS, 1)
    # The rate is symmetric about a whole period, so the negative offsets are mirrored.
    rates = rates.reshape(-1, *lags.shape).mean(axis=1)[:, np.abs(np.arange(-half, half))]
    correlations = (rates - rates.mean(axis=1, keepdims=True)) / RATE_PER_CORRELATION
    return correlations * total_heights[:, None] / len(HARMONICS)


def _compute_impulsiveness(spectra: OrderSpectra) -> np.ndarray:
    """Return the recurrence rates of the whole band and the most impulsive band, each scaled to between 0 and 1.

    Impacts raise an envelope's standard deviation, so more of the samples between them lie within the threshold.
    """
    envelopes = (spectra.envelopes[index][None] for index in (0, int(spectra.kurtosis[:-1].argmax())))
    rates = [
        compute_recurrence_rates(normalize_windows(envelope), IMPULSIVENESS_LAGS, IMPULSIVENESS_THRESHOLD, 1).mean()
        for envelope in envelopes
    ]
    return np.clip((np.array(rates) - NOISE_RATE) / (MAX_RATE - NOISE_RATE), 0, 1)
