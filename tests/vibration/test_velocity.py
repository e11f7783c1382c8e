import numpy as np
import pytest

from bearing.vibration.velocity import VelocityMeter


@pytest.mark.parametrize("seed", range(8))
def test_velocity_of_random_tones_is_independent_of_blocks_and_unit(seed):
    rng = np.random.default_rng(seed)
    rate = int(rng.choice([2560, 8000, 25_600]))
    frequencies_hz, velocities = np.array([30, 170, 800]) * rng.uniform(0.8, 1.2, 3), rng.uniform(1, 5, 3)
    phases = 2 * np.pi * frequencies_hz * np.arange(9 * rate)[:, None] / rate
    signals = {
        "mm/s": np.sin(phases) @ (np.sqrt(2) * velocities),
        "m/s²": np.cos(phases) @ (np.sqrt(2) * velocities * 2 * np.pi * frequencies_hz / 1000),
    }
    for unit, signal in signals.items():
        meter = VelocityMeter(rate)
        for block in np.split(signal / 3 + 50, [4 * rate, int(rng.uniform(5, 8.9) * rate)]):
            meter.add_block(block)
        spectrum = meter.compute_velocity_spectrum(unit=unit, scale=3)
        assert spectrum.rms_mm_s == pytest.approx(np.linalg.norm(velocities), rel=0.01)


@pytest.mark.parametrize("sample_count", [100, 700])
def test_too_few_samples_give_no_spectrum(sample_count):
    meter = VelocityMeter(8000)
    meter.add_block(np.sin(np.arange(sample_count)))
    assert meter.compute_velocity_spectrum(unit="g") is None
