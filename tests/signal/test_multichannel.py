import math
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bearing.signal.multichannel import (
    compute_cross_colour_recurrence,
    compute_cross_recurrence,
    compute_joint_colour_recurrence,
    compute_joint_recurrence,
)
from bearing.signal.thresholds import compute_cross_thresholds
from bearing.utils.errors import InputError

NOISE = np.random.default_rng(0).standard_normal((4, 3, 60))


@pytest.fixture(params=range(8))
def case(request):
    """Windows of shape (n, channels, samples) with tied distances, their thresholds, lags and a plot shape."""
    rng = np.random.default_rng(request.param)
    lags, shape = rng.integers(1, 9, rng.integers(1, 5)).tolist(), rng.integers(1, 12, 2).tolist()
    size = rng.integers(1, 5), rng.integers(2, 5), sum(lags) + math.prod(shape) + rng.integers(3)
    dtype = np.float32 if request.param % 2 else np.float64
    windows, thresholds = rng.standard_normal(size).round(1), rng.uniform(0, 2, size[:2]).round(1)
    return windows.astype(dtype), thresholds.astype(dtype), lags, shape


def compute_matrix_distances(first, second, lag):
    return abs(first[..., : first.shape[-1] - lag, None] - second[..., None, lag:])


def compute_plane_distances(first, second, lags, shape):
    points = np.arange(math.prod(shape)).reshape(shape)
    pairs = combinations(np.cumsum([0, *lags]), 2)
    return np.stack([abs(first[..., points + earlier] - second[..., points + later]) for earlier, later in pairs], -3)


def test_cross_and_joint_matrices_match_definition(case):
    windows, thresholds, lags, _ = case
    first, second = windows[:, 0], windows[:, 1]
    for lag in (0, lags[0]):
        expected = compute_matrix_distances(first, second, lag) <= thresholds[:, 0, None, None]
        assert_array_equal(compute_cross_recurrence(first, second, threshold=thresholds[:, 0], lag=lag), expected)
        expected = (compute_matrix_distances(windows, windows, lag) <= thresholds[..., None, None]).all(axis=1)
        assert_array_equal(compute_joint_recurrence(windows, threshold=thresholds, lag=lag), expected)


def test_cross_and_joint_colour_plots_match_definition(case):
    windows, thresholds, lags, shape = case
    first, second = windows[:, 0], windows[:, 1]
    cross = compute_plane_distances(first, second, lags, shape) <= thresholds[:, 0, None, None, None]
    joint = (compute_plane_distances(windows, windows, lags, shape) <= thresholds[..., None, None, None]).all(axis=1)
    planes = list(range(cross.shape[1]))
    groups = [planes[::-2], planes, [0]]
    for function, arrays, threshold, is_recurrent in (
        (compute_cross_colour_recurrence, (first, second), thresholds[:, 0], cross),
        (compute_joint_colour_recurrence, (windows,), thresholds, joint),
    ):
        settings = {"lags": lags, "threshold": threshold, "shape": shape}
        assert_array_equal(function(*arrays, **settings), is_recurrent.sum(axis=1))
        expected = np.stack([is_recurrent[:, group].sum(axis=1) for group in groups], axis=1)
        assert_array_equal(function(*arrays, **settings, groups=groups), expected)


@pytest.mark.parametrize("recurrence_rate", [0.1, 0.5, 1])
def test_cross_thresholds_are_exact_order_statistics(case, recurrence_rate):
    windows, _, lags, shape = case
    first, second = windows[:, 0], windows[:, 1]
    for settings, distances in (
        ({}, compute_matrix_distances(first, second, 0)),
        ({"lags": lags, "shape": shape}, compute_plane_distances(first, second, lags, shape)),
    ):
        distances = np.sort(distances.reshape(len(windows), -1))
        expected = distances[:, math.ceil(recurrence_rate * distances.shape[1]) - 1]
        assert_array_equal(compute_cross_thresholds(first, second, share=recurrence_rate, **settings), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compute_cross_recurrence(NOISE[0], NOISE[0, :2], threshold=1), "same shape"),
        (lambda: compute_cross_recurrence(NOISE[0], NOISE[0] * np.nan, threshold=1), r"second\[0, 0\] is nan"),
        (lambda: compute_joint_recurrence(NOISE[0], threshold=1), r"\(n, channels, samples\)"),
        (lambda: compute_joint_recurrence(NOISE, threshold=[1, 2]), "must broadcast"),
        (lambda: compute_joint_recurrence(NOISE, threshold=-1), "not -1"),
        (lambda: compute_joint_recurrence(NOISE, threshold=1, lag=60), "lag is 60"),
        (lambda: compute_joint_colour_recurrence(NOISE, lags=[5], threshold=1, shape=(8, 8)), "needs 69 samples"),
        (lambda: compute_joint_colour_recurrence(NOISE, lags=[5], threshold=1, shape=(2, 2), groups=[[1]]), "no plane"),
    ],
)
def test_multichannel_plots_reject_invalid_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()
