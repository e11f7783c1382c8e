"""Novelty detection: whether a signal resembles the training recordings of its predicted class.

A classifier's scores do not show this: it assigns an unknown fault to the nearest class, with high confidence.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bearing.inference.thresholds import NOVELTY
from bearing.transforms.base import ImageMaker
from bearing.transforms.windowing import LabelledWindows
from bearing.vibration.bands import BAND_COUNT, smooth_rows
from bearing.vibration.features import SpeedInvariantFeatures, normalize_rows

SPECTRUM_TREND_WIDTH, ORDER_SMOOTHING_WIDTH = 14.0, 0.6
"""Widths of the Gaussian filters, in bands."""
ORDER_NOISE_LEVEL = 0.03
"""Order spectra are normalised, except those near this level, which are mostly noise."""
MAX_SEGMENT_WINDOWS = 16
"""Up to this many consecutive windows are averaged, which reduces the variance of their features."""
SEGMENTS_PER_CLASS = 64

DEFAULT_LIMITS = (NOVELTY.max_distance_ratio, NOVELTY.max_spectrum_distance, NOVELTY.max_order_distance)


class Segments(NamedTuple):
    """Groups of consecutive windows."""

    features: np.ndarray
    """Shape (segments, 2, bands): the mean spectrum, and the mean order spectrum, which is zero without a speed."""
    window_counts: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class NoveltyDetector:
    """A nearest-prototype detector, whose prototypes are segments of the training recordings.

    The field names are keys of the checkpoint format.
    """

    traits: np.ndarray
    """Shape (prototypes, 2, bands), as `Segments.features`."""
    counts: np.ndarray
    """Shape (prototypes,): the number of windows in each prototype."""
    labels: np.ndarray
    """Shape (prototypes,): class indices."""
    scatter: np.ndarray
    """Shape (prototypes, 2): the total variance of a window's features about its prototype."""
    limits: np.ndarray
    """Shape (classes, 3), in the order of `DEFAULT_LIMITS`."""

    @classmethod
    def fit(cls, train: LabelledWindows, validation: LabelledWindows, transform: ImageMaker) -> "NoveltyDetector":
        """Take the prototypes from `train`, and raise each class's limits until `validation` typically passes."""
        segments = list(_iterate_segments(train, transform))
        scatter = np.stack([features.var(axis=0, ddof=len(features) > 1).sum(axis=1) for features, _ in segments])
        class_count = 1 + max(index.label for split in (train, validation) for index in split.indexes)
        detector = cls(*_average_segments(segments), scatter, np.tile(DEFAULT_LIMITS, (class_count, 1)))
        if len(validation):
            queries = _average_segments(list(_iterate_segments(validation, transform)))
            distances = detector._compute_distances(queries)
            for label in np.unique(queries.labels):
                medians = np.median(distances[queries.labels == label], axis=0)
                detector.limits[label] = np.maximum(DEFAULT_LIMITS, NOVELTY.validation_margin * medians)
        return detector

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> "NoveltyDetector | SpectrumNoveltyDetector":
        """Restore a stored detector of either format."""
        return SpectrumNoveltyDetector(**state) if "whitest" in state else cls(**state)

    def is_familiar(self, windows: np.ndarray, context: Mapping[str, Any], predictions: np.ndarray) -> np.ndarray:
        """Test whether each window resembles its predicted class.

        Parameters
        ----------
        windows : ndarray, shape (windows, samples)
            Consecutive windows of one recording.
        context : mapping
            The transform's context, with `sample_rate` in Hz and `rpm` if it uses them.
        predictions : ndarray of int, shape (windows,)
            Class indices.

        Returns
        -------
        ndarray of bool, shape (windows,)
        """
        features = _extract_features(windows, context)
        keys = np.arange(len(predictions)) // MAX_SEGMENT_WINDOWS * (predictions.max() + 1) + predictions
        segment_indices = np.unique(keys, return_inverse=True)[1]
        masks = [segment_indices == index for index in range(segment_indices.max() + 1)]
        queries = _average_segments([(features[mask], predictions[mask][0]) for mask in masks])
        limits = self.limits.take(queries.labels, axis=0, mode="clip")  # A class with no prototype fails any limit.
        is_near = (self._compute_distances(queries) <= limits).all(axis=1)
        return (is_near & ~self._is_noise(queries))[segment_indices]

    def _is_noise(self, queries: Segments) -> np.ndarray:
        """Detect a loose sensor's noise, which is near a quiet class but has no stationary peaks."""
        class_fractions = _compute_stationary_fraction(self.traits, self.counts)
        min_fractions = np.where(queries.labels[:, None] == self.labels, class_fractions, 1).min(axis=1)
        fractions = _compute_stationary_fraction(queries.features, queries.window_counts)
        return (queries.window_counts > 2) & (fractions < NOVELTY.min_stationary_ratio * min_fractions)

    def _compute_distances(self, queries: Segments) -> np.ndarray:
        """Return the three quantities that `limits` bounds, with the shape (segments, 3)."""
        query_norms, prototype_norms = (queries.features**2).sum(axis=2)[:, None], (self.traits**2).sum(axis=2)
        squares = query_norms + prototype_norms - 2 * np.einsum("nvb,kvb->nkv", queries.features, self.traits)
        # The variance of a mean of few windows would by itself put a short recording far from every prototype.
        bias = self.scatter * (1 / queries.window_counts[:, None, None] + 1 / self.counts[:, None])
        squares = np.maximum(squares - bias, 0.01)
        # Distances are comparable only if all of them include the order spectrum, or none does.
        has_speed = (query_norms[..., 1] > 0) & (prototype_norms[:, 1] > 0).all()
        spectrum_distances, order_distances = squares[..., 0], squares[..., 1] * has_speed
        distances = spectrum_distances + NOVELTY.order_weight * order_distances
        is_same_class = queries.labels[:, None] == self.labels

        def find_min(values: np.ndarray, mask: np.ndarray = is_same_class) -> np.ndarray:
            return values.min(axis=1, where=mask, initial=1e6)

        ratios = find_min(distances) / find_min(distances, ~is_same_class)
        return np.stack([ratios, find_min(spectrum_distances), find_min(order_distances)], axis=1)


@dataclass(frozen=True)
class SpectrumNoveltyDetector:
    """The detector in checkpoints of format 1. The field names are keys of that format."""

    prototypes: np.ndarray
    """Shape (prototypes, bands): coarse spectra of training data, in dB."""
    farthest: float
    """The maximum RMS distance to the nearest prototype, in dB."""
    whitest: float
    """The maximum ratio of that distance to the distance from white noise."""

    def is_familiar(self, windows: np.ndarray, context: Mapping[str, Any], predictions: np.ndarray) -> np.ndarray:
        """Test each window as `NoveltyDetector.is_familiar` does, but against all classes."""
        from bearing.transforms.spectrum import compute_band_amplitudes

        power = compute_band_amplitudes(windows, min(128, windows.shape[1] // 2))[:, 1:] ** 2
        spectra = 10 * np.log10(power / np.maximum(power.mean(axis=1, keepdims=True), 1e-37) + 0.01)
        white_distances = (spectra**2).sum(axis=1)
        distances = white_distances + ((self.prototypes**2).sum(axis=1) - 2 * spectra @ self.prototypes.T).min(axis=1)
        return (distances <= self.farthest**2 * spectra.shape[1]) & (distances <= self.whitest**2 * white_distances)


def _compute_stationary_fraction(features: np.ndarray, window_counts: np.ndarray) -> np.ndarray:
    """Return the energy that remains in each mean spectrum, beyond what independent windows would leave."""
    return ((features[:, 0] ** 2).sum(axis=1) * window_counts - 1) / np.maximum(window_counts - 1, 1)


def _extract_features(windows: np.ndarray, context: Mapping[str, Any]) -> np.ndarray:
    """Return an array of shape (windows, 2, bands), whose rows have a norm of at most 1."""
    if windows.ndim == 3:  # The channels' bands are concatenated, so that a distance is the mean over channels.
        channels = [_extract_features(np.ascontiguousarray(channel), context) for channel in windows.swapaxes(0, 1)]
        return np.concatenate(channels, axis=2) / np.float32(np.sqrt(len(channels)))
    features = SpeedInvariantFeatures(windows, context.get("sample_rate", 1.0))
    spectra = normalize_rows(features.levels - smooth_rows(features.levels, SPECTRUM_TREND_WIDTH))
    order_spectra = np.zeros_like(spectra)
    if {"sample_rate", "rpm"} <= context.keys():
        peaks = smooth_rows(features.compute_order_peaks(context["rpm"]), ORDER_SMOOTHING_WIDTH)
        order_spectra = normalize_rows(peaks, ORDER_NOISE_LEVEL)
    return np.stack([spectra, order_spectra], axis=1) / np.float32(np.sqrt(BAND_COUNT))


def _iterate_segments(windows: LabelledWindows, transform: ImageMaker) -> Iterator[tuple[np.ndarray, int]]:
    """Yield the windows' features and the class index of evenly spaced segments."""
    for label in np.unique(windows.labels):
        class_indices = np.flatnonzero(windows.labels == label)
        recordings = np.split(class_indices, np.flatnonzero(np.diff(windows.recording_indices[class_indices])) + 1)
        segments_per_recording = max(1, SEGMENTS_PER_CLASS // len(recordings))
        for indices in _select_evenly(recordings, SEGMENTS_PER_CLASS):
            signal = windows.indexes[windows.recording_indices[indices[0]]].span.signal
            context = transform.context(signal.sample_rate, signal.columns)
            segments = np.array_split(indices, -(-len(indices) // MAX_SEGMENT_WINDOWS))
            for segment in _select_evenly(segments, segments_per_recording):
                yield _extract_features(windows[segment].cut(), context), int(label)


def _select_evenly(items: list[np.ndarray], count: int) -> list[np.ndarray]:
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, count).astype(int))]


def _average_segments(segments: list[tuple[np.ndarray, int]]) -> Segments:
    columns = zip(*((features.mean(axis=0), len(features), label) for features, label in segments), strict=True)
    return Segments(*map(np.array, columns))
