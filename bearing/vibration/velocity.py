"""Vibration velocity: its spectrum, its RMS value in the ISO band, and its ISO 20816-3 zone."""

import math
from bisect import bisect_left
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bearing.utils.errors import InputError
from bearing.vibration.demodulation import previous_fast_length
from bearing.vibration.levels import ACCELERATION_UNITS
from bearing.vibration.tapers import create_tukey_window

VELOCITY_UNITS = {"mm/s": 1.0, "m/s": 1000.0, "in/s": 25.4, "ips": 25.4}
VELOCITY_BAND_HZ = (10, 1000)
LOW_SPEED_RPM, LOW_SPEED_CUTOFF_HZ = 600, 2
"""Below this shaft speed, the velocity band starts at this frequency."""
MIN_BLOCK_LENGTH = 256

ZONE_LIMITS = {
    (1, "rigid"): (2.3, 4.5, 7.1),
    (1, "flexible"): (3.5, 7.1, 11.0),
    (2, "rigid"): (1.4, 2.8, 4.5),
    (2, "flexible"): (2.3, 4.5, 7.1),
}
"""The velocities in mm/s at which zones A, B and C end, by machine group and support."""
ZONE_MEANINGS = {
    "A": "as for a new machine",
    "B": "fit for long-term running",
    "C": "too high for long-term running",
    "D": "high enough to cause damage",
}


class VelocitySpectrum(NamedTuple):
    """A velocity spectrum from 0 Hz to the top of the velocity band. It is zero below the band."""

    power: np.ndarray
    """Shape (bins,): the mean square in each bin, in (mm/s)² if `is_calibrated`."""
    resolution_hz: float
    is_calibrated: bool
    """Whether the signal's unit is known. If not, the signal is taken to be acceleration on an arbitrary scale."""

    @property
    def rms_mm_s(self) -> float | None:
        return math.sqrt(self.power.sum()) if self.is_calibrated else None


class VelocityMeter:
    """Average the velocity spectrum of a signal block by block.

    Parameters
    ----------
    sample_rate : float
        In Hz.
    rpm : float, optional
        The lowest shaft speed, which sets the lower edge of the band.

    Examples
    --------
    >>> meter = VelocityMeter(8000)
    >>> meter.add_block(np.sin(2 * np.pi * 100 * np.arange(8000) / 8000))
    >>> round(meter.compute_velocity_spectrum(unit="g").rms_mm_s, 1)
    11.0
    """

    def __init__(self, sample_rate: float, rpm: float | None = None) -> None:
        self.sample_rate, self.cutoff_hz = sample_rate, get_velocity_cutoff(rpm)
        self._energy, self._resolution_hz, self._sample_count = np.empty(0), 0.0, 0

    def add_block(self, block: np.ndarray) -> None:
        # The first block sets the resolution. A later one under a second long would not resolve the band's lower edge.
        if len(block) < max(MIN_BLOCK_LENGTH, min(self.sample_rate, self._sample_count)):
            return
        spectrum, resolution_hz = compute_spectrum(block[None], self.sample_rate)
        energy = len(block) * np.abs(spectrum[0, : math.ceil(VELOCITY_BAND_HZ[1] / resolution_hz)]).astype(float) ** 2
        if not self._sample_count:
            self._energy, self._resolution_hz = energy, resolution_hz
        else:
            # Interpolating the cumulative energy moves it to the first block's bins without loss.
            edges = (np.arange(len(self._energy) + 1) - 0.5) * self._resolution_hz / resolution_hz + 0.5
            self._energy += np.diff(np.interp(edges, np.arange(len(energy) + 1), np.r_[0, energy.cumsum()]))
        self._sample_count += len(block)

    def compute_velocity_spectrum(self, *, unit: str = "", scale: float = 1.0) -> VelocitySpectrum | None:
        """Return the mean spectrum of samples that are in `unit` after multiplying by `scale`.

        The result is None for a signal shorter than one period of the band's lower edge, which would read too low.
        """
        frequencies_hz = np.arange(len(self._energy)) * self._resolution_hz
        if not (in_band := frequencies_hz >= self.cutoff_hz).any() or self._resolution_hz > self.cutoff_hz:
            return None
        power = in_band * self._energy / self._sample_count
        if unit.lower() not in VELOCITY_UNITS:
            power[in_band] /= (2 * np.pi * frequencies_hz[in_band]) ** 2
        gain = scale * compute_velocity(1, 1, unit)
        is_calibrated = not math.isnan(gain)
        return VelocitySpectrum(power * gain**2 if is_calibrated else power, self._resolution_hz, is_calibrated)


def get_velocity_cutoff(rpm: float | None) -> float:
    """Get the lower edge of the velocity band in Hz. It always lies below a known shaft frequency.

    >>> get_velocity_cutoff(480), get_velocity_cutoff(600), get_velocity_cutoff(1500), get_velocity_cutoff(None)
    (2, 7, 10, 10)
    """
    if not rpm:
        return VELOCITY_BAND_HZ[0]
    return LOW_SPEED_CUTOFF_HZ if rpm < LOW_SPEED_RPM else min(VELOCITY_BAND_HZ[0], round(rpm / 60) - 3)


def compute_spectrum(samples: np.ndarray, sample_rate: float) -> tuple[np.ndarray, float]:
    """Compute the (channels, bins) spectrum, whose squares sum to the mean square, and its resolution in Hz."""
    length = previous_fast_length(samples.shape[1])
    taper = _create_taper(length)
    # Subtract the offset first, because single precision would lose a small signal on a large offset.
    centred = (samples[:, :length] - samples[:, :1]).astype(np.float32, copy=False)
    centred *= taper
    centred -= (centred.sum(axis=1, keepdims=True) / taper.sum()) * taper
    # With any other norm, NumPy works in double precision, which is several times slower.
    return np.fft.rfft(centred, norm="forward"), sample_rate / length


@lru_cache(maxsize=8)
def _create_taper(length: int) -> np.ndarray:
    """Create a Tukey window, flat over its middle three quarters, scaled for a one-sided spectrum."""
    taper = create_tukey_window(length, length / 8, "periodic").astype(np.float64)
    return (taper * np.sqrt(2 / np.mean(taper**2))).astype(np.float32)


def compute_velocity(integral_mean_square: float, mean_square: float, unit: str) -> float:
    """Compute the RMS velocity in mm/s from the mean squares of a signal's integral and of the signal.

    The result is NaN unless `unit` is one of acceleration or velocity.
    """
    if unit in ACCELERATION_UNITS:
        return 1000 * ACCELERATION_UNITS[unit] * math.sqrt(integral_mean_square)
    return VELOCITY_UNITS.get(unit.lower(), math.nan) * math.sqrt(mean_square)


def get_zone_limits(group: Any, support: str) -> tuple[float, ...]:
    """Get the velocities in mm/s at which zones A, B and C end. Empty if `group` is None."""
    if group is None and support.lower() == "rigid":
        return ()
    if (group, support.lower()) not in ZONE_LIMITS:
        raise InputError(
            f"An ISO zone needs iso_group=1 or 2, and a rigid or flexible support, not {group}, {support}."
        )
    return ZONE_LIMITS[group, support.lower()]


def classify_zone(velocity: float, limits: tuple[float, ...]) -> str:
    """Get the ISO 20816-3 zone of an RMS velocity in mm/s.

    >>> classify_zone(3.0, get_zone_limits(2, "rigid")), classify_zone(3.0, get_zone_limits(1, "flexible"))
    ('C', 'A')
    """
    return "ABCD"[bisect_left(limits, velocity)]
