"""The physical components of simulated recordings: impacts, load zones, resonances and harmonics."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Resonance(NamedTuple):
    """A single-degree-of-freedom mode, with its damping ratio and its gain at `frequency_hz`."""

    frequency_hz: float
    damping: float
    gain: float = 1.0


def sample_impact_angles(
    rng: np.random.Generator, *, order: float, revolutions: float, jitter: float, drift: float
) -> np.ndarray:
    """Sample the shaft angles at which a defect causes impacts.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of randomness.
    order : float
        Impacts per revolution.
    revolutions : float
        The length of the recording.
    jitter, drift : float
        Standard deviations of slip, as fractions of the period. Jitter moves one impact, and drift accumulates.

    Returns
    -------
    ndarray of shape (impacts,)
        In revolutions.
    """
    count = int(1.05 * order * revolutions) + 2
    periods = rng.random() + np.cumsum(1 + drift * rng.standard_normal(count)) - 1
    angles = (periods + jitter * rng.standard_normal(count)) / order
    return angles[(angles >= 0) & (angles < revolutions)]


def compute_load_zone(angles: np.ndarray, *, extent: float) -> np.ndarray:
    """Compute Stribeck's relative load at `angles`, in revolutions. An `extent` of 0.5 loads half the circle."""
    return np.maximum(1 - (1 - np.cos(2 * np.pi * angles)) / (2 * extent), 0) ** 1.5


def create_impulse_train(positions: np.ndarray, amplitudes: np.ndarray, *, sample_count: int) -> np.ndarray:
    """Create (sample_count,) impulses, each split between the two samples around its fractional position."""
    lower_index = positions.astype(np.int64)
    fraction = positions - lower_index
    train = np.zeros(sample_count, np.float32)
    np.add.at(train, lower_index % sample_count, (amplitudes * (1 - fraction)).astype(np.float32))
    np.add.at(train, (lower_index + 1) % sample_count, (amplitudes * fraction).astype(np.float32))
    return train


def compute_frequency_response(frequencies_hz: np.ndarray, resonances: Iterable[Resonance]) -> np.ndarray:
    """Compute the summed complex response of `resonances` at `frequencies_hz`."""
    total = np.zeros(len(frequencies_hz), np.complex64)
    for resonance in resonances:
        ratio = (frequencies_hz / resonance.frequency_hz).astype(np.float32)
        damping_term = np.complex64(2j * resonance.damping) * ratio
        total += np.float32(resonance.gain) * damping_term / (1 - ratio**2 + damping_term)
    return total


def synthesize_harmonics(rng: np.random.Generator, cycles: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Synthesize harmonics 1, 2, … with `amplitudes` and random phases, at fundamental phases `cycles`."""
    # A table lookup costs the same for any number of harmonics.
    table_size = 1 << max(12, (64 * len(amplitudes)).bit_length())
    coefficients = np.zeros(table_size // 2 + 1, np.complex64)
    coefficients[1 : len(amplitudes) + 1] = amplitudes * np.exp(2j * np.pi * rng.random(len(amplitudes)))
    table = np.fft.irfft(coefficients) * (table_size / 2)
    slopes = np.roll(table, -1) - table
    position = cycles * table_size
    lower_index = position.astype(np.int64)
    fraction = (position - lower_index).astype(np.float32)
    lower_index &= table_size - 1
    return table[lower_index] + fraction * slopes[lower_index]
