"""Sine, Hann and Tukey windows.

Callers sample the same shapes at different positions and precisions, and stored models depend on that. The
returned arrays are cached, so callers must not modify them.
"""

from functools import lru_cache
from typing import Literal

import numpy as np

Sampling = Literal["symmetric", "midpoint", "periodic"]
"""Where a window is zero: at its first and last samples, half a sample outside them, or at 0 and `length`."""


@lru_cache(32)
def create_sine_window(length: int, sampling: Sampling, precision: type[np.floating] = np.float64) -> np.ndarray:
    """Create half a period of a sine, as (length,) float32. Its square is the Hann window.

    The sine is evaluated in `precision`.

    >>> (create_sine_window(4, "periodic") ** 2).round(3).tolist()
    [0.0, 0.5, 1.0, 0.5]
    """
    positions, span = _get_positions(length, sampling)
    return np.sin((np.pi * positions / max(span, 1)).astype(precision)).astype(np.float32)


@lru_cache(32)
def create_tukey_window(
    length: int, ramp_length: float, sampling: Sampling, precision: type[np.floating] = np.float64
) -> np.ndarray:
    """Create a flat window that rises and falls over `ramp_length` samples at each end, as (length,) float32.

    The ramps are evaluated in `precision`.

    >>> create_tukey_window(7, 2, "symmetric").round(3).tolist()
    [0.0, 0.5, 1.0, 1.0, 1.0, 0.5, 0.0]
    """
    positions, span = _get_positions(length, sampling)
    fractions = np.minimum(np.minimum(positions, span - positions) / max(ramp_length, 0.5), 1)
    return (np.sin((np.pi / 2 * fractions).astype(precision)) ** 2).astype(np.float32)


def _get_positions(length: int, sampling: Sampling) -> tuple[np.ndarray, int]:
    """Get each sample's distance from the window's first zero, and the distance between its two zeros."""
    offset, span = {"symmetric": (0.0, length - 1), "midpoint": (0.5, length), "periodic": (0.0, length)}[sampling]
    return np.arange(length) + offset, span
