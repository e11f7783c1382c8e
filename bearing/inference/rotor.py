"""Findings about the rotor and the drive, from the velocity spectrum.

Only a dominant 1× comes with a suspected cause, because only that rule is confirmed on real recordings. The other
patterns are reported as measurements.
"""

import math
from dataclasses import dataclass

import numpy as np

from bearing.inference.findings import Finding, FindingCode
from bearing.vibration.velocity import VelocitySpectrum

HARMONICS = np.arange(1, 11)
TWICE_LINE_FREQUENCIES_HZ = (100, 120)


@dataclass(frozen=True)
class RotorThresholds:
    """When a component of the velocity spectrum is reported. A fraction is of the mean square in the velocity band."""

    min_velocity_mm_s: float = 2.8
    """Where the unit is known, a component needs this RMS velocity: the lowest start of ISO zone C."""
    min_shaft_fraction: float = 0.5
    """The fraction that 1× needs where the unit is known."""
    min_pattern_fraction: float = 0.75
    """The fraction that any other pattern needs where the unit is known."""
    min_uncalibrated_fraction: float = 0.9
    """The fraction that any pattern needs where the unit is unknown. 1× is the largest peak of balanced rotors too."""
    min_harmonic_count: int = 5
    min_harmonic_ratio: float = 0.15
    """A series has `min_harmonic_count` of the first ten harmonics above this fraction of the largest amplitude."""
    min_peak_ratio: float = 30
    """A peak has this multiple of the median power around it."""
    min_revolutions: float = 5
    """A shorter recording does not resolve the harmonics."""
    speed_tolerance: float = 0.005
    """The relative half-width of a harmonic's band at a constant speed."""
    line_tolerance: float = 0.002
    """The relative deviation of the line frequency from 50 or 60 Hz."""


ROTOR = RotorThresholds()


def detect_rotor_findings(
    spectrum: VelocitySpectrum, min_rpm: float, max_rpm: float, *, is_sweeping: bool = False
) -> list[Finding]:
    """Detect a dominant 1×, a dominant 2×, a series of shaft harmonics, and 2× line frequency.

    Parameters
    ----------
    spectrum : VelocitySpectrum
    min_rpm, max_rpm : float
        The range in which the shaft speed lies.
    is_sweeping : bool, default False
        Whether the speed moves through that range, instead of being constant somewhere in it.

    Returns
    -------
    list of Finding
        Each has the values `frequency_hz`, `fraction`, `velocity_mm_s` (None for an unknown unit) and `suspicion`.
    """
    total_power, resolution_hz = spectrum.power.sum(), spectrum.resolution_hz
    min_hz, max_hz = min_rpm / 60, max_rpm / 60
    if not total_power > 0 or max_hz < ROTOR.min_revolutions * resolution_hz:
        return []
    frequencies_hz = np.arange(len(spectrum.power)) * resolution_hz

    def sum_band(centre_hz: float, half_width_hz: float) -> float:
        return float(spectrum.power[np.abs(frequencies_hz - centre_hz) <= half_width_hz].sum())

    def create_findings(code: FindingCode, frequency_hz: float, power: float, min_fraction: float) -> list[Finding]:
        fraction, velocity = float(power / total_power), math.sqrt(power) if spectrum.is_calibrated else None
        if velocity is None:
            min_fraction = ROTOR.min_uncalibrated_fraction
        if fraction < min_fraction or (velocity is not None and velocity < ROTOR.min_velocity_mm_s):
            return []
        suspicion = "unbalance" if code == FindingCode.DOMINANT_1X else None
        values = {"frequency_hz": frequency_hz, "fraction": fraction, "velocity_mm_s": velocity}
        return [Finding(code, values | {"suspicion": suspicion})]

    findings = []
    shaft_peak_hz = find_peak(spectrum, min_hz, max_hz)
    for nominal_hz in TWICE_LINE_FREQUENCIES_HZ:
        tolerance_hz = max(ROTOR.line_tolerance * nominal_hz, 0.3 * resolution_hz)
        peak_hz = find_peak(spectrum, 0.98 * nominal_hz, 1.02 * nominal_hz)
        if not peak_hz or abs(peak_hz - nominal_hz) > tolerance_hz:
            continue
        if not shaft_peak_hz or abs(math.remainder(peak_hz, shaft_peak_hz)) > tolerance_hz:
            power = sum_band(peak_hz, max(3 * resolution_hz, tolerance_hz))
            findings += create_findings(FindingCode.TWICE_LINE, peak_hz, power, ROTOR.min_pattern_fraction)
    if findings and shaft_peak_hz:
        return findings

    centre_hz = (min_hz + max_hz) / 2
    tolerance = ROTOR.speed_tolerance + is_sweeping * (max_hz - centre_hz) / centre_hz
    if is_sweeping:
        shaft_hz = centre_hz
    else:
        shaft_hz = shaft_peak_hz or find_peak(spectrum, 2 * min_hz, 2 * max_hz) / 2 or centre_hz
    half_widths_hz = np.minimum(np.maximum(3 * resolution_hz, tolerance * HARMONICS * shaft_hz), 0.45 * shaft_hz)
    powers = np.array(list(map(sum_band, HARMONICS * shaft_hz, half_widths_hz)))
    # Bands that touch would hold all the power of any spectrum.
    is_resolved = half_widths_hz[-1] < 0.25 * shaft_hz
    harmonic_count = (powers > ROTOR.min_harmonic_ratio**2 * powers.max()).sum()
    if is_resolved and harmonic_count >= ROTOR.min_harmonic_count:
        series = create_findings(FindingCode.SHAFT_HARMONICS, shaft_hz, powers.sum(), ROTOR.min_pattern_fraction)
        if series:
            return findings + series
    findings += create_findings(FindingCode.DOMINANT_1X, shaft_hz, powers[0], ROTOR.min_shaft_fraction)
    return findings + create_findings(FindingCode.DOMINANT_2X, 2 * shaft_hz, powers[1], ROTOR.min_pattern_fraction)


def find_peak(spectrum: VelocitySpectrum, min_hz: float, max_hz: float) -> float:
    """Return the frequency of the highest peak from `min_hz` to `max_hz`, or 0 if none rises above the noise."""
    start, stop = math.floor(min_hz / spectrum.resolution_hz), math.ceil(max_hz / spectrum.resolution_hz) + 1
    if start < 1 or stop >= len(spectrum.power):
        return 0.0
    index = start + int(spectrum.power[start:stop].argmax())
    surroundings = np.sort(spectrum.power[index // 2 : 2 * index + 8])
    if spectrum.power[index] <= ROTOR.min_peak_ratio * surroundings[len(surroundings) // 2]:
        return 0.0
    centroid = np.average([index - 1, index, index + 1], weights=spectrum.power[index - 1 : index + 2])
    return float(centroid * spectrum.resolution_hz)
