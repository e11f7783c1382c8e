"""Selection of a colour recurrence plot's lags, threshold and shape on training and validation windows.

Training a network for every candidate would take hours, so the two searches on validation data use a linear
classifier. ``image.lag_method=validation`` applies a nearest-centroid rule to the recurrence rates of the planes.
``image.tune`` applies linear discriminant analysis (LDA) to co-occurrence counts of neighbouring pixels, which are
the local patterns that the first layers of a network respond to.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from bearing.config.transforms import ColourRecurrenceConfig
from bearing.signal.embedding import embedding_dimension
from bearing.signal.lags import autocorrelation_lag, geometric_lag, mutual_information_lag, search_lags
from bearing.signal.recurrence import colour_recurrence, plane_lags
from bearing.signal.thresholds import half_black_threshold, window_thresholds
from bearing.transforms.windowing import LabelledWindows
from bearing.utils.errors import InputError

SEARCH_SAMPLE_COUNT = 20_000
"""Approximate number of samples that the unsupervised criteria read."""
VALIDATION_CANDIDATE_COUNT = 24
VALIDATION_WINDOWS_PER_CLASS = 24

TUNING_RECURRENCE_RATES = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
TUNING_CANDIDATE_COUNT = 16
TUNING_MAX_LAG_RANGE = (3, 12)
TUNING_ASPECT_RATIOS = (1, 4, 16, math.inf)
"""Width divided by height. Infinity gives a single row."""
LDA_SHRINKAGE = 0.05
MAX_COOCCURRENCE_LEVELS = 11


class PlotParameters(NamedTuple):
    """The arguments of `colour_recurrence` that ``image.tune`` can select."""

    threshold: float
    lags: list[int]
    shape: list[int]


class LabelledArray(NamedTuple):
    """Windows of shape (n, samples), and their class indices of shape (n,)."""

    windows: np.ndarray
    labels: np.ndarray


def fit_lags(
    config: ColourRecurrenceConfig, windows: np.ndarray, train: LabelledWindows, validation: LabelledWindows
) -> tuple[list[int], list[str]]:
    """Select the lags of the embedding with ``config.lag_method``.

    Parameters
    ----------
    config : ColourRecurrenceConfig
        Gives the method, `max_lag` and `dimension`. A dimension of None is estimated by false nearest neighbours.
    windows : ndarray of shape (n, samples)
        Training windows for the unsupervised criteria.
    train, validation : LabelledWindows
        Read only by the method ``validation``.

    Returns
    -------
    lags : list of int
        ``dimension - 1`` lags, in samples.
    notes : list of str
        A warning if all lags are close to `max_lag`.
    """
    windows = windows[:: max(1, windows.size // SEARCH_SAMPLE_COUNT)]
    max_lag = config.max_lag
    dimension = config.dimension or max(
        2, embedding_dimension(windows, lag=autocorrelation_lag(windows, max_lag=max_lag))
    )
    if config.lag_method == "validation":
        return _select_lags_on_validation(dimension, config, train, validation), []
    if config.lag_method == "search":
        lags = list(search_lags(windows, dimension=dimension, max_lag=max_lag))
    elif config.lag_method == "geometric":
        lags = [geometric_lag(windows, dimension=dimension, max_lag=max_lag)] * (dimension - 1)
    else:
        criterion = autocorrelation_lag if config.lag_method == "autocorrelation" else mutual_information_lag
        lags = [criterion(windows, max_lag=max_lag)] * (dimension - 1)
    if min(lags) >= 0.9 * max_lag:
        return lags, [f"The lags {lags} are close to image.max_lag={max_lag}, so several planes are nearly identical."]
    return lags, []


def tune_plot_parameters(
    initial: PlotParameters, names: Collection[str], train: LabelledArray, validation: LabelledArray
) -> PlotParameters:
    """Minimise the LDA validation loss by coordinate descent.

    The threshold has the largest effect, so it is tuned first and last.

    Parameters
    ----------
    initial : PlotParameters
        The starting point.
    names : collection of {"threshold", "lags", "shape"}
        The parameters to tune.
    train, validation : LabelledArray
        The LDA is fitted on `train` and scored on `validation`.

    Returns
    -------
    PlotParameters
    """
    proposers = {"threshold": _propose_thresholds, "lags": _propose_lags, "shape": _propose_shapes}
    best, length = initial, train.windows.shape[1]
    for name in ("threshold", "lags", "shape", "threshold"):
        if name in names:
            candidates = [best, *proposers[name](best, train.windows)]
            feasible = [plot for plot in candidates if 4 <= math.prod(plot.shape) <= length - sum(plot.lags)]
            best = min(feasible, key=lambda plot: _compute_lda_loss(plot, train, validation))
    return best


def _sample_lag_candidates(lag_count: int, max_lag_range: tuple[int, int], candidate_count: int) -> list[list[int]]:
    """Sample seeded lists of lags, whose upper bound grows geometrically over `max_lag_range`."""
    generator = np.random.default_rng(0)
    max_lags = np.geomspace(*max_lag_range, candidate_count).round().astype(int)
    return [generator.integers(1, max_lag + 1, lag_count).tolist() for max_lag in max_lags]


def _compute_centroids(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.stack([features[labels == label].mean(axis=0) for label in np.unique(labels)])


def _select_lags_on_validation(
    dimension: int, config: ColourRecurrenceConfig, train: LabelledWindows, validation: LabelledWindows
) -> list[int]:
    """Select the lags whose planes' recurrence rates best separate the classes of the validation windows."""
    if not len(validation):
        raise InputError("image.lag_method=validation needs validation data. Give image.lags, or another method.")
    train, validation = (split.sample_per_class(VALIDATION_WINDOWS_PER_CLASS) for split in (train, validation))
    train_windows, validation_windows = train.cut(), validation.cut()
    max_lag = max(1, min(config.max_lag, train_windows.shape[1] // (4 * (dimension - 1))))

    def compute_loss(lags: list[int]) -> float:
        centroids = _compute_centroids(_compute_plane_rates(train_windows, lags, config.black_share), train.labels)
        rates = _compute_plane_rates(validation_windows, lags, config.black_share)
        distances = np.linalg.norm(rates[:, None] - centroids, axis=2)
        is_true_class = np.eye(len(centroids), dtype=bool)[validation.labels]
        to_true_class, to_other_class = distances[is_true_class], np.where(is_true_class, np.inf, distances).min(axis=1)
        return float(np.mean(to_true_class / (to_true_class + to_other_class + 1e-9)))

    candidates = _sample_lag_candidates(dimension - 1, (min(4, max_lag), max_lag), VALIDATION_CANDIDATE_COUNT)
    return min(candidates, key=compute_loss)


def _compute_plane_rates(windows: np.ndarray, lags: list[int], overall_rate: float) -> np.ndarray:
    """Compute the (n, planes) recurrence rates, with each window thresholded to `overall_rate`."""
    shape = (1, windows.shape[1] - sum(lags))
    thresholds = window_thresholds(windows, lags=lags, shape=shape, share=overall_rate)
    groups = [[plane] for plane in range(len(plane_lags(lags)))]
    return colour_recurrence(windows, lags=lags, threshold=thresholds, shape=shape, groups=groups).mean(axis=(2, 3))


def _propose_thresholds(plot: PlotParameters, windows: np.ndarray) -> list[PlotParameters]:
    subset = windows[:: math.ceil(len(windows) / 256)]
    thresholds = (
        half_black_threshold(subset, lags=plot.lags, shape=plot.shape, share=rate) for rate in TUNING_RECURRENCE_RATES
    )
    return [plot._replace(threshold=threshold) for threshold in thresholds if threshold > 0]


def _propose_lags(plot: PlotParameters, windows: np.ndarray) -> list[PlotParameters]:
    height = plot.shape[0]
    return [
        plot._replace(lags=lags, shape=[height, (windows.shape[1] - sum(lags)) // height])
        for lags in _sample_lag_candidates(len(plot.lags), TUNING_MAX_LAG_RANGE, TUNING_CANDIDATE_COUNT)
    ]


def _propose_shapes(plot: PlotParameters, windows: np.ndarray) -> list[PlotParameters]:
    point_count = windows.shape[1] - sum(plot.lags)
    heights = (max(1, int(math.sqrt(max(point_count, 0) / ratio))) for ratio in TUNING_ASPECT_RATIOS)
    return [plot._replace(shape=[height, point_count // height]) for height in heights]


def _compute_lda_loss(plot: PlotParameters, train: LabelledArray, validation: LabelledArray) -> float:
    """Compute the mean probability that a shrinkage LDA assigns to the wrong classes of the validation windows."""
    features = _compute_cooccurrences(plot, train.windows)
    classes, class_indices = np.unique(train.labels, return_inverse=True)
    centroids = _compute_centroids(features, train.labels)
    residuals = features - centroids[class_indices]
    covariance = residuals.T @ residuals / len(residuals)
    ridge = LDA_SHRINKAGE * covariance.diagonal().mean() + 1e-9
    weights = np.linalg.solve(covariance + ridge * np.eye(len(covariance)), centroids.T)
    logits = _compute_cooccurrences(plot, validation.windows) @ weights - (centroids.T * weights).sum(axis=0) / 2
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return float((odds * (validation.labels[:, None] != classes) / odds.sum(axis=1, keepdims=True)).sum(axis=1).mean())


def _compute_cooccurrences(plot: PlotParameters, windows: np.ndarray) -> np.ndarray:
    """Compute the square roots of each plot's grey-level co-occurrence counts.

    The (row, column) offsets are (0, 1), (0, 2) and (1, 0). For a single row, the last is (0, 3).
    """
    input_level_count = len(plane_lags(plot.lags)) + 1
    level_count = min(input_level_count, MAX_COOCCURRENCE_LEVELS)
    images = colour_recurrence(windows, lags=plot.lags, threshold=plot.threshold, shape=plot.shape)
    images = images.astype(np.int32) * level_count // input_level_count
    # One code holds the window index and both levels, so that one bincount serves all windows.
    prefixes = np.arange(len(images), dtype=np.int32)[:, None, None] * level_count**2 + images * level_count
    pair_codes = [prefixes[..., :-step] + images[..., step:] for step in (1, 2, 3)]
    if plot.shape[0] > 1:
        pair_codes[-1] = prefixes[:, :-1] + images[:, 1:]
    counts = [np.bincount(codes.ravel(), minlength=len(images) * level_count**2) for codes in pair_codes]
    return np.sqrt(np.concatenate([count.reshape(len(images), -1) for count in counts], axis=1))
