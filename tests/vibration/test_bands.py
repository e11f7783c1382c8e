import numpy as np
import pytest

from bearing.vibration.bands import compute_band_power, smooth_rows


@pytest.mark.parametrize("seed", range(3))
def test_band_powers_sum_to_total_power(seed):
    generator = np.random.default_rng(seed)
    transforms = generator.normal(size=(2, 100)).astype(np.float32).view(np.complex64)
    edges = np.concatenate([[-0.5], np.sort(generator.uniform(0, 60, 9)), [70]])
    assert compute_band_power(transforms, edges, 1) @ np.diff(edges) == pytest.approx(
        (abs(transforms) ** 2).sum(1), rel=1e-5
    )


@pytest.mark.parametrize("width", [0.6, 4.0, 14.0])
def test_smooth_rows_is_weighted_mean_up_to_the_edges(width):
    rows = np.random.default_rng(0).standard_normal((3, 60))
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(60), np.arange(60)) / width) ** 2)
    np.testing.assert_allclose(smooth_rows(rows, width), rows @ weights / weights.sum(axis=0), atol=1e-5)
