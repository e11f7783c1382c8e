"""Condition indicators: the values that are trended from one recording to the next. One FFT gives them all."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bearing.monitoring.thresholds import OPERATING
from bearing.vibration.demodulation import previous_fast_length
from bearing.vibration.velocity import VELOCITY_BAND_HZ, compute_spectrum

BAND_CENTERS_HZ = 1000 * 2 ** np.r_[-5:0, 0:5.1:0.5]
"""Octave bands below 1 kHz, and half-octave bands above, where a bearing's resonances lie."""
BAND_ROLLOFF_DB_PER_OCTAVE = 96
"""The level of a band with a sharp edge would step when a tone drifts across that edge."""
SPECTRUM_EDGES_HZ = 10 * 2 ** (np.arange(97) / 8)
"""The band edges of the coarse spectrum that is stored for the spectrogram."""
MIN_SAMPLE_COUNT = 256
HUM_FREQUENCIES_HZ = np.array([50, 60, 100, 120])

# Indices into a row of indicators. The envelope indicators are measured in a lower and an upper demodulation band.
OVERALL = 0
SHAFT = slice(1, 3)
ENVELOPE_KURTOSIS = slice(3, 5)
ENVELOPE_PEAKS = slice(5, 7)
BANDS = slice(7, 7 + len(BAND_CENTERS_HZ))
INDICATOR_COUNT = BANDS.stop
BROADBAND = INDICATOR_COUNT
"""One more indicator, which needs a baseline: the median increase of the bands."""
ENVELOPE = slice(ENVELOPE_KURTOSIS.start, ENVELOPE_PEAKS.stop)
"""The indicators of impacts. A gain does not change them."""
LEVELS = np.r_[OVERALL, SHAFT, BANDS, BROADBAND]
"""All other indicators."""

_FIRST_HIGH_BAND = BANDS.start + int((BAND_CENTERS_HZ < 1000).sum())
INDICATOR_KINDS = {
    "lines": list(range(ENVELOPE_PEAKS.start, ENVELOPE_PEAKS.stop)),
    "impacts": list(range(ENVELOPE_KURTOSIS.start, ENVELOPE_KURTOSIS.stop)),
    "high band": list(range(_FIRST_HIGH_BAND, BANDS.stop)),
    "low band": list(range(BANDS.start, _FIRST_HIGH_BAND)),
    "shaft": list(range(SHAFT.start, SHAFT.stop)),
    "overall": [OVERALL, BROADBAND],
}
"""The indices of each `kind` that the JSON reports."""

_FINE_BANDS_PER_OCTAVE = 96
_MAX_CARRIER_HZ = 16_000
_MAX_ENVELOPE_HZ = 1000
_MIN_FLOOR_BIN_COUNT = 40


class BlockFeatures(NamedTuple):
    """The features of one block, with a row for each channel. Levels are powers, so that blocks can be averaged."""

    indicators: np.ndarray
    velocity: np.ndarray
    """The mean square in the velocity band: of the signal's integral, and of the signal itself."""
    spectrum: np.ndarray
    peak_hz: np.ndarray
    """The frequency of the highest peak of each envelope spectrum."""


def get_component_name(component: str) -> str:
    """Get the display name of a fault class. The other classes of a custom model keep their names."""
    return {"outer": "outer race", "inner": "inner race", "ball": "rolling elements"}.get(component, component)


def get_indicator_name(indicator: int, component: str | None = None) -> str:
    """Get the display name of an indicator. Envelope peaks are named after the defect frequency of `component`."""
    if indicator in INDICATOR_KINDS["lines"]:
        frequency = {"outer": "BPFO", "inner": "BPFI", "ball": "2×BSF", "cage": "FTF"}.get(component or "")
        return f"the envelope peak at {frequency}" if frequency else "the envelope peak"
    if indicator in INDICATOR_KINDS["shaft"]:
        return f"vibration at {indicator - SHAFT.start + 1}× the shaft speed"
    if BANDS.start <= indicator < BANDS.stop:
        center_hz = BAND_CENTERS_HZ[indicator - BANDS.start]
        if center_hz < 1000:
            return f"the low band at {center_hz:.0f} Hz"
        return f"the high band at {center_hz / 1000:.2g} kHz"
    return {OVERALL: "the overall level", BROADBAND: "the broadband level"}.get(indicator, "the envelope kurtosis")


def measure_block(
    samples: np.ndarray, sample_rate: float, rpm: float | None = None, cutoff_hz: float = VELOCITY_BAND_HZ[0]
) -> BlockFeatures:
    """Compute the condition indicators of one block of samples.

    Parameters
    ----------
    samples : ndarray of shape (channels, samples)
        The block, in any unit.
    sample_rate : float
        In Hz.
    rpm : float, optional
        The shaft speed, without which the indicators at 1× and 2× are NaN.
    cutoff_hz : float, default 10
        The lower edge of the velocity band.

    Returns
    -------
    BlockFeatures
        Linear powers and ratios. A band that the block does not resolve is NaN.

    Examples
    --------
    >>> sine = np.sin(2 * np.pi * 100 * np.arange(8000) / 8000)
    >>> round(float(measure_block(sine[None], 8000).indicators[0, OVERALL]), 2)
    0.5
    """
    spectrum, resolution_hz = compute_spectrum(samples, sample_rate)
    power = np.abs(spectrum) ** 2
    starts, weights, nan_mask, coarse_starts = _create_filter_bank(power.shape[1], resolution_hz, cutoff_hz)
    sums = np.add.reduceat(power, starts, axis=1) @ weights + nan_mask
    overall, velocity, bands = sums[:, :1], sums[:, 1:3], sums[:, 3:]
    coarse_power = np.full((len(samples), len(SPECTRUM_EDGES_HZ)), np.nan)
    coarse_power[:, : len(coarse_starts)] = np.add.reduceat(power, coarse_starts, axis=1)

    indicators = np.full((len(samples), INDICATOR_COUNT), np.nan)
    indicators[:, OVERALL] = overall[:, 0]
    # The floor at -90 dB hides rounding noise.
    indicators[:, BANDS] = bands + 1e-9 * overall
    for order in (1, 2) if rpm else ():
        shaft_bin = order * float(rpm or 0) / 60 / resolution_hz
        if 2 <= shaft_bin < power.shape[1]:
            shaft_power = power[:, max(1, round(0.95 * shaft_bin) - 1) : round(1.05 * shaft_bin) + 2]
            indicators[:, SHAFT.start + order - 1] = shaft_power.sum(axis=1) + 1e-9 * overall[:, 0]
    envelopes = compute_envelopes(spectrum, resolution_hz)
    energy = envelopes**2
    # A tone lowers the kurtosis below that of noise, and a return to that of noise is no impact.
    kurtosis = energy.shape[2] * np.vecdot(energy, energy) / (2 * energy.sum(axis=2) ** 2)
    indicators[:, ENVELOPE_KURTOSIS] = np.maximum(kurtosis, 1)
    frequencies_hz, envelope_spectra = compute_envelope_spectra(envelopes, resolution_hz)
    indicators[:, ENVELOPE_PEAKS] = envelope_spectra.max(axis=2)
    return BlockFeatures(indicators, velocity, coarse_power[:, :-1], frequencies_hz[envelope_spectra.argmax(axis=2)])


def is_white(indicators: np.ndarray, sample_rates: np.ndarray) -> np.ndarray:
    """Test whether each row of (channels, indicators) in dB is white noise, with no tone or resonance."""
    return (
        np.fmax.reduce(np.abs(_compute_excess_over_white(indicators, sample_rates)), axis=1, initial=0)
        < OPERATING.white_tolerance_db
    )


def is_hum(indicators: np.ndarray, spectra: np.ndarray, sample_rates: np.ndarray) -> np.ndarray:
    """Test whether each row is white in its high bands, and has its highest peak at 1× or 2× line frequency."""
    excess = _compute_excess_over_white(indicators, sample_rates)
    is_flat = np.fmax.reduce(excess, axis=1) - np.fmin.reduce(excess, axis=1) < 2 * OPERATING.white_tolerance_db
    peak_bands = spectra.argmax(axis=1)[:, None]
    return is_flat & (np.abs(np.log2(SPECTRUM_EDGES_HZ[peak_bands] / HUM_FREQUENCIES_HZ) + 1 / 16) < 1 / 8).any(axis=1)


def compute_white_bands(sample_rates: np.ndarray) -> np.ndarray:
    """Compute the band levels of white noise in dB over its overall level, as (sample rates, bands)."""
    widths_hz = np.where(BAND_CENTERS_HZ < 1000, 0.77, 0.41) * BAND_CENTERS_HZ
    return power_to_db(widths_hz / (sample_rates[:, None] / 2))


def _compute_excess_over_white(indicators: np.ndarray, sample_rates: np.ndarray) -> np.ndarray:
    """Compute the upper bands in dB over those of white noise of the same overall level. The others are NaN."""
    nyquist_hz = sample_rates[:, None] / 2
    excess = indicators[:, BANDS] - indicators[:, [OVERALL]] - compute_white_bands(sample_rates)
    return np.where((nyquist_hz / 10 <= BAND_CENTERS_HZ) & (nyquist_hz / 1.5 >= BAND_CENTERS_HZ), excess, np.nan)


def power_to_db(power: np.ndarray) -> np.ndarray:
    """Convert a power to decibels."""
    return 10 * np.log10(power + 1e-30)


def compute_envelopes(spectrum: np.ndarray, resolution_hz: float) -> np.ndarray:
    """Demodulate a lower and an upper band of `spectrum` into (channels, 2, samples) envelopes of mean 1."""
    max_bin = min(spectrum.shape[1] - 1, int(_MAX_CARRIER_HZ / resolution_hz))
    width = 8 * previous_fast_length(max(1, 3 * max_bin // 64))
    # NumPy transforms four rows at once, but only those of a two-dimensional array.
    bands = np.fft.ifft(spectrum[:, max_bin // 8 : max_bin // 8 + 2 * width].reshape(-1, width), norm="ortho")
    envelopes = np.abs(bands[:, width // 8 : -(width // 8)]).reshape(len(spectrum), 2, -1)  # Without the taper.
    # A band that holds only rounding noise must have a constant envelope.
    envelopes += 1e-6 * np.abs(spectrum[:, : max_bin + 1]).max(axis=1)[:, None, None] + 1e-30
    envelopes *= envelopes.shape[2] / envelopes.sum(axis=2, keepdims=True)
    return envelopes


def compute_envelope_spectra(envelopes: np.ndarray, resolution_hz: float) -> tuple[np.ndarray, np.ndarray]:
    """Compute the envelope frequencies in Hz, and the (channels, 2, bins) power over the noise floor."""
    resolution_hz = resolution_hz * 4 / 3
    spectra = np.fft.rfft(envelopes.reshape(-1, envelopes.shape[2]), norm="forward")
    power = (
        np.abs(spectra[:, 3 : max(8, int(_MAX_ENVELOPE_HZ / resolution_hz))]).reshape(len(envelopes), 2, -1) ** 2
        + 1e-12
    )
    # A narrow resonance tilts the floor even without impacts, so each of a few ranges is divided by its own median.
    bin_count = power.shape[2]
    edges = [bin_count // divisor for divisor in (16, 4, 2) if bin_count // divisor >= _MIN_FLOOR_BIN_COUNT]
    for start, stop in pairwise([0, *edges, bin_count]):
        middle = (stop - start) // 2
        power[..., start:stop] /= np.partition(power[..., start:stop], middle)[..., middle, None]
    return (3 + np.arange(bin_count)) * resolution_hz, power


@lru_cache(maxsize=8)
def _create_filter_bank(bin_count: int, resolution_hz: float, cutoff_hz: float) -> tuple[np.ndarray, ...]:
    """Create the fine bands' first bins, their weights, NaN for unresolved sums, and the coarse bands' first bins."""
    low_hz, high_hz = cutoff_hz, VELOCITY_BAND_HZ[1]
    edges = 2 ** (np.arange(np.log2(bin_count) * _FINE_BANDS_PER_OCTAVE) / _FINE_BANDS_PER_OCTAVE)
    starts = np.unique(np.ceil(np.r_[edges, low_hz / resolution_hz, high_hz / resolution_hz]).astype(int))
    starts = starts[starts < bin_count]
    frequencies_hz = ((starts + np.r_[starts[1:], bin_count] - 1) / 2 * resolution_hz)[:, None]
    nyquist_hz = bin_count * resolution_hz

    in_velocity = (frequencies_hz >= low_hz) & (frequencies_hz < high_hz)
    half_width = np.where(BAND_CENTERS_HZ < 1000, 0.5, 0.25)
    distance_octaves = np.maximum(np.abs(np.log2(frequencies_hz / BAND_CENTERS_HZ)) - half_width, 0)
    bands = np.where(distance_octaves < 1, 10 ** (-BAND_ROLLOFF_DB_PER_OCTAVE * distance_octaves / 10), 0)
    weights = np.hstack([frequencies_hz > 0, in_velocity / (2 * np.pi * frequencies_hz) ** 2, in_velocity, bands])
    is_resolved = np.r_[True, True, True, (nyquist_hz > BAND_CENTERS_HZ) & (3 * resolution_hz < BAND_CENTERS_HZ)]
    coarse_starts = np.round(SPECTRUM_EDGES_HZ / resolution_hz).astype(int)
    return (
        starts,
        weights.astype(np.float32),
        np.where(is_resolved, 0, np.nan),
        coarse_starts[coarse_starts < bin_count],
    )
