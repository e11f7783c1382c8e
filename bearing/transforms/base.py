"""The base class of all transforms from windows to images."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from bearing.transforms.windowing import LabelledWindows


class ImageMaker(ABC):
    """Base class of a transform from signal windows to images.

    The constructor's arguments are the ``image.*`` settings. The public attributes are the complete state and are
    stored in checkpoints, so they must be numbers, strings, lists or dictionaries.

    >>> class Magnitude(ImageMaker):
    ...     levels = [1]
    ...     def __call__(self, windows, **context):
    ...         return np.abs(windows)[:, None, None]
    >>> Magnitude()(np.ones((8, 100))).shape
    (8, 1, 1, 100)
    """

    follows_time: ClassVar[bool] = False
    """Whether an image axis is time, so that a network should be invariant to translation."""
    maskable_channels: ClassVar[tuple[int, ...]] = ()
    """Indices of the redundant channels, in which training may mask random bands."""
    steady_channels: ClassVar[Mapping[int, float]] = {}
    """Indices of the speed-invariant channels, with the weight of each in the compact network."""
    accepts_rpm_array: ClassVar[bool] = False
    """Whether the context's `rpm` may be an array, with a speed for each window."""
    accepts_any_length: ClassVar[bool] = False
    """Whether windows of different lengths give images of one shape."""
    requires_bearing: ClassVar[bool] = False
    """Whether images are aligned to the rpm and the fault orders, so that a model applies to unseen machines."""

    def fit(self, train: LabelledWindows, validation: LabelledWindows) -> list[str]:
        """Fit the attributes that depend on data.

        Parameters
        ----------
        train, validation : LabelledWindows
            The windows of both splits. `validation` may be empty.

        Returns
        -------
        list of str
            Notes for the user.
        """
        return []

    def context(self, sample_rate: float, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments of `__call__` for one recording.

        Parameters
        ----------
        sample_rate : float
            Sample rate of the windows, in Hz.
        columns : mapping
            The recording's manifest columns, such as ``rpm``.

        Returns
        -------
        dict
            JSON-serialisable values that the images depend on besides the samples.
        """
        return {}

    @abstractmethod
    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        """Transform windows of shape (n, samples) into images of shape (n, channels, height, width)."""

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        """Return the physical coordinates of the pixels, to which `explain` maps their attributions.

        Parameters
        ----------
        shape : tuple of int
            The (channels, height, width) of an image.
        window_length : int
            In samples.
        sample_rate : float
            In Hz.
        context : mapping
            The result of `context`.

        Returns
        -------
        dict of ndarray
            By name, such as ``time_s`` or ``frequency_hz``. Each array broadcasts to `shape`, and is NaN where the
            coordinate does not apply. An additional first axis gives a pixel several values.
        """
        return {}

    @property
    def levels(self) -> list[int]:
        """The maximum pixel value, for all channels or per channel. Network inputs are divided by it."""
        return [255]


def standardize_windows(windows: np.ndarray) -> np.ndarray:
    """Scale each row of (n, samples) `windows` to zero mean and unit variance. A constant row becomes zeros."""
    centred = windows - windows.mean(axis=1, keepdims=True)
    standard_deviations = centred.std(axis=1, keepdims=True)
    return centred / np.where(standard_deviations > 0, standard_deviations, 1)


def restrict_to_channels(values: np.ndarray, channels: Sequence[int], channel_count: int) -> np.ndarray:
    """Expand (width,) or (height, width) coordinates to (channel_count, height, width), with NaN in other channels."""
    return np.where(np.isin(np.arange(channel_count), channels)[:, None, None], values, np.nan)
