"""The waveform as an image of one row: the baseline for all other transforms."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bearing.config.transforms import ImageConfig
from bearing.transforms.base import ImageMaker, standardize_windows

CLIP_STANDARD_DEVIATIONS = 6
"""Samples further than this from the mean are clipped."""


class WaveformTransform(ImageConfig, ImageMaker):
    """``image=waveform``: the standardised samples, quantised to 8 bits."""

    follows_time = True

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        pixels = np.clip(128 + standardize_windows(windows) * (128 / CLIP_STANDARD_DEVIATIONS), 0, 255)
        return pixels.astype(np.uint8)[:, None, None]

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        return {"time_s": np.arange(window_length) / sample_rate}
