"""The shaft angle over time, from a tachometer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from bearing.utils.errors import InputError
from bearing.vibration.thresholds import TACHOMETER_THRESHOLDS

MEDIAN_FILTER_LENGTH = 9


@dataclass(frozen=True)
class ShaftAngle:
    """The cumulative `revolutions` at times `seconds`, which span the recording from start to end."""

    seconds: np.ndarray
    revolutions: np.ndarray

    @classmethod
    def from_pulses(cls, pulses: np.ndarray, *, per_turn: float, duration: float) -> "ShaftAngle":
        """Create the angle from pulse times, correcting missed and false pulses.

        Parameters
        ----------
        pulses : ndarray of shape (pulses,)
            Increasing times, in seconds.
        per_turn : float
            Pulses per revolution.
        duration : float
            The length of the recording, in seconds.

        Returns
        -------
        ShaftAngle

        Examples
        --------
        >>> round(ShaftAngle.from_pulses(np.delete(np.arange(0, 2, 0.02), 40), per_turn=2, duration=2).rpm)
        1500
        """
        min_revolutions = TACHOMETER_THRESHOLDS.min_revolutions
        if len(pulses) < min_revolutions * max(per_turn, 1) or (np.diff(pulses) <= 0).any():
            raise InputError(f"The tachometer must give rising pulse times for {min_revolutions} turns or more.")
        coverage = (min(pulses[-1], duration) - max(pulses[0], 0)) / duration
        if coverage < TACHOMETER_THRESHOLDS.min_coverage:
            raise InputError(
                f"The tachometer's pulses, from {pulses[0]:.4g} s to {pulses[-1]:.4g} s, span only "
                f"{max(coverage, 0):.0%} of the recording's {duration:.4g} s. "
                "Cut the recording to where the shaft turns."
            )
        pulses, pulse_numbers = _number_pulses(pulses)
        # The marks on a shaft are never exactly evenly spaced, so only one of them is used.
        reference_numbers = np.arange(0, pulse_numbers[-1] + 0.5, max(round(per_turn), 1))
        seconds, revolutions = np.interp(reference_numbers, pulse_numbers, pulses), reference_numbers / per_turn
        start_speed, end_speed = (np.diff(revolutions[ends]) / np.diff(seconds[ends]) for ends in ([0, 1], [-2, -1]))
        extended_seconds = np.concatenate([seconds[:1] - duration, seconds, seconds[-1:] + duration])
        extended_revolutions = np.concatenate(
            [revolutions[0] - start_speed * duration, revolutions, revolutions[-1] + end_speed * duration]
        )
        seconds = np.concatenate([[0], seconds[(seconds > 0) & (seconds < duration)], [duration]])
        return cls(seconds, np.interp(seconds, extended_seconds, extended_revolutions))

    @property
    def rpm(self) -> float:
        """The mean speed."""
        return float(60 * (self.revolutions[-1] - self.revolutions[0]) / self.seconds[-1])

    def interpolate(self, start: float, stop: float) -> np.ndarray:
        """Interpolate the angle in revolutions at 2049 equal steps from `start` to `stop` seconds."""
        return np.interp(np.linspace(start, stop, 2049), self.seconds, self.revolutions)


def detect_pulse_times(blocks: Callable[[], Iterable[np.ndarray]], sample_rate: float) -> np.ndarray:
    """Detect the rising edges of a sampled tachometer signal.

    Parameters
    ----------
    blocks : callable
        Returns an iterable of consecutive sample blocks. It is called twice.
    sample_rate : float
        In Hz.

    Returns
    -------
    ndarray of shape (pulses,)
        The times, in seconds, at which the signal rises through the middle of its range.

    Examples
    --------
    >>> signal = np.sin(2 * np.pi * (np.arange(1000) - 30) / 250)
    >>> detect_pulse_times(lambda: np.array_split(signal, 7), 1000).round(3).tolist()
    [0.03, 0.28, 0.53, 0.78]
    """
    low, high = np.inf, -np.inf
    for block in filter(len, blocks()):
        # Ignore a few outliers, but fewer than the narrowest pulses would produce.
        outlier_count = min(TACHOMETER_THRESHOLDS.min_revolutions // 2, len(block) // 2)
        partitioned = np.partition(block, [outlier_count, len(block) - 1 - outlier_count])
        low, high = min(low, float(partitioned[outlier_count])), max(high, float(partitioned[-1 - outlier_count]))
    if not low < high:
        return np.empty(0)

    crossing_blocks: list[np.ndarray] = []
    low_blocks: list[np.ndarray] = []
    high_blocks: list[np.ndarray] = []
    previous_sample, start, hysteresis = np.empty(0), 0, TACHOMETER_THRESHOLDS.hysteresis
    for block in filter(len, blocks()):
        level = np.concatenate([previous_sample, (block.astype(np.float64) - low) / (high - low) - 0.5])
        lower_indices = np.flatnonzero((level[:-1] < 0) & (level[1:] >= 0))
        crossing_blocks.append(
            start + lower_indices + level[lower_indices] / (level[lower_indices] - level[lower_indices + 1])
        )
        for onsets, is_beyond in ((low_blocks, level < -hysteresis), (high_blocks, level > hysteresis)):
            onsets.append(start + np.flatnonzero(is_beyond & ~np.concatenate([[False], is_beyond[:-1]])))
        previous_sample, start = level[-1:], start + len(level) - 1
    # Noise crosses the middle many times, so only the last crossing between a low and a high level counts.
    crossings, low_onsets, high_onsets = map(np.concatenate, (crossing_blocks, low_blocks, high_blocks))
    next_high = np.unique(np.searchsorted(high_onsets, low_onsets))
    pulse_onsets = high_onsets[next_high[next_high < len(high_onsets)]]
    return crossings[np.searchsorted(crossings, pulse_onsets, side="right") - 1] / sample_rate


def _number_pulses(pulses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Remove false pulses, and return the others with their sequence numbers, which skip missed pulses."""
    median_intervals = _compute_median_intervals(pulses)
    ratios = np.diff(pulses) / median_intervals
    is_irregular = (np.abs(ratios - np.rint(ratios)) > TACHOMETER_THRESHOLDS.interval_tolerance) | (ratios < 0.5)
    if is_irregular.mean() > TACHOMETER_THRESHOLDS.max_irregular_fraction:
        raise InputError("The tachometer's pulses are too irregular to be a shaft's. Is it the right channel?")
    # A false pulse splits one interval in two.
    is_false = ratios[:-1] + ratios[1:] < TACHOMETER_THRESHOLDS.max_split_interval
    is_false[1:] &= ~is_false[:-1]
    pulses = np.delete(pulses, 1 + np.flatnonzero(is_false))
    steps = np.maximum(np.rint(np.diff(pulses) / _compute_median_intervals(pulses)), 1)
    return pulses, np.concatenate([[0], steps.cumsum()])


def _compute_median_intervals(pulses: np.ndarray) -> np.ndarray:
    intervals = np.pad(np.diff(pulses), MEDIAN_FILTER_LENGTH // 2, mode="reflect")
    return np.median(np.lib.stride_tricks.sliding_window_view(intervals, MEDIAN_FILTER_LENGTH), axis=1)
