"""Envelope spectra of several bands, on an axis of shaft orders and relative to their local noise floor.

The FFT helpers use NumPy alone, in single precision, so that a diagnosis does not import SciPy.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bearing.vibration.conditioning import BANDWIDTH
from bearing.vibration.tapers import create_tukey_window

FAST_LENGTHS = sorted(
    odd << twos
    for odd in (3**threes * 5**fives for threes in range(21) for fives in range(15))
    for twos in range(33 - odd.bit_length())
)
"""The numbers below 2³² that have no prime factor above 5."""
MIN_TWO_PASS_LENGTH = 5000


def next_fast_length(min_length: int) -> int:
    """Get the smallest fast FFT length that is at least `min_length`.

    >>> next_fast_length(1001), previous_fast_length(1001)
    (1024, 1000)
    """
    return FAST_LENGTHS[bisect_left(FAST_LENGTHS, min_length)]


def previous_fast_length(max_length: int) -> int:
    """Get the largest fast FFT length that is at most `max_length`."""
    return FAST_LENGTHS[bisect_right(FAST_LENGTHS, max_length) - 1]


def compute_padded_rfft(rows: np.ndarray, length: int) -> np.ndarray:
    """Compute `np.fft.rfft(rows, length)` in the precision of `rows`, as (..., length // 2 + 1)."""
    # With the default norm, NumPy computes in double precision.
    spectra = np.fft.rfft(_pad_rows(rows, length).reshape(-1, length), norm="forward")
    spectra *= length
    return spectra.reshape(*rows.shape[:-1], -1)


def compute_low_bins(signal: np.ndarray, length: int, bin_count: int) -> np.ndarray:
    """Compute the first `bin_count` bins of `np.fft.rfft(signal, length)` by polyphase decomposition."""
    phase_count = _select_phase_count(length, max_count=length // (2 * bin_count))
    if phase_count == 1:
        return compute_padded_rfft(signal, length)[:bin_count]
    spectra = np.fft.rfft(_pad_rows(signal, length).reshape(-1, phase_count).T, norm="forward")
    twiddle_factors = _get_twiddle_factors(phase_count, length // phase_count)
    return (spectra[:, :bin_count] * twiddle_factors[:, :bin_count]).sum(axis=0) * (length // phase_count)


def compute_squared_envelope(band: np.ndarray, length: int) -> np.ndarray:
    """Compute `abs(np.fft.ifft(band, length)) ** 2`, in two Cooley-Tukey passes if `length` is large."""
    if length < MIN_TWO_PASS_LENGTH:
        return np.abs(np.fft.ifft(band, length)) ** 2
    row_count = _select_phase_count(length, max_count=math.isqrt(length))
    # The conjugate signal has the same envelope, and shares the twiddle factors of `compute_low_bins`.
    folded = np.fft.fft(_pad_rows(band.conj(), length).reshape(row_count, -1).T, norm="forward").T
    folded *= _get_twiddle_factors(row_count, length // row_count)
    return np.square(np.abs(np.fft.fft(folded, norm="forward")).T, order="C").ravel()


def _pad_rows(rows: np.ndarray, length: int) -> np.ndarray:
    """Zero-pad the last axis. When NumPy pads, it transforms one row at a time."""
    if rows.shape[-1] == length:
        return rows
    padded = np.zeros((*rows.shape[:-1], length), rows.dtype)
    padded[..., : rows.shape[-1]] = rows
    return padded


@lru_cache(64)
def _select_phase_count(length: int, max_count: int) -> int:
    """Select the divisor of `length` that wastes least, given that NumPy transforms four rows at once."""
    divisors = [count for count in range(min(max_count, 128), 0, -1) if length % count == 0]
    return min(divisors, key=lambda count: (count // 4 + count % 4) / count, default=1)


@lru_cache(16)
def _get_twiddle_factors(row_count: int, column_count: int) -> np.ndarray:
    """Get the (row_count, column_count) phase factors that combine the row transforms."""
    angle_step = -2 * np.pi / (row_count * column_count)
    angles = np.outer(np.arange(row_count), np.arange(column_count) * angle_step).astype(np.float32)
    return np.stack([np.cos(angles), np.sin(angles)], axis=2).view(np.complex64)[..., 0]


class DemodulationBand(NamedTuple):
    """A frequency band to demodulate.

    Attributes
    ----------
    low, high : float
        The band edges, as fractions of the bandwidth.
    preprocessing : {"whitened", "equalized", "untreated"}
        Whitening keeps only the phase, which removes tones and resonances but also strictly periodic impacts.
        Equalizing flattens the noise floor and limits peaks to `MAX_TONE_AMPLITUDE`, so that the many peaks of
        periodic impacts outweigh the few of tones.
    """

    low: float
    high: float
    preprocessing: str


BAND_LIMITS = ((0.025, 1.0), (0.025, 0.1), (0.1, 0.25), (0.25, 0.5), (0.5, 0.75), (0.75, 1.0))
NOMINAL_SPEED_BANDS = tuple(
    DemodulationBand(low, high, preprocessing)
    for preprocessing in ("whitened", "untreated")
    for low, high in BAND_LIMITS
)
SEARCH_BANDS = (
    *(DemodulationBand(low, high, "equalized") for low, high in (*BAND_LIMITS[:4], (0.5, 1.0))),
    DemodulationBand(*BAND_LIMITS[0], "untreated"),
)
"""The bands of the speed search. The untreated one shows a fault that only modulates a tone, such as gear mesh."""
EQUALIZED_BANDS, UNTREATED_ENVELOPE, RAW_SPECTRUM = slice(0, -2), -2, -1
"""Indices into the spectra of the speed search. The raw spectrum is last with any bands."""

MAX_TONE_AMPLITUDE = 4
"""Equalizing limits amplitudes to this multiple of the noise floor."""

PADDING = 2
"""The zero-padding factor of the spectra, so that a peak between two bins keeps its height."""

DITHER_AMPLITUDE = 3e-4
"""Noise is added 70 dB below the signal, so that whitening does not amplify rounding errors."""


@dataclass(frozen=True)
class OrderSpectra:
    """The spectra of one window: an envelope spectrum for each band, then the raw spectrum."""

    levels: np.ndarray
    """(spectra, points) power over the local noise floor. Noise averages 1."""
    step: float
    """The spacing of the points, in orders."""
    kurtosis: np.ndarray
    crest_factor: np.ndarray
    coefficients: np.ndarray
    """The (spectra, points) complex spectra from which `levels` are computed."""
    envelopes: Sequence[np.ndarray]
    """The squared envelope of each equalized band, with a mean of 1."""
    amplitudes: np.ndarray
    """The raw amplitude spectrum, from 0 Hz to the bandwidth."""
    floor: np.ndarray
    """The noise floor of `amplitudes`. Empty without equalized bands."""

    @property
    def revolutions(self) -> float:
        return 1 / (PADDING * self.step)

    def average_levels(self, orders: np.ndarray, *, width: float) -> np.ndarray:
        """Average `levels` over a relative `width` around each order, as (spectra, *orders.shape).

        Averaging reduces the variance of noise, so the excess over the floor is scaled by the root of the bin count.
        """
        point_count = np.maximum(width * orders / self.step, 1)
        cumulative = np.cumsum(self.levels, axis=1, dtype=np.float64)

        def integrate_to(position: np.ndarray) -> np.ndarray:
            position = (position - 0.5).clip(0, cumulative.shape[1] - 2)
            lower_index = position.astype(np.intp)
            remainder = (position - lower_index) * self.levels.take(lower_index + 1, axis=1)
            return cumulative.take(lower_index, axis=1) + remainder

        centres = orders / self.step
        mean = (integrate_to(centres + point_count / 2) - integrate_to(centres - point_count / 2)) / point_count
        return np.maximum(1 + (mean - 1) * np.sqrt(np.maximum(point_count / PADDING, 1)), 0)


def compute_order_spectra(
    window: np.ndarray,
    *,
    sample_rate: float,
    rpm: float,
    max_order: float,
    bands: Sequence[DemodulationBand] = NOMINAL_SPEED_BANDS,
) -> OrderSpectra:
    """Compute the envelope spectrum of each band, and the raw spectrum, of one window.

    Parameters
    ----------
    window : ndarray of shape (samples,)
        Vibration, with any gain and offset.
    sample_rate : float
        In Hz.
    rpm : float
        The speed that defines order 1.
    max_order : float
        The upper limit of the spectra.
    bands : sequence of DemodulationBand
        The bands to demodulate.

    Returns
    -------
    OrderSpectra
    """
    tapered = _standardize_window(window)
    _taper_ends(tapered, fraction=0.02)
    length = next_fast_length(len(window))
    step = 60 * sample_rate / (rpm * length * PADDING)
    point_count = int(max_order / step) + 2
    bin_count = max(1, int(BANDWIDTH * length))
    noise, dither_gain = get_dither_spectrum(PADDING * bin_count), np.float32(DITHER_AMPLITUDE * np.sqrt(len(window)))
    spectrum = compute_padded_rfft(tapered, length)[:bin_count] + dither_gain * noise[::PADDING]
    preprocessed, amplitudes, floor = _preprocess_spectrum(spectrum, {band.preprocessing for band in bands})

    coefficients = np.zeros((len(bands) + 1, point_count), np.complex64)
    kurtosis, crest_factor = np.zeros((2, len(coefficients)))
    envelopes = []
    squared_envelopes = _iterate_squared_envelopes(preprocessed, bands, min_bin_count=point_count // PADDING)
    for index, (envelope, width) in enumerate(squared_envelopes):
        padded_length = PADDING * len(envelope)
        envelope = envelope[: max(1, len(envelope) * len(window) // length)]
        envelope *= len(envelope) / envelope.sum()
        if bands[index].preprocessing == "equalized":
            envelopes.append(envelope)
        kurtosis[index], crest_factor[index] = envelope @ envelope / len(envelope), np.sqrt(envelope.max())
        envelope = _compress_envelope(envelope, bands[index].preprocessing)
        envelope -= envelope.sum() / len(envelope)
        _taper_ends(envelope, fraction=0.15)
        # An envelope has no frequency above the width of its band.
        band_spectrum = compute_low_bins(envelope, padded_length, min(point_count, int(0.9 * PADDING * width)))
        coefficients[index, : len(band_spectrum)] = band_spectrum
    raw_spectrum = compute_low_bins(tapered, PADDING * length, min(point_count, len(noise)))
    coefficients[-1, : len(raw_spectrum)] = raw_spectrum + dither_gain * noise[: len(raw_spectrum)]
    levels = _divide_by_floor(np.abs(coefficients) ** 2, span=max(4, round(1 / step)))
    return OrderSpectra(levels, step, kurtosis, crest_factor, coefficients, envelopes, amplitudes, floor)


def view_sliding_windows(rows: np.ndarray, length: int) -> np.ndarray:
    """View windows of `length` along the last axis, without the costly checks of `sliding_window_view`."""
    rows = np.ascontiguousarray(rows)
    shape = *rows.shape[:-1], rows.shape[-1] - length + 1, length
    return np.ndarray(shape, rows.dtype, rows.data, strides=(*rows.strides, rows.itemsize))


def _standardize_window(window: np.ndarray) -> np.ndarray:
    centred = np.subtract(window, window.mean(dtype=np.float64), dtype=np.float64)
    return (centred * (1 / (np.sqrt(np.einsum("i,i", centred, centred) / len(centred)) or 1))).astype(np.float32)


def _taper_ends(signal: np.ndarray, *, fraction: float) -> None:
    ramp_length = int(fraction * len(signal))
    ramp = create_tukey_window(2 * ramp_length, ramp_length - 1, "symmetric", np.float32)[:ramp_length]
    signal[: len(ramp)] *= ramp
    signal[len(signal) - len(ramp) :] *= ramp[::-1]


@lru_cache(4)
def get_dither_spectrum(bin_count: int) -> np.ndarray:
    """Get a cached, deterministic complex noise spectrum with a mean power of 1. Callers must not modify it."""
    noise = np.random.default_rng(0).random(2 * bin_count, np.float32) - np.float32(0.5)
    return noise.view(np.complex64) * np.float32(np.sqrt(6))


def _preprocess_spectrum(
    spectrum: np.ndarray, methods: set[str]
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Return the spectrum after each of `methods`, its amplitudes and, if equalizing, their noise floor."""
    amplitudes = np.abs(spectrum) + np.float32(1e-20)
    preprocessed, floor = {"untreated": spectrum}, np.empty(0)
    if "whitened" in methods:
        preprocessed["whitened"] = spectrum / amplitudes
    if "equalized" in methods:
        width = min(max(len(spectrum) // 80, 48), len(spectrum))
        segments = amplitudes[: len(spectrum) // width * width].reshape(-1, width)
        floors = np.sort(segments, axis=1)[:, width // 2]
        floor = _interpolate_rows(floors[None], first=width // 2, spacing=width, point_count=len(spectrum))[0]
        preprocessed["equalized"] = spectrum * (1 / np.maximum(floor, amplitudes * np.float32(1 / MAX_TONE_AMPLITUDE)))
    return preprocessed, amplitudes, floor


def _iterate_squared_envelopes(
    preprocessed: dict[str, np.ndarray], bands: Sequence[DemodulationBand], *, min_bin_count: int
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield each band's squared envelope, alias-free up to `min_bin_count` bins, and its width in bins."""
    for band in bands:
        source = preprocessed[band.preprocessing]
        bins = source[int(band.low * len(source)) : int(band.high * len(source)) + 1]
        length = next_fast_length(len(bins) + max(min(min_bin_count, len(bins)), len(bins) // 2))
        yield compute_squared_envelope(bins, length), len(bins)


def _compress_envelope(envelope: np.ndarray, preprocessing: str) -> np.ndarray:
    """Compress the envelope, so that the flat spectrum of one strong impact does not mask every peak."""
    if preprocessing == "untreated":
        return envelope.copy()
    return np.log(envelope + np.float32(1 if preprocessing == "whitened" else 2))


def _divide_by_floor(power: np.ndarray, *, span: int) -> np.ndarray:
    """Divide `power` by its running median over `2 * span` points."""
    point_count = power.shape[1]
    width = min(2 * span, point_count)
    segments = view_sliding_windows(power, width)[:, :: width // 2, ::PADDING]
    # The median of noise power is ln 2 of its mean.
    floors = np.sort(segments, axis=2)[..., segments.shape[2] // 2] / np.float32(np.log(2))
    # Beyond the end of a band's spectrum, hold its last floor.
    if not floors.all():
        last_valid = np.maximum.accumulate((floors > 0) * np.arange(floors.shape[1]), axis=1)
        floors = floors[np.arange(len(floors))[:, None], last_valid]
    floor = _interpolate_rows(floors, first=width / 2, spacing=width // 2, point_count=point_count)
    return np.divide(power, floor, out=np.zeros_like(power), where=floor > 0)


def _interpolate_rows(values: np.ndarray, *, first: float, spacing: int, point_count: int) -> np.ndarray:
    """Interpolate linearly between the evenly spaced values of each row, holding the first and last value."""
    start = int(np.ceil(first))
    fractions = (np.arange(spacing, dtype=np.float32) + np.float32(start - first)) / spacing
    middle = (values[:, :-1, None] + np.diff(values)[..., None] * fractions).reshape(len(values), -1)
    interpolated = np.empty((len(values), max(point_count, start + middle.shape[1])), np.float32)
    interpolated[:, :start] = values[:, :1]
    interpolated[:, start : start + middle.shape[1]] = middle
    interpolated[:, start + middle.shape[1] :] = values[:, -1:]
    return interpolated[:, :point_count]
