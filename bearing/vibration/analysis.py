"""Features that an analyst reads from a window's spectra: shaft speed, harmonic families and impacting.

They need no training, and need the bearing's orders only to assign a family to a component.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bearing.vibration.candidates import (
    COMPONENTS,
    MAX_NON_RACE_HARMONIC,
    MEASURED_HARMONICS,
    MIN_SHAFT_SCORE,
    NEIGHBOUR_GAIN,
    ROW_COMPONENTS,
    SHAFT_ROW,
    Candidates,
    FamilySearch,
)
from bearing.vibration.conditioning import BANDWIDTH
from bearing.vibration.demodulation import EQUALIZED_BANDS, UNTREATED_ENVELOPE
from bearing.vibration.geometry import FAULTS, FaultOrders
from bearing.vibration.harmonics import HarmonicComb, estimate_shaft_speed
from bearing.vibration.order_image import LINE_FREQUENCIES_HZ, LINE_HARMONICS_HZ, WindowSpectra
from bearing.vibration.thresholds import FEATURE_THRESHOLDS, HARMONIC_THRESHOLDS, QUALITY_THRESHOLDS, SOURCE_THRESHOLDS

STRENGTH_HARMONIC_COUNT, FIRST_HIGH_HARMONIC = 6, 4


class HarmonicFamily(NamedTuple):
    """Peaks at multiples of one frequency. The field names are keys of `diagnose format=json`.

    Attributes
    ----------
    hertz, order : float
        The fundamental, in Hz and in multiples of the shaft speed.
    strength : float
        The summed height of the first four harmonics above the noise.
    source : str
        What has that frequency: a fault, ``spin``, ``cage``, ``mains`` or ``shaft``. Empty if nothing known does.
    sidebands : str
        ``shaft`` or ``cage`` if there are sidebands on both sides at that spacing, else empty.
    tonal : bool
        Whether the family appears only as a modulation of tones, and not as impacts.
    """

    hertz: float
    order: float
    strength: float
    source: str
    sidebands: str
    tonal: bool

    @property
    def suggests(self) -> str:
        """The bearing fault that the family's order or, failing that, its sidebands indicate. Empty if none."""
        if self.source in FAULTS:
            return self.source
        if self.order < SOURCE_THRESHOLDS.min_fault_order or self.source in ("mains", "cage"):
            return ""
        return "ball" if self.source == "spin" else {"shaft": "inner", "cage": "ball", "": "outer"}[self.sidebands]


class Measurements(NamedTuple):
    """The measurements that the calibrated decision reads beside the network's logits.

    A strength is the summed height of six harmonics above the noise, in the best band. Noise gives about 2.

    Attributes
    ----------
    impulsiveness : float
        The kurtosis of the most impulsive envelope, without its two most impulsive eighths. That of noise is 2.
    peak_kurtosis : float
        The same over the whole window, which isolated impacts raise too.
    nonsynchronous_strength : float
        Of the strongest family that is fast enough for a race, and no harmonic of the shaft or the line frequency.
    high_harmonic_strength : float
        The same for harmonics 4 to 8, which sharp impacts have and a smooth modulation lacks.
    interference : float
        The fraction of windows in which an inverter's spikes were masked with noise.
    shaft_score : float
        How clearly the shaft's harmonics show within the speed range. Noise gives about 1.
    ball_strength, inner_strength, outer_strength, cage_strength : float
        At 2×BSF, BPFI, BPFO and FTF. They are 0 without the fault orders.
    """

    impulsiveness: float
    peak_kurtosis: float
    nonsynchronous_strength: float
    high_harmonic_strength: float
    interference: float
    shaft_score: float
    ball_strength: float
    inner_strength: float
    outer_strength: float
    cage_strength: float


class ComponentFit(NamedTuple):
    """The candidate that fits a component's fault frequency best."""

    hertz: float
    strength: float
    harmonic_count: int
    """The number of its first six harmonics that stand clear of the noise."""
    amplitude: float
    """That of its highest harmonic, relative to the noise floor."""
    implied_rpm: float


@dataclass(frozen=True)
class WindowFeatures:
    """What is kept of one window."""

    orders: FaultOrders | None
    rpm: float | None
    """The mean speed, if a tachometer or the shaft harmonics give it."""
    change: tuple[float, float]
    """The minimum and maximum speed, relative to the mean."""
    measurements: Measurements
    fits: dict[str, ComponentFit]
    """Empty without `orders`."""
    series: tuple[HarmonicFamily, ...]
    """The significant non-synchronous harmonic families, strongest first."""
    shaft_strength: float
    """The strength of the shaft's harmonics in the envelope."""
    impact_count: int
    """The number of separate strong impacts. A damaged ball may strike only intermittently."""
    is_noise_limited: bool
    """Whether the sensor's white noise covers both the machine's resonances and the shaft's harmonics."""
    is_featureless: bool
    """Whether the window is broadband noise only, as from an idle sensor."""
    rpm_if_hertz: float | None
    """The speed, if shaft harmonics appear at 60 times the nominal speed."""


def extract_window_features(search: FamilySearch, orders: FaultOrders | None) -> WindowFeatures:
    """Measure the shaft speed, the harmonic families and the impacting of one window.

    Parameters
    ----------
    search : FamilySearch
        The window's spectra and families.
    orders : FaultOrders or None
        The bearing's fault orders, if known.
    """
    window, thresholds = search.window, FEATURE_THRESHOLDS
    shaft_order = window.shaft.order if window.shaft and window.shaft.margin >= thresholds.min_speed_margin else None
    candidates = search.find_candidates(orders)
    heights = search.read_harmonics(candidates.fundamentals)
    frequencies_hz = candidates.fundamentals * window.rpm / 60
    shaft_scores = search.get_speed_scores(candidates.shaft_orders)
    excess = _subtract_harmless_sources(search, candidates, heights)
    band_strengths = excess[..., :STRENGTH_HARMONIC_COUNT].sum(axis=-1)
    strengths = band_strengths.max(axis=0)
    # A component's candidate counts less if it needs an implausible speed or slip.
    weights = np.exp(thresholds.prior_weight * candidates.log_priors)
    fits = {}
    for component_index, component in enumerate(COMPONENTS):
        if orders:
            rows = np.flatnonzero(np.equal(ROW_COMPONENTS, component_index))
            row = rows[(weights * strengths)[rows].argmax()]
            powers = np.expm1(heights[band_strengths[:, row].argmax(), row, :STRENGTH_HARMONIC_COUNT])
            fits[component] = ComponentFit(
                hertz=float(frequencies_hz[row]),
                strength=float(weights[row] * strengths[row]),
                harmonic_count=int((powers > HARMONIC_THRESHOLDS.min_harmonic_power).sum()),
                amplitude=float(powers.max() ** 0.5),
                implied_rpm=float(60 * frequencies_hz[row] / orders.get_fault_order(component)),
            )
    combs = [comb for comb in search.combs if comb.strength >= thresholds.min_fault_strength]
    families = [_classify_comb(comb, shaft_order, window, orders) for comb in combs]
    # With a wrong geometry, the true family may be in any component's row. Unused rows hold the shaft's fundamental.
    may_be_race = candidates.fundamentals > SOURCE_THRESHOLDS.min_fault_order * candidates.shaft_orders
    measurements = Measurements(
        search.impulsiveness,
        float(window.spectra.kurtosis[EQUALIZED_BANDS].max()),
        float((strengths * may_be_race).max()),
        float((excess[..., FIRST_HIGH_HARMONIC - 1 :].sum(axis=-1) * may_be_race).max()),
        float(window.has_interference),
        float(shaft_scores[SHAFT_ROW]),
        *(fits[component].strength if fits else 0.0 for component in COMPONENTS),
    )
    hertz_speed = None
    if not shaft_order and window.rpm < QUALITY_THRESHOLDS.slow_rpm:
        hertz_speed = estimate_shaft_speed(
            window.log_spectrum, 60 * window.scales[0], 60 * window.scales[1], window.rpm
        )
    # The noise that masks an inverter's spikes flattens the floor, but that inverter is running.
    floor_ratio = np.inf if window.has_interference else _compute_floor_ratio(window)
    is_idle = floor_ratio <= thresholds.max_flat_floor_ratio and not combs and _has_only_hum(window)
    shaft_excess = np.maximum(heights[:, SHAFT_ROW, :STRENGTH_HARMONIC_COUNT] - HARMONIC_THRESHOLDS.noise_height, 0)
    return WindowFeatures(
        orders=orders,
        rpm=shaft_order and shaft_order * window.rpm,
        change=_compute_speed_range(window.shaft_angle_revolutions),
        measurements=measurements,
        fits=fits,
        series=tuple(family for family in families if _is_reported(family, orders)),
        shaft_strength=float(shaft_excess.sum(axis=-1).max()),
        impact_count=_count_impacts(window),
        is_noise_limited=floor_ratio <= thresholds.max_noise_limited_ratio and search.max_speed_score < MIN_SHAFT_SCORE,
        is_featureless=is_idle and not (shaft_order and _is_line_synchronous(shaft_order * window.rpm / 60)),
        rpm_if_hertz=hertz_speed and hertz_speed.order * window.rpm,
    )


def _subtract_harmless_sources(search: FamilySearch, candidates: Candidates, heights: np.ndarray) -> np.ndarray:
    """Reduce (bands, rows, harmonics) `heights` to what noise, line frequency and slower families do not explain."""
    thresholds, fundamentals, shaft_orders = FEATURE_THRESHOLDS, candidates.fundamentals, candidates.shaft_orders
    line_errors = np.abs(fundamentals[:, None] * search.window.rpm / 60 / LINE_HARMONICS_HZ - 1).min(axis=1)
    excess = (heights - HARMONIC_THRESHOLDS.noise_height) * (line_errors >= thresholds.line_tolerance)[:, None]
    # Each source is a fundamental, a gain for its neighbouring harmonics, and the rows for which it is established.
    sources = [(shaft_orders, NEIGHBOUR_GAIN, search.get_speed_scores(shaft_orders) > MIN_SHAFT_SCORE)]
    for comb, order in zip(search.combs, fundamentals[SHAFT_ROW + 1 :], strict=False):
        if order < search.shaft_order and comb.strength >= thresholds.min_strength:  # A belt's, for example.
            sources.append((order, thresholds.slow_family_gain, fundamentals > shaft_orders))
    for source_orders, gain, is_established in sources:
        multiples = np.maximum(np.rint(fundamentals / source_orders), 1)
        errors = np.abs(1 - multiples * source_orders / fundamentals)
        if (is_harmonic := is_established & (errors < thresholds.synchronous_tolerance)).any():
            harmonics = multiples[:, None] * MEASURED_HARMONICS
            neighbours = search.read_neighbours(harmonics, (fundamentals / multiples)[:, None])[: len(heights)]
            excess -= gain * is_harmonic[:, None] * neighbours
            excess[:, is_harmonic & (multiples <= MAX_NON_RACE_HARMONIC)] = 0
    return np.maximum(excess, 0)


def _compute_speed_range(shaft_angle: np.ndarray | None) -> tuple[float, float]:
    speeds = np.ones(1) if shaft_angle is None else np.diff(shaft_angle[:: max(1, len(shaft_angle) // 16)])
    return float(speeds.min() / speeds.mean()), float(speeds.max() / speeds.mean())


def _is_line_synchronous(shaft_hz: float) -> bool:
    """Check whether the shaft rotates at line frequency, where its harmonics look like hum."""
    error = min(abs(shaft_hz / line_hz - 1) for line_hz in LINE_FREQUENCIES_HZ)
    return error < FEATURE_THRESHOLDS.line_synchronous_tolerance


def _classify_comb(
    comb: HarmonicComb, shaft_order: float | None, window_spectra: WindowSpectra, orders: FaultOrders | None
) -> HarmonicFamily:
    """Assign `comb` to the nearest known source within tolerance."""
    thresholds = SOURCE_THRESHOLDS
    frequency_hz, order = comb.order * window_spectra.rpm / 60, comb.order / (shaft_order or 1)
    resolution, harmonic = thresholds.resolution_bins / window_spectra.revolutions, max(round(order), 1)
    tonal = comb.tonal and bool(window_spectra.spectra.kurtosis[UNTREATED_ENVELOPE] < thresholds.max_tonal_kurtosis)

    candidates: list[tuple[str, float, float]] = []  # The source, its order and the relative tolerance.
    if not comb.sideband_spacing:
        line_hz = LINE_HARMONICS_HZ[np.abs(LINE_HARMONICS_HZ - frequency_hz).argmin()]
        tolerance = thresholds.line_frequency_tolerance + resolution / order / 2
        candidates.append(("mains", order * line_hz / frequency_hz, tolerance))
    if harmonic == 1:
        nominal_tolerance = max(thresholds.low_harmonic_tolerance, window_spectra.scales[1] - 1)
        candidates.append(("shaft", 1, thresholds.first_harmonic_tolerance if shaft_order else nominal_tolerance))
    elif harmonic == 2:
        candidates.append(("shaft", 2, thresholds.low_harmonic_tolerance))
    elif shaft_order and harmonic <= thresholds.max_shaft_harmonic:
        candidates.append(("shaft", harmonic, thresholds.high_harmonic_tolerance + resolution / harmonic))
    if orders:
        components = [(fault, orders.get_fault_order(fault)) for fault in FAULTS]
        components += [("spin", orders.ball), ("cage", orders.cage), ("cage", 2 * orders.cage)]
        tolerance = thresholds.fault_tolerance if shaft_order else thresholds.nominal_fault_tolerance
        candidates += [(name, expected, tolerance + resolution / expected) for name, expected in components]
    errors = [(abs(order / expected - 1), name, tolerance) for name, expected, tolerance in candidates]
    source = min(((error, name) for error, name, tolerance in errors if error < tolerance), default=(0, ""))[1]

    # A two-pole motor rotates almost at line frequency, and any motor's tones beat close to its shaft harmonics.
    tolerance = thresholds.tonal_shaft_tolerance if tonal else thresholds.exact_shaft_tolerance * (harmonic <= 2)
    if shaft_order and harmonic <= thresholds.max_shaft_harmonic and abs(order / harmonic - 1) < tolerance:
        source = "shaft"
    is_shaft_spacing = comb.sideband_spacing > thresholds.min_shaft_sideband_order * (shaft_order or 1)
    sidebands = "shaft" if is_shaft_spacing else "cage" if comb.sideband_spacing else ""
    return HarmonicFamily(frequency_hz, order, comb.strength, source, sidebands, tonal)


def _is_reported(family: HarmonicFamily, orders: FaultOrders | None) -> bool:
    if orders:
        may_be_fault = family.source in FAULTS
    else:
        may_be_fault = family.order > FEATURE_THRESHOLDS.min_unknown_fault_order and not family.source
    return family.source != "shaft" and (may_be_fault or family.strength >= FEATURE_THRESHOLDS.min_strength)


def _count_impacts(window_spectra: WindowSpectra) -> int:
    """Count the onsets of strong impacts, from the envelope's peak in each quarter revolution."""
    peaks = np.zeros(1 + max(1, int(4 * window_spectra.revolutions)), np.float32)
    for envelope in window_spectra.spectra.envelopes:
        subsample = np.sort(envelope[:: 1 + len(envelope) // 1000])
        min_power = FEATURE_THRESHOLDS.min_impact_power * subsample[len(subsample) // 2]
        if envelope.max() > min_power > 0:
            starts = np.arange(len(peaks) - 1) * len(envelope) // (len(peaks) - 1)
            np.maximum(peaks[1:], np.maximum.reduceat(envelope, starts) / min_power, out=peaks[1:])
    is_rising = peaks[1:] > np.maximum(1, FEATURE_THRESHOLDS.min_impact_rise * peaks[:-1])
    return int(is_rising[0] + np.count_nonzero(is_rising[1:] & ~is_rising[:-1]))


def _compute_floor_ratio(window_spectra: WindowSpectra) -> float:
    """Divide the noise floor's upper decile by its lower one. A running machine's resonances raise the ratio."""
    floor = window_spectra.spectra.floor
    # The lowest frequencies are skipped, because even an idle amplifier is noisy there.
    sorted_floor = np.sort(floor[len(floor) // 20 :: max(1, len(floor) // 100)])
    return float(sorted_floor[-len(sorted_floor) // 10] / sorted_floor[len(sorted_floor) // 10])


def _has_only_hum(window_spectra: WindowSpectra) -> bool:
    """Check that all tones are harmonics of one line frequency."""
    amplitudes, floor = window_spectra.spectra.amplitudes, window_spectra.spectra.floor
    step_hz = BANDWIDTH * window_spectra.sample_rate / len(floor)
    tones_hz = step_hz * np.flatnonzero(amplitudes > FEATURE_THRESHOLDS.min_tone_amplitude * floor)
    tones_hz = tones_hz[tones_hz > window_spectra.rpm / 120]
    # A strong tone leaks into neighbouring bins, so only local maxima are compared with the line frequency.
    bins = np.rint(tones_hz / step_hz).astype(np.intp).clip(1, len(floor) - 2)
    peaks_hz = tones_hz[(amplitudes[bins] >= amplitudes[bins - 1]) & (amplitudes[bins] >= amplitudes[bins + 1])]
    tolerance_hz = FEATURE_THRESHOLDS.hum_tolerance * peaks_hz + step_hz
    return any(
        np.all(np.abs(peaks_hz - line_hz * np.rint(peaks_hz / line_hz)) < tolerance_hz)
        for line_hz in LINE_FREQUENCIES_HZ
    )
