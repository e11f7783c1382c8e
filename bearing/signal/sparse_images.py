"""Matrix products of line plots, whose consecutive rows differ in only a few pixels.

Updating the product from those differences is far cheaper than a dense product, and is valid for any uint8 image.
"""

import numpy as np
from numba import prange
from numba.cpython.unsafe.numbers import trailing_zeros

from bearing.signal.jit import kernel

PIXELS_PER_WORD = 8
"""Rows are compared this many pixels at a time."""
MAX_CHANGED_FRACTION = 1 / 32


def is_sparse_image(images: np.ndarray) -> bool:
    """Return whether this module supports `images` of shape (n, rows, columns), and would be faster than BLAS."""
    if images.dtype != np.uint8 or images.shape[2] % PIXELS_PER_WORD or not images.flags.c_contiguous:
        return False
    first_image = images[0]
    return np.count_nonzero(first_image[1:] != first_image[:-1]) < MAX_CHANGED_FRACTION * first_image[1:].size


def project_sparse_images(images: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Compute ``(image @ axes).T`` for each image.

    Parameters
    ----------
    images : ndarray of shape (n, rows, columns), uint8
        Contiguous, with a multiple of 8 columns.
    axes : ndarray of shape (columns, components)
        The projection axes.

    Returns
    -------
    ndarray of shape (n, components, rows), float32
    """
    features = np.empty((len(images), axes.shape[1], images.shape[1]), np.float32)
    _project_images(images, images.view(np.uint64), np.ascontiguousarray(axes, np.float64), features)
    return features


def compute_gram_matrix(images: np.ndarray) -> np.ndarray:
    """Compute the exact sum of ``image.T @ image`` over uint8 `images` of shape (n, rows, columns)."""
    unsymmetrized = np.zeros((images.shape[2],) * 2)
    _accumulate_gram_updates(images, unsymmetrized)
    return (unsymmetrized + unsymmetrized.T) / 2


@kernel(parallel=True)
def _project_images(images: np.ndarray, words: np.ndarray, axes: np.ndarray, features: np.ndarray) -> None:
    for index in prange(len(images)):
        _project_image(images[index], words[index], axes, features[index])


@kernel
def _project_image(image: np.ndarray, words: np.ndarray, axes: np.ndarray, features: np.ndarray) -> None:
    total = np.zeros(len(features))
    changed_words = np.empty(words.shape[1], np.uint64)
    for row in range(len(image)):
        # Listing the changed words without a branch keeps the scan at the speed of memory.
        changed_count = np.uint64(0)
        for word in range(words.shape[1]):
            changed_words[changed_count] = word
            changed_count += np.uint64(words[row, word] != (words[row - 1, word] if row else np.uint64(0)))
        for word in changed_words[:changed_count]:
            bits = words[row, word] ^ (words[row - 1, word] if row else np.uint64(0))
            while bits:
                byte_index = trailing_zeros(bits) // np.uint64(8)  # type: ignore[call-arg]
                bits &= ~(np.uint64(0xFF) << np.uint64(8) * byte_index)
                column = np.uint64(PIXELS_PER_WORD) * word + byte_index
                step = np.float64(image[row, column]) - (image[row - 1, column] if row else 0.0)
                for axis in range(len(total)):
                    total[axis] += step * axes[column, axis]
        for axis in range(len(total)):
            features[axis, row] = total[axis]


@kernel
def _accumulate_gram_updates(images: np.ndarray, unsymmetrized: np.ndarray) -> None:
    # a aᵀ − b bᵀ is the symmetric part of (a − b)(a + b)ᵀ, and an update applies to all remaining rows.
    for image in images:
        previous_row = np.zeros_like(image[0])
        for row in range(len(image)):
            pixels = image[row]
            for column in range(len(pixels)):
                if pixels[column] != previous_row[column]:
                    weight = (np.float64(pixels[column]) - previous_row[column]) * (len(image) - row)
                    for other_column in range(len(pixels)):
                        unsymmetrized[column, other_column] += weight * (
                            np.int32(pixels[other_column]) + np.int32(previous_row[other_column])
                        )
            previous_row = pixels
