"""The curves of a report. All signals are simulated."""

import numpy as np
import pytest

import bearing
from bearing.inference.evidence import read_waveform
from bearing.io import RecordingStream

RATE, BPFO = 12_000, 3.5848


@pytest.mark.parametrize("seed", range(5))
def test_read_waveform_is_independent_of_blocks(seed):
    rng = np.random.default_rng(seed)
    samples = rng.standard_normal(7000)
    blocks = np.split(samples, np.sort(rng.integers(0, len(samples), 9)))
    start = int(rng.integers(0, 5000))
    minima, maxima, segment = read_waveform(RecordingStream(lambda: iter(blocks), 1000, len(samples)), start, 2000)
    assert np.array_equal(segment, samples[start : start + 2000])
    assert np.array_equal(minima.values, samples.reshape(-1, 7).min(axis=1))
    assert np.array_equal(maxima.values, samples.reshape(-1, 7).max(axis=1))


def test_evidence_comes_from_the_window_with_the_fault(simulate_fan):
    samples = np.concatenate([simulate_fan({1: 1}, seconds=30), simulate_fan({1: 1}, seconds=15, impact_g=1)])
    evidence = bearing.load().diagnose(samples, sample_rate=RATE, rpm=1450, bearing=6205, evidence=True).evidence
    assert evidence.excerpt.start > 28
    assert evidence.envelope.fault_hz == pytest.approx(BPFO * 1480 / 60, rel=0.002)


@pytest.mark.parametrize("has_tachometer", [False, True])
def test_envelope_spectrum_is_order_tracked(simulate_fan, has_tachometer):
    steady = simulate_fan({1: 3, 2: 1, 3: 1}, impact_g=1, rate=RATE)
    positions = np.linspace(0.9, 1.1, len(steady) - 10).cumsum()
    samples, times = np.interp(positions, np.arange(len(steady)), steady), np.arange(len(positions)) / RATE
    pulses = np.interp(np.arange(1, 73) * RATE * 60 / 1480, positions, times) if has_tachometer else None
    settings = {"sample_rate": RATE, "rpm": 1480, "bearing": 6205, "tachometer": pulses}
    envelope = bearing.load().diagnose(samples, evidence=True, **settings).evidence.envelope
    orders = 60 * (envelope.spectrum.start + envelope.spectrum.step * np.arange(len(envelope.spectrum.values)))
    assert envelope.spectrum.values[np.abs(orders / envelope.rpm - 3 * BPFO) < 0.05].max() > 10
