import numpy as np
import pytest
from scipy.signal import lfilter

from bearing.vibration.interference import remove_spikes

RATE = 48_000


def excite_resonance(excitation):
    return lfilter([1], [1, -1.6, 0.9], excitation).astype(np.float32)


@pytest.mark.parametrize("seed", range(3))
def test_irregular_spikes_are_interpolated(seed):
    rng = np.random.default_rng(seed)
    vibration = excite_resonance(rng.standard_normal(RATE))
    spikes = (rng.random(RATE) < 0.01) * rng.choice([-30, 30], RATE)
    residual = remove_spikes(vibration + spikes, RATE) - vibration
    assert np.abs(residual[spikes != 0]).mean() < 0.1 * 30


@pytest.mark.parametrize("seed", range(3))
def test_impacts_that_excite_a_resonance_are_kept(seed):
    rng = np.random.default_rng(seed)
    window = excite_resonance(rng.standard_normal(RATE) + 30 * (rng.random(RATE) < 0.01))
    assert remove_spikes(window, RATE) is window


def test_periodic_spikes_are_kept():
    window = np.random.default_rng(0).standard_normal(RATE) + 30 * (np.arange(RATE) % 200 == 0)
    assert remove_spikes(window, RATE) is window


@pytest.mark.parametrize("window", [np.zeros(RATE), np.ones(RATE), np.arange(50.0)])
def test_constant_and_short_windows_are_kept(window):
    assert remove_spikes(window, RATE) is window
