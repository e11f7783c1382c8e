from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import correlate, lfilter

from bearing.signal.lags import (
    ESTIMATE_ERROR,
    AttractorSpread,
    autocorrelation_lag,
    geometric_lag,
    mutual_information,
    mutual_information_lag,
    search_lags,
)
from bearing.utils.errors import InputError


def simulate_resonance(seed, window_count, sample_count, period=20):
    noise = np.random.default_rng(seed).standard_normal(window_count * sample_count)
    return lfilter([1], [1, -1.96 * np.cos(2 * np.pi / period), 0.98**2], noise).reshape(window_count, sample_count)


def remove_mean(windows):
    return windows - windows.mean(axis=1, keepdims=True)


def compute_naive_spread(windows, lags):
    points = np.lib.stride_tricks.sliding_window_view(remove_mean(windows), sum(lags) + 1, axis=1)
    return np.linalg.norm(points[..., np.cumsum([0, *lags])], axis=-1).mean() / np.sqrt(len(lags) + 1)


def test_lag_criteria_select_quarter_period_of_sine():
    sine = np.sin(2 * np.pi * np.arange(4000) / 39.9) + 7
    noisy = sine + 0.2 * np.random.default_rng(0).standard_normal(4000)
    assert autocorrelation_lag(sine, max_lag=25) == 10
    assert mutual_information_lag(noisy, max_lag=25) == pytest.approx(10, abs=1)
    assert geometric_lag(sine, dimension=2, max_lag=25) == 10
    # Three axes spread a sine furthest when they are a sixth of its period apart.
    assert search_lags(np.sin(2 * np.pi * np.arange(4000) / 36), dimension=3, max_lag=10) == (6, 6)


@pytest.mark.parametrize("seed", range(5))
def test_autocorrelation_lag_matches_scipy(seed):
    windows = simulate_resonance(seed, 3, 300, period=10 + 9 * seed)
    correlation = sum(correlate(window, window)[299:] for window in remove_mean(windows))
    assert autocorrelation_lag(windows, max_lag=40) == np.argmax(correlation <= 0)


def test_lag_criteria_return_max_lag_for_low_frequency():
    slow = np.sin(np.arange(5000) / 200)
    assert autocorrelation_lag(slow, max_lag=5) == 5
    assert mutual_information_lag(slow, max_lag=5) == 5


@pytest.mark.parametrize("seed", range(5))
def test_mutual_information_matches_scikit_learn(seed):
    from sklearn.metrics import mutual_info_score

    windows, bins = simulate_resonance(seed, 1 + seed, 200), 3 + 4 * seed
    levels = np.digitize(remove_mean(windows), np.histogram_bin_edges(remove_mean(windows), bins)[1:-1])
    nats = [mutual_info_score(levels[:, :-lag].ravel(), levels[:, lag:].ravel()) for lag in range(1, 9)]
    assert_allclose(mutual_information(windows, max_lag=8, bins=bins), np.array(nats) / np.log(2))


@pytest.mark.parametrize("period", [12, 20, 32])
def test_mutual_information_lag_matches_neurokit(period):
    import neurokit2

    (signal,) = simulate_resonance(0, 1, 5000, period)
    reference, _ = neurokit2.complexity_delay(signal, delay_max=30, method="fraser1986")
    # NeuroKit2 smooths its histogram, which can move a flat minimum by one.
    assert mutual_information_lag(signal, max_lag=30) == pytest.approx(reference, abs=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("window_count", "sample_count", "dimension", "max_lag"),
    [(1, 90, 2, 30), (3, 61, 3, 12), (5, 700, 4, 6), (2, 150, 5, 4), (1, 13, 4, 4), (2, 50, 6, 1)],
)
def test_search_lags_matches_naive_search(window_count, sample_count, dimension, max_lag, dtype):
    windows = simulate_resonance(sample_count, window_count, sample_count, period=7).astype(dtype)
    candidates = list(product(range(1, max_lag + 1), repeat=dimension - 1))
    spreads = np.array([compute_naive_spread(windows.astype(float), lags) for lags in candidates])

    spread, unit = AttractorSpread(remove_mean(windows)), abs(remove_mean(windows)).max()
    assert_allclose(spread.compute_spreads(np.array(candidates)) * unit, spreads, rtol=1e-6)
    assert_allclose(spread.estimate_all(dimension, max_lag).ravel() * unit, spreads, rtol=ESTIMATE_ERROR)
    assert search_lags(windows, dimension=dimension, max_lag=max_lag) == candidates[spreads.argmax()]
    uniform = [len(set(lags)) == 1 for lags in candidates]
    assert geometric_lag(windows, dimension=dimension, max_lag=max_lag) == spreads[uniform].argmax() + 1


def test_spread_estimate_stays_within_error_bound():
    # The error repeats whenever the square grows fourfold, and all points here have the same one.
    for level in np.linspace(0.45, 1, 400):
        spread = AttractorSpread(np.ones((1, 3000), np.float32))
        spread.squares *= level**2
        assert spread.estimate_all(2, 1)[0] == pytest.approx(level, rel=ESTIMATE_ERROR)


@pytest.mark.parametrize("seed", range(3))
def test_hill_climbing_approximates_exhaustive_search(seed):
    windows = simulate_resonance(seed, 4, 300)
    best = search_lags(windows, dimension=4, max_lag=25)
    approximate = search_lags(windows, dimension=4, max_lag=25, exhaustive=False)
    assert compute_naive_spread(windows, approximate) == pytest.approx(compute_naive_spread(windows, best), rel=1e-3)


def test_hill_climbing_matches_or_exceeds_uniform_lags():
    windows = simulate_resonance(0, 1, 600)
    lags = search_lags(windows, dimension=7, max_lag=30)
    uniform_lags = [geometric_lag(windows, dimension=7, max_lag=30)] * 6
    assert len(lags) == 6
    assert all(type(lag) is int and 1 <= lag <= 30 for lag in lags)
    assert compute_naive_spread(windows, lags) >= compute_naive_spread(windows, uniform_lags)


@pytest.mark.parametrize("gain", [1e-25, 9.81, 1e25])
def test_lag_criteria_ignore_gain_offset_and_constant_windows(gain):
    windows = simulate_resonance(0, 4, 300).astype(np.float32)
    changed = np.vstack([gain * (windows + 50), np.zeros((1, 300), np.float32)])
    assert search_lags(changed, dimension=4, max_lag=10) == search_lags(windows, dimension=4, max_lag=10)
    assert mutual_information_lag(changed, max_lag=10) == mutual_information_lag(windows, max_lag=10)
    assert autocorrelation_lag(changed, max_lag=10) == autocorrelation_lag(windows, max_lag=10)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"windows": np.full(500, 2)}, "constant at 2"),
        ({"windows": [0, np.inf]}, "is inf"),
        ({"max_lag": 125}, "reach 500 samples"),
        ({"max_lag": 2.5}, "not 2.5"),
        ({"dimension": 1}, "dimension must be at least 2"),
        ({"dimension": 9, "exhaustive": True}, "too many"),
    ],
)
def test_search_lags_rejects_invalid_arguments(overrides, message):
    with pytest.raises(InputError, match=message):
        search_lags(**{"windows": simulate_resonance(0, 1, 500), "dimension": 5, "max_lag": 30, **overrides})
