"""Recurrence plots and colour recurrence plots as images."""

import math
from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from bearing.config.fields import make_unknown_name_error
from bearing.config.transforms import ColourRecurrenceConfig, RecurrenceConfig, ThresholdConfig
from bearing.signal import multichannel
from bearing.signal.recurrence import (
    colour_recurrence,
    compute_axis_offsets,
    compute_plane_offsets,
    mean_distances,
    mean_recurrence,
    plane_lags,
    recurrence_plot,
)
from bearing.signal.thresholds import compute_cross_thresholds, half_black_threshold, window_thresholds
from bearing.transforms.base import ImageMaker, standardize_windows
from bearing.transforms.lag_selection import LabelledArray, PlotParameters, fit_lags, tune_plot_parameters
from bearing.transforms.windowing import LabelledWindows
from bearing.utils.errors import InputError

FIT_WINDOWS_PER_CLASS = 32
TUNING_WINDOWS_PER_CLASS = 256


class RecurrenceTransform(RecurrenceConfig, ImageMaker):
    """``image=recurrence``: the standard plot, or Algorithm A, of the first `size` samples of each window."""

    follows_time = True

    def fit(self, train: LabelledWindows, validation: LabelledWindows) -> list[str]:
        if self.threshold == "fitted":
            windows = self._crop_windows(_sample_fit_windows(train, self))
            self.threshold = half_black_threshold(windows, share=self.black_share)
        return []

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        windows, threshold = self._crop_windows(windows), self.threshold
        if threshold == "window":
            threshold = window_thresholds(windows, share=self.black_share)
        return recurrence_plot(windows, threshold=threshold, lag=self.lag)[:, None]

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        rows, columns = np.indices(shape[1:])
        samples = np.stack([rows, columns + self.lag])[:, None]
        return {"time_s": samples / sample_rate, "lag_samples": np.abs(samples[1] - samples[0])}

    def render_combined(self, windows: np.ndarray) -> list[np.ndarray]:
        """Render the cross plot of each pair of channels, or the joint plot, of (n, channels, samples) windows."""
        kernels = multichannel.compute_cross_recurrence, multichannel.compute_joint_recurrence
        plots = _render_combined(windows, self, *kernels, length=self.size + self.lag, layout={}, lag=self.lag)
        return [plot[:, None] for plot in plots]

    @property
    def levels(self) -> list[int]:
        return [1]

    def _crop_windows(self, windows: np.ndarray) -> np.ndarray:
        return _scale_windows(windows, self)[:, : self.size + self.lag]


class ColourRecurrenceTransform(ColourRecurrenceConfig, ImageMaker):
    """``image=colour_recurrence``: the planes of a delay embedding, with an image channel per group of planes."""

    follows_time = True

    def fit(self, train: LabelledWindows, validation: LabelledWindows) -> list[str]:
        windows = _sample_fit_windows(train, self)
        notes: list[str] = []
        if self.lags is None:
            self.lags, notes = fit_lags(self, windows, train, validation)
        self.dimension = len(self.lags) + 1
        point_count = windows.shape[1] - sum(self.lags)
        if point_count < 4:
            raise InputError(
                f"The lags {self.lags} span {sum(self.lags)} samples, which is too long for a window "
                f"of {windows.shape[1]}. Shorten image.lags, or raise window.length."
            )
        self.shape = self.shape or (
            [self.rows, point_count // self.rows] if self.rows else [math.isqrt(point_count)] * 2
        )
        if self.threshold == "fitted":
            self.threshold = float(self._compute_thresholds(windows, pooled=True))
        if self.tune:
            if not len(validation):
                raise InputError("image.tune needs validation data: raise split.validation.")
            splits = (split.sample_per_class(TUNING_WINDOWS_PER_CLASS) for split in (train, validation))
            labelled = (LabelledArray(_scale_windows(split.cut(), self), split.labels) for split in splits)
            self.threshold, self.lags, self.shape = tune_plot_parameters(
                PlotParameters(self.threshold, self.lags, self.shape), self.tune, *labelled
            )
            notes = [] if "lags" in self.tune else notes
        self.groups = self.groups or _group_planes(self.lags, self.planes)
        return notes

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        windows = _scale_windows(windows, self)
        threshold = self._compute_thresholds(windows, pooled=False) if self.threshold == "window" else self.threshold
        if self.power is not None:
            return mean_recurrence(windows, threshold=threshold, power=self.power, **self._layout)[:, None]
        return colour_recurrence(windows, threshold=threshold, groups=self.groups, **self._layout)

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        planes = compute_plane_offsets(compute_axis_offsets(self.lags or ()))
        groups = self.groups if self.groups and self.power is None else [list(range(len(planes)))]
        # The offsets of both samples of each plane in each channel. NaN pads the smaller groups.
        offsets = np.full((2, max(map(len, groups)), len(groups), 1, 1), np.nan)
        for channel, group in enumerate(groups):
            offsets[:, : len(group), channel, 0, 0] = planes[group].T
        points = np.arange(shape[1] * shape[2]).reshape(shape[1:])
        coordinates = {"time_s": (np.concatenate(offsets) + points) / sample_rate}
        # A single channel does not distinguish its lags.
        return coordinates | {"lag_samples": offsets[1] - offsets[0]} if len(groups) > 1 else coordinates

    def render_combined(self, windows: np.ndarray) -> list[np.ndarray]:
        """Render the cross plot of each pair of channels, or the joint plot, of (n, channels, samples) windows."""
        kernels = multichannel.compute_cross_colour_recurrence, multichannel.compute_joint_colour_recurrence
        return _render_combined(windows, self, *kernels, length=None, layout=self._layout, groups=self.groups)

    @property
    def levels(self) -> list[int]:
        return [len(group) for group in self.groups or ()] if self.power is None else [1]

    @property
    def _layout(self) -> dict[str, Any]:
        return {"lags": self.lags, "shape": self.shape}

    def _compute_thresholds(self, windows: np.ndarray, *, pooled: bool) -> Any:
        """Compute the threshold for the configured recurrence rate: one if `pooled`, otherwise one per window."""
        recurrence_rate = self.black_share
        if self.power is None:
            return (half_black_threshold if pooled else window_thresholds)(
                windows, share=recurrence_rate, **self._layout
            )
        distances = mean_distances(windows, power=self.power, **self._layout)
        return np.quantile(distances, recurrence_rate, axis=None if pooled else (1, 2))


def _render_combined(
    windows: np.ndarray,
    config: ThresholdConfig,
    render_cross: Callable[..., np.ndarray],
    render_joint: Callable[..., np.ndarray],
    *,
    length: int | None,
    layout: dict[str, Any],
    **options: Any,
) -> list[np.ndarray]:
    """Plot the first `length` samples. `layout` goes to the plots and their thresholds, `options` to the plots."""
    # Unlike a single channel's plot, a cross plot depends on the gains even with a per-window threshold.
    channels = [row if config.absolute else standardize_windows(row) for row in windows.swapaxes(0, 1)]
    channels = [channel[:, :length] for channel in channels]
    threshold, is_per_window = config.threshold, config.threshold == "window"
    if config.combine == "joint":
        if is_per_window:
            threshold = np.stack([window_thresholds(row, share=config.black_share, **layout) for row in channels], 1)
        return [render_joint(np.stack(channels, axis=1), threshold=threshold, **layout, **options)]
    plots = []
    for pair in combinations(channels, 2):
        if is_per_window:
            threshold = compute_cross_thresholds(*pair, share=config.black_share, **layout)
        plots.append(render_cross(*pair, threshold=threshold, **layout, **options))
    return plots


def _group_planes(lags: list[int], planes: str) -> list[list[int]]:
    """Sort the plane indices by lag, and split them into the groups that ``image.planes`` selects."""
    planes_by_lag = np.argsort(plane_lags(lags), kind="stable")
    group_count = {"mean": 1, "groups": min(3, len(planes_by_lag)), "channels": len(planes_by_lag)}[planes]
    return [group.tolist() for group in np.array_split(planes_by_lag, group_count)]


def _scale_windows(windows: np.ndarray, config: ThresholdConfig) -> np.ndarray:
    # A per-window threshold is proportional to the gain, so it needs no standardisation.
    return windows if config.absolute or config.threshold == "window" else standardize_windows(windows)


def _sample_fit_windows(train: LabelledWindows, config: ThresholdConfig) -> np.ndarray:
    """Sample the training windows that the threshold and the lags are fitted on."""
    if config.fit_on is not None:
        class_indices = {window_index.span.signal.label: window_index.label for window_index in train.indexes}
        if config.fit_on not in class_indices:
            raise make_unknown_name_error("class (image.fit_on) called", config.fit_on, class_indices)
        train = train[np.flatnonzero(train.labels == class_indices[config.fit_on])]
    windows = train.sample_per_class(FIT_WINDOWS_PER_CLASS).cut()
    return windows if config.absolute else standardize_windows(windows)
