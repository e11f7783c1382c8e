"""Harmonic families and the shaft speed, found on a logarithmic order axis.

On that axis the harmonics of any fundamental lie at fixed bin offsets from it.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bearing.vibration.demodulation import (
    EQUALIZED_BANDS,
    RAW_SPECTRUM,
    UNTREATED_ENVELOPE,
    OrderSpectra,
    view_sliding_windows,
)
from bearing.vibration.order_layout import COLUMN_WIDTH
from bearing.vibration.thresholds import HARMONIC_THRESHOLDS, SHAFT_SPEED_THRESHOLDS

MIN_ORDER = 0.1
"""The order of the first bin."""
BIN_WIDTH = 1.5 * COLUMN_WIDTH
"""Relative to a bin's order. Bins overlap, so that a peak between two of them appears in both."""
HARMONIC_OFFSETS = np.rint(np.log(np.arange(1, 5)) / COLUMN_WIDTH).astype(int)
"""The bin offsets of harmonics 1 to 4 from the fundamental."""
SIDEBAND_SPACINGS = np.concatenate([np.arange(0.97, 1.031, 0.005), np.arange(0.33, 0.481, 0.005)])
"""The spacings that are searched, in shaft orders: around 1×, and the range of FTF."""
SHAFT_HARMONICS = np.arange(1, 17)
_HARMONIC_DECAY = (np.minimum(1, 2 / SHAFT_HARMONICS) ** 0.75).astype(np.float32)
SHAFT_WEIGHTS = (SHAFT_HARMONICS % np.arange(2, 13)[:, None] > 0) * _HARMONIC_DECAY
"""Each row omits the multiples of one number from 2 to 12, so that a fault's harmonics cannot imitate the shaft's."""
_DIVISORS = np.arange(2, HARMONIC_THRESHOLDS.max_subharmonic_divisor + 1)[:, None]
# Sidebands lie only next to a harmonic, while a slower family also has peaks halfway to the next one.
_SUBHARMONIC_MULTIPLES = np.hstack([_DIVISORS**0, _DIVISORS - 1, _DIVISORS + 1, _DIVISORS // 2, _DIVISORS * 3 // 2])


@dataclass(frozen=True)
class LogOrderSpectrum:
    """A window's spectra on an axis whose log order rises by `COLUMN_WIDTH` per bin.

    Attributes
    ----------
    log_amplitudes : ndarray of shape (spectra, bins)
        log(1 + power over the noise floor). Noise averages 0.6.
    """

    log_amplitudes: np.ndarray

    @classmethod
    def from_spectra(cls, spectra: OrderSpectra) -> "LogOrderSpectrum":
        """Resample `spectra` from their linear order axis."""
        orders = _get_bin_orders(int(get_bin_index((spectra.levels.shape[1] - 2) * spectra.step)))
        return cls(np.log1p(spectra.average_levels(orders, width=BIN_WIDTH).astype(np.float32)))

    @property
    def orders(self) -> np.ndarray:
        """The order of each bin."""
        return _get_bin_orders(self.log_amplitudes.shape[1])


class HarmonicComb(NamedTuple):
    """Peaks at multiples of `order`, not yet assigned to a source."""

    order: float
    strength: float
    sideband_spacing: float
    """In orders, or 0 without sidebands on both sides."""
    tonal: bool
    """Whether only the untreated envelope shows the peaks, as when a tone is modulated."""


class HarmonicFit(NamedTuple):
    """The harmonic family that fits a range of orders best."""

    order: float
    strength: float
    harmonics: int
    """The number of its first four harmonics that are clearly above the noise."""
    amplitude: float
    """The amplitude of its highest peak, relative to the noise floor."""
    view: int
    """The index of the demodulation band that shows it best."""


class ShaftSpeed(NamedTuple):
    """The shaft speed, as an order of the nominal speed."""

    order: float
    margin: float
    """The score of its harmonics less that of the best alternative speed."""


def get_bin_index(orders: ArrayLike) -> np.ndarray:
    """Get the index of the logarithmic bin nearest to each of `orders`."""
    return np.rint(np.log(np.maximum(orders, MIN_ORDER) / MIN_ORDER) / COLUMN_WIDTH).astype(np.intp)


def take_bin_ranges(values: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """Take `length` bins of (spectra, bins) `values` from each start, as (spectra, *starts.shape, length)."""
    windows = view_sliding_windows(values, length)
    return windows[:, np.minimum(starts, windows.shape[1] - 1)]


def fit_harmonic_family(spectrum: LogOrderSpectrum, min_order: float, max_order: float) -> HarmonicFit:
    """Find the strongest harmonic family of any envelope spectrum within a range of fundamentals.

    Parameters
    ----------
    spectrum : LogOrderSpectrum
        The window's spectra.
    min_order, max_order : float
        The range of the fundamental, in orders of the nominal speed.

    Returns
    -------
    HarmonicFit
        The best fit, however weak.
    """
    first_bin, bin_count = int(get_bin_index(min_order)), round(np.log(max_order / min_order) / COLUMN_WIDTH) + 1
    heights = take_bin_ranges(spectrum.log_amplitudes[:RAW_SPECTRUM], first_bin + HARMONIC_OFFSETS, bin_count)
    strengths = np.maximum(heights - HARMONIC_THRESHOLDS.noise_height, 0.01 * heights).sum(axis=1)
    strengths[-1] *= HARMONIC_THRESHOLDS.tonal_fit_weight
    band_index, bin_index = map(int, np.unravel_index(strengths.argmax(), strengths.shape))
    powers = np.expm1(heights[band_index, :, bin_index])
    return HarmonicFit(
        order=_refine_order(strengths[band_index], spectrum.orders[first_bin : first_bin + bin_count], bin_index),
        strength=float(strengths[band_index, bin_index]),
        harmonics=int((powers > HARMONIC_THRESHOLDS.min_harmonic_power).sum()),
        amplitude=float(powers.max() ** 0.5),
        view=band_index,
    )


def find_combs(
    spectrum: LogOrderSpectrum, *, revolutions: float, shaft_order: float, min_strength: float
) -> list[HarmonicComb]:
    """Find the strongest harmonic families at any order, masking each before the next is searched.

    Parameters
    ----------
    spectrum : LogOrderSpectrum
        The window's spectra.
    revolutions : float
        The window's length in revolutions at the nominal speed.
    shaft_order : float
        The shaft speed relative to the nominal speed.
    min_strength : float
        Weaker families are omitted.

    Returns
    -------
    list of HarmonicComb
        Strongest first.
    """
    thresholds = HARMONIC_THRESHOLDS
    min_order = max(thresholds.min_order, thresholds.min_cycle_count / revolutions)
    peaks = np.maximum(spectrum.log_amplitudes[:RAW_SPECTRUM] - thresholds.noise_height, 0)
    peaks[:, : get_bin_index(min_order)] = 0
    orders, untreated_index = spectrum.orders, len(spectrum.log_amplitudes) + UNTREATED_ENVELOPE
    combs, mask_widths = [], thresholds.mask_width_bins / revolutions + thresholds.mask_tolerance * orders
    for _ in range(thresholds.max_family_count):
        strengths = _sum_harmonics(peaks) * (peaks > 0)
        strengths[untreated_index] *= thresholds.tonal_search_weight
        band_index, bin_index = divmod(int(strengths.argmax()), strengths.shape[1])
        strength = strengths[band_index, bin_index]
        if strength < min_strength:
            break
        order = _find_fundamental(peaks[band_index], _refine_order(strengths[band_index], orders, bin_index), min_order)
        spacing = _find_sideband_spacing(peaks[band_index], order, shaft_order)
        impact_strength = strengths[EQUALIZED_BANDS.start : untreated_index, bin_index].max()
        tonal = bool(impact_strength < thresholds.max_tonal_impact_ratio * strength)
        combs.append(HarmonicComb(order, float(strength), spacing, tonal))

        distances = np.abs(orders - order * np.maximum(np.rint(orders / order), 1))
        if spacing:
            distances = np.abs(distances - spacing * np.minimum(np.rint(distances / spacing), 3))
        peaks *= distances >= mask_widths
    return combs


def estimate_shaft_speed(
    spectrum: LogOrderSpectrum, min_order: float, max_order: float, rpm: float
) -> ShaftSpeed | None:
    """Estimate the shaft speed from its harmonics in the raw spectrum and the best envelope spectrum.

    Parameters
    ----------
    spectrum : LogOrderSpectrum
        The window's spectra.
    min_order, max_order : float
        The range to search, in orders of `rpm`.
    rpm : float
        The nominal speed.

    Returns
    -------
    ShaftSpeed or None
        None unless one speed clearly outscores all others.
    """
    thresholds = SHAFT_SPEED_THRESHOLDS
    bin_count = round(np.log(max_order / min_order) / COLUMN_WIDTH) + 1
    heights = take_bin_ranges(spectrum.log_amplitudes, get_bin_index(min_order * SHAFT_HARMONICS), bin_count)
    peaks = np.maximum(heights - HARMONIC_THRESHOLDS.noise_height, 0)
    band_index = peaks[:RAW_SPECTRUM, :2].sum(axis=1).max(axis=1).argmax()
    is_wide = max_order > thresholds.wide_range_ratio * min_order
    orders = spectrum.orders[get_bin_index(min_order) :][:bin_count]
    scores = SHAFT_WEIGHTS @ (peaks[RAW_SPECTRUM] + peaks[band_index] / 2)
    # Even harmonics count too, unless they may be hum at 50 or 60 Hz, or the harmonics of twice the speed.
    is_hum = heights[RAW_SPECTRUM, 1] > heights[RAW_SPECTRUM, 0] + thresholds.min_hum_excess
    separation = thresholds.min_speed_separation
    is_hum &= (np.abs(orders * rpm / 1500 - 1) < separation) | (np.abs(orders * rpm / 1800 - 1) < separation)
    is_half_speed = is_wide & (scores[0] < scores[1:].min(axis=0) / thresholds.max_even_odd_ratio)
    scores = np.where(is_hum | is_half_speed, scores.min(axis=0), scores[1:].min(axis=0))
    is_near_best = COLUMN_WIDTH * np.abs(np.arange(bin_count) - scores.argmax()) <= separation
    best_score, alternative_score = float(scores.max()), float(scores[~is_near_best].max(initial=0))
    min_ratio = thresholds.min_wide_score_ratio if is_wide else thresholds.min_score_ratio
    if best_score < max(alternative_score + thresholds.min_margin, min_ratio * alternative_score):
        return None
    # Only 1× and 2× refine the estimate: a fault's peaks and sidebands near the higher harmonics would bias it.
    amplitudes = np.exp(heights[RAW_SPECTRUM, :2] / 2) + np.exp(heights[band_index, :2] / 2) / 2
    amplitudes = is_near_best * amplitudes.sum(axis=0)
    weights = np.maximum(amplitudes - 0.9 * amplitudes.max(), 0)
    return ShaftSpeed(float(orders @ weights / weights.sum()), best_score - alternative_score)


@lru_cache(4)
def _get_bin_orders(bin_count: int) -> np.ndarray:
    return MIN_ORDER * np.exp(COLUMN_WIDTH * np.arange(bin_count))


def _sum_harmonics(peaks: np.ndarray) -> np.ndarray:
    total = peaks.copy()
    for offset in HARMONIC_OFFSETS[1:]:
        total[:, :-offset] += peaks[:, offset:]
    return total


def _refine_order(strengths: np.ndarray, orders: np.ndarray, bin_index: int) -> float:
    """Compute the centroid of the peak at `bin_index`."""
    neighbours = slice(max(bin_index - 1, 0), bin_index + 2)
    weights = np.maximum(strengths[neighbours] - 0.7 * strengths[bin_index], 1e-9)
    return float(orders[neighbours] @ weights / weights.sum())


def _take_orders(peaks: np.ndarray, orders: np.ndarray) -> np.ndarray:
    return peaks.take(get_bin_index(orders), mode="clip")


def _find_fundamental(peaks: np.ndarray, order: float, min_order: float) -> float:
    """Find the fundamental of the family at `order`. Sharp impacts have harmonics of equal height."""
    count = max(int(order / min_order) - 1, 0)
    divisors, multiples = _DIVISORS[:count], _SUBHARMONIC_MULTIPLES[:count]
    heights = np.sort(_take_orders(peaks, order * multiples / divisors), axis=1)[:, 1]
    min_height = HARMONIC_THRESHOLDS.min_subharmonic_ratio * _take_orders(peaks, order * np.arange(1, 3)).sum() / 2
    return order / int(divisors[heights > min_height, 0].max(initial=1))


def _find_sideband_spacing(peaks: np.ndarray, order: float, shaft_order: float) -> float:
    """Find the sideband spacing, or 0. The load zone modulates a defect that rotates with the shaft or the cage."""
    thresholds = HARMONIC_THRESHOLDS
    if order < thresholds.min_sideband_carrier_order * shaft_order:
        return 0.0
    spacings = shaft_order * SIDEBAND_SPACINGS
    heights = _take_orders(peaks, order * np.array([1, 1, 2, 2]) + spacings[:, None] * np.array([-1, 1, -1, 1]))
    support = np.minimum(heights[:, 0], heights[:, 1]) + np.minimum(heights[:, 2], heights[:, 3])
    min_support = thresholds.min_sideband_ratio * _take_orders(peaks, np.array(order)) + thresholds.min_sideband_height
    return float(spacings[support.argmax()]) if support.max() > min_support else 0.0
