import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import odeint

from bearing.signal.embedding import embedding_dimension, false_neighbours
from bearing.utils.errors import InputError

NOISE = np.random.default_rng(0).standard_normal(4500)


def simulate_henon(sample_count):
    values = [0.1, 0.1]
    while len(values) < sample_count + 100:
        values.append(1 - 1.4 * values[-1] ** 2 + 0.3 * values[-2])
    return np.array(values[100:])


def simulate_lorenz(sample_count):
    def compute_derivative(state, _):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    return odeint(compute_derivative, [1, 1, 20], np.arange(sample_count + 500) * 0.02)[500:, 0]


def classify_neighbours_naively(window, lag, dimension, separation):
    points = np.lib.stride_tricks.sliding_window_view(window, dimension * lag + 1)[:, ::lag]
    for index, point in enumerate(points):
        distances = np.linalg.norm(points[:, :-1] - point[:-1], axis=1)
        distances[(distances == 0) | (abs(np.arange(len(points)) - index) <= separation)] = np.inf
        step = points[distances.argmin()] - point
        yield abs(step[-1]) > 10 * distances.min() or np.linalg.norm(step) > 2 * window.std()


@pytest.mark.parametrize("seed", range(8))
def test_false_neighbours_matches_naive_search(seed):
    rng = np.random.default_rng(seed)
    windows = 5 * rng.standard_normal((rng.integers(1, 4), rng.integers(70, 130)))
    # Integers give identical points and tied neighbours.
    windows = (windows.round() if seed % 4 < 2 else windows).astype(np.float32 if seed % 2 else np.float64)
    lag, separation = rng.integers(1, 6), rng.integers(0, 12)
    expected = [
        np.mean(
            [
                is_false
                for window in windows
                for is_false in classify_neighbours_naively(window, lag, dimension, separation)
            ]
        )
        for dimension in range(1, 6)
    ]
    assert_allclose(false_neighbours(windows, lag=lag, max_dimension=5, separation=separation), expected)


def test_false_neighbours_ratio_criterion_matches_neurokit():
    import neurokit2

    signal = np.convolve(NOISE, np.hanning(12), "valid")
    _, reference = neurokit2.complexity_dimension(signal, delay=3, dimension_max=4, method="fnn")
    assert_allclose(false_neighbours(signal, lag=3, max_dimension=4, size_tolerance=np.inf), reference["f1"])


def test_embedding_dimension_matches_known_systems():
    assert embedding_dimension(simulate_henon(2000), lag=1) == 2
    assert embedding_dimension(simulate_lorenz(4000), lag=5) == 3
    assert embedding_dimension(np.sin(0.2 * np.arange(1000)), lag=8) == 2


def test_embedding_dimension_is_invariant_to_gain_and_offset():
    assert embedding_dimension(9.81 * simulate_henon(4000).reshape(8, 500) + 100, lag=1) == 2


def test_embedding_dimension_selects_plateau_for_noise():
    fractions = false_neighbours(NOISE[:2000], lag=1)
    dimension = embedding_dimension(NOISE[:2000], lag=1)
    assert fractions.min() > 0.1
    assert 3 < dimension <= fractions.argmin() + 1


def test_false_neighbours_subsampling_approximates_full_result():
    expected = false_neighbours(NOISE, lag=1, max_dimension=4)
    assert_allclose(false_neighbours(NOISE, lag=1, max_dimension=4, max_points=1000), expected, atol=0.04)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"signal": np.ones(200)}, "constant at 1"),
        ({"signal": np.r_[np.zeros(199), 1]}, "nearly constant"),
        ({"signal": NOISE.reshape(3, 3, -1)}, r"\(3, 3, 500\)"),
        ({"lag": 450}, "needs 4512 samples"),
        ({"lag": 0}, "lag must be at least 1"),
        ({"ratio_tolerance": -1}, "not -1"),
    ],
)
def test_false_neighbours_rejects_invalid_arguments(overrides, message):
    with pytest.raises(InputError, match=message):
        false_neighbours(**{"signal": NOISE, "lag": 1, **overrides})
