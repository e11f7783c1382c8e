from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import pmean

from bearing.signal.recurrence import (
    colour_recurrence,
    mean_distances,
    mean_recurrence,
    plane_lags,
    recurrence_plot,
)
from bearing.utils.errors import InputError

SEEDS = range(12)
NOISE = np.random.default_rng(0).standard_normal((3, 60))
SETTINGS = {"lags": (2, 3), "threshold": 0.5, "shape": (5, 7)}


def create_random_case(seed):
    """Windows in either precision, some rounded so that distances fall exactly on the threshold."""
    rng = np.random.default_rng(seed)
    lags = rng.integers(1, 9, rng.choice([1, 2, 4])).tolist()
    shape = rng.integers(1, 20, 2).tolist()
    windows = rng.standard_normal((rng.integers(1, 5), sum(lags) + shape[0] * shape[1] + rng.integers(3)))
    thresholds = rng.uniform(0, 2, len(windows))
    if seed % 3 == 0:
        windows, thresholds = windows.round(1), thresholds.round(1)
    dtype = np.float32 if seed % 2 else np.float64
    return windows.astype(dtype), lags, shape, thresholds.astype(dtype)


def compute_naive_distances(windows, lags, shape):
    axes = list(combinations(np.cumsum([0, *lags]), 2))
    distances = np.empty((len(windows), len(axes), *shape), windows.dtype)
    for plane, (first, second) in enumerate(axes):
        for row, column in np.ndindex(*shape):
            point = row * shape[1] + column
            distances[:, plane, row, column] = abs(windows[:, point + first] - windows[:, point + second])
    return distances


@pytest.mark.parametrize("seed", SEEDS)
def test_recurrence_plot_matches_definition(seed):
    windows, lags, _, thresholds = create_random_case(seed)
    for lag in (0, lags[0]):
        row_samples, column_samples = windows[:, : windows.shape[1] - lag, None], windows[:, None, lag:]
        plots = recurrence_plot(windows, threshold=thresholds, lag=lag)
        assert plots.dtype == np.uint8
        assert_array_equal(plots, abs(row_samples - column_samples) <= thresholds[:, None, None])


def test_recurrence_plot_matches_pyts(monkeypatch):
    # Otherwise pyts compiles all of its kernels on import, which takes longer than all these tests.
    with monkeypatch.context() as patch:
        patch.setattr("numba.core.config.DISABLE_JIT", True)
        from pyts.image import RecurrencePlot

    assert_array_equal(recurrence_plot(NOISE, threshold=0.7), RecurrencePlot(threshold=0.7).transform(NOISE))


@pytest.mark.parametrize("seed", SEEDS)
def test_colour_recurrence_counts_recurrent_planes_per_group(seed):
    windows, lags, shape, thresholds = create_random_case(seed)
    is_recurrent = compute_naive_distances(windows, lags, shape) <= thresholds[:, None, None, None]
    settings = {"lags": lags, "threshold": thresholds, "shape": shape}
    counts = colour_recurrence(windows, **settings)
    assert counts.dtype == np.uint8
    assert_array_equal(counts, is_recurrent.sum(axis=1))

    planes = list(range(is_recurrent.shape[1]))
    groups = [planes, planes[::-2], *([plane] for plane in planes)]
    expected = np.stack([is_recurrent[:, group].sum(axis=1) for group in groups], axis=1)
    assert_array_equal(colour_recurrence(windows, **settings, groups=groups), expected)


@pytest.mark.parametrize(("axes", "pixels", "dtype"), [(3, 31, "f4"), (3, 32, "f8"), (3, 33, "f4"), (9, 130, "f4")])
def test_colour_recurrence_is_exact_across_block_boundaries(axes, pixels, dtype):
    rng = np.random.default_rng(axes)
    lags = rng.integers(1, 5, axes - 1).tolist()
    windows = rng.standard_normal((19, sum(lags) + pixels)).round(1).astype(dtype)
    thresholds = np.resize([0.5, 0, -0.0, np.inf, 1.2], 19).astype(dtype)
    is_recurrent = compute_naive_distances(windows, lags, (1, pixels)) <= thresholds[:, None, None, None]
    groups = [rng.permutation(is_recurrent.shape[1])[:size].tolist() for size in (1, 2, 17, 36)]
    counts = colour_recurrence(windows, lags=lags, threshold=thresholds, shape=(1, pixels), groups=groups)
    assert_array_equal(counts, np.stack([is_recurrent[:, group].sum(axis=1) for group in groups], axis=1))


@pytest.mark.parametrize("nan_index", [(0, 0), (9, 70), (18, 149)])
def test_colour_recurrence_rejects_nan_and_accepts_float_max(nan_index):
    windows = np.full((19, 150), np.finfo(np.float32).max)
    settings = {"lags": (2, 3), "threshold": 0.5, "shape": (8, 9)}
    assert (colour_recurrence(windows, **settings) == 3).all()
    windows = np.zeros_like(windows)
    windows[nan_index] = np.nan
    with pytest.raises(InputError, match="NaN"):
        colour_recurrence(windows, **settings)


def test_sine_recurs_in_planes_whose_lag_is_its_period():
    sine = np.sin(2 * np.pi * np.arange(200) / 20 + 0.1)[None]
    assert plane_lags((7, 13, 7)) == [7, 20, 27, 13, 20, 7]
    groups = [[plane] for plane in range(6)]
    planes = colour_recurrence(sine, lags=(7, 13, 7), threshold=1e-6, shape=(1, 160), groups=groups)
    assert planes[0].mean(axis=(1, 2)).tolist() == [0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("power", [-3.5, -1, 0, 0.5, 1, 2])
@pytest.mark.parametrize("seed", range(6))
def test_mean_distances_matches_scipy(seed, power):
    windows, lags, shape, thresholds = create_random_case(seed)
    with np.errstate(divide="ignore"):
        expected = pmean(compute_naive_distances(windows, lags, shape).astype(float), power, axis=1)
    means = mean_distances(windows, lags=lags, shape=shape, power=power)
    assert means.dtype == windows.dtype
    assert_allclose(means, expected, rtol=1e-6)
    plots = mean_recurrence(windows, lags=lags, shape=shape, power=power, threshold=thresholds)
    assert plots.dtype == np.uint8
    assert_array_equal(plots, means <= thresholds[:, None, None])


@pytest.mark.parametrize(("power", "limit"), [(1e4, np.max), (np.inf, np.max), (-np.inf, np.min)])
def test_mean_distances_does_not_overflow_at_extreme_powers(power, limit):
    means = mean_distances(NOISE * 1e3, lags=(2, 3), shape=(5, 7), power=power)
    assert_allclose(means, limit(compute_naive_distances(NOISE * 1e3, (2, 3), (5, 7)), axis=1), rtol=1e-3)


def test_colour_recurrence_accepts_any_array_like():
    integers = (NOISE * 1e4).astype(np.int16)
    settings = {**SETTINGS, "threshold": 9000}
    expected = colour_recurrence(integers.astype(float), **settings)
    read_only = integers.astype(float)
    read_only.setflags(write=False)
    for windows in (
        integers,
        integers.tolist(),
        read_only,
        np.asfortranarray(read_only),
        read_only.repeat(2, 1)[:, ::2],
        read_only.astype(">f4"),
    ):
        assert_array_equal(colour_recurrence(windows, **settings), expected)


def test_colour_recurrence_leaves_input_writable():
    windows = NOISE.copy()
    colour_recurrence(windows, **SETTINGS)
    assert windows.flags.writeable


def test_empty_batch_gives_empty_plots():
    assert colour_recurrence(NOISE[:0], **SETTINGS).shape == (0, 5, 7)
    assert recurrence_plot(NOISE[:0], threshold=1, lag=2).shape == (0, 58, 58)


@pytest.mark.parametrize("groups", [None, [[0]]])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_colour_recurrence_reports_index_of_nonfinite_sample(value, groups):
    windows = NOISE.copy()
    windows[2, 59] = value
    with pytest.raises(InputError, match=rf"windows\[2, 59\] is {value}"):
        colour_recurrence(windows, **SETTINGS, groups=groups)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"windows": NOISE[0]}, r"shape is \(60,\)"),
        ({"windows": NOISE * 1j}, "complex"),
        ({"windows": [[1, 2], [3]]}, "one length"),
        ({"lags": (30, 30)}, "add up to 60"),
        ({"lags": (2, 0)}, r"not \(2, 0\)"),
        ({"lags": (1.5,)}, "1.5"),
        ({"lags": ()}, "lags must"),
        ({"lags": [1] * 23}, "276 planes"),
        ({"shape": (7, 8)}, "needs 61 samples"),
        ({"shape": (2, 2, 2)}, "height, width"),
        ({"threshold": -0.5}, "not -0.5"),
        ({"threshold": np.nan}, "not nan"),
        ({"threshold": "median"}, "median"),
        ({"threshold": [1, 2]}, "each of the 3 windows"),
        ({"groups": [[3]]}, "no plane 3"),
        ({"groups": [[-1]]}, "not -1"),
        ({"groups": [[]]}, r"not \[\]"),
        ({"groups": [[1, 1]]}, "different planes"),
        ({"groups": [0, 1]}, "list of lists"),
    ],
)
def test_colour_recurrence_rejects_invalid_arguments(overrides, message):
    with pytest.raises(InputError, match=message):
        colour_recurrence(**{"windows": NOISE, **SETTINGS, **overrides})


def test_invalid_lag_and_power_are_rejected():
    with pytest.raises(InputError, match="lag is 60"):
        recurrence_plot(NOISE, threshold=1, lag=60)
    with pytest.raises(InputError, match="not -1"):
        recurrence_plot(NOISE, threshold=1, lag=-1)
    with pytest.raises(InputError, match="power must be a number, not nan"):
        mean_recurrence(NOISE, **SETTINGS, power=np.nan)
