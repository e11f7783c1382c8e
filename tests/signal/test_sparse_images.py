import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bearing.signal.sparse_images import compute_gram_matrix, is_sparse_image, project_sparse_images
from bearing.signal.spectrum import draw_spectrum


def create_images(seed):
    """Create line plots for an even seed, and dense noise for an odd one."""
    generator = np.random.default_rng(seed)
    count, rows, word_count = generator.integers(1, 20, 3)
    if seed % 2:
        return generator.integers(0, 256, (count, rows, 8 * word_count), np.uint8)
    return draw_spectrum(generator.random((count, 30)), shape=(20 * rows, 8 * word_count), filled=seed % 4)


@pytest.mark.parametrize("seed", range(12))
def test_sparse_products_match_dense_products(seed):
    images = create_images(seed)
    axes = np.random.default_rng(seed).standard_normal((images.shape[2], 1 + seed))
    assert_allclose(project_sparse_images(images, axes), (images @ axes).mT, rtol=1e-6, atol=1e-6)
    rows = np.concatenate(images).astype(float)
    assert_array_equal(compute_gram_matrix(images), rows.T @ rows)


def test_is_sparse_image_requires_contiguous_uint8_line_plots():
    heights = np.random.default_rng(0).random((2, 100))
    plots = draw_spectrum(heights, shape=(420, 560))
    assert is_sparse_image(plots)
    for other in (
        draw_spectrum(heights, shape=(420, 561)),
        plots.astype(np.float32),
        plots[:, :, ::2],
        create_images(1),
    ):
        assert not is_sparse_image(other)
