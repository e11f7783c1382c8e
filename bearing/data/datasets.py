"""Torch datasets of images. Each gives `(image, label)` for an index, and a whole `Batch` for a `BatchRequest`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from bearing.config.schema import AugmentConfig
from bearing.data.cache import ArrayCache, CachedArray
from bearing.data.samplers import BatchRequest
from bearing.data.windows import WindowIndex, WindowSet
from bearing.datasets.entries import format_value
from bearing.transforms import ImageMaker, get_transform_state
from bearing.transforms.augmentation import add_stored_noise, get_stored_noise, resample_window
from bearing.transforms.registry import compute_plugin_digests
from bearing.transforms.windowing import get_rpm
from bearing.utils.console import create_progress_bar
from bearing.utils.errors import InputError
from bearing.utils.memory import raise_mmap_threshold

CHUNK_BYTES = 1 << 25
MAX_OPEN_RECORDINGS = 64
PADDING = -1
"""The label of a window that only keeps the processes synchronized."""
DOMAIN_COLUMN = "domain"


@dataclass
class Batch:
    """A batch of n windows. It unpacks and indexes as `(images, labels)`.

    Attributes
    ----------
    images : Tensor, shape (n, image_channels, height, width)
        As the transform renders them, usually uint8.
    labels : Tensor, shape (n,)
        Indices into the DataModule's `classes`.
    rpm : Tensor, shape (n,)
        The nominal shaft speed, or NaN where it is unknown.
    domain : Tensor, shape (n,)
        Indices into the DataModule's `domains`.
    indices : Tensor, shape (n,)
        Each window's index in its dataset.
    is_padding : bool
        Whether the batch only keeps the processes synchronized.
    """

    images: Tensor
    labels: Tensor
    rpm: Tensor
    domain: Tensor
    indices: Tensor
    is_padding: bool = False

    def __getitem__(self, index: Any) -> Any:
        return (self.images, self.labels)[index]

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.images, self.labels))

    def __len__(self) -> int:
        return 2

    def to(self, device: torch.device, **options: Any) -> "Batch":
        return self if self.images.device == device else self._map_tensors(lambda tensor: tensor.to(device, **options))

    def pin_memory(self) -> "Batch":
        return self._map_tensors(Tensor.pin_memory)

    def _map_tensors(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        values: list[Any] = [function(value) if isinstance(value, Tensor) else value for value in vars(self).values()]
        return Batch(*values)


class ImageDataset(Dataset):
    """The images of `windows` under a fitted `transform`. `domains` lists the values of the `domain` column."""

    def __init__(self, windows: WindowSet, transform: ImageMaker, *, domains: Sequence[str] = ()) -> None:
        self.windows, self.transform = windows, transform
        self.contexts = [get_context(transform, index) for index in windows.indexes]
        columns = [index.span.signal.columns for index in windows.indexes]
        domain_indices = {name: index for index, name in enumerate(domains)}
        self._rpm = np.array([get_rpm(row) or np.nan for row in columns], np.float32)
        self._domain = np.array([domain_indices.get(format_value(row.get(DOMAIN_COLUMN)), 0) for row in columns], "i8")

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, request: int | BatchRequest) -> Any:
        if not isinstance(request, BatchRequest):
            index = range(len(self))[request]
            images, labels = self[BatchRequest(np.array([index]), (index,))]
            return images[0].clone(), labels[0]
        tensors: Any = map(torch.from_numpy, (self.load_images(request), *self.get_columns(request)))
        return Batch(*tensors, is_padding=request.padding)  # type: ignore[misc]

    def get_columns(self, request: BatchRequest) -> tuple[np.ndarray, ...]:
        """Return the (n,) labels, speeds, domains and indices of a batch."""
        recording_indices = self.windows.recording_indices[request.indices]
        labels = np.full(1, PADDING) if request.padding else self.windows.labels[request.indices]
        return labels, self._rpm[recording_indices], self._domain[recording_indices], request.indices.astype(np.int64)

    def load_images(self, request: BatchRequest) -> np.ndarray:
        """Return the (n, channels, height, width) images of a batch."""
        raise NotImplementedError


class CachedImageDataset(ImageDataset):
    """Images that are rendered once, and then read from the memory-mapped `cache`."""

    def __init__(self, windows: WindowSet, transform: ImageMaker, cache: ArrayCache, **options: Any) -> None:
        super().__init__(windows, transform, **options)
        examples = [partial(self._render_images, index, slice(1)) for index in range(len(windows.indexes))]
        with create_progress_bar() as progress:
            digests = progress.track(compute_plugin_digests(transform, examples), description="Rendering images")
            self.cached = [self._cache_recording(index, digest, cache) for index, digest in enumerate(digests)]

    def load_images(self, request: BatchRequest) -> np.ndarray:
        pairs = zip(*self._locate_windows(request), strict=True)
        return np.stack([self.cached[recording_index].array[window_index] for recording_index, window_index in pairs])

    def _locate_windows(self, request: BatchRequest) -> tuple[np.ndarray, np.ndarray]:
        return self.windows.recording_indices[request.indices], self.windows.window_indices[request.indices]

    def _render_images(self, recording_index: int, selection: slice) -> np.ndarray:
        windows = self.windows.indexes[recording_index].extract_samples(selection)
        return self.transform(windows, **self.contexts[recording_index])

    def _cache_recording(self, recording_index: int, plugin_digest: str, cache: ArrayCache) -> CachedArray:
        index = self.windows.indexes[recording_index]

        def render_chunks() -> Iterator[np.ndarray]:
            yield (first := self._render_images(recording_index, slice(1)))
            step = max(1, CHUNK_BYTES // max(first.nbytes, 4 * index.length * len(index.span.signal.channels)))
            for start in range(1, len(index.starts), step):
                yield self._render_images(recording_index, slice(start, start + step))

        paths = [channel.conditioned.path.name for channel in index.span.signal.channels]
        source = paths, index.length, index.starts.tolist()
        key = ["images", source, get_transform_state(self.transform), self.contexts[recording_index], plugin_digest]
        return cache.get_array(key, render_chunks)


class MappedImageDataset(CachedImageDataset):
    """A batch of consecutive windows is a view of the cache, and must not be written to.

    For a model that does little with each pixel, a copy would take longer than its work.
    """

    def __getitem__(self, request: int | BatchRequest) -> Any:
        with warnings.catch_warnings(action="ignore"):  # torch warns that it has no read-only tensors.
            return super().__getitem__(request)

    def load_images(self, request: BatchRequest) -> np.ndarray:
        recording_indices, window_indices = self._locate_windows(request)
        if (recording_indices == recording_indices[0]).all() and (np.diff(window_indices) == 1).all():
            return self.cached[recording_indices[0]].array[window_indices[0] : window_indices[-1] + 1]
        return super().load_images(request)


class AugmentationParameters(NamedTuple):
    """The random draws for n windows, as (n,) arrays. Sample positions count from the start of each recording."""

    recording_indices: np.ndarray
    span_starts: np.ndarray
    span_stops: np.ndarray
    starts: np.ndarray
    speeds: np.ndarray
    shifts: np.ndarray
    noise_gains: np.ndarray
    noise_starts: np.ndarray


class AugmentedImageDataset(ImageDataset):
    """Images of augmented windows, rendered for each batch. The request's seed determines every random draw."""

    def __init__(self, windows: WindowSet, transform: ImageMaker, augmentation: AugmentConfig, **options: Any) -> None:
        super().__init__(windows, transform, **options)
        raise_mmap_threshold()
        self.augmentation = augmentation
        self._sample_cache: dict[tuple[int, int], np.ndarray] = {}
        # Windows with the same length and context are transformed together, which is far faster.
        groups: dict[str, int] = {}
        keys = map(self._get_group_key, range(len(windows.indexes)))
        self._group_indices = np.array([groups.setdefault(key, len(groups)) for key in keys])

    def load_images(self, request: BatchRequest) -> np.ndarray:
        generator = np.random.default_rng(request.seed)
        group_indices = self._group_indices[self.windows.recording_indices[request.indices]]
        groups = [np.flatnonzero(group_indices == index) for index in np.unique(group_indices)]
        images = [self._render_images(self.sample_parameters(request.indices[group], generator)) for group in groups]
        return images[0] if len(images) == 1 else np.concatenate(images)[np.argsort(np.concatenate(groups))]

    def sample_parameters(self, indices: np.ndarray, generator: np.random.Generator) -> AugmentationParameters:
        """Draw the augmentation of windows of equal length. A resumed run relies on the order of the draws."""
        settings, count, recording_indices = self.augmentation, len(indices), self.windows.recording_indices[indices]
        length = self.windows.indexes[recording_indices[0]].length
        starts, span_starts, span_stops = self.windows.bounds[indices].T
        speeds = np.minimum(1 + settings.speed * generator.uniform(-1, 1, count), (span_stops - span_starts) / length)
        max_offsets = np.maximum(span_stops - span_starts - np.ceil(length * speeds).astype(int), 0)
        offsets = generator.integers(max_offsets + 1) if settings.offsets else starts - span_starts
        shifts, noise_gains, noise_starts = np.zeros(count, int), np.zeros(count), np.zeros(count, int)
        if settings.rotate:
            shifts = generator.integers(length, size=count)
        if settings.noise_share:
            noise_gains = 10 ** (generator.uniform(settings.noise_db[0], settings.noise_db[1], count) / -20)
            noise_gains[generator.random(count) >= settings.noise_share] = 0
            noise_starts = generator.integers(len(get_stored_noise(length)) - length, size=count)
        starts = span_starts + np.minimum(offsets, max_offsets)
        return AugmentationParameters(
            recording_indices, span_starts, span_stops, starts, speeds, shifts, noise_gains, noise_starts
        )

    def _get_group_key(self, recording_index: int) -> str:
        context = self.contexts[recording_index]
        if self.transform.accepts_rpm_array and "rpm" in context:
            context = context | {"rpm": None}
        return repr((self.windows.indexes[recording_index].length, context))

    def _render_images(self, parameters: AugmentationParameters) -> np.ndarray:
        recording_indices = parameters.recording_indices.tolist()
        channel_count = len(self.windows.indexes[0].span.signal.channels)
        channels = [self._cut_windows(parameters, index, channel_count) for index in range(channel_count)]
        windows = np.stack(channels, axis=1) if channel_count > 1 else channels[0]
        context = self.contexts[recording_indices[0]]
        if self.transform.accepts_rpm_array and "rpm" in context:
            # The nominal speed is unchanged, so a change of speed also simulates an error in it.
            context = context | {"rpm": np.array([self.contexts[index]["rpm"] for index in recording_indices])}
        return self.transform(windows, **context)

    def _cut_windows(self, parameters: AugmentationParameters, channel_index: int, channel_count: int) -> np.ndarray:
        """Return the augmented (n, length) windows of one channel. Channels share every draw but the noise."""
        length = self.windows.indexes[parameters.recording_indices[0]].length
        windows = np.empty((len(parameters.starts), length), np.float32)
        rows = zip(windows, *(column.tolist() for column in parameters[:6]), strict=True)
        for window, recording_index, span_start, span_stop, start, speed, shift in rows:
            samples = self._get_samples(recording_index, channel_index)
            resample_window(samples[span_start:span_stop], start - span_start, speed, window)
            if shift:
                window[:] = np.concatenate([window[shift:], window[:shift]])
        if self.augmentation.noise_share:
            start_count = len(get_stored_noise(length)) - length
            noise_starts = (parameters.noise_starts + channel_index * start_count // channel_count) % start_count
            add_stored_noise(windows, parameters.noise_gains, noise_starts)
        return windows

    def _get_samples(self, recording_index: int, channel_index: int) -> np.ndarray:
        """Keep recordings open, up to a limit on file handles, since a lookup takes longer than cutting a window."""
        if (samples := self._sample_cache.get((recording_index, channel_index))) is None:
            samples = self.windows.indexes[recording_index].span.signal.channels[channel_index].samples
            if len(self._sample_cache) < MAX_OPEN_RECORDINGS:
                self._sample_cache[recording_index, channel_index] = samples
        return samples

    def __getstate__(self) -> dict:
        return vars(self) | {"_sample_cache": {}}  # A worker maps the files itself, rather than receiving copies.


def get_context(transform: ImageMaker, index: WindowIndex) -> dict:
    """Return the keyword arguments of `transform` for one recording. An error names that recording."""
    signal = index.span.signal
    try:
        return transform.context(signal.sample_rate, signal.columns)
    except InputError as error:
        raise InputError(f"{signal.name}: {error}") from None


def initialize_worker(_: int) -> None:
    """Limit a loader worker's kernels to one thread, because the workers share the cores."""
    import numba

    numba.set_num_threads(1)
    raise_mmap_threshold()
