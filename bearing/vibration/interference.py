"""Removal of the single-sample spikes that an inverter induces in a sensor's cable.

An impact excites resonances and passes the anti-aliasing filter, so it spans many samples. An electrical spike is an
additive outlier, which an autoregressive model of the neighbouring samples can interpolate.
"""

import numpy as np

MODEL_ORDER = 10
PROBE_LENGTH = 8192
"""The number of samples that the autoregressive model is fitted on, and that decide whether there is interference."""
DETECTION_THRESHOLD, REMOVAL_THRESHOLD = 3.5, 2.5
"""Interpolation errors that count as spikes, in robust standard deviations."""
MIN_EXPLAINED_ENERGY = 0.7
"""The fraction of the local prediction error that one additive outlier must explain."""
MIN_SPIKE_RATE_HZ = 100
ITERATION_COUNT = 3
MASKING_GAIN = 0.65
"""The amplitude of the white noise that masks unresolved spikes, relative to the RMS of the removed ones."""


def remove_spikes(window: np.ndarray, sample_rate: float) -> np.ndarray:
    """Interpolate over frequent, irregular single-sample spikes.

    Parameters
    ----------
    window : ndarray of shape (samples,)
    sample_rate : float
        In hertz.

    Returns
    -------
    ndarray of shape (samples,)
        `window` itself if it has no such interference.
    """
    if not _has_interference(window[:PROBE_LENGTH], sample_rate):
        return window
    centered = (window - window.mean()).astype(np.float32)
    cleaned = centered.copy()
    for _ in range(ITERATION_COUNT):
        indices, amplitudes, _ = _find_outliers(cleaned, REMOVAL_THRESHOLD)
        cleaned[indices + MODEL_ORDER] -= amplitudes
    noise = np.random.default_rng(0).standard_normal(len(window), np.float32)
    return cleaned + MASKING_GAIN * (centered - cleaned).std() * noise


def _has_interference(probe: np.ndarray, sample_rate: float) -> bool:
    if len(probe) < 100 * MODEL_ORDER or not probe.any():
        return False
    indices, amplitudes, innovation = _find_outliers(probe - probe.mean(), DETECTION_THRESHOLD)
    energies = np.square(innovation[indices[:, None] + np.arange(MODEL_ORDER + 1)]).sum(axis=1)
    intervals = np.sort(np.diff(indices[amplitudes**2 > MIN_EXPLAINED_ENERGY * energies]))
    if len(intervals) < max(8, MIN_SPIKE_RATE_HZ * len(probe) / sample_rate):
        return False
    # Periodic spikes could be a defect's impacts, so they are left to the network.
    return bool(intervals[3 * len(intervals) // 5] > 1.2 * intervals[len(intervals) // 5])


def _find_outliers(samples: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the outliers' indices (less `MODEL_ORDER`) and amplitudes, and the prediction error of all samples."""
    probe = samples[:PROBE_LENGTH].astype(np.float64)
    lagged = np.stack([probe[lag : len(probe) - MODEL_ORDER + lag] for lag in range(MODEL_ORDER + 1)])
    covariance, identity = lagged @ lagged.T, np.eye(MODEL_ORDER + 1)
    whitening = np.linalg.solve(covariance + identity * (1e-7 * covariance[0, 0] + 1e-30), identity[-1])[::-1]
    whitening = (whitening / np.linalg.norm(whitening)).astype(samples.dtype)
    innovation = np.convolve(samples, whitening, "valid")
    errors = np.correlate(innovation, whitening, "valid")
    magnitudes = np.abs(errors)
    ranked = np.sort(magnitudes[:: 1 + len(magnitudes) // 2000])
    indices = 1 + np.flatnonzero(magnitudes[1:-1] > threshold * ranked[len(ranked) // 2] / 0.6745)
    indices = indices[
        (magnitudes[indices] >= magnitudes[indices - 1]) & (magnitudes[indices] > magnitudes[indices + 1])
    ]
    return indices, errors[indices], innovation
