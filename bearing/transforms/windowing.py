"""Window lengths, and the framing of a signal that arrives in blocks."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, Self

import numpy as np

from bearing.config.schema import WindowConfig
from bearing.utils.errors import InputError


class LabelledWindows(Protocol):
    """The windows of one split, as passed to `ImageMaker.fit`. `bearing.data.windows.WindowSet` implements it."""

    @property
    def labels(self) -> np.ndarray: ...
    @property
    def indexes(self) -> list[Any]: ...
    @property
    def recording_indices(self) -> np.ndarray: ...
    def __len__(self) -> int: ...
    def __getitem__(self, selection: np.ndarray, /) -> Self: ...
    def cut(self) -> np.ndarray: ...
    def sample_per_class(self, count: int) -> Self: ...


_FAST_FFT_LENGTHS = np.sort(np.outer([4, 5, 6], 2 ** np.arange(3, 17)), axis=None)
"""Lengths with a fast FFT. The grid is coarse, so that recordings at similar speeds get the same length."""


def compute_window_length(
    window: WindowConfig, *, sample_rate: float, columns: Mapping[str, Any], available: int
) -> int:
    """Compute the window length for one recording.

    Parameters
    ----------
    window : WindowConfig
        Gives the length in samples, seconds or shaft revolutions.
    sample_rate : float
        In Hz.
    columns : mapping
        The recording's manifest columns, from which ``rpm`` is read.
    available : int
        Length of the recording, in samples.

    Returns
    -------
    int
        The length in samples.
    """
    if window.revolutions:
        return max(1, min(available, round(window.revolutions * 60 / require_rpm(columns) * sample_rate)))
    if window.about_revolutions and window.length and (rpm := get_rpm(columns)):
        target_length = max(window.about_revolutions * 60 / rpm * sample_rate, window.length / 2)
        nearest = _FAST_FFT_LENGTHS[np.abs(np.log(_FAST_FFT_LENGTHS / target_length)).argmin()]
        # A short recording gets a shorter window, but not shorter than it would get without an rpm.
        return int(
            max(
                _FAST_FFT_LENGTHS[min(nearest, available) >= _FAST_FFT_LENGTHS].max(initial=0),
                min(nearest, window.length),
            )
        )
    return max(1, round(window.seconds * sample_rate)) if window.seconds else int(window.length or 0)


def get_rpm(columns: Mapping[str, Any]) -> float | None:
    """Return the ``rpm`` column if it is a positive finite number, otherwise None."""
    rpm = columns.get("rpm")
    return float(rpm) if isinstance(rpm, int | float | np.integer | np.floating) and 0 < rpm < math.inf else None


def require_rpm(columns: Mapping[str, Any]) -> float:
    """Return the ``rpm`` column, and raise `InputError` if it is missing or invalid."""
    if (rpm := get_rpm(columns)) is None:
        raise InputError("The shaft's speed is needed: give rpm=NUMBER, or an `rpm` column in the manifest.")
    return rpm


def iterate_windows(blocks: Iterable[np.ndarray], length: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Frame a stream of blocks into windows that cover every sample. Only the last window overlaps another.

    Parameters
    ----------
    blocks : iterable of 1-D ndarrays
        Consecutive parts of a signal. A signal shorter than `length` yields nothing.
    length : int
        Window length, in samples.

    Yields
    ------
    starts : ndarray of shape (n,)
        Index of each window's first sample.
    windows : ndarray of shape (n, length)
    """
    pending: list[np.ndarray] = []
    previous_window, start = np.empty(0, np.float32), 0
    for block in blocks:
        pending.append(block)
        if window_count := sum(map(len, pending)) // length:
            samples = np.concatenate(pending)
            windows = samples[: window_count * length].reshape(window_count, length)
            yield start + length * np.arange(window_count), windows
            pending, previous_window, start = (
                [samples[window_count * length :]],
                windows[-1],
                start + window_count * length,
            )
    remainder = sum(map(len, pending))
    if remainder and len(previous_window):
        yield np.array([start + remainder - length]), np.concatenate([previous_window, *pending])[None, -length:]
