"""Order tracking: estimate a changing speed, and resample a signal to equal steps of shaft angle.

A change of speed scales every frequency by the same factor. On a logarithmic axis the spectra of short segments are
therefore shifted copies of each other, and their shifts give the speed curve.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.polynomial import legendre

from bearing.vibration.demodulation import (
    EQUALIZED_BANDS,
    PADDING,
    RAW_SPECTRUM,
    UNTREATED_ENVELOPE,
    OrderSpectra,
    compute_padded_rfft,
    get_dither_spectrum,
    next_fast_length,
    view_sliding_windows,
)
from bearing.vibration.tapers import create_sine_window
from bearing.vibration.thresholds import TRACKING_THRESHOLDS

MAX_PROBE_ORDER = 32
"""Peaks up to this order are tracked."""
LOG_SPEED_STEP = 0.005
"""The resolution of the coarse speed curve, in log speed."""
MIN_SEGMENT_COUNT, MAX_SEGMENT_COUNT = 11, 19


def resample_to_angle(window: np.ndarray, shaft_angle: np.ndarray) -> np.ndarray:
    """Resample a window to equal steps of shaft angle.

    Parameters
    ----------
    window : ndarray of shape (samples,)
        Vibration at equal steps of time.
    shaft_angle : ndarray of shape (points,)
        The angle, in any unit, at equal steps from the window's start to its end.

    Returns
    -------
    ndarray of shape (samples,)
        The resampled window, without its mean.

    Examples
    --------
    >>> time = np.arange(1000) / 1000
    >>> angle = 40 * time + 10 * time**2
    >>> int(np.abs(np.fft.rfft(resample_to_angle(np.sin(2 * np.pi * angle), angle))).argmax())
    50
    """
    # Cubic interpolation is accurate only in the lower half of the band, so the rate is doubled first.
    length = next_fast_length(len(window))
    upsampled = np.fft.irfft(2 * compute_padded_rfft(window - window.mean(), length), 2 * length)
    positions = 2 * _find_equal_angle_positions(shaft_angle, len(window))
    lower_index = positions.astype(np.intp)
    fraction = (positions - lower_index).astype(np.float32)
    a, b, c, d = (upsampled.take(lower_index + offset, mode="wrap") for offset in (-1, 0, 1, 2))
    return b + fraction / 2 * (c - a + fraction * (2 * a - 5 * b + 4 * c - d + fraction * (3 * (b - c) + d - a)))


def track_speed(
    window: np.ndarray, spectra: OrderSpectra, compute_spectra: Callable[[np.ndarray], OrderSpectra]
) -> tuple[np.ndarray, OrderSpectra, np.ndarray | None]:
    """Estimate the speed curve without a tachometer, and resample the window if that sharpens its peaks.

    Parameters
    ----------
    window : ndarray of shape (samples,)
        Vibration at equal steps of time.
    spectra : OrderSpectra
        The spectra of `window`, in the bands of the speed search.
    compute_spectra : callable
        Computes the same spectra for a resampled window.

    Returns
    -------
    window : ndarray of shape (samples,)
    spectra : OrderSpectra
    shaft_angle : ndarray or None
        The angle at equal steps of time, in arbitrary units. None if `window` and `spectra` are the inputs.
    """
    if not _may_speed_change(spectra):
        return window, spectra, None
    probes = _compute_probes(spectra, slice(None))
    best, min_sharpness = (window, spectra, None), _compute_sharpness(spectra) + TRACKING_THRESHOLDS.min_sharpness_gain
    # External tones can mislead the raw spectrum, and a healthy bearing leaves the envelopes empty.
    for group in (probes[EQUALIZED_BANDS], probes[UNTREATED_ENVELOPE:]):
        shaft_angle = _estimate_shaft_angle(group, probes, spectra.revolutions)
        if shaft_angle is not None:
            resampled = resample_to_angle(window, shaft_angle)
            candidate = compute_spectra(resampled)
            if (sharpness := _compute_sharpness(candidate)) > min_sharpness:
                best, min_sharpness = (resampled, candidate, shaft_angle), sharpness  # type: ignore[assignment]
    return best


def _may_speed_change(spectra: OrderSpectra) -> bool:
    """Screen the widest band, the most impulsive band and the raw spectrum. Most speeds are constant."""
    impulsive_index = 1 + int(spectra.kurtosis[EQUALIZED_BANDS][1:].argmax())
    probes = _compute_probes(spectra, [0, impulsive_index, RAW_SPECTRUM])
    evidence = _compute_segment_spectra(probes, MIN_SEGMENT_COUNT, 2 * LOG_SPEED_STEP)
    for group in (evidence[:2], evidence[2:]):
        agreement = _score_curves(group, 2 * LOG_SPEED_STEP)[1]
        sorted_agreement = np.sort(agreement)
        median = sorted_agreement[len(sorted_agreement) // 2]
        deviation = median - sorted_agreement[len(sorted_agreement) // 6]
        constant_agreement = agreement[len(agreement) // 2]
        min_agreement = max(median + TRACKING_THRESHOLDS.min_z_score * deviation, constant_agreement + deviation)
        is_significant = sorted_agreement[-1] > min_agreement
        # Peaks at low orders are broad, so many curves fit them almost as well as the true one.
        noise_margin = TRACKING_THRESHOLDS.max_noise_agreement * np.sqrt(len(group) / spectra.revolutions)
        if is_significant or sorted_agreement[-1] > constant_agreement + noise_margin:
            return True
    return False


def _find_equal_angle_positions(shaft_angle: np.ndarray, count: int) -> np.ndarray:
    """Find the fractional sample indices at which the shaft has rotated by equal steps."""
    return np.interp(
        np.linspace(shaft_angle[0], shaft_angle[-1], count), shaft_angle, np.linspace(0, count - 1, len(shaft_angle))
    )


def _compute_probes(spectra: OrderSpectra, indices: slice | list[int]) -> np.ndarray:
    """Convert the low orders of each spectrum into a time signal with a flat noise floor."""
    count = PADDING * next_fast_length(int(MAX_PROBE_ORDER * spectra.revolutions))
    coefficients, levels = spectra.coefficients[indices, :count], spectra.levels[indices, :count]
    flattened = coefficients * (np.sqrt(levels) / (np.abs(coefficients) + np.float32(1e-30)))
    # A narrow band's spectrum ends early, and that edge would look like a stationary peak.
    flattened = np.where(levels > 0, flattened, get_dither_spectrum(flattened.shape[1]))
    return np.fft.irfft(flattened, 2 * count)[:, : 2 * count // PADDING]


def _estimate_shaft_angle(coarse_probes: np.ndarray, probes: np.ndarray, revolutions: float) -> np.ndarray | None:
    """Estimate the angle coarsely from `coarse_probes`, then refine it with longer segments of all `probes`."""
    time = np.linspace(-1, 1, 257)
    segment_count = int(np.clip(revolutions / 2, MIN_SEGMENT_COUNT, MAX_SEGMENT_COUNT))
    evidence = _compute_segment_spectra(coarse_probes, segment_count, LOG_SPEED_STEP)
    curves, agreement = _score_curves(evidence, LOG_SPEED_STEP)
    curve = legendre.legval(time, curves[agreement.argmax()])
    if np.ptp(curve) < TRACKING_THRESHOLDS.min_log_change:
        return None
    for count, degree in ((segment_count, 4), (segment_count * 2 // 3, 4), (5, 2)):
        positions = _find_equal_angle_positions(np.exp(curve).cumsum(), probes.shape[1])
        lower_index = positions.astype(np.intp).clip(max=probes.shape[1] - 2)
        fraction = (positions - lower_index).astype(np.float32)
        warped = probes.take(lower_index, axis=1) * (1 - fraction) + probes.take(lower_index + 1, axis=1) * fraction
        shifts, weights = _estimate_residual_shifts(warped, count)
        centres = np.interp(
            _get_segment_centres(count), np.linspace(-1, 1, len(positions)), 2 * positions / positions[-1] - 1
        )
        curve += legendre.legval(time, legendre.legfit(centres, shifts, degree, w=weights))
    speed = np.exp(curve)
    return np.concatenate([[0], (speed[1:] + speed[:-1]).cumsum()])


def _get_segment_centres(segment_count: int) -> np.ndarray:
    """Get the centres of half-overlapping segments of a window that spans -1 to 1."""
    return np.linspace(-1, 1, segment_count + 2)[1:-1]


def _compute_segment_spectra(probes: np.ndarray, segment_count: int, step: float) -> np.ndarray:
    """Compute (probes, segments, points) peak evidence, on an axis of log frequency with spacing `step`."""
    hop = probes.shape[1] // (segment_count + 1)
    segments = view_sliding_windows(probes, 2 * hop)[:, ::hop][:, :segment_count]
    length = next_fast_length((4 if step > LOG_SPEED_STEP else 6) * hop)
    power = np.abs(compute_padded_rfft(segments * create_sine_window(2 * hop, "symmetric", np.float32), length)) ** 2
    floor = np.sort(power[..., ::3], axis=2)[..., power.shape[2] // 6, None] + np.float32(1e-30)
    evidence = np.log(power / floor + np.float32(3))
    evidence -= evidence.mean(axis=2, keepdims=True)
    lower_index, lower_weight, upper_weight = _get_log_axis(length, step)
    return evidence.take(lower_index, axis=2) * lower_weight + evidence.take(lower_index + 1, axis=2) * upper_weight


@lru_cache(16)
def _get_log_axis(length: int, step: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Get the lower FFT bin of each point, and the interpolation weights of that bin and the next."""
    frequencies = np.exp(np.arange(np.log(0.7 / MAX_PROBE_ORDER), -0.05, step, dtype=np.float32))
    positions = frequencies * (length / 2)
    lower_index = positions.astype(np.intp)
    fraction = positions - lower_index.astype(np.float32)
    # The axis oversamples the low orders, which would otherwise dominate.
    weight = np.sqrt(frequencies)
    return lower_index, (1 - fraction) * weight, fraction * weight


def _score_curves(evidence: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return parabolas as Legendre coefficients, and how well the segments align along each.

    The middle parabola is a constant speed.
    """
    length = next_fast_length(evidence.shape[2] + int(1.2 * TRACKING_THRESHOLDS.max_log_change / step))
    spectra = compute_padded_rfft(evidence, length)
    curves, earlier, later, shifts = _get_candidate_curves(evidence.shape[1], step, length)
    agreement = np.fft.irfft((spectra[:, later] * spectra.conj()[:, earlier]).sum(axis=0), length)
    return curves, agreement.take(shifts).sum(axis=0)


@lru_cache(16)
def _get_candidate_curves(segment_count: int, step: float, length: int) -> tuple[np.ndarray, ...]:
    """Get the curves, the pairs of segments, and each curve's indices into the pairs' cross-correlations."""
    slopes, curvatures = np.meshgrid(
        _create_symmetric_grid(TRACKING_THRESHOLDS.max_log_change / 2, 1.25 * step),
        _create_symmetric_grid(TRACKING_THRESHOLDS.max_curvature, 4 * step),
    )
    curves = np.stack([0 * slopes.ravel(), slopes.ravel(), curvatures.ravel()], axis=1)
    # Adjacent segments overlap, so their noise is correlated.
    earlier, later = np.triu_indices(segment_count, 2)
    log_speeds = legendre.legval(_get_segment_centres(segment_count), curves.T)
    shifts = np.rint((log_speeds[:, later] - log_speeds[:, earlier]) / step).astype(np.intp)
    return curves, earlier, later, (shifts % length + length * np.arange(len(earlier))).T.copy()


def _create_symmetric_grid(radius: float, step: float) -> np.ndarray:
    return step * np.arange(-round(radius / step), round(radius / step) + 1)


def _estimate_residual_shifts(probes: np.ndarray, segment_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Estimate each segment's shift in log frequency from the other segments, and a weight for it."""
    step, radius = 0.0002 * segment_count, 8
    evidence = _compute_segment_spectra(probes, segment_count, step)
    others = np.maximum(evidence.sum(axis=1, keepdims=True) - evidence, 0)[..., radius:-radius] ** 2
    shifted = view_sliding_windows(evidence, others.shape[2])
    agreement = np.vecdot(shifted, others[:, :, None]).sum(axis=0)
    best_index = agreement[:, 1:-1].argmax(axis=1) + 1
    left, peak, right = (agreement[np.arange(segment_count), best_index + offset] for offset in (-1, 0, 1))
    fraction = ((right - left) / np.maximum(2 * (2 * peak - left - right), 1e-9)).clip(-1, 1)
    return (best_index + fraction - radius) * step, np.sqrt(np.maximum(peak - agreement.min(axis=1), 1e-9))


def _compute_sharpness(spectra: OrderSpectra) -> float:
    """Compute the mean log power of the strongest peaks, in the best envelope and the raw spectrum."""
    width = max(1, round(0.5 / spectra.step))
    count = min(spectra.levels.shape[1] // width, 2 * MAX_PROBE_ORDER)
    peaks = spectra.levels[:, width : count * width].reshape(len(spectra.levels), -1, width).max(axis=2)
    heights = np.log(np.sort(peaks, axis=1)[:, -6:] + 1).mean(axis=1)
    return float(heights[EQUALIZED_BANDS].max() + heights[RAW_SPECTRUM] / 2)
