"""The LightningDataModule."""

import copy
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import lightning
import numpy as np
import torch
from numpy.typing import ArrayLike
from omegaconf import OmegaConf
from torch.utils.data import DataLoader

from bearing.config.fields import build_section
from bearing.config.models import NeighbourConfig
from bearing.config.schema import AugmentConfig, Config, DataConfig, SplitConfig
from bearing.config.transforms import ImageConfig
from bearing.config.validation import ALTERNATIVE_SETTINGS
from bearing.data.datasets import (
    DOMAIN_COLUMN,
    AugmentedImageDataset,
    Batch,
    CachedImageDataset,
    ImageDataset,
    MappedImageDataset,
    get_context,
    initialize_worker,
)
from bearing.data.device_loader import DeviceImages, DeviceLoader
from bearing.data.leakage.training_fingerprints import TrainingFingerprints
from bearing.data.preparation import PreparedData, prepare_data, read_recording_set
from bearing.data.recipe_selection import compose_for_recordings
from bearing.data.samplers import BalancedBatchSampler, BatchRequest, SequentialBatchSampler
from bearing.datasets.entries import RecordingEntry, format_value, list_array_entries
from bearing.datasets.sources import list_labelled_entries
from bearing.transforms import ImageMaker, image_maker
from bearing.transforms.functional import has_torch_version
from bearing.utils.errors import InputError
from bearing.utils.filesystem import get_cache_directory

Settings = Mapping[str, Any] | None
TARGET_SEED_SUFFIX = 1
"""Makes the seed of a target batch differ from that of the training batch beside it."""
_DEFAULTS = Config(image=ImageConfig("profile"), split=SplitConfig("auto"))
GPU_EVALUATION_BATCH_FACTOR = 8
"""A GPU evaluates this many training batches at once, because its time goes into kernel launches."""
_SPLITS_BY_STAGE = {
    "fit": ("train", "validation"),
    "validate": ("validation",),
    "test": ("test",),
    "predict": ("test",),
}


class BearingDataModule(lightning.LightningDataModule):
    """Batches of images from labelled recordings, which are split before any window is cut.

    Images have their native size and type: the modules scale and enlarge them on the device.

    Parameters
    ----------
    recordings : path, DictConfig or dict
        A directory with a subdirectory for each class, a manifest, or a config with the command line's keys. The
        other arguments override the config's settings.
    image : str, mapping or ImageMaker, default "profile"
        The transform from windows to images.
    window, split, augment : mapping, optional
        The settings of the same names. `split` may also be a name, and is "auto" by default.
    faults : list of str, optional
        Classes that each get an independent output, as with `data.faults`.
    test_noise_db : float, optional
        The signal-to-noise ratio of white noise that is added to the test windows.
    batch_size, epoch_size, workers, on_device
        As the `loader.*` settings.
    seed : int, default 0
        Seeds the split and the batches.
    cache_dir : path, optional
        The directory of the image cache.

    Examples
    --------
    >>> signals = np.random.default_rng(0).standard_normal((6, 12_000))
    >>> data = BearingDataModule.from_arrays(signals, ["a", "b"] * 3, sample_rate=12_000, image="spectrum")
    >>> image, label = data.dataset("train")[0]
    >>> tuple(image.shape), data.classes[label]
    ((1, 64, 128), 'a')
    """

    def __init__(
        self,
        recordings: str | PathLike[str] | Sequence[RecordingEntry] | Mapping[str, Any] | Config,
        *,
        image: str | ImageMaker | Settings = None,
        window: Settings = None,
        split: str | Settings = None,
        faults: Sequence[str] | None = None,
        augment: Settings = None,
        test_noise_db: float | None = None,
        batch_size: int | None = None,
        epoch_size: int | None = None,
        workers: int | None = None,
        on_device: bool | str | None = None,
        seed: int | None = None,
        cache_dir: str | PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        if isinstance(recordings, Mapping):
            recordings = compose_for_recordings(recordings)
        config = recordings if isinstance(recordings, Config) else _DEFAULTS
        if isinstance(config.model, NeighbourConfig):  # An experiment draws its batches for a network.
            config = replace(config, augment=AugmentConfig(), loader=replace(config.loader, epoch_size=None))
        sections = {"window": window, "split": {"name": split} if isinstance(split, str) else split, "augment": augment}
        loader = {"batch_size": batch_size, "epoch_size": epoch_size, "workers": workers, "on_device": on_device}
        sections["loader"] = {name: value for name, value in loader.items() if value is not None}
        self.window, self.split, self.augment, self.loader = (
            _override_section(config, name, changes) for name, changes in sections.items()
        )
        self.recordings = recordings
        self.faults = list(config.data.faults if faults is None else faults)
        self.seed = config.seed if seed is None else seed
        self.test_noise_db = config.test.noise_db if test_noise_db is None else test_noise_db
        self.cache_directory = get_cache_directory(str(cache_dir) if cache_dir else config.cache_dir)
        self._transform = _create_transform(asdict(config.image) if image is None else image)
        self._single_pass = False
        self._datasets: dict[str, ImageDataset] = {}
        self._device_images: dict[tuple[str, torch.device], DeviceImages | None] = {}
        self._excluded: set[bytes] = set()

    @classmethod
    def from_arrays(
        cls,
        signals: Sequence[ArrayLike] | np.ndarray,
        labels: Sequence[Any],
        *,
        sample_rate: float | Sequence[float],
        columns: Settings = None,
        **settings: Any,
    ) -> Self:
        """Create a DataModule from whole recordings, not windows.

        Parameters
        ----------
        signals : sequence of arrays
            Each has the shape (samples,), or (channels, samples) for channels that are one input.
        labels : sequence
            The class of each signal.
        sample_rate : float or sequence of float
            In Hz.
        columns : mapping, optional
            Columns such as `rpm`, `bearing_id` or `domain`, with a value for each signal.
        **settings
            The constructor's keyword arguments.
        """
        return cls(list_array_entries(signals, labels, sample_rate, columns or {}), **settings)

    @classmethod
    def from_task(cls, task: PreparedData, config: Config) -> Self:
        """Create a DataModule from recordings that are already split, so that several runs can share the reading."""
        data = cls(config, image=task.transform)
        data.task = task
        return data

    @cached_property
    def task(self) -> PreparedData:
        """The recordings, their split, their windows and the fitted transform."""
        entries, cache, simulated = self.recordings, self.cache_directory, False
        if isinstance(entries, Config):
            simulated, entries = entries.data.simulated, list_labelled_entries(entries.data, cache)
        elif isinstance(entries, str | PathLike):
            source = {"manifest" if Path(entries).expanduser().is_file() else "root": str(entries)}
            entries = list_labelled_entries(build_section(DataConfig, {"name": "files", **source}), cache)
        recordings = read_recording_set(entries, self.window, cache, simulated=simulated)
        return prepare_data(recordings, self._transform, self.window, self.split, faults=self.faults, seed=self.seed)

    @property
    def settings(self) -> dict[str, Any]:
        """The config that names this data, if there is one. A checkpoint keeps it, so that `evaluate` finds it."""
        if not isinstance(config := self.recordings, Config):
            return {}
        data, test = replace(config.data, faults=self.faults), replace(config.test, noise_db=self.test_noise_db)
        config = replace(config, seed=self.seed, data=data, window=self.task.window, split=self.split, test=test)
        return asdict(replace(config, output_dir=None, cache_dir=None))

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the labels."""
        return self.task.classes

    @property
    def domains(self) -> list[str]:
        """The values of the `domain` column, in the order of a batch's `domain`. A blank is the empty string."""
        return sorted({format_value(signal.columns.get(DOMAIN_COLUMN)) for signal in self.task.recordings.signals})

    @cached_property
    def image_shape(self) -> tuple[int, ...]:
        """The channels, height and width of an image."""
        index = next(iter(self.task.windows.values())).indexes[0]
        return self.task.transform(index.extract_samples(slice(1)), **get_context(self.task.transform, index)).shape[1:]

    @property
    def batch_size(self) -> int:
        """Windows in a training batch. Lightning's `BatchSizeFinder` sets it."""
        return self.loader.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        self.loader = replace(self.loader, batch_size=size)

    def setup(self, stage: str | None = None) -> None:
        """Read, split and render. Concurrent processes share the work, through the cache's locks."""
        for split_name in _SPLITS_BY_STAGE[stage] if stage else self.task.windows:
            if not self._get_device_images(split_name):
                self.dataset(split_name)

    def dataset(self, part: str) -> ImageDataset:
        """Return the images and labels of the `train`, `validation` or `test` split."""
        if part not in self._datasets:
            self._datasets[part] = self._create_dataset(part)
        return self._datasets[part]

    def set_single_pass(self, single_pass: bool) -> None:
        """Serve each training window once and in order, for a model that is not trained by gradient descent."""
        if single_pass and (self.augment.is_active or self.loader.epoch_size):
            raise InputError("This model reads each training window once, as it is. Leave out augment and epoch_size.")
        if single_pass != self._single_pass:
            self._single_pass, self._datasets = single_pass, {}

    def exclude_from_test(self, fingerprints: TrainingFingerprints) -> None:
        """Remove the content that `fingerprints` identify from the test split."""
        # A module calls this at every stage, and the search reads all test recordings.
        if (key := pickle.dumps(fingerprints.to_dict())) not in self._excluded:
            self.task = self.task.exclude_from_test(fingerprints)
            self._datasets.pop("test", None)
            self._device_images.clear()
            self._excluded.add(key)

    def iterate_training_set(self, device: torch.device) -> Iterator[Batch]:
        """Yield all training windows in order on `device`, without sharding them between processes."""
        return (batch.to(device) for batch in self._create_sequential_loader("train", {}))

    def sample_target(self, count: int, *, seed: Sequence[int]) -> torch.Tensor:
        """Draw (count, channels, height, width) images of the unlabelled recordings, augmented as in training."""
        dataset, seed = self.dataset("target"), (self.seed, *seed, TARGET_SEED_SUFFIX)
        return dataset[BatchRequest(np.random.default_rng(seed).integers(len(dataset), size=count), seed)].images

    def train_dataloader(self) -> Any:
        if self._single_pass:
            return self._create_sequential_loader("train", self._sharding)
        sampler = BalancedBatchSampler(
            self.task.sampling_groups,
            self.loader.epoch_size or len(self.task.windows["train"]),
            repeat_epoch=bool(getattr(self.trainer, "overfit_batches", 0)),
            batch_size=self.batch_size,
            seed=self.seed,
            **self._sharding,
        )
        return self._create_loader("train", sampler)

    def val_dataloader(self) -> Any:
        has_validation = len(self.task.windows["validation"]) > 0
        return self._create_sequential_loader("validation", self._sharding) if has_validation else []

    def test_dataloader(self) -> Any:
        return self._create_sequential_loader("test", self._sharding)

    def predict_dataloader(self) -> Any:
        return self.test_dataloader()

    def _get_augmentation(self, split_name: str) -> AugmentConfig:
        if split_name == "test" and self.test_noise_db is not None:
            return AugmentConfig(noise_share=1, noise_db=[self.test_noise_db] * 2)
        if split_name not in ("train", "target"):
            return AugmentConfig()
        if self.task.split.leaky and (self.augment.offsets or self.augment.speed):
            raise InputError(
                "Under split=random, fresh offsets would train on the very test windows. "
                "Add augment.offsets=false augment.speed=0, or use split=time."
            )
        return self.augment

    def _create_dataset(self, split_name: str) -> ImageDataset:
        target = self.task.target if split_name == "target" else None
        windows, transform = target or self.task.windows[split_name], self.task.transform
        if (augmentation := self._get_augmentation(split_name)).is_active:
            return AugmentedImageDataset(windows, transform, augmentation, domains=self.domains)
        dataset_type = MappedImageDataset if self._single_pass else CachedImageDataset
        return dataset_type(windows, transform, self.task.recordings.cache, domains=self.domains)

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _get_device_images(self, split_name: str) -> DeviceImages | None:
        """Return the split's renderer on the training device, or None where the CPU loader serves it."""
        setting, device, windows = self.loader.on_device, self._device, self.task.windows[split_name]
        is_enabled = device.type == "cuda" and not self.loader.workers if setting == "auto" else setting
        if not (is_enabled and len(windows)):
            return None
        if not has_torch_version(self.task.transform):
            if setting == "auto":
                return None
            raise InputError(
                "loader.on_device=true needs image=colour_recurrence, recurrence, spectrum or amplitudes, "
                "of one channel."
            )
        if (split_name, device) not in self._device_images:
            augmentation = self._get_augmentation(split_name)
            dataset = AugmentedImageDataset(windows, self.task.transform, augmentation, domains=self.domains)
            images = DeviceImages(dataset, self.image_shape, device)
            self._device_images[split_name, device] = images if images.fits_in_memory() else None
        return self._device_images[split_name, device]

    @property
    def _sharding(self) -> dict[str, int]:
        return {"rank": self.trainer.global_rank, "ranks": self.trainer.world_size} if self.trainer else {}

    def _create_sequential_loader(self, split_name: str, sharding: Mapping[str, int]) -> Any:
        batch_size = self.batch_size
        # Noise is seeded for each batch, and all processes must count equally many batches.
        is_resizable = not self._get_augmentation(split_name).is_active and sharding.get("ranks", 1) == 1
        if is_resizable and self._device.type == "cuda" and self._get_device_images(split_name):
            batch_size *= GPU_EVALUATION_BATCH_FACTOR
        count = len(self.task.windows[split_name])
        sampler = SequentialBatchSampler(count, batch_size=batch_size, seed=self.seed, **sharding)
        return self._create_loader(split_name, sampler)

    def _create_loader(self, split_name: str, sampler: BalancedBatchSampler | SequentialBatchSampler) -> Any:
        if images := self._get_device_images(split_name):
            return DeviceLoader(images, sampler)
        # Evaluation mostly reads the cache, in less time than a worker takes to start.
        worker_count = self.loader.workers if split_name == "train" else 0
        return DataLoader(
            self.dataset(split_name),
            batch_size=None,
            sampler=sampler,
            collate_fn=_pass_through,
            generator=torch.Generator(),  # Otherwise the loader draws from the global one, which changes the dropout.
            num_workers=worker_count,
            worker_init_fn=initialize_worker,
            # A fork after Numba's parallel kernels can hang.
            multiprocessing_context="spawn" if worker_count else None,
            persistent_workers=worker_count > 0,
            pin_memory=self._device.type == "cuda",
        )


def _pass_through(batch: Any) -> Any:
    return batch


def _override_section(config: Config, name: str, changes: Settings) -> Any:
    section = getattr(config, name)
    if not changes:
        return section
    retained = {} if config is _DEFAULTS or "name" in changes else asdict(section)
    replaced = [other for key in changes if changes[key] for other in ALTERNATIVE_SETTINGS.get(name, {}).get(key, ())]
    return build_section(type(section), retained | dict.fromkeys(replaced) | _to_dict(changes), f"{name}.")


def _create_transform(image: str | ImageMaker | Mapping[str, Any]) -> ImageMaker:
    if isinstance(image, ImageMaker):
        return copy.deepcopy(image)  # Fitting mutates it, and other data may share it.
    settings: dict[str, Any] = {"name": image} if isinstance(image, str) else _to_dict(image)
    options = settings.pop("options", {})
    return image_maker(**settings | options)


def _to_dict(settings: Mapping[str, Any]) -> Any:
    return OmegaConf.to_container(settings, resolve=True) if OmegaConf.is_config(settings) else dict(settings)
