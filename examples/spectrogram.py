"""A transform of your own: `bearing train image=examples.spectrogram.Spectrogram image.segment=64`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bearing import ImageMaker


@dataclass
class Spectrogram(ImageMaker):
    """Frequency against time, in grey levels that span `decibels` below each window's peak."""

    segment: int = 64
    decibels: float = 50.0

    follows_time = True

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        frames = np.lib.stride_tricks.sliding_window_view(windows, self.segment, axis=1)[:, :: self.segment // 2]
        power = np.abs(np.fft.rfft(frames * np.hanning(self.segment))) ** 2 + 1e-20
        # Above 0.415 of the sample rate there is only what the low-pass filter leaves, which tells recorders apart.
        power = power[:, :, 1 : int(0.415 * self.segment)].transpose(0, 2, 1)
        levels = 10 * np.log10(power / power.max(axis=(1, 2), keepdims=True))
        return (255 * np.clip(1 + levels / self.decibels, 0, 1)).astype(np.uint8)[:, None]
