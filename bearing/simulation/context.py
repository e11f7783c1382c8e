"""The state of one simulated recording, and the random components that its sources share.

A stored run resumes only if the random numbers are drawn in the same order.
"""

import numpy as np

from bearing.simulation.physics import (
    Resonance,
    compute_frequency_response,
    compute_load_zone,
    create_impulse_train,
    sample_impact_angles,
    synthesize_harmonics,
)
from bearing.vibration.conditioning import BANDWIDTH
from bearing.vibration.geometry import FaultOrders


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Sample a number whose logarithm is uniform between those of `low` and `high`."""
    return float(low * (high / low) ** rng.random())


class SynthesisContext:
    """The random structure and speed curve of a machine, and the vibration synthesized so far.

    Sources add to `spectrum` or `tones`, with levels relative to the background noise. Angles are in revolutions.

    Parameters
    ----------
    rpm : float
        The mean shaft speed.
    orders : FaultOrders
        The bearing's true fault orders.
    sample_rate : float
        In Hz.
    sample_count : int
        The length of the recording.
    seed : tuple of int
        The seed of all random draws.
    sweep : float
        The change of log speed from start to end.
    """

    def __init__(
        self,
        *,
        rpm: float,
        orders: FaultOrders,
        sample_rate: float,
        sample_count: int,
        seed: tuple[int, ...],
        sweep: float,
    ) -> None:
        self.orders, self.sample_rate = orders, sample_rate
        self.rng = np.random.default_rng(seed)
        self.sample_count = sample_count
        # The least impact power that counts as damage. A shorter recording needs more to show it.
        self.min_fault_power = max(0.3, 115 / np.sqrt(self.sample_count))
        self.shaft_hz = rpm / 60
        self.bandwidth_hz = BANDWIDTH * sample_rate
        self.times = np.arange(self.sample_count) / sample_rate
        self.frequencies_hz = np.fft.rfftfreq(self.sample_count, 1 / sample_rate).astype(np.float32)
        # In some machines the impacts are so strictly periodic that whitening removes them.
        self.variability = self.sample_log_uniform(0.001, 0.2) if self.sample_bernoulli(0.3) else 1.0
        self.shaft_angle = self._sample_shaft_angle(sweep)
        self.revolutions = float(self.shaft_angle[-1])
        self.resonances = [self._sample_resonance() for _ in range(self.rng.integers(2, 7))]
        self.background = self._sample_background()
        self.masking_power = self.background**2
        self.spectrum = np.zeros(len(self.frequencies_hz), np.complex64)
        self.tones = np.zeros(self.sample_count, np.float32)

    def _sample_shaft_angle(self, sweep: float) -> np.ndarray:
        nominal_angle = self.times * self.shaft_hz
        deviation = self.variability * self.sample_log_uniform(2e-5, 4e-3)
        speed = 1 + deviation * self.sample_drift(nominal_angle, self.sample_log_uniform(10, 100))
        if sweep:
            time = np.linspace(-0.5, 0.5, self.sample_count)
            speed = speed * np.exp(sweep * (time + self.rng.normal(0, 0.4) * time**2))
            speed /= speed.mean()
        return np.cumsum(speed, dtype=np.float64) * self.shaft_hz / self.sample_rate

    def _sample_resonance(self) -> Resonance:
        frequency_hz = self.bandwidth_hz * self.rng.uniform(0.2, 1.05) ** 2
        gain = self.rng.choice([-1, 1]) * self.sample_log_uniform(0.2, 1)
        return Resonance(max(frequency_hz, 500), damping=self.sample_log_uniform(0.01, 0.12), gain=gain)

    def _sample_background(self) -> np.ndarray:
        """Sample the noise amplitude at each frequency."""
        coloured_noise = (self.frequencies_hz / self.bandwidth_hz + np.float32(0.01)) ** -self.rng.uniform(0, 1)
        transfer = compute_frequency_response(self.frequencies_hz, self.resonances)
        return np.abs(transfer) + self.sample_log_uniform(0.005, 0.5) * coloured_noise

    def add_response(self, excitation: np.ndarray, *, power: float) -> None:
        """Add the response to `excitation`, at `power` times the noise in the best eighth of the bandwidth."""
        resonances = [
            self.resonances[self.rng.integers(len(self.resonances))]
            if self.sample_bernoulli(0.6)
            else self._sample_resonance()
            for _ in range(self.rng.integers(1, 5))
        ]
        transfer = compute_frequency_response(self.frequencies_hz, resonances)
        filtered = np.fft.rfft(excitation) * transfer
        band_length = int(BANDWIDTH * self.sample_count) // 8
        snr = (np.abs(filtered) / np.sqrt(self.masking_power))[: 8 * band_length].reshape(8, band_length)
        best_snr = float(snr.mean(axis=1).max())
        if best_snr > 0:
            gain = np.float32(np.sqrt(power * self.sample_count) / best_snr)
            self.spectrum += gain * filtered
            # Later sources, of which the fault is the last, are scaled against this one too.
            self.masking_power += np.abs(gain * transfer) ** 2 * excitation.var()

    def sample_harmonics(self, order: float, angles: np.ndarray, *, count: int, snr_db: float) -> np.ndarray:
        """Sample `count` tones at multiples of `order`, about `snr_db` above the noise in their bins."""
        frequencies_hz = order * self.shaft_hz * np.arange(1, count + 1)
        frequencies_hz = frequencies_hz[frequencies_hz < self.bandwidth_hz]
        noise = self.background[(frequencies_hz / self.frequencies_hz[1]).astype(int)] * 2 / np.sqrt(self.sample_count)
        amplitudes = noise * 10 ** (self.rng.normal(snr_db, 6, len(frequencies_hz)) / 20)
        return synthesize_harmonics(self.rng, order * angles, amplitudes)

    def sample_modulation(self, cycles: np.ndarray, *, depth: float) -> np.ndarray:
        """Sample a gain around 1 that is periodic in `cycles`."""
        return 1 + synthesize_harmonics(self.rng, cycles, depth * self.rng.dirichlet([2, 1, 0.5, 0.3]))

    def sample_load_zone_gain(self, cycles: np.ndarray, *, extent: float) -> np.ndarray:
        """Sample the load on a point that passes through the load zone once per cycle."""
        return compute_load_zone(cycles + self.rng.random(), extent=extent) + self.rng.uniform(0, 0.1)

    def sample_drift(self, angles: np.ndarray, knot_spacing: float) -> np.ndarray:
        """Sample a piecewise linear curve of about unit deviation, with knots `knot_spacing` revolutions apart."""
        knots = np.arange(0, angles.max(initial=0) + 2 * knot_spacing, knot_spacing)
        return np.interp(angles, knots, self.rng.standard_normal(len(knots))).astype(np.float32)

    def sample_impact_angles(self, order: float, *, jitter: float, drift: float) -> np.ndarray:
        jitter, drift = self.variability * jitter, self.variability * drift
        return sample_impact_angles(self.rng, order=order, revolutions=self.revolutions, jitter=jitter, drift=drift)

    def sample_periodic_impacts(self, cycle_angles: np.ndarray, order: float) -> np.ndarray:
        """Sample an impact at each of `cycle_angles`, and up to two weaker ones at fixed phases of the cycle."""
        offsets = self.rng.random(self.rng.choice([0, 0, 1, 2]))
        angles = (cycle_angles[:, None] + np.array([0, *offsets]) / order).ravel()
        amplitudes = np.resize([1, *self.rng.uniform(0.2, 1, len(offsets))], len(angles))
        amplitudes = amplitudes * self.sample_amplitudes(angles)
        is_inside = angles < self.revolutions
        return self.create_impulses(angles[is_inside], amplitudes[is_inside])

    def sample_amplitudes(self, angles: np.ndarray) -> np.ndarray:
        return self.rng.lognormal(0, self.variability * self.rng.uniform(0.05, 0.6), len(angles))

    def create_impulses(self, angles: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        positions = np.interp(angles, self.shaft_angle, self.times) * self.sample_rate
        return create_impulse_train(positions, amplitudes, sample_count=self.sample_count)

    def sample_bernoulli(self, probability: float) -> bool:
        return self.rng.random() < probability

    def sample_log_uniform(self, low: float, high: float) -> float:
        return sample_log_uniform(self.rng, low, high)
