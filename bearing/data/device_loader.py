"""A data loader that keeps the signals on the training device, and cuts, augments and transforms windows there."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from bearing.data.datasets import AugmentationParameters, AugmentedImageDataset, Batch
from bearing.data.samplers import BalancedBatchSampler, BatchRequest, SequentialBatchSampler
from bearing.transforms import functional

MEMORY_FRACTION = 0.25
"""The fraction of a GPU's free memory that one split's signals and images may take."""
CPU_MEMORY_BYTES = 1 << 31
CHUNK_PIXELS = {"cuda": 1 << 27, "cpu": 1 << 21}
"""Pixels that are rendered at once. A GPU's time goes into kernel launches, so it renders many batches together."""


class DeviceImages:
    """Render the images of `dataset` on `device`, from the same random draws as on the CPU.

    Images without augmentation are rendered once, and stay on the device.
    """

    def __init__(self, dataset: AugmentedImageDataset, image_shape: Sequence[int], device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self.window_length = dataset.windows.indexes[0].length
        self.pixel_count = math.prod(image_shape)
        # A recurrence image of any shape compares about ten pairs of samples for each sample of its window.
        work_per_window = max(self.pixel_count, 10 * self.window_length)
        self.chunk_size = max(1, CHUNK_PIXELS.get(device.type, CHUNK_PIXELS["cpu"]) // work_per_window)
        self._spans = [index.span for index in dataset.windows.indexes]
        lengths = np.array([span.stop - span.start for span in self._spans])
        self._sample_count = int(lengths.sum())
        self._offsets = lengths.cumsum() - lengths - [span.start for span in self._spans]

    def fits_in_memory(self) -> bool:
        """Whether the signals, and any images that stay on the device, leave room for training."""
        is_cuda = self.device.type == "cuda"
        available = MEMORY_FRACTION * torch.cuda.mem_get_info(self.device)[0] if is_cuda else CPU_MEMORY_BYTES
        self.chunk_size = max(1, min(self.chunk_size, int(available / 16 / self.pixel_count)))
        image_count = 0 if self.dataset.augmentation.is_active else len(self.dataset)
        return 4 * (self._sample_count + image_count * self.pixel_count) <= available

    def load_batches(self, requests: Sequence[BatchRequest]) -> Iterator[Batch]:
        """Yield a batch for each request, all of which are uploaded and rendered together."""
        columns = [self._upload_arrays(parts) for parts in zip(*map(self.dataset.get_columns, requests), strict=True)]
        indices = np.concatenate([request.indices for request in requests])
        if self.dataset.augmentation.is_active:
            images = self._render_images(requests)
        elif (np.diff(indices) == 1).all():
            images = self._static_images[indices[0] : indices[-1] + 1]
        else:
            images = self._static_images[columns[-1]]
        sizes = [len(request.indices) for request in requests]
        for request, *tensors in zip(requests, *(tensor.split(sizes) for tensor in (images, *columns)), strict=True):
            yield Batch(*tensors, is_padding=request.padding)  # type: ignore[misc]

    @cached_property
    def _samples(self) -> Tensor:
        return self._upload_arrays([span.signal.samples[span.start : span.stop] for span in self._spans])

    @cached_property
    def _static_images(self) -> Tensor:
        requests = SequentialBatchSampler(len(self.dataset), batch_size=self.chunk_size)
        return torch.cat([self._render_images([request]) for request in requests])

    def _upload_arrays(self, arrays: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays)).to(self.device, non_blocking=True)

    def _render_images(self, requests: Sequence[BatchRequest]) -> Tensor:
        dataset, length = self.dataset, self.window_length
        draws = [dataset.sample_parameters(indices, np.random.default_rng(seed)) for indices, seed, _ in requests]
        parameters = AugmentationParameters(*map(np.concatenate, zip(*draws, strict=True)))
        offsets = self._offsets[parameters.recording_indices]
        starts = self._upload_arrays([parameters.starts + offsets])
        if dataset.augmentation.speed:
            bounds = self._upload_arrays(
                [np.stack([parameters.span_starts, parameters.span_stops], 1) + offsets[:, None]]
            )
            speeds = self._upload_arrays([parameters.speeds])
            windows = functional.resample_windows(self._samples, starts, speeds, bounds, length)
        else:
            windows = self._samples.unfold(0, length, 1)[starts]
        if dataset.augmentation.rotate:
            windows = functional.rotate_windows(windows, self._upload_arrays([parameters.shifts]))
        if dataset.augmentation.noise_share:
            gains, noise_starts = (
                self._upload_arrays([parameters.noise_gains]),
                self._upload_arrays([parameters.noise_starts]),
            )
            windows = functional.add_noise(windows, gains, noise_starts)
        with torch.autocast(self.device.type, enabled=False):
            return functional.render_images(dataset.transform, windows)


class DeviceLoader:
    """An iterable of the batches that `sampler` asks for. Lightning sets the epoch of its `sampler`."""

    batch_sampler = None

    def __init__(self, images: DeviceImages, sampler: BalancedBatchSampler | SequentialBatchSampler) -> None:
        self.images, self.dataset, self.sampler = images, images.dataset, sampler

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Batch]:
        for requests in batched(self.sampler, max(1, self.images.chunk_size // self.sampler.batch_size)):
            yield from self.images.load_batches(requests)
