from itertools import groupby

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.stats import entropy

from bearing.signal.rqa import compute_rqa
from bearing.utils.errors import InputError

NOISE = np.random.default_rng(0).standard_normal((3, 60))
SETTINGS = {"dimension": 3, "lag": 2, "threshold": 1.5}


def compute_distance_matrix(window, dimension, lag):
    points = sliding_window_view(window, (dimension - 1) * lag + 1)[:, ::lag]
    return np.sqrt(sum(np.square(axis[:, None] - axis) for axis in points.T))


def list_run_lengths(sequences):
    return np.array([len(list(run)) for sequence in sequences for value, run in groupby(sequence) if value], int)


def compute_naive_rqa(matrix, min_length):
    diagonal = list_run_lengths(matrix.diagonal(offset) for offset in range(-len(matrix), len(matrix)) if offset)
    vertical = list_run_lengths(matrix.T)
    diagonal_lines, vertical_lines = diagonal[diagonal >= min_length], vertical[vertical >= min_length]
    return {
        "recurrence_rate": matrix.mean(),
        "determinism": diagonal_lines.sum() / diagonal.sum() if len(diagonal) else 0,
        "laminarity": vertical_lines.sum() / matrix.sum(),
        "mean_diagonal_length": diagonal_lines.mean() if len(diagonal_lines) else 0,
        "max_diagonal_length": diagonal.max(initial=0),
        "diagonal_entropy": entropy(np.bincount(diagonal_lines)) if len(diagonal_lines) else 0,
        "trapping_time": vertical_lines.mean() if len(vertical_lines) else 0,
    }


@pytest.mark.parametrize("seed", range(40))
def test_compute_rqa_matches_naive_implementation(seed):
    rng = np.random.default_rng(seed)
    dimension, lag, min_length = rng.integers(1, 6, 3)
    windows = rng.standard_normal((4, (dimension - 1) * lag + (1 + seed if seed < 3 else rng.integers(4, 150))))
    if seed % 3:  # Random walks have long vertical lines, and rounding gives tied distances.
        windows = windows.cumsum(axis=1).round(seed % 3)
    windows = windows.astype(np.float32 if seed % 2 else np.float64)
    distances = np.array([compute_distance_matrix(window, dimension, lag) for window in windows])
    # Each threshold equals a distance, which tests the inclusive comparison.
    thresholds = [
        np.quantile(matrix, rate, method="lower") for matrix, rate in zip(distances, (0, 0.1, 0.6, 1), strict=True)
    ]
    measures = compute_rqa(windows, dimension=dimension, lag=lag, threshold=thresholds, min_line_length=min_length)
    for index, threshold in enumerate(thresholds):
        actual = {name: values[index] for name, values in measures._asdict().items()}
        assert actual == pytest.approx(compute_naive_rqa(distances[index] <= threshold, min_length))


def test_compute_rqa_separates_sine_from_noise():
    windows = [np.sqrt(2) * np.sin(2 * np.pi * np.arange(1010) / 20), np.random.default_rng(0).standard_normal(1010)]
    measures = compute_rqa(windows, dimension=3, lag=5, threshold=0.3)
    assert_allclose(measures.determinism, [1, 0], atol=0.02)
    assert measures.max_diagonal_length[0] == 1000 - 20
    assert measures.max_diagonal_length.dtype == np.int64


def test_compute_rqa_counts_more_points_than_int32_holds():
    measures = compute_rqa(np.zeros((1, 47_000), np.float32), dimension=1, lag=1, threshold=0)
    assert (measures.recurrence_rate, measures.laminarity, measures.trapping_time) == (1, 1, 47_000)


def test_compute_rqa_accepts_empty_batch():
    assert all(values.shape == (0,) for values in compute_rqa(NOISE[:0], **SETTINGS))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"windows": NOISE[0]}, r"shape is \(60,\)"),
        ({"windows": NOISE * np.nan}, "is nan"),
        ({"lag": 30}, "needs 61 samples"),
        ({"lag": 0}, "lag must be at least 1"),
        ({"dimension": 2.5}, "dimension must be an integer"),
        ({"threshold": -1}, "not -1"),
        ({"min_line_length": 0}, "min_line_length must be at least 1"),
    ],
)
def test_compute_rqa_rejects_invalid_arguments(overrides, message):
    with pytest.raises(InputError, match=message):
        compute_rqa(**{"windows": NOISE, **SETTINGS, **overrides})
