import numpy as np
import pytest
from scipy import signal

from bearing.signal.recurrence_rate import compute_recurrence_rates
from bearing.transforms.augmentation import add_stored_noise, resample_window
from bearing.vibration.bands import BAND_EDGES
from bearing.vibration.features import ORDER_EDGES, SpeedInvariantFeatures

RATE = 12_000


def synthesize_impacts(rpm, order, resonance_hz, length, seed=0):
    generator = np.random.default_rng(seed)
    impacts = np.diff(np.floor(np.arange(length + 1) / RATE * rpm / 60 * order))
    response = signal.lfilter(
        *signal.iirpeak(resonance_hz, 15, fs=RATE), impacts + 0.02 * generator.normal(size=length)
    )
    return (response + 0.001 * generator.normal(size=length))[None]


@pytest.mark.parametrize("rpm", [600, 1480, 3000])
def test_resonances_are_constant_in_hertz_and_peaks_in_orders(rpm):
    features = SpeedInvariantFeatures(synthesize_impacts(rpm, 3.6, 2500, 8 * 60 * RATE // rpm), RATE)
    assert BAND_EDGES[features.compute_resonances().argmax()] * RATE == pytest.approx(2500, abs=100)
    assert ORDER_EDGES[features.compute_order_peaks(rpm).argmax()] == pytest.approx(3.6, abs=0.15)


def test_order_peaks_accept_one_speed_per_window():
    speeds = np.array([1400.0, 1700.0])
    features = SpeedInvariantFeatures(
        np.concatenate([synthesize_impacts(rpm, 5.4, 3000, 4096) for rpm in speeds]), RATE
    )
    assert np.array_equal(
        features.compute_order_peaks(speeds),
        [features.compute_order_peaks(rpm)[index] for index, rpm in enumerate(speeds)],
    )


def test_impulsiveness_ranks_impacts_over_noise_over_tone():
    noise = np.random.default_rng(0).normal(size=(1, 8192))
    tone = np.sin(2 * np.pi * 3000 / RATE * np.arange(8192))[None] + 0.01 * noise
    tone_db, noise_db, impacts_db = (
        SpeedInvariantFeatures(values, RATE).compute_impulsiveness()[0, 7]
        for values in (tone, noise, synthesize_impacts(600, 3, 3000, 8192))
    )
    assert tone_db < 0.2 and noise_db == pytest.approx(1.05, abs=0.2) and impacts_db > 2


@pytest.mark.parametrize("length", [32, 33, 550, 1001])
@pytest.mark.parametrize("gain", [0, 1e-20, 1e20])
def test_features_are_finite_for_any_length_and_gain(length, gain):
    features = SpeedInvariantFeatures(gain * np.random.default_rng(length).normal(size=(2, length)), RATE)
    rows = (
        features.compute_resonances(),
        features.compute_order_peaks(90_000),
        features.compute_harmonic_ratios(),
        features.compute_impulsiveness(),
    )
    assert all(np.isfinite(values).all() for values in rows)


@pytest.mark.parametrize("seed", range(3))
def test_recurrence_rates_match_naive_count(seed):
    generator = np.random.default_rng(seed)
    windows, lags = generator.normal(size=(3, 120)).astype(np.float32), generator.integers(1, 200, (3, 5))
    expected = [
        [(abs(window - np.roll(window, -lag))[:, None] <= [0.5, 2]).reshape(4, -1).mean(axis=1) for lag in window_lags]
        for window, window_lags in zip(windows, lags, strict=True)
    ]
    assert np.allclose(compute_recurrence_rates(windows, lags, np.array([0.5, 2]), cells=4), expected)


@pytest.mark.parametrize("speed", [0.85, 0.9999, 1.0000001, 1.15])
def test_resample_window_scales_tone_frequency(speed):
    resample_window(np.sin(2.2 * np.arange(3000.0)).astype(np.float32), 9, speed, window := np.empty(2000, np.float32))
    assert np.allclose(window, np.sin(2.2 * (9 + speed * np.arange(2000))), atol=0.02)


def test_stored_noise_has_requested_power_and_differs_between_windows():
    clean = np.tile(3 + np.sin(np.arange(50_000, dtype=np.float32)), (3, 1))
    add_stored_noise(noisy := clean.copy(), 10 ** (np.array([4, 4, -np.inf]) / 20), np.array([0, 777, 0]))
    noise = noisy - clean
    assert 10 * np.log10(clean[0].var() / noise[:2].var(axis=1)) == pytest.approx([-4, -4], abs=0.1)
    assert abs(np.corrcoef(noise[:2])[0, 1]) < 0.02 and not noise[2].any()
