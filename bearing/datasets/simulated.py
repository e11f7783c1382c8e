"""Data sets of simulated recordings."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bearing.datasets.entries import RecordingEntry
from bearing.io.stream import Recording
from bearing.simulation.context import sample_log_uniform
from bearing.simulation.machines import SimulatedMachine
from bearing.simulation.physics import (
    Resonance,
    compute_frequency_response,
    compute_load_zone,
    create_impulse_train,
    sample_impact_angles,
)
from bearing.utils.errors import InputError
from bearing.vibration.geometry import BEARINGS, FaultOrders, compute_fault_orders
from bearing.vibration.quality import MIN_REVOLUTIONS, WINDOW_REVOLUTIONS, require_sufficient_signal

CLASSES = ("normal", "inner", "outer", "ball")
MACHINE_LABELS = (*CLASSES, "normal")
TWO_FAULTS = ("inner+outer", "ball+outer", "inner+outer", "ball+inner")

DEMO_ORDERS = BEARINGS["6205"]

# Frequencies are fractions of the sample rate, so that the demo works at any rate.
DEMO_RESONANCES = {
    "inner": Resonance(0.31, damping=0.015),
    "outer": Resonance(0.19, damping=0.02),
    "ball": Resonance(0.105, damping=0.035),
}


def simulate(
    recordings: int = 3, *, seconds: float = 2.0, sample_rate: float = 12_000, seed: int = 0
) -> tuple[np.ndarray, list[str], list[float]]:
    """Simulate a 6205 bearing in four conditions: normal, inner, outer and ball.

    Parameters
    ----------
    recordings : int, default 3
        The number of recordings of each condition.
    seconds : float, default 2
        The duration of each recording.
    sample_rate : float, default 12000
        In Hz.
    seed : int, default 0
        The random seed.

    Returns
    -------
    signals : ndarray of float32, shape (4 * recordings, samples)
    labels : list of str
    rpm : list of float

    Examples
    --------
    >>> signals, labels, rpm = simulate(1, seconds=0.5)
    >>> signals.shape, labels
    ((4, 6000), ['normal', 'inner', 'outer', 'ball'])
    """
    entries = list_demo_entries(recordings=recordings, seconds=seconds, sample_rate=sample_rate, seed=seed)
    labels, speeds = ([entry.columns[name] for entry in entries] for name in ("label", "rpm"))
    return np.stack([entry.read().samples for entry in entries]), labels, speeds


def list_demo_entries(*, recordings: int, seconds: float, sample_rate: float, seed: int) -> list[RecordingEntry]:
    """List `recordings` entries per class of one machine: a 6205 near 1800 rpm, with pronounced faults."""
    entries = []
    for label in CLASSES:
        for index in range(recordings):
            rpm = 1797.0 - 22 * (index % 4)
            recording = DemoRecording(label, rpm, seconds, sample_rate, seed=(seed, CLASSES.index(label), index))
            columns = {"label": label, "rpm": rpm, **DEMO_ORDERS.to_columns(), "machine": "demo"}
            entries.append(_create_entry(f"{label}-{index}", columns, recording))
    return entries


def list_machine_entries(
    *,
    recordings: int,
    seed: int,
    max_speed_error: float | None = None,
    machine_type: type[SimulatedMachine] = SimulatedMachine,
) -> list[RecordingEntry]:
    """List `recordings` entries, each of a different machine.

    Two in five are healthy, and one in twelve has two faults. The columns hold nominal values:
    a speed with an error of up to 13%, and orders without slip. With `max_speed_error`, a fraction,
    machines whose speed sweeps or has a larger error are left out.
    """
    entries = (_create_machine_entry(machine_type, seed, index, max_speed_error) for index in range(recordings))
    return [entry for entry in entries if entry]


def _create_machine_entry(
    machine_type: type[SimulatedMachine], seed: int, index: int, max_speed_error: float | None
) -> RecordingEntry | None:
    rng = np.random.default_rng((seed, index))
    label = MACHINE_LABELS[index % len(MACHINE_LABELS)]
    if label != "normal" and index % 7 == 6:
        label = TWO_FAULTS[rng.integers(len(TWO_FAULTS))]
    orders = sample_bearing(rng)
    rpm, sample_rate, sample_count = sample_acquisition(rng, orders)
    # A speed is measured, or read from a nameplate, which ignores the load, or guessed.
    speed_error = rng.choice([rng.normal(0, 0.003), rng.normal(0, 0.018), rng.uniform(-0.13, 0.13)], p=[0.3, 0.3, 0.4])
    machine = machine_type(
        label,
        float(rpm * np.exp(speed_error)),
        _apply_slip(rng, orders),
        sample_rate,
        sample_count,
        seed=(seed, index, 1),
        sweep=float(rng.choice([-1, 1]) * sample_log_uniform(rng, 0.01, 0.4)) if rng.random() < 0.15 else 0.0,
    )
    if max_speed_error is not None and (machine.sweep or abs(speed_error) > max_speed_error):
        return None
    name = f"machine-{seed}-{index}"
    columns = {"label": label, "rpm": rpm, **orders.to_columns(), "machine": name}
    return _create_entry(name, columns, machine)


def sample_bearing(rng: np.random.Generator) -> FaultOrders:
    """Sample the fault orders of a ball or roller bearing."""
    ball_count = int(rng.integers(7, 11) if rng.random() < 0.6 else rng.integers(11, 23))
    # Balls fill a little over half of the pitch circle, and rollers nearly all of it.
    fill_fraction = rng.uniform(0.5, 0.68 if ball_count < 11 else 0.88)
    contact_angle = 0 if rng.random() < 0.7 else rng.uniform(10, 40)
    return compute_fault_orders(ball_count, fill_fraction * np.pi / ball_count, 1, contact_angle)


def sample_acquisition(rng: np.random.Generator, orders: FaultOrders) -> tuple[float, float, int]:
    """Sample a speed, a sample rate and a length that can show a fault and are fast to simulate."""
    from scipy.fft import prev_fast_len

    while True:
        rpm = round(sample_log_uniform(rng, 300, 6000), 1)
        sample_rate = float(round(sample_log_uniform(rng, 4000, 100_000), -2))
        revolutions = min(sample_log_uniform(rng, MIN_REVOLUTIONS, 3 * WINDOW_REVOLUTIONS), WINDOW_REVOLUTIONS)
        sample_count = prev_fast_len(int(revolutions * 60 / rpm * sample_rate), real=True)
        if sample_count > sample_log_uniform(rng, 10_000, 150_000):
            continue
        with suppress(InputError):
            require_sufficient_signal(samples=sample_count, sample_rate=sample_rate, rpm=rpm, orders=orders)
            return rpm, sample_rate, sample_count


def _apply_slip(rng: np.random.Generator, orders: FaultOrders) -> FaultOrders:
    """Apply cage slip, which lowers BPFO and raises BPFI by the same amount."""
    cage_slip = float(np.clip(rng.laplace(0.002, 0.004), -0.012, 0.02))
    # Manufacturers differ, and an axial load changes the contact angle.
    order_errors = 1 + rng.uniform(-0.015, 0.015, 2) * (rng.random() < 0.25)
    return FaultOrders(
        inner=(orders.inner + cage_slip * orders.outer) * float(order_errors[0]),
        outer=orders.outer * max((1 - cage_slip) * float(order_errors[1]), 0.98),
        ball=orders.ball * (1 - cage_slip + rng.normal(0, 0.004)),
        cage=orders.cage * (1 - cage_slip),
    )


def _create_entry(name: str, columns: dict[str, Any], source: "SimulatedMachine | DemoRecording") -> RecordingEntry:
    # The parameters suffice as a fingerprint, since the cache key also covers the simulator's code.
    return RecordingEntry(name, columns, partial(_synthesize_recording, source), partial(repr, source))


def _synthesize_recording(source: "SimulatedMachine | DemoRecording") -> Recording:
    return Recording(source.synthesize(), source.sample_rate)


@dataclass(frozen=True)
class DemoRecording:
    """One recording of the demo machine."""

    label: str
    rpm: float
    seconds: float
    sample_rate: float
    seed: tuple[int, ...]

    def synthesize(self) -> np.ndarray:
        rng = np.random.default_rng(self.seed)
        sample_count = round(self.seconds * self.sample_rate)
        angles = np.arange(sample_count) * self.rpm / 60 / self.sample_rate
        vibration = 0.3 * rng.standard_normal(sample_count)
        for harmonic in (1, 2, 3):
            vibration += 0.15 / harmonic * np.sin(2 * np.pi * (harmonic * angles + rng.random()))
        if self.label != "normal":
            vibration += rng.uniform(0.8, 1.2) * self._synthesize_fault(rng, sample_count)
        return vibration.astype(np.float32)

    def _synthesize_fault(self, rng: np.random.Generator, sample_count: int) -> np.ndarray:
        revolutions = self.seconds * self.rpm / 60
        order = DEMO_ORDERS.get_fault_order(self.label)
        angles = sample_impact_angles(rng, order=order, revolutions=revolutions, jitter=0.01, drift=0.003)
        amplitudes = rng.lognormal(0, 0.1, len(angles))
        if self.label != "outer":
            amplitudes *= compute_load_zone(angles * DEMO_ORDERS.get_modulation_order(self.label), extent=2)
        train = create_impulse_train(angles / revolutions * sample_count, amplitudes, sample_count=sample_count)
        transfer = compute_frequency_response(np.fft.rfftfreq(sample_count), [DEMO_RESONANCES[self.label]])
        ringing = np.fft.irfft(np.fft.rfft(train) * transfer, sample_count)
        return ringing / (ringing.std() or 1)
