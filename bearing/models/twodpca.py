"""2DPCA and PCA, each followed by the nearest neighbour."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from bearing.signal.sparse_images import compute_gram_matrix, is_sparse_image, project_sparse_images
from bearing.utils.errors import InputError

GPU_BLOCK_COUNT = 64
GALLERY_CHUNK = 1024
CACHE_PIXELS = 1 << 20
DISTANCE_EXPONENT = 10
"""Class scores fall with this power of the distance. They rank classes, and are not probabilities."""
MAX_PCA_PIXELS = 1 << 29


class NearestNeighbour(nn.Module):
    """Project each row of an image on `axes`, and score each class by its nearest training image.

    2DPCA sums the Euclidean distances of the projected columns. With `flatten`, an image is a single row,
    and the distance is Euclidean: that is PCA.
    """

    axes: torch.Tensor
    centre: torch.Tensor
    gallery: torch.Tensor
    labels: torch.Tensor

    def __init__(
        self,
        classes: int,
        *,
        flatten: bool,
        components: int = 10,
        variance: float | None = None,
        neighbour_fraction: float = 0.0,
    ) -> None:
        super().__init__()
        self.neighbour_fraction = neighbour_fraction
        self.classes, self.flatten, self.components, self.variance = classes, flatten, components, variance
        for name in ("axes", "centre", "gallery", "labels"):
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(_resize_buffers)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.compute_logits(self.project_images(images))

    def compute_logits(self, projections: torch.Tensor) -> torch.Tensor:
        """Map (n, vectors, length) projections to (n, classes) logits."""
        features = projections - self.centre
        # ONNX has no operator for distances, but can take them from matrix products.
        mode = "use_mm_for_euclid_dist" + ("" if torch.compiler.is_exporting() else "_if_necessary")
        if self.neighbour_fraction:
            distances = torch.cdist(features.transpose(0, 1), self.gallery.transpose(0, 1), compute_mode=mode)
            return -DISTANCE_EXPONENT * self._average_nearest(distances.sum(dim=0)).clamp(1e-12, 1e30).log()
        nearest = features.new_full((features.shape[0], self.classes), torch.inf)
        for gallery, labels in zip(self.gallery.split(GALLERY_CHUNK), self.labels.split(GALLERY_CHUNK), strict=True):
            distances = torch.cdist(features.transpose(0, 1), gallery.transpose(0, 1), compute_mode=mode).sum(dim=0)
            nearest = nearest.scatter_reduce(1, labels.expand_as(distances), distances, "amin")
        return -DISTANCE_EXPONENT * nearest.clamp(1e-12, 1e30).log()

    def project_images(self, images: torch.Tensor) -> torch.Tensor:
        """Project images to (n, vectors, length). The distance between two images is summed over the vectors."""
        images = images.flatten(1)[:, None] if self.flatten else images.flatten(1, 2)
        if torch.compiler.is_exporting() or images.requires_grad or not images.is_cpu:
            features = images.float() @ self.axes
        elif _is_sparse_on_cpu(images):
            return torch.from_numpy(project_sparse_images(images.numpy(), self.axes.numpy()))
        else:  # A few images at a time, so that their floats stay in the processor's cache.
            chunks = images.split(max(16, CACHE_PIXELS // images[0].numel()))
            features = torch.cat([chunk.float() @ self.axes for chunk in chunks])
        return features if self.flatten else features.transpose(1, 2)

    def fit_scatter(self, scatter: torch.Tensor) -> None:
        """Set `axes` to the leading eigenvectors of a (width, width) scatter matrix."""
        self.axes = self._compute_leading_eigenvectors(scatter).float().to(self.axes.device)

    def fit_pca(self, images: torch.Tensor) -> None:
        """Set `axes` to the principal components of the flattened images."""
        centred = images.flatten(1).to(get_float64_device(images.device)).double()
        centred -= centred.mean(dim=0)
        if len(centred) >= centred.shape[1]:
            self.fit_scatter(centred.T @ centred)
        else:  # The small Gram matrix has the same eigenvalues.
            axes = centred.T @ self._compute_leading_eigenvectors(centred @ centred.T)
            self.axes = nn.functional.normalize(axes, dim=0).float().to(self.axes.device)

    def fit_gallery(self, batches: Iterable[Any]) -> None:
        """Store the projection and the label of every image in the `(images, labels)` batches."""
        features, labels = zip(*((self.project_images(images), labels) for images, labels in batches), strict=True)
        gallery = torch.cat(features)
        # Distances come from dot products, which lose digits far from the origin.
        self.centre = gallery.mean(dim=0)
        self.gallery, self.labels = gallery - self.centre, torch.cat(labels)

    def _average_nearest(self, distances: torch.Tensor) -> torch.Tensor:
        """Reduce (n, gallery) distances to (n, classes) means over the nearest `neighbour_fraction` of each class."""
        membership = (self.labels[:, None] == torch.arange(self.classes, device=distances.device)).float()
        counts = (self.neighbour_fraction * membership.sum(dim=0)).floor().clamp_min(1)
        distances, order = distances.sort(dim=1)
        weights = membership[order] * (membership[order].cumsum(dim=1) <= counts)
        return (distances[..., None] * weights).sum(dim=1) / counts

    def _compute_leading_eigenvectors(self, matrix: torch.Tensor) -> torch.Tensor:
        matrix = matrix.double()  # With few images the matrix lacks rank, and float32 may not converge.
        if self.variance is None and matrix.is_cpu:
            values, vectors = _compute_largest_eigenpairs(matrix, self.components)
        else:
            values, vectors = (part.flip(-1) for part in torch.linalg.eigh(matrix))
        count = self.components
        if self.variance is not None:
            count = int((values.cumsum(0) < self.variance * values.sum()).sum()) + 1
        rank = int((values > 1e-10 * values[0].abs()).sum())
        return vectors[:, : max(1, min(count, rank))].contiguous()


class ScatterAccumulator:
    """Sums from which the image scatter matrix follows, gathered batch by batch.

    For integer images they are exact, so neither the order of the batches nor their sharding
    between processes changes the result.
    """

    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        channels, height, width = shape
        self.count, self.total, self.products = (
            torch.zeros(size, dtype=torch.float64, device=get_float64_device(device))
            for size in ((), (channels * height, width), (width, width))
        )

    def add_images(self, images: torch.Tensor) -> None:
        """Accumulate (n, channels, height, width) images."""
        images = images.flatten(1, 2).to(self.count.device)
        self.count += len(images)
        self.total += images.sum(dim=0, dtype=torch.float64 if images.is_floating_point() else torch.int32)
        if _is_sparse_on_cpu(images):
            self.products += torch.from_numpy(compute_gram_matrix(images.numpy()))
        else:
            # The product has too few tiles to fill a GPU, unless its long inner dimension is split.
            block_count = 1 if images.is_cpu else math.gcd(len(images) * images.shape[1], GPU_BLOCK_COUNT)
            blocks = images.reshape(block_count, -1, images.shape[2]).double()
            self.products += (blocks.mT @ blocks).sum(dim=0)

    def compute_matrix(self) -> torch.Tensor:
        """Return the (width, width) image scatter matrix."""
        return (self.products - self.total.T @ self.total / self.count) / self.count


def get_float64_device(device: torch.device) -> torch.device:
    """Return `device`, or the CPU for Apple's GPUs, which have no float64."""
    return torch.device("cpu") if str(device).startswith("mps") else device


def require_pca_size(count: int, pixels: int) -> None:
    """Refuse `count` images of `pixels` pixels if PCA could not hold them in memory."""
    if count * pixels > MAX_PCA_PIXELS or min(count, pixels) > 8192:
        raise InputError(
            f"model=pca holds all training images at once, and {count} of {pixels} pixels are too many. "
            "Use model=twodpca, a smaller image.shape, or split.shots."
        )


def _compute_largest_eigenpairs(matrix: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the largest first. SciPy finds a few in a third of the time that torch takes to find all."""
    from scipy.linalg import eigh

    # OpenBLAS's threads would spin, and slow down torch's.
    with _get_thread_controller().limit(limits=1, user_api="blas"):
        pairs = eigh(matrix.numpy(), subset_by_index=(max(0, len(matrix) - count), len(matrix) - 1))
    values, vectors = (torch.from_numpy(part).flip(-1) for part in pairs)
    return values, vectors


@cache
def _get_thread_controller() -> ThreadpoolController:
    return ThreadpoolController()


def _is_sparse_on_cpu(images: torch.Tensor) -> bool:
    return images.is_cpu and is_sparse_image(images.numpy())


def _resize_buffers(module: nn.Module, state: dict[str, torch.Tensor], prefix: str, *_: Any) -> None:
    for name, buffer in list(module.named_buffers()):
        if prefix + name in state:
            setattr(module, name, torch.empty_like(state[prefix + name], device=buffer.device))
