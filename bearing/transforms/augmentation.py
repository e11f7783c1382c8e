"""Augmentations that leave a signal's diagnosis unchanged: white noise, and a change of shaft speed."""

from functools import cache

import numpy as np

from bearing.signal.jit import kernel

TAP_COUNT = 16
LEADING_TAPS = TAP_COUNT // 2 - 1
"""The number of taps that precede the sample at which interpolation starts."""
POLYNOMIAL_DEGREE = 4
STORED_NOISE_LENGTH = 2**20


def add_noise(windows: np.ndarray, snr_db: float | np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Add white Gaussian noise whose power is `snr_db` below that of each of the (n, samples) windows.

    >>> noisy = add_noise(np.sin(np.arange(50_000.0))[None], 0, np.random.default_rng(0))
    >>> round(float(noisy.var()), 1)
    1.0
    """
    deviations = windows.std(axis=1) * 10 ** (-np.asarray(snr_db, np.float32) / 20)
    return windows + deviations[:, None] * generator.standard_normal(windows.shape, np.float32)


def add_stored_noise(windows: np.ndarray, gains: np.ndarray, starts: np.ndarray) -> None:
    """Add segments of `get_stored_noise` in place, which is ten times as fast as drawing new noise.

    Parameters
    ----------
    windows : ndarray, shape (n, samples)
    gains : ndarray, shape (n,)
        The noise's standard deviation, as a multiple of each window's.
    starts : ndarray, shape (n,)
        The first sample of each window's segment of the noise.
    """
    _add_noise(windows, gains, get_stored_noise(windows.shape[1]), starts)


def resample_window(samples: np.ndarray, start: int, speed: float, window: np.ndarray) -> None:
    """Fill `window` as it would be with the machine running `speed` times as fast. It reads only `samples`.

    >>> window = np.empty(3, np.float32)
    >>> resample_window(np.arange(40, dtype=np.float32), 20, 1.1, window)
    >>> window.astype(float).round(1).tolist()
    [20.0, 21.1, 22.2]
    """
    if speed == 1:
        window[:] = samples[start : start + len(window)]
        return
    first, stop = start - LEADING_TAPS, start + int(len(window) * speed) + TAP_COUNT
    if first < 0 or stop > len(samples):
        _interpolate_window(samples.take(np.arange(first, stop), mode="clip"), speed, get_tap_polynomials(), window)
    else:
        _interpolate_window(samples[first:stop], speed, get_tap_polynomials(), window)


def get_stored_noise(window_length: int) -> np.ndarray:
    """Return a fixed float32 sequence of unit white noise that is at least twice as long as a window."""
    return _generate_noise(max(STORED_NOISE_LENGTH, 2 * window_length))


@cache
def _generate_noise(length: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(length, np.float32)


@cache
def get_tap_polynomials() -> np.ndarray:
    """Return each tap's Lanczos weight as a polynomial in the fractional delay, which vectorises, unlike a table."""
    fractions = (1 - np.cos(np.linspace(0, np.pi, POLYNOMIAL_DEGREE + 1))) / 2
    distances = np.arange(TAP_COUNT) - LEADING_TAPS - fractions[:, None]
    weights = np.sinc(distances) * np.sinc(distances / (TAP_COUNT // 2))
    return np.polyfit(fractions, weights, POLYNOMIAL_DEGREE).T.astype(np.float32).ravel()


@kernel(fastmath=True)
def _interpolate_window(samples: np.ndarray, speed: float, polynomials: np.ndarray, window: np.ndarray) -> None:
    drift, written = speed - 1, 0
    while written < len(window):
        source_index = int(written * speed)
        fraction = written * speed - source_index
        # Until the fraction wraps round, each output is one sample further on than the last.
        run_length = int(min(len(window) - written, ((1 - fraction) / drift if drift > 0 else fraction / -drift) + 1))
        source, target = samples[source_index:], window[written : written + run_length]
        for offset in range(run_length):
            position, total = np.float32(fraction) + np.float32(drift) * np.float32(offset), np.float32(0)
            for tap in range(TAP_COUNT):
                weight = polynomials[tap * (POLYNOMIAL_DEGREE + 1)]
                for power in range(1, POLYNOMIAL_DEGREE + 1):
                    weight = weight * position + polynomials[tap * (POLYNOMIAL_DEGREE + 1) + power]
                total += weight * source[offset + tap]
            target[offset] = total
        written += run_length


@kernel(fastmath=True)
def _add_noise(windows: np.ndarray, gains: np.ndarray, noise: np.ndarray, starts: np.ndarray) -> None:
    for index in range(len(windows)):
        if gains[index] > 0:
            window, segment = windows[index], noise[starts[index] :]
            total, squares = 0.0, 0.0
            for offset in range(len(window)):
                total += window[offset]
                squares += np.float64(window[offset]) ** 2
            deviation = np.float32(gains[index] * np.sqrt(max(squares - total**2 / len(window), 0) / len(window)))
            for offset in range(len(window)):
                window[offset] += deviation * segment[offset]
