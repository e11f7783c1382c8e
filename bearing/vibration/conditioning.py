"""Resampling and filtering of recordings to one sample rate and one bandwidth."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bearing.utils.errors import InputError

BANDWIDTH = 0.415
"""The low-pass corner, as a fraction of the sample rate. Images contain nothing above it."""

MIN_RATE_RATIO = 0.91
"""A recording sampled at this fraction of the target rate still covers the bandwidth."""


def require_rate(name: str, rate: float, target_rate: float) -> None:
    """Raise InputError if the recording `name`, at `rate` Hz, cannot cover the bandwidth of `target_rate`."""
    if rate < MIN_RATE_RATIO * target_rate:
        raise InputError(
            f"{name} is sampled too slowly: {rate:g} Hz, for a model that works at {target_rate:g} Hz. "
            f"Record at {MIN_RATE_RATIO * target_rate:.0f} Hz or more, or train with window.sample_rate={rate:g}."
        )


def condition_blocks(blocks: Iterable[np.ndarray], rate: float, target_rate: float) -> Iterator[np.ndarray]:
    """Resample and low-pass a signal block by block.

    Recordings already at `target_rate` are filtered too, so that a model cannot identify the recorder by its roll-off.

    Parameters
    ----------
    blocks : iterable of ndarray of shape (samples,)
        Consecutive blocks of one signal.
    rate, target_rate : float
        The input and output sample rates, in Hz.

    Yields
    ------
    ndarray of float32, shape (samples,)
    """
    centred = remove_offset(blocks)
    if rate != target_rate:
        import soxr

        centred = _resample_blocks(centred, soxr.ResampleStream(rate, target_rate, 1, dtype="float64"))
    from bearing.vibration.low_pass import LowPassFilter

    yield from map(LowPassFilter(), centred)


def remove_offset(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Subtract the mean of the first samples from every block, as float64."""
    # Both filters start from a zero state, so an offset would cause a transient.
    offset = None
    for block in blocks:
        if offset is None:
            offset = block[:4096].mean(dtype=np.float64)
        yield np.subtract(block, offset, dtype=np.float64)


def _resample_blocks(blocks: Iterable[np.ndarray], stream: Any) -> Iterator[np.ndarray]:
    for block in blocks:
        yield stream.resample_chunk(block)
    yield stream.resample_chunk(np.empty(0), last=True)
