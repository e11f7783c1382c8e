import math
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from bearing.signal.recurrence import colour_recurrence, recurrence_plot
from bearing.signal.thresholds import black_share, half_black_threshold, window_thresholds
from bearing.utils.errors import InputError

NOISE = np.random.default_rng(0).standard_normal((8, 550)).astype(np.float32)
SIGNALS = {
    "noise": lambda rng, size: rng.standard_normal(size),
    "few levels": lambda rng, size: rng.integers(0, 4, size),
    "rounded": lambda rng, size: rng.standard_normal(size).round(2),
    "rare impacts": lambda rng, size: rng.standard_normal(size) * (rng.random(size) < 0.1),
    "many magnitudes": lambda rng, size: 10 ** rng.uniform(-20, 20, size),
    "sine": lambda rng, size: np.sin(np.arange(math.prod(size)) * np.pi / 4).reshape(size),
}


def compute_naive_distances(windows, lags, pixels):
    if lags is None:
        return abs(windows[:, :, None] - windows[:, None]).reshape(len(windows), -1)
    axes = [windows[:, offset : offset + pixels] for offset in np.cumsum([0, *lags])]
    return np.hstack([abs(first - second) for first, second in combinations(axes, 2)])


def compute_naive_threshold(distances, recurrence_rate):
    return np.sort(distances, axis=None)[math.ceil(recurrence_rate * distances.size) - 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lags", [None, (3,), (1, 4, 2, 6)])
@pytest.mark.parametrize("signal_name", SIGNALS)
def test_thresholds_are_exact_order_statistics(signal_name, lags, dtype):
    rng = np.random.default_rng(0)
    for recurrence_rate in (0.5, 1e-9, 1, *rng.random(5)):
        samples = rng.integers(30, 150)
        windows = SIGNALS[signal_name](rng, (4, samples)).astype(dtype)
        pixels = rng.integers(1, samples - 12)
        distances = compute_naive_distances(windows, lags, pixels)
        settings = {"lags": lags, "shape": (1, pixels), "share": recurrence_rate}
        assert half_black_threshold(windows, **settings) == compute_naive_threshold(distances, recurrence_rate)
        thresholds = window_thresholds(windows, **settings)
        assert thresholds.dtype == dtype
        assert_array_equal(thresholds, [compute_naive_threshold(row, recurrence_rate) for row in distances])


def test_default_shape_includes_all_embedded_points():
    expected = compute_naive_threshold(compute_naive_distances(NOISE, (3, 5), 542), 0.5)
    assert half_black_threshold(NOISE, lags=(3, 5)) == expected


def test_half_black_threshold_matches_gaussian_median_distance():
    assert half_black_threshold(NOISE) == pytest.approx(norm.ppf(0.75) * np.sqrt(2), rel=0.03)


def test_window_thresholds_make_plots_gain_invariant():
    settings = {"lags": (3, 5, 7, 9), "shape": (22, 22)}
    thresholds = window_thresholds(NOISE, **settings)
    images = colour_recurrence(NOISE, threshold=thresholds, **settings)
    assert_array_equal(images.mean(axis=(1, 2)), 5)
    assert_array_equal(window_thresholds(NOISE * 2.0**-40, **settings), thresholds * 2.0**-40)
    rescaled = NOISE.astype(float) * 9.81 + 3
    thresholds = window_thresholds(rescaled, **settings)
    assert_array_equal(colour_recurrence(rescaled, threshold=thresholds, **settings), images)


def test_black_share_equals_mean_of_recurrence_plot():
    thresholds = [0, 2, 0.3, np.inf]
    expected = [recurrence_plot(NOISE, threshold=threshold).mean() for threshold in thresholds]
    assert_allclose(black_share(NOISE, thresholds), expected)


@pytest.mark.parametrize("lags", [None, (2, 3)])
def test_constant_window_gets_zero_threshold_and_fails_pooled_fit(lags):
    assert window_thresholds(np.full((2, 40), 3.0), lags=lags).tolist() == [0, 0]
    with pytest.raises(InputError, match="constant at 3"):
        half_black_threshold(np.full((2, 40), 3.0), lags=lags)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"share": 0}, "not 0"),
        ({"share": 50}, "not 50"),
        ({"lags": (550,)}, "add up to 550"),
        ({"lags": (30,), "shape": (23, 23)}, "needs 559"),
        ({"windows": NOISE[:0]}, "no windows"),
        ({"windows": NOISE * np.nan}, "is nan"),
    ],
)
def test_half_black_threshold_rejects_invalid_arguments(overrides, message):
    with pytest.raises(InputError, match=message):
        half_black_threshold(**{"windows": NOISE, **overrides})
